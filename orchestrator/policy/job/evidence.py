"""One job's part of the evidence, and the trials that can be asked for."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from orchestrator.core.events import Trial
from orchestrator.core.fleet import NodeInfo
from orchestrator.core.hosts import ordered
from orchestrator.core.plan import Job
from orchestrator.policy.observations import GroupId, Observation

TURNS = 3
"""On CPUs, a retest runs the suspect and a reference alternately, this many times each."""
MOST_VOIDS = 3
"""A trial that gave no evidence is repeated, until there have been this many."""


@dataclass(frozen=True)
class JobEvidence:
    """All that is needed to judge one job, and to plan its next trials."""

    job: Job
    nodes: Mapping[str, NodeInfo]
    available: Set[str]
    """The nodes that can be given a trial now."""
    observations: Sequence[Observation]
    """In the order of their trials."""
    next_round: int
    racks: Mapping[str, str]
    """The rack that each node stands in."""
    baseline: Mapping[str, Mapping[str, Sequence[float]]] | None
    """An earlier run's values, by hardware and metric; None without `--baseline`."""
    on_cpu: bool
    imported: bool
    cannot_retest: bool
    """The run is imported, or is judged by other rules than it ran under, so a broken rule needs no retest."""
    tolerated: Mapping[str, float] = field(default_factory=dict)
    """By metric, the value up to which a `peers` rule is never broken."""

    def first_trial(self, nodes: Iterable[str], rounds_later: int = 0) -> Trial:
        return Trial(job=self.job.name, nodes=ordered(nodes), round=self.next_round + rounds_later)

    def retest(self, group: GroupId, reference: GroupId | None = None, suspect: str | None = None) -> list[Trial]:
        """The trials of one retest, which starts new processes.

        CPU ranks disturb each other, so there it runs alone, and alternates with a reference if one is given.
        """
        full, short = self.job.params.get("duration"), self.job.retest_duration
        shortened = bool(short and full and short < full)
        common: dict[str, Any] = {
            "job": self.job.name,
            "round": self.next_round,
            "params": {"duration": short} if shortened else {},
            "shortened": shortened,
            "alone": self.on_cpu,
        }
        # Some GPUs throttle only when their neighbours are hot too, so all of the node's GPUs run again.
        device = group.device if self.on_cpu else None
        own = {"nodes": group.nodes, "device": device, "suspect": suspect, "purpose": "retest"}
        if reference is None:
            return [Trial(**common, **own, fresh=True)]
        common["series"] = f"{self.next_round}/{','.join(group.nodes)}/{group.device}"
        other = {"nodes": reference.nodes, "device": reference.device, "purpose": "reference"}
        return [
            Trial(**common, **side, fresh=side is own and turn == 0) for turn in range(TURNS) for side in (own, other)
        ]

    def baseline_values(self, metric: str, hardware: str) -> Sequence[float]:
        return (self.baseline or {}).get(hardware, {}).get(metric, [])

    def machines(self, nodes: Iterable[str]) -> set[str | None]:
        """The physical machines under these nodes. Several Ray nodes can share one."""
        return {self.nodes[name].boot_id for name in nodes}
