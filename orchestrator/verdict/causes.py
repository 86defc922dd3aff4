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
    "shared_switch",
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
"""The `kind` of a finding in `report.json`. docs/troubleshooting.md has a row for each."""


Ruling = Literal[
    # One group was tried again.
    "confirmed",  # `count` retests were bad too.
    "repeated",  # It was bad `count` times, without a retest.
    "cannot_retest",  # One bad reading decides, since the run is imported or judged by other rules.
    "retest_passed",
    "passed_later",  # It was bad `count` times and then good.
    "passed_shortened",
    "too_noisy",  # Other load on the machine spoiled the retests.
    "unconfirmed",
    "ran_nowhere_else",  # It broke for an unknown reason, and no other node has completed the same work.
    "had_failed",  # The node was spared a long retest.
    "too_often",  # Over all jobs it was slow in `count` of `out_of` readings.
    # The whole fleet did the same.
    "all_fail_alike",  # All `count` nodes.
    "none_completed",  # All `count` nodes broke, in different ways.
    "every_pair_misses",
    "every_part_misses",
    # A node was tried with several partners.
    "follows_node",  # It was bad with each of `nodes`, of `out_of` partners.
    "most_pairs",  # It was bad with `count` of `out_of` partners.
    "erratic",  # It was bad with `nodes`, and good with fewer others.
    "straggler",
    "wrong_in_a_pair",
    "either_end",  # A wrong value may be its own, or that of the partner in `nodes`.
    "began_here",  # A failure with the partner in `nodes` began on this node.
    "node_or_partner",  # Its bad partners, `nodes`, could as well be at fault.
    "node_or_uplink",  # Its bad partners, `nodes`, all stand in other racks.
    # Pairs left a rack.
    "uplink",  # All `count` were bad.
    "found_group",  # As `uplink`, for nodes that no file declares a rack.
    "switch",  # All `count` nodes below the switch were bad with everyone.
    "behind_switch",  # This node is one of those below `rack`.
    "between_racks",  # `count` pairs between `out_of` racks were bad, and none was good.
    "link_or_rack",  # Too few to tell the pair in `nodes` from `rack`.
    "network_at_fault",  # A loopback was bad, and passes through a network that pairs found bad.
    # A job ran on a group of `count` nodes.
    "not_narrowed",  # For a finding of the run, `nodes` are the group's.
    "whole_group",  # They are a rack or a domain, which stayed bad beside good ones.
    "spoils_groups",  # They were bad with this node, and good without it.
    "total_for_more",  # Its limit on a total may be meant for `out_of` nodes.
    "group_passed_later",
    "began_in_group",  # Here `count` is how often the group's failure began on this node.
]


@dataclass(frozen=True)
class Grounds:
    """The rule by which bad readings got their severity, with the facts that the rule used."""

    ruling: Ruling
    count: int = 0
    out_of: int = 0
    nodes: tuple[str, ...] = ()
    rack: str | None = None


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
class SharedSwitch:
    """Neighbours by name fail alike, and no topology says whether they share a switch."""

    kind: ClassVar[Kind] = "shared_switch"
    nodes: tuple[str, ...]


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
    | SharedSwitch
    | LowInEverything
    | UnknownPeak
    | Unmeasured
    | ImpossibleValue
    | MetricNotApplicable
    | ToolCaveat
    | RepeatsDisagree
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
