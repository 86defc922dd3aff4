"""What judging concludes. It is data, and only reports make sentences of it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from orchestrator.evidence.reasons import Detail
from orchestrator.hardware.health.source import HardwareFault
from orchestrator.model.events import Trial
from orchestrator.model.health import HealthSource
from orchestrator.model.job import Unjudged
from orchestrator.model.severity import Severity
from orchestrator.verdict.causes import (
    Cause,
    Kind,
    LowEfficiency,
    MissedLimit,
    NoGpuDirect,
    OtherVersion,
    SlowerThanFastNodes,
    SlowPath,
    SourceNotChecked,
    TooFewGpus,
)
from orchestrator.verdict.limits.limit import Limit

if TYPE_CHECKING:
    from orchestrator.verdict.blame.lanes import Lane, Sample
    from orchestrator.verdict.blame.suspects import Suspect
    from orchestrator.verdict.job import JobEvidence
    from orchestrator.verdict.limits.readings import Reading

_GAPS: tuple[Kind, ...] = (
    *("absent", "unusable", "lost", "not_run", "setup", "busy"),
    *("few_peers", "zero_median", "unknown_peak", "unmeasured", "unreadable"),
)


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong or in doubt, with its cause and its place."""

    severity: Severity
    cause: Cause
    job: str | None = None
    metric: str | None = None
    device: int | None = None
    phase: str | None = None
    trial: int | None = None
    partner: str | None = None
    """For a node's finding that concerns one of its pairs alone, the other node."""
    blames_link: bool = False
    fleet_wide: bool = False
    """Every tested node has this finding, or every one with the same model of GPU."""
    source: HealthSource | None = None
    """The health source that gave it."""
    clues: tuple[HardwareFault | NoGpuDirect, ...] = ()
    """For a slow reading, what is wrong with the hardware that it ran on."""
    waiver: str | None = None
    """The reason for which it is only a warning."""

    @property
    def kind(self) -> Kind:
        return self.cause.kind

    @property
    def identity(self) -> tuple[object, ...]:
        """Findings of one part that have the same are one fault, seen in several runs."""
        cause = self.cause
        which = cause.identity if isinstance(cause, HardwareFault) else None
        which = (cause.component,) if isinstance(cause, OtherVersion) else which
        which = (cause.source,) if isinstance(cause, SourceNotChecked) else which
        return self.kind, self.job, self.metric, self.device, which

    @property
    def is_about_hardware(self) -> bool:
        """Whether it comes from the node's health or inventory, and from no job."""
        return self.source is not None or self.kind in ("gpu_count", "gpu_model", "version")

    @property
    def is_a_gap(self) -> bool:
        """Whether it says only that something was not measured or judged, and nothing against the part."""
        return self.severity == "inconclusive" and self.kind in _GAPS

    @property
    def value_and_limit(self) -> tuple[float | None, float | None]:
        """The two numbers, where the cause is a number that misses a limit."""
        match cause := self.cause:
            case MissedLimit() | SlowerThanFastNodes() | SlowPath():
                return cause.value, cause.limit.bound
            case LowEfficiency():
                return cause.value, cause.limit
            case TooFewGpus():
                return cause.found, cause.expected
            case HardwareFault():
                return cause.value, cause.limit
        return None, None


@dataclass(frozen=True)
class FabricFinding:
    """A failure of the link between two nodes, or of what a rack's nodes share. It fails the run, and not them."""

    finding: Finding
    nodes: tuple[str, ...]
    rack: str | None = None
    """The rack, switch or NVLink domain; for a group that was found to share a fault, its nodes in short."""


class Forgiven(NamedTuple):
    """Where a node had a slow reading that other trials cleared. It is no finding, and only `history` counts it."""

    job: str
    device: int | None
    partner: str | None


@dataclass(frozen=True)
class AllFailAlike:
    """A note that a job broke on every one of its nodes."""

    nodes: int


@dataclass(frozen=True)
class SuspectMedian:
    """A note that so many nodes beat a median that it may itself be slow."""

    metric: str
    median: float
    percent: float
    fast: int
    out_of: int
    of_devices: bool


@dataclass(frozen=True)
class BaselineLacks:
    """A note that `--baseline` has too few readings for some hardware, so that this run's count as peers."""

    metric: str
    hardware: str


@dataclass(frozen=True)
class SlowUnderCongestion:
    """A note that so many runs of a group or a loopback missed a limit, on a network that was found congested."""

    runs: int


@dataclass(frozen=True)
class RanInSpells:
    """A note that a `resume` went on from where these nodes' long trials had been interrupted."""

    nodes: tuple[str, ...]


@dataclass(frozen=True)
class NotJudged:
    """A note that these imported metrics are shown and, for some parts or for all, held to no rule."""

    metrics: tuple[str, ...]
    why: Unjudged | Literal["few_peers"]


Note = AllFailAlike | RanInSpells | SuspectMedian | BaselineLacks | SlowUnderCongestion | NotJudged


@dataclass
class Assessment:
    """What one job's evidence shows so far, and which trials would show more."""

    cleared: set[str] = field(default_factory=set)
    """Nodes for which the job was measured in full. No other node passes it."""
    not_applicable: dict[str, Detail] = field(default_factory=dict)
    findings: list[tuple[str, Finding]] = field(default_factory=list)
    links: list[FabricFinding] = field(default_factory=list)
    racks: list[FabricFinding] = field(default_factory=list)
    of_the_run: list[Finding] = field(default_factory=list)
    """Findings that belong to no node, link or rack."""
    found_racks: list[list[str]] = field(default_factory=list)
    """Where uplinks that no file declares have shown themselves, the nodes on each side of them."""
    limits: list[Limit] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    wanted: list[Trial] = field(default_factory=list)
    waiting: dict[str, float] = field(default_factory=dict)
    """By node, the time from which a trial can confirm its slowness."""
    awaits_peers: bool = False
    """Too few nodes have reported for its findings to be acted on."""
    suspects: list["Suspect"] = field(default_factory=list)
    hiccups: list[tuple["Lane", "Sample"]] = field(default_factory=list)
    """The slow readings that no finding of this job explains, to be weighed with those of other jobs."""
    forgiven: list[tuple[str, Forgiven]] = field(default_factory=list)
    evidence: "JobEvidence | None" = None
    readings: Sequence["Reading"] = ()
    """Those of a job on one node or on pairs."""

    @cached_property
    def good_readings(self) -> dict[str, list["Reading"]]:
        """By node."""
        found = defaultdict(list)
        for reading in self.readings:
            if reading.grade == "good" and reading.vouches_for_nodes:
                for node in reading.observation.nodes:
                    found[node].append(reading)
        return found

    def add(self, nodes: str | Iterable[str], *findings: Finding) -> None:
        """Gives each of the findings to each of the nodes."""
        names = [nodes] if isinstance(nodes, str) else sorted(nodes)
        self.findings += [(name, finding) for finding in findings for name in names]

    def accused(self, *severities: Severity) -> set[str]:
        return {node for node, finding in self.findings if finding.severity in severities}

    @property
    def is_congested(self) -> bool:
        return any(finding.kind == "congestion" for finding in self.of_the_run)

    @property
    def near_limit(self) -> set[str]:
        """The nodes whose network is near its limit."""
        return {s.part.name for s in self.suspects if s.is_a_node_that_is("near_limit") and s.lane.is_on_the_network}

    @property
    def slow_at_times(self) -> set[str]:
        """The nodes whose network is probably slow now and then."""
        return {s.part.name for s in self.suspects if s.is_a_node_that_is("at_times") and s.lane.is_on_the_network}

    @property
    def for_later_jobs(self) -> object:
        """What later jobs build on. They must be judged again when it changes."""
        known = {(s.part, s.lane.device, s.is_blamed) for s in self.suspects if s.is_known}
        return self.is_congested, known, self.near_limit, self.slow_at_times

    @property
    def blames_the_network(self) -> bool:
        return bool(
            self.links or self.racks or any(f.kind != "congestion" and f.severity != "warning" for f in self.of_the_run)
        )
