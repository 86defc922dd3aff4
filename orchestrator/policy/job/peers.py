"""What like hardware reaches, for `peers` rules."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from orchestrator.core.plan import Better
from orchestrator.policy.counting import comparable, first_of_each
from orchestrator.policy.direction import best, is_worse, worse_by
from orchestrator.policy.findings import SuspectMedian
from orchestrator.policy.job.evidence import JobEvidence
from orchestrator.policy.job.limit import Limit, NearPeers, PeerLevel
from orchestrator.policy.observations import Observation

FEWEST_PEERS = 3


@dataclass(frozen=True)
class SlowSide:
    """The nodes that a suspect median would let pass, although they miss the limit that the fast nodes set."""

    limit: Limit
    values: Mapping[str, float]
    """By node."""
    note: SuspectMedian


class Peers:
    """One job's comparable observations, by hardware, and the levels that they set."""

    def __init__(self, evidence: JobEvidence) -> None:
        self._evidence = evidence
        self._job = evidence.job
        self._by_hardware: dict[str, list[Observation]] = defaultdict(list)
        for observation in comparable(evidence.job, evidence.observations):
            self._by_hardware[observation.hardware].append(observation)
        self._levels: dict[tuple[str, str], PeerLevel | None] = {}

    def level(self, metric: str, hardware: str) -> PeerLevel | None:
        """None where there are too few peers."""
        if (metric, hardware) not in self._levels:
            self._levels[metric, hardware] = self._find_level(metric, hardware)
        return self._levels[metric, hardware]

    def limit(self, metric: str, hardware: str, level: PeerLevel) -> Limit:
        percent, better = self._terms(metric)
        bound = max(worse_by(level.value, percent, better), self._evidence.tolerated.get(metric, -math.inf))
        return Limit(
            metric, "peers", "min" if better == "higher" else "max", bound, NearPeers(percent, level), hardware
        )

    def _terms(self, metric: str) -> tuple[float, Better]:
        return self._job.accept[metric].peers or 0, self._job.metrics[metric].better

    def _alike(self, metric: str, hardware: str) -> list[Observation]:
        return [observation for observation in self._by_hardware[hardware] if metric in observation.metrics]

    def _found_levels(self) -> Iterator[tuple[str, str, PeerLevel]]:
        return ((metric, hardware, level) for (metric, hardware), level in sorted(self._levels.items()) if level)

    def _find_level(self, metric: str, hardware: str) -> PeerLevel | None:
        """The baseline's median if it has enough values. Otherwise each group's first reading is added to them."""
        earlier = self._evidence.baseline_values(metric, hardware)
        if len(earlier) >= FEWEST_PEERS:
            return PeerLevel(statistics.median(earlier), "baseline", len(earlier))
        every = self._alike(metric, hardware)
        firsts = first_of_each(every)
        if len(earlier) + self._count_independent(firsts) < FEWEST_PEERS:
            return None
        if self._job.layout.span != "two":
            values = [*earlier, *(observation.metrics[metric] for observation in firsts)]
            return PeerLevel(statistics.median(values), "peers", len(values))
        # One slow node spoils all its pairs, so with 30% slow nodes most pairs are slow. The nodes whose
        # best pair is slow are therefore set aside first.
        percent, better = self._terms(metric)
        middle = statistics.median_high if better == "higher" else statistics.median_low
        bests = _best_of_each_end(every, metric, better)
        floor = worse_by(middle(bests.values()), percent, better)
        sound = [o for o in firsts if not any(is_worse(bests[node, o.device], floor, better) for node in o.nodes)]
        sound = [o for o in sound if o.trial.purpose == "first"] or sound or firsts
        values = [*earlier, *(observation.metrics[metric] for observation in sound)]
        return PeerLevel(middle(values), "pairs", len(values))

    def _count_independent(self, firsts: list[Observation]) -> int:
        """How many peers these readings amount to.

        A node with hardware unlike any other has no peers: however many pairs it is in, they count as one reading.
        With a baseline, the devices of one node count as one too, since the user asked for other nodes as peers.
        """
        groups = {one.nodes for one in firsts}
        members = {node for group in groups for node in group}
        in_all = [node for node in next(iter(groups), ()) if all(node in group for group in groups)]
        if len(in_all) == 1 and len({self._evidence.nodes[node].kind for node in members}) > 1:
            return 1
        return len(firsts if self._evidence.baseline is None else groups)

    def _beats(self, value: float, level: PeerLevel, metric: str) -> bool:
        """Whether a value is better than the level by more than the rule's tolerance."""
        percent, better = self._terms(metric)
        return is_worse(worse_by(level.value, -percent, better), value, better)

    def faster_partners(self) -> dict[str, set[str]]:
        """Where a quarter of the nodes have beaten the median, the rest may only have had slow partners.

        Each of the rest is given with the fast nodes, one of which it should meet.
        """
        offers: dict[str, set[str]] = {}
        for metric, hardware, level in self._found_levels():
            bests = _best_of_each_end(self._alike(metric, hardware), metric, self._terms(metric)[1])
            fast = {end for end, value in bests.items() if self._beats(value, level, metric)}
            if 4 * len(fast) >= len(bests):
                names = {node for node, _ in fast}
                offers |= {node: names for node, _ in bests.keys() - fast}
        return offers

    def slow_sides(self, set_aside: set[str]) -> Iterator[SlowSide]:
        """This run's own median is suspect where a quarter of the nodes, and at least three, beat it."""
        for metric, hardware, level in self._found_levels():
            if level.basis == "baseline":
                continue
            values = defaultdict(list)
            for observation in self._alike(metric, hardware):
                if set_aside.isdisjoint(observation.nodes):
                    for node in observation.nodes:
                        values[node].append(observation.metrics[metric])
            # Later readings are left out. They pair the slow side with the fast, and would spoil the fast medians.
            usual = {node: statistics.median(own[: self._planned_readings(node)]) for node, own in values.items()}
            fast = {node: value for node, value in usual.items() if self._beats(value, level, metric)}
            if len(fast) >= max(FEWEST_PEERS, len(usual) / 4):
                limit = self.limit(metric, hardware, PeerLevel(statistics.median(fast.values()), "fast_nodes"))
                slow = {node: value for node, value in usual.items() if node not in fast and not limit.holds(value)}
                note = SuspectMedian(metric, level.value, self._terms(metric)[0], len(fast), len(usual))
                yield SlowSide(limit, slow, note)

    def _planned_readings(self, node: str) -> int | None:
        """How many readings a node gets where nothing goes wrong; None for all that it has."""
        job = self._job
        if job.layout.span == "one" or job.rounds == "all" or self._evidence.imported:
            return None
        return job.rounds * (len(self._evidence.nodes[node].devices) if job.layout.per_device else 1)


def _best_of_each_end(pairs: Iterable[Observation], metric: str, better: Better) -> dict[tuple[str, int | None], float]:
    """The best value that each node reached with any partner, on each rail."""
    values = defaultdict(list)
    for observation in pairs:
        for node in observation.nodes:
            values[node, observation.device].append(observation.metrics[metric])
    return {end: best(own, better) for end, own in values.items()}
