"""The interface of a health source, and the types that it takes and returns."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeVar

from orchestrator.hardware.machine import Machine
from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.health import GpuLoad, Health, HealthKind, HealthSource
from orchestrator.model.severity import Severity

T = TypeVar("T")
Resource = Literal["compute", "pcie", "nvlink", "network"]
"""What a job can load, and a fault can slow."""


class Period(NamedTuple):
    """Words for the time between the snapshots that are compared, and for the time before them."""

    during: str = "during the run"
    before: str = "before the run"


@dataclass(frozen=True, kw_only=True)
class HardwareFault(ABC):
    """Something that a source found wrong. Each subclass is one rule, and its fields are the facts."""

    kind: ClassVar[HealthKind]
    action: ClassVar[str] = ""
    """What a technician does, in about 45 characters. `remedy` says it in whole sentences."""
    remedy: ClassVar[str]
    slows: ClassVar[tuple[Resource, ...]] = ()
    """If a job that loads one of these is slow, its finding names this fault as the likely cause."""
    expected_of: ClassVar[HealthSource | None] = None
    """Set to the health source if the fault is a missed expectation, since that may be wrong for every node."""
    is_setting: ClassVar[bool] = False
    """If true and every node has the fault, it is reported once for the run."""

    severity: Severity
    device: int | None = None
    part: str | None = None
    """What it concerns where that is not one of our devices, such as a port's name or a switch's address."""
    code: str | int | None = None
    """Which error, counter or state of that part it concerns."""
    value: float | None = None
    limit: float | None = None
    adapters: tuple[str, ...] = ()
    """The NICs that it concerns, by the names that NCCL and gloo use."""
    period: Period = field(default=Period(), repr=False)

    @property
    def identity(self) -> tuple[object, ...]:
        """Faults with the same identity are one fault, seen in several snapshots."""
        return type(self), self.device, self.part, self.code

    @property
    def is_left_over(self) -> bool:
        """Whether it is the trace of an error from before the run, which stays until the machine restarts."""
        return False

    @abstractmethod
    def describe(self) -> str:
        """Returns the sentence for a report. No verdict depends on it."""

    def what_to_do(self) -> str:
        """Returns `action`, or else the remedy's first sentence. Override it where the facts decide."""
        return self.action or self.remedy.partition(". ")[0].removesuffix(".")

    def in_short(self) -> str:
        """Returns what was found and expected, in about 60 characters that follow the part's name."""
        return self.describe()


@dataclass(frozen=True)
class Checkup:
    """One snapshot of a node, with the earlier snapshots and the expectations that a source compares it with."""

    node: NodeInfo
    cluster: Cluster
    on_cpu: bool
    now: Health
    is_first: bool
    """Whether no earlier snapshot is judged. `check` still has one to compare with."""
    is_last: bool
    is_closing: bool
    """Whether it is the last snapshot, and was taken after the last job."""
    first: Health
    first_since_boot: Health
    first_since_resume: Health
    """The same as `first_since_boot`, unless the run was resumed since then."""
    before_pause: Health | None
    """Where this is the first snapshot after a `resume`, the last one before it."""
    typical: Any
    """What the source's `typical` made of like nodes."""
    loads: Mapping[str, Sequence[GpuLoad]]
    """Each device's samples in the run's trials, by its UUID."""
    machines: dict[int, Machine]
    """A cache for `machine`, by each snapshot's `id`, which a node's checkups share."""

    def machine(self, snapshot: Health) -> Machine:
        """The node as one of its snapshots shows it."""
        if id(snapshot) not in self.machines:
            self.machines[id(snapshot)] = Machine(self.node, snapshot, self.cluster)
        return self.machines[id(snapshot)]

    @cached_property
    def tested_gpus(self) -> dict[int, int]:
        """Maps NVML's index of each tested GPU to the index of our device."""
        gpus, devices = self.first_since_boot.gpus, reversed(self.node.devices)
        return {gpu.index: device.index for device in devices for gpu in gpus if gpu.serves(device.uuid)}

    @cached_property
    def tested_addresses(self) -> dict[str, int]:
        """Maps the PCI address of each tested GPU to the index of our device."""
        tested = self.tested_gpus
        parents = {gpu.pci: tested[gpu.index] for gpu in self.first_since_boot.gpus if gpu.pci and gpu.index in tested}
        return parents | {device.pci: device.index for device in self.node.devices if device.pci}

    def is_tested(self, address: str) -> bool:
        """Whether the GPU at this address is tested. If no device's address is known, every GPU counts as tested."""
        known = self.tested_addresses
        return not self.on_cpu and (address in known or not known)


@dataclass(frozen=True)
class Display:
    """What a node's page shows of a source: any of a summary, a table and lines of a log."""

    summary: str = ""
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    log: Sequence[str] = ()


def gpu_table(corner: str, fields: Sequence[str], gpus: Mapping[int, Mapping[str, object]]) -> Display:
    """Builds a table with a column for each GPU and a row for each field that any of them has."""
    rows = [[name.replace("_", " "), *(_cell(gpu[name]) for gpu in gpus.values())] for name in fields]
    known = [row for row in rows if any(cell is not None for cell in row[1:])]
    return Display(headers=[corner, *map(str, gpus)], rows=known)


def _cell(value: object) -> object:
    if isinstance(value, dict):
        value = [f"{name} {count}" for name, count in value.items()]
    return ", ".join(value) or None if isinstance(value, list) else value


class Source(Protocol):
    """A source of health data. Subclass it with `read`, `judge` and `display`. Only `read` may touch the machine."""

    expectations: ClassVar[tuple[str, ...]] = ()
    """The keys of the cluster file that its rules read."""

    @abstractmethod
    def read(self, root: Path) -> Health:
        """Runs on the node, whose sys, proc and dev are in `root`. Sets only its own fields. Raises Unreadable."""

    @abstractmethod
    def judge(self, checkup: Checkup) -> Iterator[HardwareFault]:
        """Yields the faults in one snapshot. It is also called for snapshots in which this source was not read."""

    @abstractmethod
    def display(self, first: Health, last: Health) -> Display:
        """Returns what the node's page shows, from its first and last snapshots."""

    def typical(self, like: Sequence[tuple[NodeInfo, Health]], cluster: Cluster) -> Any:
        """What is usual in the first snapshots of these like nodes, for rules that compare a node with the others."""
        return None

    def is_required_by(self, cluster: Cluster) -> bool:
        """Whether the cluster file expects something that only this source can confirm."""
        return False

    def has_nothing_to_read(self, snapshot: Health) -> bool:
        """Whether the machine lacks the hardware that this source is about."""
        return False

    def gaps(self, node: NodeInfo, snapshot: Health) -> Mapping[str, str]:
        """Maps what was not checked to the reason. A key is the source's name, or a part of it like `host.acs`."""
        return {}


def most_common(values: Iterable[T]) -> T:
    """Returns the commonest value. A tie goes to the highest, since faults lower such values."""
    return max(statistics.multimode(values))  # type: ignore[type-var]
