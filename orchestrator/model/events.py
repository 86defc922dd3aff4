"""The lines of `events.jsonl`. Released fields keep their meaning; new ones need defaults."""

from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, GetPydanticSchema
from pydantic_core import core_schema

from orchestrator.model.cluster import DeviceKind
from orchestrator.model.fingerprint import Marks
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.health import GpuLoad, Health
from orchestrator.model.job import Job
from orchestrator.model.plan import Plan
from orchestrator.model.way_in import WayIn
from orchestrator.util.spec import Fact

FORMAT = 1

Moment = Annotated[float, Field(ge=0, lt=1e11)]
"""Seconds since 1970."""

_AS_ARRAY = core_schema.no_info_after_validator_function(
    lambda numbers: array("d", numbers),
    core_schema.list_schema(core_schema.float_schema()),
    serialization=core_schema.plain_serializer_function_ser_schema(
        array.tolist, return_schema=core_schema.list_schema(core_schema.float_schema())
    ),
)
Series = Annotated[Sequence[float], GetPydanticSchema(lambda *_: _AS_ARRAY)]
"""An array takes a quarter of a list's memory, and step times are most of a long run's."""

RankStatus = Literal[
    "ok",
    "not_applicable",
    "wrong",  # A check found a wrong answer.
    "oom",
    "error",  # It raised, or its command exited non-zero.
    "link_error",  # Communication failed, which says nothing of whose fault that is.
    "died",  # Its process ended.
    "hung",  # It had stalled, or was still running at the deadline.
    "stopped",  # Still running when another rank failed.
    "setup",  # Our error or the suite's.
    "busy",  # Someone else holds the device.
    "void",  # Did not run, or lost a node: no evidence either way.
]


class Slot(NamedTuple):
    """The place of one rank: a node, and a device on it."""

    node: str
    device: int


class Work(NamedTuple):
    """What a trial has in common with the one that takes its place after a `resume`."""

    job: str
    nodes: tuple[str, ...]
    device: int | None
    purpose: str
    shortened: bool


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
    at_rest: bool = False
    """Its nodes' neighbours, or the whole network, ran nothing meanwhile."""
    resting: tuple[str, ...] = Field((), exclude=True)
    """The nodes that the schedule keeps idle for that."""
    carried_over: float = 0
    """The seconds of its duration that an interrupted trial has already run."""
    ranks: int | None = None
    """Those of each group of an imported trial, which has one result for each node."""

    @property
    def work(self) -> Work:
        return Work(self.job, self.nodes, self.device, self.purpose, self.shortened)

    def seconds(self, job: Job) -> float:
        """For how long it still times steps, or 0 if its job does not say."""
        return float((job.params | self.params).get("duration") or 0) - self.carried_over if job.duration else 0

    def timeout(self, job: Job) -> float:
        return job.timeout - (job.duration - self.seconds(job))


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


class PartValue(NamedTuple):
    """One of the values of which a rank's metric is the worst: that of a NUMA node, or that with another device."""

    metric: str
    kind: Literal["numa_node", "partner"]
    number: int
    value: float


class RankResult(Fact):
    """What one rank did in one trial. A failure is a result too."""

    node: str
    device: int | None
    status: RankStatus
    message: str = ""
    blames_hardware: bool = False
    """The error is one that only faulty hardware gives. Any other crash or hang is of unknown cause."""
    lacked_memory: bool = False
    """A command said that it ran out of memory. That is a set-up error, where a workload of ours has `oom`."""
    reported_by: str | None = None
    """The node whose error it is, in an imported trial, which gives all its nodes the same result."""
    metrics: dict[str, float] = Field(default_factory=dict)
    not_applicable: dict[str, str] = Field(default_factory=dict)
    """Metrics that this device cannot have, with the reason."""
    parts: tuple[PartValue, ...] = ()
    samples: dict[str, Series] = Field(default_factory=dict)
    """Seconds a step, for each timed section."""
    details: dict[str, Any] = Field(default_factory=dict)
    checksum: str | None = None
    fingerprint: Marks | None = None
    threads: int | None = None
    network: str | None = None
    """The transport and the NICs through which NCCL connected this rank, if through any."""
    gpu_direct: bool | None = None
    """Whether all those connections used GPUDirect RDMA."""
    health: Health | None = None
    phase: str | None = None
    progress: tuple[int, int] | None = None
    """How many phases and steps its device had completed, and how many collectives it had begun."""
    frozen: bool = False
    ended_after: float | None = None
    stack: str = ""
    log: str = ""

    @property
    def used_sockets(self) -> bool:
        return bool(self.network and self.network.startswith("Socket"))

    @property
    def is_fine(self) -> bool:
        """Whether the rank ended the trial as it should, with a measurement or with none to make."""
        return self.status in ("ok", "not_applicable")


class Stretch(Fact):
    """A part of one rank's long trial that has been timed and checked, and is saved for a `resume`."""

    seconds: float
    """How much of the trial's duration it covers."""
    steps: int = Field(gt=0)
    means: Series
    """Seconds a step, over equal shares of the steps."""
    began_cold: bool = False
    """Whether it is the first stretch of its trial."""


class RunStarted(Fact):
    """The first line of a record, with all that the run is asked to do."""

    event: Literal["run_started"] = "run_started"
    format: int
    version: str
    time: Moment
    plan: Plan
    way_in: WayIn | None = None
    """For a run that ends before it finds its fleet."""
    imported_from: list[str] | None = None
    sorts_endings: bool = True
    """Its results say which errors are the hardware's. If they do not, every job is taken to be known to run."""


class FleetFound(Fact):
    """Written at the start, and again by each `resume`."""

    event: Literal["fleet_found"] = "fleet_found"
    time: Moment
    ray: str | None = None
    address: str | None = None
    """The address of the Ray cluster, if it was already running."""
    local_nodes: int | None = None
    way_in: WayIn | None = None
    unreached: dict[str, str] = Field(default_factory=dict)
    """The hosts on which Ray could not be started, with the reason and the remedy."""
    device: DeviceKind | None
    nodes: list[NodeInfo]
    unusable: dict[str, str] = Field(default_factory=dict)
    """Nodes that cannot be tested, with the reason and the remedy."""
    left_out: dict[str, str] = Field(default_factory=dict)
    bystanders: list[str] = Field(default_factory=list)
    """The nodes that were left out only because they were not asked for."""


class HealthRead(Fact):
    """A snapshot of one node's hardware, taken before or after the jobs."""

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
    time: Moment


class RankFinished(Fact):
    """One rank of a running trial has a result."""

    event: Literal["rank_finished"] = "rank_finished"
    trial: int
    result: RankResult


class TrialSaved(Fact):
    """Each rank of a running trial has finished another stretch of it, which a `resume` need not repeat."""

    event: Literal["trial_saved"] = "trial_saved"
    trial: int
    stretches: dict[int, Stretch] = Field(min_length=1)
    """By device."""
    load: dict[str, GpuLoad] = Field(default_factory=dict)
    """By GPU UUID, since the trial began. So that a long burn stays small, a series has only its new points."""

    @property
    def seconds(self) -> float:
        return next(iter(self.stretches.values())).seconds


CaveatKind = Literal[
    "tool_warning",  # The tool passed the test, and warned.
    "tool_failure",  # The test completed, and missed a limit of the tool's own.
    "unreadable",  # The file does not show what happened.
    "unmeasured",  # The test ran in a way that shows nothing.
    "setup",  # The tool blames the software or the settings.
]


class Caveat(NamedTuple):
    """What keeps an imported result from being a clean pass, although it is no failure of the hardware."""

    kind: CaveatKind
    message: str
    remedy: str


class TrialFinished(Fact):
    """Every rank of a trial has a result. Before this, only a wrong result or a health reading counts as evidence."""

    event: Literal["trial_finished"] = "trial_finished"
    trial: int
    time: Moment
    load: dict[str, dict[str, GpuLoad]] = Field(default_factory=dict)
    """By node and GPU UUID."""
    caveat: Caveat | None = None
    left_behind: dict[str, list[str]] = Field(default_factory=dict)
    """By node, the files of a command that were not brought back whole, each with the reason."""


class RunEnded(Fact):
    """The driver has stopped, at the end of the suite or before it."""

    event: Literal["run_ended"] = "run_ended"
    time: Moment
    complete: bool


Event = Annotated[
    RunStarted
    | FleetFound
    | HealthRead
    | NodeLost
    | TrialStarted
    | RankFinished
    | TrialSaved
    | TrialFinished
    | RunEnded,
    Field(discriminator="event"),
]
Emit = Callable[[Event], None]
