"""Which NUMA nodes, devices or pairs of devices are behind one node's slow reading."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.model.events import RankResult

# One slow device slows a pair with every other, so a device is itself slow only with this share of its partners.
_MOST_PARTNERS = 0.75


class InnerPart(NamedTuple):
    """A NUMA node, or a pair of devices with the lower index first."""

    numa_node: int | None = None
    pair: tuple[int, ...] = ()


@dataclass(frozen=True)
class SlowInside:
    """The fewest parts that account for the values which miss a limit."""

    numa_nodes: tuple[int, ...]
    devices: tuple[int, ...]
    pairs: tuple[tuple[int, ...], ...]
    """Those that none of `devices` is in."""


def values_by_part(results: Sequence[RankResult], metric: str) -> Iterator[tuple[InnerPart, float]]:
    """A pair has a value for each direction."""
    for result in results:
        for one in (one for one in result.parts if one.metric == metric):
            pair = tuple(sorted((result.device or 0, one.number)))
            yield InnerPart(pair=pair) if one.kind == "partner" else InnerPart(one.number), one.value


def slow_inside(parts: Collection[InnerPart], devices: int) -> SlowInside:
    """Where every device is slow with the others, none is named."""
    pairs = sorted(part.pair for part in parts if part.pair)
    ends = Counter(end for pair in pairs for end in pair)
    slow = {end for end, count in ends.items() if count >= max(2, _MOST_PARTNERS * (devices - 1))}
    return SlowInside(
        tuple(sorted(part.numa_node for part in parts if part.numa_node is not None)),
        tuple(sorted(slow)) if len(slow) < devices else (),
        tuple(pair for pair in pairs if slow.isdisjoint(pair)),
    )
