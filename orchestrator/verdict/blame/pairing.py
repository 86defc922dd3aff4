"""Chooses partners: who has met whom in a job, who is near, and who has the least to do."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set

from orchestrator.model.events import Trial
from orchestrator.util.hosts import ordered
from orchestrator.verdict.blame.parts import Nodes
from orchestrator.verdict.job import MOST_VOIDS, STAND_IN_RACK, JobEvidence

Cost = Callable[[str, str], tuple[int, ...] | None]
"""Of pairing a node with a partner, to be compared in order. None rules the partner out."""

# Looking at no more partners than this keeps planning linear in the fleet.
_CANDIDATES = 16
_NEAREST = 3


class Pairing:
    """Finds the cheapest partner for a node, among its neighbours and a window that moves over the fleet."""

    def __init__(self, evidence: JobEvidence, usable: Set[str], cleared: Set[str]) -> None:
        self._evidence = evidence
        self.usable = usable
        self._everyone = ordered(usable)
        self._cleared: dict[str, list[str]] = defaultdict(list)
        for node in filter(cleared.__contains__, self._everyone):
            self._cleared[evidence.site.kind(node)].append(node)
        self._turn = 0
        self.met, self.load, self._voids = Counter[Nodes](), Counter[str](), Counter[Nodes]()
        for observation in {observation.trial.id: observation for observation in evidence.observations}.values():
            (self._voids if observation.status == "void" else self.met)[observation.nodes] += 1
        self.book(evidence.pending)

    def book(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            self.met[trial.nodes] += 1
            self.load.update(trial.nodes)

    def can_run(self, pair: Nodes) -> bool:
        return self.usable >= set(pair) and self._voids[pair] < MOST_VOIDS

    def best(
        self, nodes: Iterable[str], cost: Cost, preferred: Iterable[str] = (), *, nearby: bool = False
    ) -> Nodes | None:
        """The cheapest pair that has one of these nodes. Of equals, the one that has met least and is least busy.

        With `nearby`, the nearest few partners take turns.
        """
        priced = [
            (
                price,
                nearby and place >= _NEAREST,
                self.met[pair],
                self._voids[pair],
                sum(map(self.load.__getitem__, pair)),
                place,
                pair,
            )
            for node in nodes
            for place, (pair, price) in enumerate(self._offers(node, cost, preferred))
        ]
        self._turn += _CANDIDATES
        return min(priced)[-1] if priced else None

    def _offers(self, node: str, cost: Cost, preferred: Iterable[str]) -> Iterator[tuple[Nodes, tuple[int, ...]]]:
        like = self._cleared[self._evidence.site.kind(node)]
        for partners in (preferred, self._near(node), self._window(like), self._window(self._everyone)):
            pairs = ((ordered((node, partner)), partner) for partner in partners if partner != node)
            offers = ((pair, cost(node, partner)) for pair, partner in pairs if self.can_run(pair))
            yield from itertools.islice(((pair, price) for pair, price in offers if price is not None), _CANDIDATES)

    def _window(self, nodes: Sequence[str]) -> Iterator[str]:
        return (nodes[(self._turn + place) % len(nodes)] for place in range(len(nodes)))

    def _near(self, node: str) -> Iterator[str]:
        """The nodes of its rack or, without a topology, its neighbours by name. The nearest come first."""
        topology = self._evidence.site.topology
        by_distance = itertools.islice(itertools.zip_longest(*self._evidence.outwards(node)), STAND_IN_RACK)
        by_name = [other for both in by_distance for other in both if other]
        if rack := topology.rack(node):
            return iter(dict.fromkeys((*(n for n in by_name if topology.rack(n) == rack), *topology.members[rack])))
        return iter(by_name)
