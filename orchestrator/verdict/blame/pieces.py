"""Which pieces of a bad group to run, where its pairs are good and the fault shows only among more nodes."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Set

from orchestrator.util.hosts import ordered
from orchestrator.verdict.blame.odds import smallest_bad_group
from orchestrator.verdict.blame.parts import Nodes
from orchestrator.verdict.blame.suspects import ENOUGH, Suspect
from orchestrator.verdict.blame.thresholds import MOST_NODES_TO_PAIR_FULLY

_SMALLEST_PIECE = 3


class Pieces:
    """Narrows down the smallest bad group of a suspect to the nodes that no good group of its size vouches for."""

    def __init__(self, suspect: Suspect, usable: Set[str], may_mix: bool) -> None:
        """With `may_mix`, nodes of other groups may fill a piece up."""
        self._suspect = suspect
        self._usable = usable
        samples = suspect.lane.samples
        self._runs = Counter(sample.nodes for sample in samples)
        self._runs.update(2 * [blank.observation.nodes for blank in suspect.lane.blanks])
        good = {sample.nodes for sample in samples if not sample.is_bad}
        self._bad = [nodes for nodes in dict.fromkeys(s.nodes for s in suspect.explained) if nodes not in good]
        self.smallest = min(self._bad or [suspect.explained[-1].nodes], key=len)
        vouched = _members(good, at_least=smallest_bad_group(suspect.samples))
        self._doubtful = _common_to_most(_without(self.smallest, vouched), self._bad)
        self._fillers = ordered(vouched & usable if may_mix else vouched & usable & _members(self._bad))

    def to_narrow_down(self) -> list[Nodes]:
        """The first step of the search that has not been run. One bad run of a piece may be a hiccup."""
        if once := [nodes for nodes in self._bad if self._runs[nodes] == 1 and self._can_run(nodes)]:
            return once
        for step in self._steps():
            if untried := self._untried(piece for piece in step if len(piece) >= _SMALLEST_PIECE):
                return untried
        return []

    def links_to_rule_out(self) -> list[Nodes]:
        """An all-to-all uses every link, so one between two nodes that are in all the bad pieces explains as much."""
        common = ordered(set(self.smallest).intersection(*self._bad))
        part = self._suspect.part
        if part.kind == "node" and self._suspect.log_odds >= ENOUGH:
            return self._untried((part.name, node) for node in common[:MOST_NODES_TO_PAIR_FULLY] if node != part.name)
        return self._untried(itertools.combinations(common, 2)) if len(common) <= MOST_NODES_TO_PAIR_FULLY else []

    def _steps(self) -> Iterator[Iterable[Nodes]]:
        """The cheapest come first."""
        size, doubtful, fillers = len(self.smallest), self._doubtful, self._fillers
        if len(doubtful) == size:
            yield _halves(self.smallest)
        halves = [half for half in _halves(doubtful) if half]
        if halves and len(fillers) >= size - len(halves[0]):
            yield [(*half, *fillers[: size - len(half)]) for half in halves]
        if len(doubtful) == 1:
            yield [(*doubtful, *fillers[1 - size :])] if len(fillers) >= size - 1 else []
            return
        # Both halves are good, so the fault needs more than half of the nodes.
        yield [_without(self.smallest, quarter) for half in halves for quarter in _halves(half) if quarter]

    def _untried(self, pieces: Iterable[Iterable[str]]) -> list[Nodes]:
        return [piece for piece in map(ordered, pieces) if not self._runs[piece] and self._can_run(piece)]

    def _can_run(self, piece: Nodes) -> bool:
        return all(node in self._usable for node in piece)


def _members(groups: Iterable[Nodes], at_least: int = 0) -> set[str]:
    """The nodes of the groups that are at least so large."""
    return {node for nodes in groups if len(nodes) >= at_least for node in nodes}


def _common_to_most(nodes: Nodes, groups: Iterable[Nodes]) -> Nodes:
    """Those of the nodes that are in each group. A group that has none of them has another fault, and is skipped."""
    for group in groups:
        nodes = tuple(node for node in nodes if node in group) or nodes
    return nodes


def _halves(nodes: Nodes) -> tuple[Nodes, Nodes]:
    return nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]


def _without(nodes: Nodes, some: Iterable[str]) -> Nodes:
    left_out = set(some)
    return tuple(node for node in nodes if node not in left_out)
