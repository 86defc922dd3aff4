"""One job's evidence, and the trials that can be asked for."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from orchestrator.core.events import Trial
from orchestrator.core.fleet import NodeInfo
from orchestrator.core.hosts import natural
from orchestrator.core.plan import Job
from orchestrator.policy.observations import Observation, Unit

TURNS = 3
MOST_VOIDS = 3
"""Trials that gave no evidence are repeated, up to this many."""


def ordered(nodes: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(nodes, key=natural))


@dataclass(frozen=True)
class Case:
    job: Job
    nodes: Mapping[str, NodeInfo]
    available: Set[str]
    observations: Sequence[Observation]
    next_round: int
    racks: Mapping[str, str] = field(default_factory=dict)
    """Each node's."""
    baseline: Mapping[str, Mapping[str, Sequence[float]]] | None = None
    """By hardware and metric; None without `--baseline`."""
    on_cpu: bool = False
    imported: bool = False
    as_it_stands: bool = False
    """No retest can be had, so a broken rule needs none."""
    tolerated: Mapping[str, float] = field(default_factory=dict)
    """Values up to these never break a `peers` rule."""

    def first(self, nodes: Iterable[str], later: int = 0) -> Trial:
        return Trial(job=self.job.name, nodes=ordered(nodes), round=self.next_round + later)

    def retest(self, unit: Unit, reference: Unit | None = None, suspect: str | None = None) -> list[Trial]:
        """In fresh processes. CPU ranks disturb each other, so there it runs alone, by turns with a reference."""
        full, short = self.job.params.get("duration"), self.job.retest_duration
        shortened = bool(short and full and short < full)
        common: dict[str, Any] = {
            "job": self.job.name,
            "round": self.next_round,
            "params": {"duration": short} if shortened else {},
            "shortened": shortened,
            "alone": self.on_cpu,
        }
        nodes, device = unit
        # Some GPUs throttle only when their neighbours are hot too, so the whole node runs again.
        own = {
            "nodes": nodes,
            "device": device if self.on_cpu else None,
            "suspect": suspect,
            "purpose": "retest",
        }
        if reference is None:
            return [Trial(**common, **own, fresh=True)]
        common["series"] = f"{self.next_round}/{','.join(nodes)}/{device}"
        other = {"nodes": reference[0], "device": reference[1], "purpose": "reference"}
        return [
            Trial(**common, **side, fresh=side is own and turn == 0) for turn in range(TURNS) for side in (own, other)
        ]

    def earlier(self, metric: str, hardware: str) -> Sequence[float]:
        return (self.baseline or {}).get(hardware, {}).get(metric, [])

    def machines(self, nodes: Iterable[str]) -> set[str | None]:
        return {self.nodes[name].boot_id for name in nodes}
