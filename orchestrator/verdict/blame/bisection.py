"""Finds the nodes that spoil a group although all its pairs are fine."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from orchestrator.evidence.observations import Observation
from orchestrator.util.hosts import ordered
from orchestrator.verdict.job import MOST_VOIDS, JobEvidence
from orchestrator.verdict.limits.limit import Limit

Nodes = tuple[str, ...]

_SMALLEST_PIECE = 3
_MOST_CULPRITS = 3
_MOST_PARTNERS = 18


class _UntriedError(Exception):
    """The search cannot go on until these pieces have run."""

    def __init__(self, pieces: list[Nodes]) -> None:
        self.pieces = pieces


class Bisection:
    """Replays the search over the pieces that have run, and stops at the first that has not.

    A piece is bad if it twice fails, or misses a limit that the group missed. `outsiders` made a good group.
    """

    def __init__(self, evidence: JobEvidence, group: Nodes, missed: Sequence[Limit], outsiders: Nodes) -> None:
        self._evidence, self._size, self._missed, self._outsiders = evidence, len(group), missed, outsiders
        self._runs: dict[Nodes, list[Observation]] = defaultdict(list)
        for observation in evidence.observations:
            if observation.trial.split:
                self._runs[observation.nodes].append(observation)
        self.culprits: list[str] = []
        self.wanted: list[Nodes] = []
        self.some_piece_is_good = False
        try:
            self.culprits = self._search(group)
        except _UntriedError as untried:
            self.wanted = untried.pieces

    def _is_good(self, run: Observation) -> bool:
        def as_the_group(metric: str) -> float:
            is_total = self._evidence.job.metrics[metric].grows_with_the_group
            return run.metrics[metric] * (self._size / len(run.nodes) if is_total else 1)

        return run.status == "ok" and all(
            x.metric in run.metrics and x.holds(as_the_group(x.metric)) for x in self._missed
        )

    def _are_bad(self, *pieces: Iterable[str]) -> list[bool]:
        found, untried = [], []
        for piece in map(ordered, pieces):
            runs = self._runs[piece]
            good = any(map(self._is_good, runs))
            bad = sum(run.status in ("ok", "wrong", "crash", "hang", "oom") for run in runs)
            if not good and bad < 2:
                untried.append(piece)
            self.some_piece_is_good |= good
            found.append(not good)
        if untried:
            can_run = all(len(self._runs[p]) <= MOST_VOIDS and self._evidence.available >= {*p} for p in untried)
            raise _UntriedError(untried if can_run else [])
        return found

    def _search(self, group: Nodes) -> list[str]:
        """Nobody is blamed unless the group is good without them."""
        found: list[str] = []
        while len(group) >= _SMALLEST_PIECE and len(found) < _MOST_CULPRITS:
            attempts = (self._narrow(*start) for start in self._starts(group))
            if not (culprit := next(filter(None, attempts), None)):
                break
            found.append(culprit)
            site, whole, group = self._evidence.site, group, _without(group, [culprit])
            # An uplink that only this node needed would explain as much.
            if {*site.uplinks(whole)} - {*site.uplinks(group), *site.blameless}:
                return []
            if self._are_bad(group) == [False]:
                return found
        # In an all-to-all any one link can spoil the group.
        self._need_pairs(itertools.combinations(group, 2) if len(group) <= _MOST_PARTNERS else ())
        return []

    def _need_pairs(self, pairs: Iterable[Iterable[str]]) -> None:
        """The search among pairs judges these, and ends this one if it finds a bad link."""
        untried = [pair for pair in map(ordered, pairs) if not self._runs[pair] and self._evidence.available >= {*pair}]
        if untried:
            raise _UntriedError(untried)

    def _starts(self, group: Nodes) -> Iterator[tuple[Nodes, Nodes, int]]:
        """Suspects, good nodes to mix them with, and a size at which the fault shows. The cheapest come first."""
        piece, good = group, ()
        while len(piece) >= 2 * _SMALLEST_PIECE and any(bad := self._are_bad(*_halves(piece))):
            piece, other = _halves(piece)[:: 1 if bad[0] else -1]
            good += () if all(bad) else other  # type: ignore[assignment]
        if len(good) >= len(piece) - 1:
            yield piece, good, len(piece)
        # Both halves are good, so the fault needs more nodes than half.
        for quarter in (quarter for half in _halves(piece) for quarter in _halves(half)):
            if quarter and len(rest := _without(piece, quarter)) >= _SMALLEST_PIECE and self._are_bad(rest) == [False]:
                yield quarter, rest, len(rest)
                break
        if len(self._outsiders) >= len(group) - 1:
            yield group, self._outsiders, len(group)

    def _narrow(self, suspects: Nodes, good: Nodes, size: int) -> str | None:
        """Halves the suspects, and fills each half up with good nodes. Exactly one of the two must be bad."""
        while len(suspects) > 1:
            halves = _halves(suspects)
            bad = self._are_bad(*((*half, *good[: size - len(half)]) for half in halves))
            if sum(bad) != 1:
                return None
            suspects = halves[bad.index(True)]
        first, last = good[: size - 1], good[1 - size :]
        if not all(self._are_bad(*sorted({(*suspects, *first), (*suspects, *last)}))):
            return None
        # Its link to a node that was in both pieces would explain as much.
        self._need_pairs((*suspects, other) for other in ordered({*first} & {*last})[:_MOST_PARTNERS])
        return suspects[0]


def _halves(nodes: Nodes) -> tuple[Nodes, Nodes]:
    return nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]


def _without(nodes: Nodes, some: Iterable[str]) -> Nodes:
    left_out = set(some)
    return tuple(node for node in nodes if node not in left_out)
