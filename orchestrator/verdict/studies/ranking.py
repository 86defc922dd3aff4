"""Finds the best points of a study, and those that noise could as well have made the best."""

import math
import statistics
from collections.abc import Collection

from orchestrator.evidence.direction import median
from orchestrator.verdict.studies.figures import Figure

_LEAST_DIFFERENCE = 0.01
_ASSUMED_NOISE = 0.025
"""The standard deviation of a reading as a share of it, where no point has two readings to show it."""
_RISK = 0.05
_MEDIAN_OVER_MEAN = 1.25
"""A median of three readings or more varies up to this much more than their mean."""


def best_of(figures: Collection[Figure]) -> Figure:
    """Of equal ones, the first."""
    return max(figures, key=lambda figure: figure.value if figure.metric.better == "higher" else -figure.value)


class Noise:
    """How much readings differ where nothing else does, from all the points that have several."""

    def __init__(self, figures: Collection[Figure], rivals: int = 1) -> None:
        """The best of many `rivals` is often just the luckiest, so they share the risk of a wrong answer."""
        repeated = [figure for figure in figures if len(figure.readings) > 1 and figure.value]
        freedom = sum(len(figure.readings) - 1 for figure in repeated)
        self._share = median(_deviation(one) / abs(one.value) for one in repeated) if repeated else _ASSUMED_NOISE
        self._t = _students_t(_RISK / max(1, rivals), freedom)

    def can_tell_apart(self, one: Figure, other: Figure) -> bool:
        """Whether the two differ by more than 1%, and by more than a t-test puts down to chance."""
        by_chance = self._t * math.hypot(self._error(one), self._error(other))
        return abs(one.value - other.value) > max(by_chance, _LEAST_DIFFERENCE * abs(one.value))

    def _error(self, figure: Figure) -> float:
        """A few readings may agree by luck, so the study's usual noise is the least that is assumed."""
        deviation, count = max(_deviation(figure), self._share * abs(figure.value)), len(figure.readings)
        return deviation / math.sqrt(count) * (_MEDIAN_OVER_MEAN if count > 2 else 1)


def _students_t(risk: float, freedom: int) -> float:
    """The two-sided bound, by Wallace's approximation (1959). Without degrees of freedom, the normal one."""
    normal = statistics.NormalDist().inv_cdf(1 - risk / 2)
    if not freedom:
        return normal
    return math.sqrt(freedom * math.expm1((normal * (8 * freedom + 3) / (8 * freedom + 1)) ** 2 / freedom))


def _deviation(figure: Figure) -> float:
    # Halved, so that the largest floats do not overflow.
    return 2 * statistics.stdev(reading / 2 for reading in figure.readings) if len(figure.readings) > 1 else 0
