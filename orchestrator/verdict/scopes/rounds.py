"""Rounds of disjoint pairs that give every node new partners."""

import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from orchestrator.model.events import Trial
from orchestrator.model.topology import Topology
from orchestrator.util.hosts import ordered
from orchestrator.verdict.job import STAND_IN_RACK

Pair = tuple[str, ...]
Partners = Mapping[str, set[str]]

# Looking no further back keeps a round's work linear in the fleet.
_LOOK_BACK = 64


def in_rounds(trials: Iterable[Trial], before: Iterable[Trial]) -> Iterator[Trial]:
    """Puts each of a job's trials in the next round of its suspect, or else of all its nodes, that they have free.

    A suspect's rounds then say how long it has been under test. A CPU retest's turns share one.
    """
    used: dict[str, set[int]] = defaultdict(lambda: {0})
    for trial in before:
        for node in trial.nodes:
            used[node].add(trial.round)
    of_series: dict[str | None, int] = {}
    for trial in trials:
        last = max(max(used[node]) for node in ([trial.suspect] if trial.suspect else trial.nodes))
        free = (number for number in itertools.count(last + 1) if all(number not in used[n] for n in trial.nodes))
        number = of_series[trial.series] = (trial.series and of_series.get(trial.series)) or next(free)
        for node in trial.nodes:
            used[node].add(number)
        yield trial.model_copy(update={"round": number})


def every_pair(nodes: Sequence[str], tried: Partners) -> Iterator[list[Pair]]:
    """A round-robin tournament, less the pairs already tried."""
    circle: list[str | None] = [*ordered(nodes), *[None] * (len(nodes) % 2)]
    for _ in range(len(circle) - 1):
        facing = zip(circle[: len(circle) // 2], reversed(circle), strict=False)
        if pairs := [ordered((a, b)) for a, b in facing if a and b and b not in tried.get(a, ())]:
            yield pairs
        circle.insert(1, circle.pop())


def ring(nodes: Sequence[str]) -> list[list[Pair]]:
    """Neighbours in rank order: the links that a ring collective uses."""
    hops = [ordered((node, nodes[(index + 1) % len(nodes)])) for index, node in enumerate(nodes)]
    closing = [hops.pop()] if len(nodes) % 2 else []
    return [pairs for pairs in (hops[0::2], hops[1::2], closing) if pairs]


def survey(
    nodes: Sequence[str], tried: Partners, wanted: int, topology: Topology, first_round: int
) -> Iterator[list[Pair]]:
    """Odd rounds pair neighbours, inside their racks. Even rounds leave them, every other one by the highest switch.

    `nodes` are in name order.
    """
    met = {node: set(tried.get(node, ())) for node in nodes}
    rack = {node: topology.rack(node) or place // STAND_IN_RACK for place, node in enumerate(nodes)}
    above_all = set(topology.above(nodes[0])).intersection(*map(topology.above, nodes))
    top = {n: next((s for s in reversed(topology.above(n)) if s not in above_all), rack[n]) for n in nodes}

    def are_new(one: str, other: str) -> bool:
        return other not in met[one]

    for number in range(first_round, first_round + wanted):
        lacking = [node for node in nodes if len(met[node]) < wanted]
        pairs: list[Pair] = []
        if number % 2:
            by_rack = defaultdict(list)
            for node in sorted(lacking, key=lambda node: len(met[node])):  # A node that sat out goes first.
                by_rack[rack[node]].append(node)
            left = [node for members in by_rack.values() for node in _match(members, are_new, pairs)]
        else:
            random.Random(number).shuffle(lacking)
            lacking.sort(key=lambda node: len(met[node]))
            left = _match(lacking, lambda a, b: are_new(a, b) and top[a] != top[b], pairs) if number % 4 else lacking
            left = _match(left, lambda a, b: are_new(a, b) and rack[a] != rack[b], pairs)
        _match(left, are_new, pairs)
        if not pairs:
            return
        for one, other in pairs:
            met[one].add(other)
            met[other].add(one)
        yield pairs


def _match(nodes: Iterable[str], fits: Callable[[str, str], bool], pairs: list[Pair]) -> list[str]:
    """Adds the matches that it finds to `pairs`, and returns the nodes that are left over."""
    waiting: list[str] = []
    for node in nodes:
        recent = range(max(0, len(waiting) - _LOOK_BACK), len(waiting))
        index = next((index for index in recent if fits(node, waiting[index])), None)
        if index is None:
            waiting.append(node)
        else:
            pairs.append(ordered((node, waiting.pop(index))))
    return waiting
