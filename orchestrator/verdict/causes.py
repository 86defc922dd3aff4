"""Why a finding was made, as data. `report/wording` puts each of these into words."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from orchestrator.evidence.observations import Straggler
from orchestrator.evidence.peaks import NoPeak
from orchestrator.evidence.reasons import Detail
from orchestrator.hardware.health.source import HardwareFault
from orchestrator.model.events import CaveatKind
from orchestrator.model.fingerprint import StepOperator
from orchestrator.model.health import HealthKind
from orchestrator.verdict.limits.inner_parts import SlowInside
from orchestrator.verdict.limits.limit import Limit

HardFailureKind = Literal["wrong", "crash", "hang", "oom"]
ObstacleKind = Literal["setup", "busy", "not_run"]
InterruptionKind = Literal["lost", "crash", "hang", "wrong", "hardware"]
"""What would have stopped a training job."""

Kind = Literal[
    "limit",
    HardFailureKind,
    "checksum",
    ObstacleKind,
    "suspect_median",
    "few_peers",
    "zero_median",
    "slow_level",
    "slow_rail",
    "congestion",
    "low_in_everything",
    "unknown_peak",
    "unmeasured",
    "not_applicable",
    "tool_warning",
    "tool_failure",
    "unreadable",
    "repeats_disagree",
    "absent",
    "unusable",
    "lost",
    "gpu_count",
    "gpu_model",
    "version",
    "gpu_direct",
    "throttle",
    HealthKind,
]
"""The `kind` of a finding in `report.json`. docs/reference/findings.md has a row for each."""


Ruling = Literal[
    # A node or a link is blamed.
    "confirmed",  # `count` retests were bad too.
    "repeated",  # It was bad `count` times, without a retest.
    "cannot_retest",  # One bad reading decides, since the run is imported or judged by other rules.
    "follows_node",  # It was bad with `nodes`, which are `count` of its `out_of` partners.
    "spoils_groups",  # A group of `count` was bad with this node, and good without it.
    "too_often",  # It was slow in `count` of `out_of` readings. Short of proof, this is only a doubt or a warning.
    # What nodes share is blamed.
    "shared_part",  # `count` trials that touch the `part` called `rack` were bad.
    "behind_part",  # This node cannot be measured without that part.
    "between_racks",  # `count` pairs that leave their racks were bad.
    "all_miss",  # Every trial missed the limit.
    "all_fail_alike",  # All `count` nodes broke.
    "none_completed",  # All `count` nodes broke, in different ways.
    # Nobody is blamed.
    "passed_later",  # It broke `count` times, with the partner in `nodes` if any, and was also good.
    "began_in_group",  # A group broke `count` times, each time beginning on this node.
    "passed_shortened",
    "too_noisy",  # Other load on the machine spoiled the retests.
    "unconfirmed",
    "had_failed",  # The node was spared a long retest.
    "ran_nowhere_else",  # It broke for an unknown reason, and no other node has completed the same work.
    "rivals",  # Its bad partners, `nodes`, their links or the `part` called `rack` could as well be at fault.
    "not_narrowed",  # A group of `count` was bad. For a finding of the run, `nodes` are the group's.
    "total_for_more",  # Its limit on a total may be meant for `out_of` nodes.
]


@dataclass(frozen=True)
class Grounds:
    """The rule by which bad readings got their severity, with the facts that the rule used."""

    ruling: Ruling
    count: int = 0
    out_of: int = 0
    nodes: tuple[str, ...] = ()
    rack: str | None = None
    part: str | None = None
    """The kind of part that `rack` names."""


@dataclass(frozen=True)
class MissedLimit:
    """A metric was on the wrong side of a limit."""

    kind: ClassVar[Kind] = "limit"
    limit: Limit
    value: float
    grounds: Grounds | None
    straggler: Straggler | None
    throttled: tuple[tuple[str, float], ...]
    """Each reason for which the GPU was throttled, with its share of the trial."""
    inside: SlowInside | None = None


@dataclass(frozen=True)
class HardFailure:
    """A trial crashed, hung, ran out of memory or gave a wrong result."""

    kind: HardFailureKind
    detail: Detail
    ranks: int
    grounds: Grounds | None


@dataclass(frozen=True)
class NoEvidence:
    """A trial could not show anything about the hardware."""

    kind: ObstacleKind
    detail: Detail


@dataclass(frozen=True)
class OddChecksum:
    """A device computed other bits than like devices did."""

    kind: ClassVar[Kind] = "checksum"
    checksum: str
    majority: str | None
    """None where no checksum has a majority."""
    votes: int
    place: StepOperator | None = None
    """In a fingerprint, where it first differs. The checksums are then the marks of that step."""


@dataclass(frozen=True)
class SlowerThanFastNodes:
    """The node meets the limit of a suspect median, and misses that of the nodes which beat the median."""

    kind: ClassVar[Kind] = "suspect_median"
    limit: Limit
    value: float


@dataclass(frozen=True)
class FewPeers:
    """A `peers` rule had too few readings of like hardware to compare with."""

    kind: ClassVar[Kind] = "few_peers"
    needed: int


@dataclass(frozen=True)
class ZeroMedian:
    """A `peers` rule has no reference, since the median of like hardware is zero."""

    kind: ClassVar[Kind] = "zero_median"


@dataclass(frozen=True)
class SlowPath:
    """The median of all pairs between racks, or on one rail, misses the limit that the other pairs set."""

    kind: Literal["slow_level", "slow_rail"]
    limit: Limit
    value: float
    elsewhere: float


@dataclass(frozen=True)
class Congestion:
    """Slow pairs are scattered over the fleet, and are good when they run again."""

    kind: ClassVar[Kind] = "congestion"
    slow: int
    out_of: int


@dataclass(frozen=True)
class LowInEverything:
    """A node meets its limits, but is below its peers by about this share in so many of its jobs."""

    kind: ClassVar[Kind] = "low_in_everything"
    share: float
    jobs: int
    out_of: int


@dataclass(frozen=True)
class UnknownPeak:
    """An `of_peak` rule needs a figure that neither the catalogue, the cluster file nor the node gives."""

    kind: ClassVar[Kind] = "unknown_peak"
    lacking: NoPeak


@dataclass(frozen=True)
class Unmeasured:
    """A rule's metric was not reported."""

    kind: ClassVar[Kind] = "unmeasured"


@dataclass(frozen=True)
class ImpossibleValue:
    """A metric came with a value that it cannot have, such as a time of zero."""

    kind: ClassVar[Kind] = "unmeasured"
    metric: str
    value: float


@dataclass(frozen=True)
class MetricNotApplicable:
    """The workload says that this device cannot have a rule's metric."""

    kind: ClassVar[Kind] = "not_applicable"
    detail: Detail


@dataclass(frozen=True)
class ToolCaveat:
    """An imported result is no clean pass, and no failure of the hardware. The words are the record's."""

    kind: CaveatKind
    message: str
    remedy: str


@dataclass(frozen=True)
class RepeatsDisagree:
    """Imported readings of the same test on the same parts are far apart, or on both sides of a limit."""

    kind: ClassVar[Kind] = "repeats_disagree"
    ends: tuple[float, ...]
    """The worst and the best."""
    places: tuple[str | None, ...]
    """Their files and lines."""
    count: int
    missed: int


@dataclass(frozen=True)
class LowEfficiency:
    """A point of a study scales worse from the job `base` than its rule allows."""

    kind: ClassVar[Kind] = "limit"
    base: str
    base_nodes: int
    metric: str
    value: float
    limit: float
    source: str | None


@dataclass(frozen=True)
class NoEfficiency:
    """A point has a rule on its efficiency, and it or the job `base` has no figure."""

    kind: ClassVar[Kind] = "unmeasured"
    base: str
    base_nodes: int | None


JobCause = (
    MissedLimit
    | HardFailure
    | NoEvidence
    | OddChecksum
    | SlowerThanFastNodes
    | FewPeers
    | ZeroMedian
    | SlowPath
    | Congestion
    | LowInEverything
    | UnknownPeak
    | Unmeasured
    | ImpossibleValue
    | MetricNotApplicable
    | ToolCaveat
    | RepeatsDisagree
    | LowEfficiency
    | NoEfficiency
)


@dataclass(frozen=True)
class NotRun:
    """A node that could be reached has no result for jobs that it needs."""

    kind: ClassVar[Kind] = "not_run"
    why: Literal["nothing_applies", "run_ended", "running", "not_imported", "none_judged", "no_group", "no_partner"]
    jobs: tuple[str, ...] = ()
    devices: tuple[int, ...] = ()
    """Those that lack a result, where the node's others have one."""


Discount = Literal[
    "never", "skipped", "laxer_terms", "other_hardware", "fewer_gpus", "unchecked", "in_parts", "apart", "no_inventory"
]


@dataclass(frozen=True)
class Untested:
    """In a sign-off, no run has a result that counts for these checks."""

    kind: ClassVar[Kind] = "not_run"
    why: Discount
    jobs: tuple[str, ...]


@dataclass(frozen=True)
class Absent:
    """An expected node is not in the Ray cluster."""

    kind: ClassVar[Kind] = "absent"
    detail: str | None = None
    """Why we could not start Ray on it, where we tried."""


@dataclass(frozen=True)
class Unusable:
    """A node was set aside before any job."""

    kind: ClassVar[Kind] = "unusable"
    detail: Detail


@dataclass(frozen=True)
class Lost:
    """A node stopped answering during the run."""

    kind: ClassVar[Kind] = "lost"
    silent_for: float
    in_outage_of: int
    """How many nodes the outage took, or 0 if this one was lost alone."""


@dataclass(frozen=True)
class GpuUnopened:
    """Before any job, a rank could not open its GPU."""

    kind: ClassVar[Kind] = "setup"
    detail: Detail


@dataclass(frozen=True)
class TooFewGpus:
    """A node has fewer GPUs than the cluster file states or, where it states none, than most like nodes."""

    kind: ClassVar[Kind] = "gpu_count"
    found: int
    expected: int
    is_stated: bool
    is_imported: bool = False
    """The counts are those of the devices that have results."""


@dataclass(frozen=True)
class UntestedGpus:
    """`ranks_per_node` leaves some of a node's GPUs without a rank."""

    kind: ClassVar[Kind] = "gpu_count"
    found: int
    tested: int


@dataclass(frozen=True)
class OtherGpuModel:
    """A GPU is not of the model that the cluster file states."""

    kind: ClassVar[Kind] = "gpu_model"
    name: str
    expected: str
    is_in_catalogue: bool


@dataclass(frozen=True)
class OddVersion:
    """A node's software or firmware differs from that of most nodes."""

    kind: ClassVar[Kind] = "version"
    component: str
    version: str
    usual: str
    count: int
    out_of: int


@dataclass(frozen=True)
class OtherVersion:
    """A node's software or firmware is not the version that the cluster file states."""

    kind: ClassVar[Kind] = "version"
    component: str
    version: str | None
    """None where the node does not say."""
    expected: str


@dataclass(frozen=True)
class NoGpuDirect:
    """NCCL reached RDMA NICs through host memory."""

    kind: ClassVar[Kind] = "gpu_direct"
    devices: frozenset[int | None]
    networks: frozenset[str]


@dataclass(frozen=True)
class Throttled:
    """A GPU's clocks were held down for a share of a trial."""

    kind: ClassVar[Kind] = "throttle"
    reason: str
    share: float


@dataclass(frozen=True)
class SourceNotChecked:
    """A health source that the cluster file requires, or a part of it, could not be read."""

    kind: ClassVar[Kind] = "not_checked"
    source: str
    detail: Detail


NodeCause = (
    NotRun
    | Untested
    | Absent
    | Unusable
    | Lost
    | GpuUnopened
    | TooFewGpus
    | UntestedGpus
    | OtherGpuModel
    | OddVersion
    | OtherVersion
    | NoGpuDirect
    | Throttled
    | SourceNotChecked
)
Cause = JobCause | NodeCause | HardwareFault
