"""One job's part of the evidence, and the trials that can be asked for."""

import math
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from orchestrator.evidence.direction import slower_by
from orchestrator.evidence.observations import GroupId, Observation
from orchestrator.evidence.site import Setting, Site
from orchestrator.model.events import Trial
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.job import Job
from orchestrator.model.plan import EarlierFleet
from orchestrator.util.hosts import ordered

if TYPE_CHECKING:
    from orchestrator.verdict.blame.suspects import Suspect

FEWEST_PEERS = 3
SMALLEST_LIKE_GROUP = 0.75
"""Groups at least this share of a group's size count as its peers. A collective is no faster on more nodes."""
TURNS = 3
"""On CPUs, a retest runs the suspect and a reference alternately, this many times each."""
STAND_IN_RACK = 8
"""Without a topology, this many neighbours in name order are taken for a rack."""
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
    site: Site
    baseline: Mapping[str, Mapping[str, Sequence[float]]] | None
    """An earlier run's values, by setting and metric; None without `--baseline`."""
    on_cpu: bool
    imported: bool
    cannot_retest: bool
    """The run is imported, or is judged by other rules than it ran under, so a broken rule needs no retest."""
    is_over: bool
    """The run is complete, so its verdicts rest on the trials that it has, whichever the planner would add."""
    earlier_fleet: EarlierFleet
    asked_for: Sequence[Sequence[str]]
    """The pairs and groups of an earlier run that a retest repeats."""
    pending: Sequence[Trial] = ()
    """Those that are running, or waiting for their nodes."""
    spared: Set[str] = frozenset()
    """Nodes that have failed elsewhere, and get no more retests or partners here."""
    failed: Set[str] = frozenset()
    """Nodes that have failed in an earlier job."""
    now: float = math.inf
    spell_seconds: float = 0
    """For how long something that passes may slow sound hardware. Slowness is confirmed that much later."""
    known: Sequence["Suspect"] = ()
    """The links and shared parts that earlier jobs have blamed, or are waiting to confirm."""
    near_limit: Set[str] = frozenset()
    """The nodes whose network an earlier job found to be near its limit."""
    slow_at_times: Set[str] = frozenset()
    """The nodes whose network an earlier job found to be slow now and then."""
    found_racks: Sequence[Sequence[str]] = ()
    """The sides of the undeclared uplinks that an earlier job has found."""
    is_congested: bool = False
    """An earlier job found the network congested."""
    slowed: Collection[Setting] = ()
    """The settings whose pairs are slower than those inside racks."""
    slow_side: Set[str] = frozenset()
    """The nodes that only a suspect median lets pass."""
    completed_earlier: bool = False
    """Other nodes completed this job in the baseline, or in the run that this one retests."""
    has_a_smaller_point: bool = False
    """Its study holds the same nodes to the same rules in smaller groups. A study's largest have too few peers."""
    tolerated: Mapping[str, float] = field(default_factory=dict)
    """By metric, a value that never breaks a `peers` rule, and nor does any better one."""

    @cached_property
    def busy(self) -> set[str]:
        """The nodes whose next result is still to come."""
        return {node for trial in self.pending for node in trial.nodes}

    @property
    def may_retest(self) -> bool:
        return not self.is_over and not self.cannot_retest and self.job.retests > 0

    @property
    def uses_the_network(self) -> bool:
        return self.job.layout.span != "one" or self.job.is_loopback

    def could_hide_a_slow_nic(self, pair: Sequence[str], device: int | None) -> bool:
        """Whether this pair would cross a level of the network that is slower than its NICs."""
        job = (
            self.job.model_copy(update={"scope": "pair"}) if self.slowed and self.job.layout.span != "two" else self.job
        )
        return bool(self.slowed) and self.site.setting(job, pair, device) in self.slowed

    def awaits_peers(self, expected: Set[str]) -> bool:
        """Whether too few nodes have reported for a bad reading to be followed up. It takes half, and three."""
        reported = {node for one in self.observations for node in one.nodes}
        return bool(expected - reported) and len(reported) < max(FEWEST_PEERS, len(expected | reported) / 2)

    def first_trial(self, nodes: Iterable[str]) -> Trial:
        return Trial(job=self.job.name, nodes=ordered(nodes))

    def retest(
        self,
        group: GroupId,
        reference: GroupId | None = None,
        suspect: str | None = None,
        *,
        in_full: bool = False,
        fresh: bool = True,
        resting: tuple[str, ...] = (),
    ) -> list[Trial]:
        """The trials of one retest, during which the `resting` nodes run nothing else.

        CPU ranks disturb each other, so there it runs alone, and alternates with a reference if one is given.
        """
        full, short = self.job.duration, self.job.retest_duration
        shortened = bool(short and full and short < full and not in_full)
        common: dict[str, Any] = {
            "job": self.job.name,
            "params": {"duration": short} if shortened else {},
            "shortened": shortened,
            "alone": self.on_cpu,
        }
        # Some GPUs throttle only when their neighbours are hot too, so all of the node's GPUs run again.
        device = group.device if self.on_cpu else None
        own = {"nodes": group.nodes, "device": device, "suspect": suspect, "purpose": "retest"}
        common |= {"at_rest": bool(resting), "resting": resting}
        if reference is None:
            return [Trial(**common, **own, fresh=fresh)]
        latest = max(one.trial.id for one in self.observations)
        common["series"] = f"{latest}/{','.join(group.nodes)}/{group.device}"
        other = {"nodes": reference.nodes, "device": reference.device, "purpose": "reference"}
        return [
            Trial(**common, **side, fresh=fresh and side is own and turn == 0)
            for turn in range(TURNS)
            for side in (own, other)
        ]

    def baseline_values(self, metric: str, setting: Setting) -> Sequence[float]:
        """Those over a like path or, where the baseline has too few, all of like hardware."""

        def readings(key: str) -> Sequence[float]:
            return (self.baseline or {}).get(key, {}).get(metric, [])

        by_path, by_hardware = readings(setting.label), readings(setting.hardware)
        if len(by_path) >= FEWEST_PEERS:
            return by_path
        if setting.size:
            is_total = self.job.metrics[metric].grows_with_the_group
            sizes = range(math.ceil(SMALLEST_LIKE_GROUP * setting.size), 1 + max(setting.size, self.earlier_fleet.size))
            by_size = ((size, readings(setting._replace(size=size).label)) for size in sizes)
            return [value * (setting.size / size if is_total else 1) for size, values in by_size for value in values]
        times = self.site.oversubscription if setting.distance > 0 else 1
        return [slower_by(value, times, self.job.metrics[metric].better) for value in by_hardware]

    @cached_property
    def _in_name_order(self) -> dict[str, tuple[Sequence[str], int]]:
        names = ordered(self.nodes)
        return {name: (names, place) for place, name in enumerate(names)}

    def outwards(self, node: str) -> tuple[Iterator[str], Iterator[str]]:
        """The nodes before this one in name order, and those after it, nearest first."""
        names, place = self._in_name_order[node]
        return map(names.__getitem__, range(place - 1, -1, -1)), map(names.__getitem__, range(place + 1, len(names)))

    def neighbours(self, node: str, among: Container[str]) -> list[str]:
        """The nearest of these on either side. Sites number their nodes so that neighbours share a rack."""
        return [near for way in self.outwards(node) if (near := next(filter(among.__contains__, way), None))]

    @cached_property
    def shares_machines(self) -> bool:
        """Whether CPU nodes share cores, so that how often they are slow says nothing about their parts."""
        return self.on_cpu and len(self.machines(self.nodes)) < len(self.nodes)

    def machines(self, nodes: Iterable[str]) -> set[str | None]:
        """The physical machines under these nodes. Several Ray nodes can share one."""
        return {self.nodes[name].boot_id for name in nodes}
