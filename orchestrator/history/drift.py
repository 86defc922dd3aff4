"""Finds the parts that get steadily worse from run to run, by more than the fleet's noise explains."""

import itertools
import math
import statistics
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)
Points = Sequence[tuple[int, float]]
"""The number of a run, and the logarithm of a part's value there. Lower is worse."""

FEWEST_RUNS = 4
_WINDOWS = (7, 14, 30)
_LEAST_LOSS = 0.03
# A fleet's readings never repeat exactly, whatever a stand-in prints.
_LEAST_NOISE = 0.002
_STANDARD_ERRORS = 5.0
_HICCUP = 4
# A few readings often scatter this much more than the fleet's, although the part is no noisier.
_OWN_NOISE_BY_CHANCE = 1.2
_FEWEST_PARTS = 3


class Line(NamedTuple):
    """A straight line through a part's points, less their hiccups."""

    slope: float
    first: int
    last: int
    spread: float
    """The sum of the squared distances of its runs from their mean."""
    squares: float
    """The sum of the squared distances of its points from the line."""
    freedom: int
    """The degrees of freedom."""

    @property
    def change(self) -> float:
        return self.slope * (self.last - self.first)


def against_the_fleet(series: Mapping[Key, Points]) -> dict[Key, Points]:
    """Takes out what each run did to all parts alike. A run of only a few parts cannot show that, and is left out."""
    usual = {key: statistics.median(value for _, value in points) for key, points in series.items()}
    by_run: dict[int, list[float]] = {}
    for key, points in series.items():
        for run, value in points:
            by_run.setdefault(run, []).append(value - usual[key])
    width = statistics.median_high(map(len, by_run.values()))
    shifts = {
        run: statistics.median(own) if width >= _FEWEST_PARTS else 0
        for run, own in by_run.items()
        if 2 * len(own) > width
    }
    kept = {key: [(r, value - shifts[r]) for r, value in points if r in shifts] for key, points in series.items()}
    return {key: points for key, points in kept.items() if points}


def trends(series: Mapping[Key, Points]) -> Iterator[tuple[Key, Line, bool]]:
    """Each part's fitted line, and whether it is a drift.

    The line is through all of the part's runs, unless only its latest runs show a drift.
    """
    steps = [abs(b[1] - a[1]) for points in series.values() for a, b in itertools.pairwise(points)]
    # For normal noise, the median step from one run to the next is 0.95 standard deviations.
    hiccup = _HICCUP * max(_LEAST_NOISE, statistics.median(steps or [0]) / 0.95)
    whole = {key: _fitted(points, hiccup) for key, points in series.items() if len(points) > 1}
    freedom = sum(line.freedom for line in whole.values())
    noise = max(_LEAST_NOISE, math.sqrt(sum(line.squares for line in whole.values()) / max(1, freedom)))
    # Few readings show the noise only roughly, so they must clear it by more.
    needed = _STANDARD_ERRORS * (1 + _STANDARD_ERRORS**2 / (4 * max(1, freedom)))

    def is_a_drift(line: Line) -> bool:
        own = math.sqrt(line.squares / max(1, line.freedom))
        stands_out = -line.slope * math.sqrt(line.spread) > needed * max(noise, own / _OWN_NOISE_BY_CHANCE)
        return stands_out and line.freedom + 2 >= FEWEST_RUNS and -line.change > _LEAST_LOSS

    for key, line in whole.items():
        recent = (_fitted(series[key][-count:], hiccup) for count in reversed(_WINDOWS) if count < len(series[key]))
        drift = next(filter(is_a_drift, (line, *recent)), None)
        yield key, drift or line, drift is not None


def falls(points: Points, line: Line) -> bool:
    """Whether the values fall between the two halves of the line's runs, by at least a quarter of the line's change."""
    values = [value for run, value in points if line.first <= run <= line.last]
    half = len(values) // 2
    return statistics.median(values[half:]) - statistics.median(values[:half]) < line.change / 4


def _fitted(points: Points, hiccup: float) -> Line:
    """Fits a line, dropping up to a quarter of the points where they are more than `hiccup` below it."""
    kept = list(points)
    while True:
        runs, values = zip(*kept, strict=True)
        slope, intercept = statistics.linear_regression(runs, values)
        errors = [slope * run + intercept - value for run, value in kept]
        if max(errors) <= hiccup or 4 * (len(kept) - 1) < 3 * len(points):
            mean = statistics.fmean(runs)
            spread = sum((run - mean) ** 2 for run in runs)
            return Line(slope, runs[0], runs[-1], spread, sum(error**2 for error in errors), len(kept) - 2)
        del kept[errors.index(max(errors))]
