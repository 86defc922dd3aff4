"""One job of a suite, the metrics that it reports, and the rules that they must meet."""

from typing import Any, Literal

from pydantic import Field, model_validator

from orchestrator.model.scope import LAYOUTS, Layout, Scope
from orchestrator.util.spec import Fact, Spec
from orchestrator.util.units import Percent, Text

Better = Literal["higher", "lower"]
Grouping = Literal["rack", "nvlink-domain", "all"] | int
Subject = Literal["own_device", "any_device", "host"]
Unjudged = Literal["no_direction", "unnamed_partners"]

IMPORTED = "imported"
"""The workload of a job that another tool ran."""
EFFICIENCY = "efficiency_pct"
"""No rank reports it. It compares a point of a study with the same point on the smallest group."""
_SCOPE_OF_GROUP: dict[Grouping | None, Scope] = {1: "node", "all": "cluster"}


class Metric(Fact):
    """A number that a workload reports."""

    better: Better
    description: str = ""
    """For readers only. It is recorded, but plays no part in whether two runs did the same work."""
    combine: Literal["worst", "sum", "mean"] = "worst"
    """How the ranks' values make the group's."""
    shared: bool = False
    """Ranks wait for each other, so the worst value does not point at a device."""
    peak: str | None = None
    """What `of_peak` compares it with: a figure of the catalogue or, for a collective, `busbw` or `algbw`."""
    collective: str | None = None
    """The operation whose bandwidth it is."""
    gb_per_tflop: float | None = None
    """Makes it a training job's utilisation, in percent of the peak. A rank sends this much for its arithmetic."""
    required: bool = False
    """A trial in which no rank reports it has failed."""
    total: bool = False
    """A rank reports it for the whole group."""
    unjudged: Unjudged | None = None
    """Why an imported metric can have no `peers` rule. Its `better` then means nothing."""
    only_informs: bool = False
    """Another tool has judged the test, which therefore passes where this metric or its peers are lacking."""

    @property
    def grows_with_the_group(self) -> bool:
        return self.total or self.combine == "sum"

    @property
    def points_at_a_device(self) -> bool:
        """Whether the group's value is one rank's own, which the other ranks did not cause."""
        return self.combine == "worst" and not self.shared


class Rule(Spec):
    """What one metric must reach. Every limit that is given must hold."""

    min: float | None = Field(None, description="The lowest value that passes.")
    max: float | None = Field(None, description="The highest value that passes.")
    of_peak: Percent | None = Field(None, description="The lowest share of the GPU's or link's peak that passes.")
    or_of_healthy: Percent | None = Field(
        None, description="With `of_peak`, this share of what healthy hardware reaches also passes."
    )
    peers: Percent | None = Field(
        None, description="How much worse than the median of like hardware passes. It needs three readings."
    )
    source: Text | None = Field(None, description="Where the limit comes from, for reports.")

    @model_validator(mode="after")
    def _can_hold_and_break(self) -> "Rule":
        if self.or_of_healthy and not self.of_peak:
            raise ValueError("or_of_healthy only lowers the floor that of_peak sets. Give the rule an of_peak too.")
        if all(part is None for part in (self.min, self.max, self.of_peak, self.peers)):
            raise ValueError("the rule sets no limit. Give it min, max, of_peak or peers.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min {self.min:g} is above max {self.max:g}. Swap or correct them.")
        return self


def short_keys(keys: list[str]) -> dict[str, str]:
    """For the keys of a matrix, each one's last word, unless two end alike."""
    endings = [key.rpartition(".")[2] for key in keys]
    return {key: ending if endings.count(ending) == 1 else key for key, ending in zip(keys, endings, strict=True)}


def layout_of(scope: Scope, group: Grouping | None) -> Layout:
    """A group of one node, or of all, is planned and judged as the scope that means the same."""
    return LAYOUTS[_SCOPE_OF_GROUP.get(group, scope) if LAYOUTS[scope].span == "group" else scope]


class Job(Fact):
    """One job of a suite, with every default filled in."""

    name: str
    workload: str
    scope: Scope
    group: Grouping | None = None
    """What forms one group in scope `group`: a rack, an NVLink domain, this many nodes, or all."""
    fewest_nodes: int = 2
    """Smaller racks are joined into one group, since the work could look well on so few."""
    params: dict[str, Any] = Field(default_factory=dict)
    method: int = 1
    """How its workload measured when the job was planned. Readings of two methods cannot be compared."""
    metrics: dict[str, Metric] = Field(default_factory=dict)
    accept: dict[str, Rule] = Field(default_factory=dict)
    env: dict[str, str] = Field(default_factory=dict)
    timeout: float = 600
    rounds: int | Literal["all"] = 2
    repeats: int = 1
    retests: int = 2
    retest_duration: float | None = None
    subject: Subject = "own_device"
    """What a rank's crash or wrong result speaks of."""
    is_loopback: bool = False
    """Its own `env` sends one node's collective out through that node's NICs, and back in."""
    study: str | None = None
    """The name of the suite's entry whose `matrix` this job is one point of."""
    point: dict[str, Any] = Field(default_factory=dict)
    """Its values in that matrix, by key."""
    conflict: str | None = None
    """Why this point cannot exist on any cluster: its parameters do not go together."""
    efficiency: Rule | None = None
    """The rule on `efficiency_pct`. It is not in `accept`, since it judges the point and no node."""

    @property
    def layout(self) -> Layout:
        return layout_of(self.scope, self.group)

    @property
    def rules(self) -> dict[str, Rule]:
        """All that the suite has under `accept`."""
        return self.accept | ({EFFICIENCY: self.efficiency} if self.efficiency else {})

    @property
    def written_name(self) -> str:
        """The name of its entry in the suite, which the points of a study share."""
        return self.study or self.name

    @property
    def series(self) -> str:
        """Equal for the points of one study that differ only in their group."""
        return repr((self.study, [(key, value) for key, value in self.point.items() if key != "group"]))

    def needs_more_nodes(self, nodes: int) -> bool:
        """Whether it is a point that cannot exist on so few. Any other job would run on a smaller group."""
        return bool(self.study) and isinstance(self.group, int) and self.group > nodes

    @property
    def duration(self) -> float:
        """For how long a trial times steps, or 0 if the job does not say."""
        duration = self.params.get("duration")
        return duration if isinstance(duration, int | float) else 0

    @property
    def main_metrics(self) -> list[str]:
        """The metrics that have rules, or else the workload's first that can be judged."""
        return list(self.accept) or [name for name, metric in self.metrics.items() if not metric.unjudged][:1]

    @property
    def has_peers(self) -> bool:
        """Whether any of its rules compares a reading with other nodes'."""
        return any(rule.peers for rule in self.accept.values())

    @property
    def is_imported(self) -> bool:
        return self.workload == IMPORTED

    @property
    def runs_own_code(self) -> bool:
        """Whether it runs the user's program or workload, and so may read the working folder."""
        return self.is_a_command or ":" in self.workload

    @property
    def is_a_command(self) -> bool:
        return self.workload.lower() == "command"

    @property
    def artifacts(self) -> list[str]:
        """The patterns of the files that a command leaves for the run folder."""
        return (self.params.get("artifacts") or []) if self.is_a_command else []

    @property
    def only_reads_health(self) -> bool:
        return self.workload == "health"
