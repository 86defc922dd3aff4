"""A workload declares parameters and metrics, and runs on a `Rank`. Importing one imports no torch."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from pydantic import Field, model_validator

from orchestrator.model.job import Metric, Subject
from orchestrator.model.scope import Scope, every_scope
from orchestrator.util.errors import NotApplicable, SetupError
from orchestrator.util.spec import Spec
from orchestrator.util.units import Count, Duration

if TYPE_CHECKING:
    import torch

    from orchestrator.compute.device import Device
    from orchestrator.model.events import PartValue
    from orchestrator.model.fingerprint import Marks
    from orchestrator.model.fleet import DeviceInfo
    from orchestrator.model.health import Health


class Params(Spec):
    """A workload's parameters, as a job's `params` gives them."""

    seed: int = Field(0, ge=0, lt=2**31, description="Seeds all random inputs.")


class TimedParams(Params):
    """The parameters of a workload that times a number of steps, or steps for a duration."""

    warmup_steps: int = Field(3, ge=0, description="Untimed steps at the start.")
    steps: Count | None = Field(None, description="Timed steps. Default: 20.")
    duration: Duration | None = Field(None, description="Time steps for this long instead.")

    @model_validator(mode="after")
    def _steps_or_duration(self) -> TimedParams:
        if self.steps and self.duration:
            raise ValueError("steps and duration are both set. Keep one.")
        return self

    def length(self, sections: float = 1, *, warm_up: bool = True) -> dict[str, Any]:
        """Returns the keywords for `Rank.time`. A duration is divided by `sections`."""
        duration = self.duration and self.duration / sections
        return {"warmup_steps": self.warmup_steps * warm_up, "steps": self.steps or 20, "duration": duration}


@dataclass(frozen=True)
class Timing:
    """How long each step of one timed section took."""

    seconds: Sequence[float]
    """Of each timed step."""

    @property
    def total(self) -> float:
        return math.fsum(self.seconds)

    @property
    def mean(self) -> float:
        return self.total / len(self.seconds)

    def percentile(self, percent: float) -> float:
        ordered = sorted(self.seconds)
        position = (len(ordered) - 1) * percent / 100
        below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
        return below + (above - below) * (position % 1)


class StepCheck(NamedTuple):
    """How `time` checks every step's result, warm-up included. Checking counts in a duration, not in a step's time."""

    verify: Callable[[], None]
    """Raises if errors were counted. It is called between windows, where the host waits for the device anyway."""
    tally: Callable[[], object] | None = None
    """Counts the latest steps' errors on the device, without waiting for it. None if the steps count their own."""
    every: int = 1
    """The most steps that may run back to back before a tally. They are timed as one."""


class Phases(Protocol):
    """Times nested phases. Each gets only the time in which it is the innermost."""

    seconds: dict[str, float]

    def __call__(self, name: str) -> AbstractContextManager[None]: ...
    def enter(self, name: str) -> None: ...
    def leave(self) -> None: ...


class Rank(Protocol):
    """One process of a group, with its process group already up."""

    rank: int
    world_size: int
    local_rank: int
    local_world_size: int
    details: dict[str, Any]
    """JSON data to keep in the record beside the metrics."""

    @property
    def device(self) -> torch.device: ...

    def time(
        self,
        step: Callable[[], object],
        *,
        warmup_steps: int = 0,
        steps: int = 1,
        duration: float | None = None,
        name: str = "step",
        each_step: bool = True,
    ) -> Timing:
        """Warms up, then times `steps` calls, or calls for `duration` seconds. Every rank must call it."""

    def check(self, holds: object, message: str) -> None:
        """Ends the trial as a wrong result, unless `holds` is true."""

    def gather(self, value: float) -> list[float]:
        """Returns every rank's value. Every rank must call it."""

    def phase(self, name: str) -> None:
        """Names what the rank does next, for the report of a crash or a hang.

        The rest of this step does not count as a stall.
        """

    def not_applicable(self, metric: str, reason: str) -> None:
        """Says that this device cannot have a metric."""


class FullRank(Rank, Protocol):
    """A `Rank` with the further members that built-in workloads use. Not public."""

    info: DeviceInfo
    node_gpus: int | None
    node_ranks: int
    has_rules: bool
    timeout: timedelta
    """That of the process group, for any group that is made from it."""
    seconds_to_join: float
    """What this process spent on imports when it started, and on this trial's rendezvous."""
    parts: list[PartValue]
    """Values of single NUMA nodes or pairs of devices. A finding names those that miss its limit."""
    checksum: str | None
    fingerprint: Marks | None
    health: Health | None

    @property
    def hardware(self) -> Device: ...
    def time(
        self,
        step: Callable[[], object],
        *,
        warmup_steps: int = 0,
        steps: int = 1,
        duration: float | None = None,
        name: str = "step",
        each_step: bool = True,
        check: StepCheck | None = None,
    ) -> Timing: ...
    def time_on_host(
        self,
        step: Callable[[], object],
        *,
        name: str,
        together: bool,
        warmup_steps: int = 0,
        steps: int = 1,
        duration: float | None = None,
    ) -> Timing: ...
    def time_in_stretches(
        self,
        step: Callable[[], object],
        check: Callable[[], None],
        *,
        warmup_steps: int,
        duration: float,
        every: float,
        idle: float = 0,
    ) -> list[Timing]: ...
    def watched_like(self, seconds: float) -> AbstractContextManager[None]: ...
    def watched_while_connecting(self, more: float = 0) -> AbstractContextManager[None]: ...
    def phases(self, *, synchronize: bool) -> Phases: ...
    def turn(self, at: str) -> AbstractContextManager[None]: ...
    def keep(self, name: str, seconds: Sequence[float]) -> None: ...
    def attach(self, name: str, content: bytes) -> None: ...
    def spawn(
        self, argv: Sequence[str], env: dict[str, str], read: Callable[[str], None], *, for_the_node: bool
    ) -> float: ...


class Misfit(NamedTuple):
    """A parameter whose value cannot work in a group of some size."""

    parameter: str
    message: str
    remedy: str
    may_fit_more_ranks: bool = False
    """If so, it is no mistake until the size of the group is known."""


class Workload(ABC):
    """Subclass it, with `Params`, `metrics` and `run`."""

    Params: ClassVar[type[Params]] = Params
    metrics: ClassVar[dict[str, Metric]] = {}
    """Reports show the first one for a job that has no rules."""
    scopes: ClassVar[tuple[Scope, ...]] = every_scope(default="node")
    """The first is the default."""
    imports: ClassVar[tuple[str, ...]] = ("torch",)
    """Modules to load before the trial's clock starts."""
    uses_device: ClassVar[bool] = True
    """False: no process group, and no CUDA context in the rank's own process."""

    measuring_method: ClassVar[int] = 1
    """Raise it when the same parameters come to give other figures, so that old ones are no longer their peers."""
    burdens_gpu_process: ClassVar[bool] = False
    """True if it leaves something in the rank's process that would slow the next job, so the rank is replaced."""

    def __init__(self, params: Any) -> None:
        self.params = params

    @classmethod
    def metrics_for(cls, params: Any) -> dict[str, Metric]:
        """The metrics that these parameters yield."""
        return cls.metrics

    @classmethod
    def scopes_for(cls, params: Any) -> tuple[Scope, ...]:
        """Returns the scopes in which a job with these parameters can run."""
        return cls.scopes

    @classmethod
    def subject_for(cls, params: Any) -> Subject:
        """Returns what a rank's crash or wrong result is held against: its own device, any device, or the host."""
        return "own_device"

    @classmethod
    def fewest_nodes(cls, params: Any) -> int:
        """In scope `group`, racks with fewer nodes than this are joined, where the cluster has enough."""
        return 2

    @classmethod
    def fixed_params(cls, written: Mapping[str, Any]) -> set[str]:
        """The parameters that the job's others depend on, and that `--set` with `*` therefore leaves alone."""
        return set()

    @classmethod
    def misfit(cls, params: Mapping[str, Any], world_size: int) -> Misfit | None:
        """Why a job's parameters cannot run on this many ranks, if they cannot."""
        return None

    @classmethod
    def params_for_part(cls, params: Mapping[str, Any], full_world_size: int) -> dict[str, Any]:
        """The parameters to override when a job that was written for the full cluster runs on a part of it."""
        return {}

    @abstractmethod
    def run(self, rank: Any) -> dict[str, float]:
        """Runs the workload on one `Rank`, and returns that rank's metrics."""


def higher(description: str, **more: Any) -> Metric:
    return Metric(better="higher", description=description, **more)


def lower(description: str, **more: Any) -> Metric:
    return Metric(better="lower", description=description, **more)


def against_peak(metrics: dict[str, Metric], dtype: str) -> dict[str, Metric]:
    """Points the rates of arithmetic at the catalogue's peak for the job's dtype."""
    rates = (name for name in metrics if name.endswith("tflops"))
    return metrics | {name: metrics[name].model_copy(update={"peak": dtype}) for name in rates}


def require_a_partner(rank: FullRank, need: str) -> None:
    """Raises for a lone rank: NotApplicable if the node has one device, and SetupError if it has more."""
    if rank.world_size > 1:
        return
    if rank.node_gpus and rank.node_gpus > 1:
        raise SetupError(f"{need}, and only one of the node's {rank.node_gpus} GPUs has a rank. Raise ranks_per_node.")
    raise NotApplicable(need)
