"""Infers the groups that no file declares from which nodes are slow together. They are then parts like the others."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from orchestrator.model.fleet import FEWEST_ALIKE
from orchestrator.util.hosts import fold, ordered
from orchestrator.verdict.blame.lanes import Lane, Sample
from orchestrator.verdict.blame.parts import Nodes, Part, PartKind
from orchestrator.verdict.blame.thresholds import FEWEST_IN_AN_UNDECLARED_GROUP, STANDS_OUT
from orchestrator.verdict.job import JobEvidence


def slow_neighbours(evidence: JobEvidence, kind: PartKind, samples: Sequence[Sample]) -> Iterator[Part]:
    """Nodes that follow each other by name and are all bad far more often than others may share such a part."""
    bad, tried = Counter[str](), Counter[str]()
    for sample in samples:
        if len(sample.nodes) <= 2 and not sample.observation.trial.at_rest:
            for node in sample.nodes:
                bad[node] += sample.is_bad
                tried[node] += 1
    # One good pair rules out a bad switch. A power cap comes and goes, and an uplink spares the pairs below it.
    usual = bad.total() / max(1, tried.total())
    least = {"switch": 1, "power": 0.5, "uplink": STANDS_OUT * usual}[kind]
    slow = {node for node in tried if bad[node] >= least * tried[node] and (kind != "uplink" or bad[node] > 2)}
    if len(slow) < FEWEST_IN_AN_UNDECLARED_GROUP or len(slow) == len(tried):
        return
    for is_slow, run in itertools.groupby(ordered(tried), slow.__contains__):
        nodes = frozenset(run)
        if is_slow and len(nodes) >= FEWEST_IN_AN_UNDECLARED_GROUP and not _is_declared(evidence, nodes, tried):
            yield Part(kind, fold(nodes), nodes, is_declared=False)


class Sides:
    """The sets of nodes that good pairs join. Bad pairs between two of them show an uplink, or a whole level."""

    def __init__(self, evidence: JobEvidence, lane: Lane) -> None:
        self._evidence = evidence
        self._lane = lane
        self._pairs = [sample for sample in lane.samples if len(sample.nodes) == 2]
        self._tried = {node for sample in self._pairs for node in sample.nodes}
        good = [sample.nodes for sample in self._pairs if not sample.is_bad]
        self.side_of = _components({node for pair in good for node in pair}, self._joining(good))
        self.members: dict[str, list[str]] = defaultdict(list)
        for node, side in self.side_of.items():
            self.members[side].append(node)
        self._crossing = self._bad_between_sides(good)
        self._troubled = {self.side_of[node] for pair in self._crossing for node in pair}

    def _joining(self, good: list[Nodes]) -> Iterator[Nodes]:
        """A pair of mixed hardware has a median of its own, which may be a slow uplink's, so it joins nothing."""
        kind = self._evidence.site.kind
        yield from (pair for pair in good if kind(pair[0]) == kind(pair[1]))
        for rack in self._evidence.found_racks:
            yield from itertools.pairwise(rack)

    def _bad_between_sides(self, good: list[Nodes]) -> set[Nodes]:
        """Leaves out the pairs that cross a declared uplink which has never been good."""
        site, side_of = self._evidence.site, self.side_of
        bad = {sample.nodes for sample in self._pairs if sample.is_bad}.difference(good)
        apart = {(a, b) for a, b in bad if a in side_of and b in side_of and side_of[a] != side_of[b]}
        proven = {switch for pair in good for switch in site.uplinks(pair)} if apart else set()
        return {pair for pair in apart if proven.issuperset(site.uplinks(pair))}

    def _main_sides(self) -> set[str]:
        """Those that hold most nodes of their hardware. Their uplinks are not in doubt."""
        kind = self._evidence.site.kind
        alike = Counter(map(kind, self._tried))
        main = {side for side, nodes in self.members.items() if 2 * len(nodes) > alike[kind(side)]}
        return main if len(main) == len(set(map(kind, self.members))) else set()

    def uplinks(self) -> Iterator[Part]:
        for side in ordered(self._troubled - self._main_sides() if self._troubled else ()):
            nodes = frozenset(self.members[side])
            if not _is_declared(self._evidence, nodes, self._tried):
                yield Part("uplink", fold(nodes), nodes, is_declared=False)

    def across_a_level(self) -> dict[str, str]:
        """Each node's side, if no side is the main one. One that was never good is on a side only if inside it."""
        if any(suspect.part.kind == "level" for suspect in self._evidence.known) and self._evidence.found_racks:
            # A level may be slow only under load, so one good pair across it joins nothing that is known to be apart.
            placed = {node: rack[0] for rack in self._evidence.found_racks for node in rack}
        elif len(self._crossing) >= FEWEST_ALIKE and not self._main_sides():
            placed = dict(self.side_of)
        else:
            return {}
        known = dict(placed)
        for node in self._tried - known.keys():
            around = [known[other] for other in self._evidence.neighbours(node, known)]
            placed[node] = around[0] if len(around) == 2 and around[0] == around[1] else node
        return placed

    def borders(self) -> list[Nodes]:
        """Sites number their nodes rack by rack, so neighbours by name are the likeliest to be good together.

        Pairs adjacent nodes of different sides, and adjacent suspects. If such a pair is good, they share an uplink.
        """
        suspects = ordered(self._tried - self.side_of.keys()) if self.side_of else ()
        rack = self._evidence.site.topology.rack
        found: list[Nodes] = [(a, b) for a, b in _adjacent(suspects, self._evidence) if rack(a) == rack(b)]
        if self._troubled:
            found += [pair for node in suspects for pair in self._with_nearest_sides(node)]
            found += self._where_sides_meet()
        met = {sample.nodes for sample in self._pairs} if found else set()
        return [pair for pair in dict.fromkeys(found) if pair not in met]

    def _with_nearest_sides(self, node: str) -> list[Nodes]:
        """Pairs a node that was never good with one node of each troubled side that lies next to it."""
        kind, side_of = self._evidence.site.kind, self.side_of
        near = (other for way in self._evidence.outwards(node) for other in itertools.islice(way, 2))
        sides = {side_of[other]: other for other in near if side_of.get(other) in self._troubled}
        return [ordered((node, other)) for other in sides.values() if kind(other) == kind(node)]

    def _where_sides_meet(self) -> Iterator[Nodes]:
        for pair in _adjacent(self.side_of, self._evidence):
            sides = {self.side_of[node] for node in pair}
            if len(sides) > 1 and not self._troubled.isdisjoint(sides):
                yield pair


def _adjacent(nodes: Iterable[str], evidence: JobEvidence) -> Iterator[tuple[str, str]]:
    """Each node, with the one before it that has the same hardware."""
    last: dict[str, str] = {}
    for node in nodes:
        kind = evidence.site.kind(node)
        if kind in last:
            yield last[kind], node
        last[kind] = node


def _is_declared(evidence: JobEvidence, nodes: frozenset[str], tried: Iterable[str]) -> bool:
    topology = evidence.site.topology
    return any(set(topology.members[switch]).intersection(tried) == nodes for switch in topology.above(min(nodes)))


def _components(nodes: set[str], edges: Iterable[Nodes]) -> dict[str, str]:
    """For each node, the first of those that the edges join it to. The keys are in name order."""
    joined = defaultdict(list)
    for a, b in edges:
        joined[a].append(b)
        joined[b].append(a)
    first_of: dict[str, str] = {}
    in_order = ordered(nodes)
    for first in in_order:
        reached = [first]
        for node in reached:  # The list grows while it is walked.
            if node not in first_of:
                first_of[node] = first
                reached += joined[node]
    return {node: first_of[node] for node in in_order}
