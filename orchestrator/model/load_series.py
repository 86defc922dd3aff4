"""A GPU's temperature, power and clock over the time of a burn, in a bounded number of points."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from orchestrator.util.optional import highest, lowest

MOST_POINTS = 60


class LoadSample(NamedTuple):
    """The worst of a GPU's readings since the point before. The record holds it as an array, to stay small."""

    seconds: int
    """From the start of the burn to the last of those readings. A pause before a `resume` does not count."""
    temperature_c: int | None = None
    """The highest, as is the power."""
    power_w: int | None = None
    sm_clock_mhz: int | None = None
    """The lowest."""
    throttled: tuple[str, ...] = ()
    """Every reason that held its clocks down."""


def rounded(
    seconds: float, temperature: float | None, power: float | None, clock: float | None, throttled: Iterable[str]
) -> LoadSample:
    """The point for one reading."""
    return LoadSample(round(seconds), _whole(temperature), _whole(power), _whole(clock), tuple(sorted(throttled)))


def _whole(value: float | None) -> int | None:
    return None if value is None else round(value)


def thinned(series: Sequence[LoadSample]) -> list[LoadSample]:
    """Merges the points of each span of 1, 2, 4 or more seconds: the shortest that leaves at most `MOST_POINTS`.

    Since the span doubles, points that were merged before never have to be parted.
    """
    span = 1
    while series and series[-1].seconds >= span * MOST_POINTS:
        span *= 2
    return [_merged(list(points)) for _, points in itertools.groupby(series, lambda point: point.seconds // span)]


def later_than(known: Sequence[LoadSample], series: Sequence[LoadSample]) -> list[LoadSample]:
    """The points of `series` that come after the last of `known`."""
    return [point for point in series if not known or point.seconds > known[-1].seconds]


def _merged(points: Sequence[LoadSample]) -> LoadSample:
    """Keeps the extremes and not the means, so that a short event never vanishes."""
    if len(points) == 1:
        return points[0]
    return LoadSample(
        seconds=points[-1].seconds,
        temperature_c=highest(point.temperature_c for point in points),
        power_w=highest(point.power_w for point in points),
        sm_clock_mhz=lowest(point.sm_clock_mhz for point in points),
        throttled=tuple(sorted({reason for point in points for reason in point.throttled})),
    )
