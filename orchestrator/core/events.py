"""The lines of `events.jsonl`. Released fields keep their meaning; new ones need defaults."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from orchestrator.core.fleet import NodeInfo
from orchestrator.core.health import GpuLoad, Health
from orchestrator.core.plan import DeviceKind, Job, Plan
from orchestrator.core.spec import Fact

FORMAT = 1

Moment = Annotated[float, Field(ge=0, lt=1e11)]
"""Seconds since 1970."""

RankStatus = Literal[
    "ok",
    "not_applicable",
    "wrong",  # A check found a wrong answer.
    "oom",
    "error",  # It raised, or its command exited non-zero.
    "link_error",  # Communication failed, which says nothing of whose fault that is.
    "died",  # Its process ended.
    "hung",  # Still running at the deadline.
    "stopped",  # Still running when another rank failed.
    "setup",  # Our error or the suite's.
    "busy",  # Someone else holds the device.
    "void",  # Did not run, or lost a node: no evidence either way.
]


class Slot(NamedTuple):
    """The place of one rank: a node, and a device on it."""

    node: str
    device: int


class Trial(Fact):
    """One job on one set of nodes, which it has to itself."""

    id: int = 0
    job: str
    nodes: tuple[str, ...]
    device: int | None = None
    """Run on this device alone."""
    round: int = 1
    purpose: Literal["first", "retest", "reference"] = "first"
    suspect: str | None = None
    """The node for whose sake a pair is tried."""
    series: str | None = None
    """Shared by the trials of a CPU retest, in which a suspect and its reference take turns."""
    split: bool = False
    """This is one of the pairs into which a bad cluster job's group was split."""
    params: dict[str, Any] = Field(default_factory=dict)
    """Overrides of the job's parameters."""
    shortened: bool = False
    fresh: bool = False
    """Start new processes first."""
    alone: bool = False
    """Nothing else may run on these nodes' machines."""


def groups_of(trial: Trial, job: Job, nodes: Mapping[str, NodeInfo]) -> list[list[Slot]]:
    """The process groups of a trial, each in rank order."""
    slots = [
        Slot(name, device.index)
        for name in trial.nodes
        for device in nodes[name].devices
        if trial.device in (None, device.index)
    ]
    if not job.layout.per_device:
        return [slots]
    by_index = [[slot for slot in slots if slot.device == index] for index in sorted({s.device for s in slots})]
    return [group for group in by_index if len(group) == len(trial.nodes)]


class RankResult(Fact):
    """What one rank did in one trial. A failure is a result too."""

    node: str
    device: int | None
    status: RankStatus
    message: str = ""
    metrics: dict[str, float] = Field(default_factory=dict)
    not_applicable: dict[str, str] = Field(default_factory=dict)
    """Metrics that this device cannot have, with the reason."""
    samples: dict[str, list[float]] = Field(default_factory=dict)
    """Seconds a step, for each timed section."""
    details: dict[str, Any] = Field(default_factory=dict)
    checksum: str | None = None
    threads: int | None = None
    network: str | None = None
    """The transport and the NICs through which NCCL connected this rank, if through any."""
    gpu_direct: bool | None = None
    """Whether all those connections used GPUDirect RDMA."""
    health: Health | None = None
    phase: str | None = None
    progress: tuple[int, int] | None = None
    """How many phases and steps it had begun, and how many collectives."""
    frozen: bool = False
    ended_after: float | None = None
    stack: str = ""
    log: str = ""

    @property
    def used_sockets(self) -> bool:
        return bool(self.network and self.network.startswith("Socket"))


class RunStarted(Fact):
    """The first line of a record, with all that the run is asked to do."""

    event: Literal["run_started"] = "run_started"
    format: int
    version: str
    time: Moment
    plan: Plan
    imported_from: list[str] | None = None


class FleetFound(Fact):
    """Written at the start, and again by each `resume`."""

    event: Literal["fleet_found"] = "fleet_found"
    time: Moment | None = None
    ray: str | None = None
    address: str | None = None
    """That of a Ray which was already running."""
    local_nodes: int | None = None
    device: DeviceKind | None
    nodes: list[NodeInfo]
    unusable: dict[str, str] = Field(default_factory=dict)
    """Nodes that cannot be tested, with the reason and the remedy."""
    left_out: dict[str, str] = Field(default_factory=dict)
    bystanders: list[str] | None = None
    """Those left out only because they were not asked for. An older record does not say."""


class HealthRead(Fact):
    """A snapshot of one node's hardware, from before or after the jobs."""

    event: Literal["health_read"] = "health_read"
    node: str
    health: Health


class NodeLost(Fact):
    """A node has missed so many heartbeats that it is given up."""

    event: Literal["node_lost"] = "node_lost"
    node: str
    time: Moment
    silent_for: float
    job: str | None = None


class TrialStarted(Fact):
    """A trial's nodes are free, and it begins."""

    event: Literal["trial_started"] = "trial_started"
    trial: Trial
    time: Moment | None = None


class RankFinished(Fact):
    """One rank of a running trial has a result."""

    event: Literal["rank_finished"] = "rank_finished"
    trial: int
    result: RankResult


class TrialFinished(Fact):
    """Every rank of a trial has a result. Only now does the trial count as evidence."""

    event: Literal["trial_finished"] = "trial_finished"
    trial: int
    time: Moment
    load: dict[str, dict[str, GpuLoad]] = Field(default_factory=dict)
    """By node and GPU UUID."""


class RunEnded(Fact):
    """The driver has stopped, at the end of the suite or before it."""

    event: Literal["run_ended"] = "run_ended"
    time: Moment
    complete: bool


Event = Annotated[
    RunStarted | FleetFound | HealthRead | NodeLost | TrialStarted | RankFinished | TrialFinished | RunEnded,
    Field(discriminator="event"),
]
Emit = Callable[[Event], None]
