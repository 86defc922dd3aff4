"""Finds the best points of a study, and those that noise could as well have made the best."""

import math
import statistics
from collections.abc import Collection

from orchestrator.evidence.direction import median
from orchestrator.verdict.studies.figures import Figure

_LEAST_DIFFERENCE = 0.01
_ASSUMED_NOISE = 0.025
"""The standard deviation of a reading as a share of it, where no point has two readings to show it."""
# Student's t for 95%, by the least degrees of freedom.
_T = ((1, 12.71), (2, 4.30), (3, 3.18), (4, 2.78), (6, 2.45), (10, 2.23), (20, 2.09), (60, 2.0))


def best_of(figures: Collection[Figure]) -> Figure:
    """Of equal ones, the first."""
    return max(figures, key=lambda figure: figure.value if figure.metric.better == "higher" else -figure.value)


class Noise:
    """How much readings differ where nothing else does, from all the points that have several."""

    def __init__(self, figures: Collection[Figure]) -> None:
        repeated = [figure for figure in figures if len(figure.readings) > 1 and figure.value]
        freedom = sum(len(figure.readings) - 1 for figure in repeated)
        self._share = median(_deviation(one) / abs(one.value) for one in repeated) if repeated else _ASSUMED_NOISE
        self._t = min((t for least, t in _T if freedom >= least), default=_T[-1][1])

    def can_tell_apart(self, one: Figure, other: Figure) -> bool:
        """Whether the two differ by more than 1%, and by more than a t-test puts down to chance."""
        by_chance = self._t * math.hypot(self._error(one), self._error(other))
        return abs(one.value - other.value) > max(by_chance, _LEAST_DIFFERENCE * abs(one.value))

    def _error(self, figure: Figure) -> float:
        """A few readings may agree by luck, so the study's usual noise is the least that is assumed."""
        return max(_deviation(figure), self._share * abs(figure.value)) / math.sqrt(len(figure.readings))


def _deviation(figure: Figure) -> float:
    # Halved, so that the largest floats do not overflow.
    return 2 * statistics.stdev(reading / 2 for reading in figure.readings) if len(figure.readings) > 1 else 0
