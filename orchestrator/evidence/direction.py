"""Arithmetic on metrics, for which either higher or lower is better."""

import statistics
from collections.abc import Iterable

from orchestrator.model.job import Better

LARGEST = 1e300
"""A chart's axis reaches beyond its values, and would overflow nearer to the largest float."""


def worse_by(level: float, percent: float, better: Better) -> float:
    """The value that is this many percent worse than the level. A negative percentage gives a better one."""
    return level + abs(level) * (percent / 100) * (-1 if better == "higher" else 1)


def slower_by(level: float, times: float, better: Better) -> float:
    return level / times if better == "higher" else level * times


def median(values: Iterable[float]) -> float:
    """The median. It halves the middle values before adding them, so that the largest floats do not overflow."""
    ranked = sorted(values)
    return ranked[len(ranked) // 2] / 2 + ranked[(len(ranked) - 1) // 2] / 2


def upper_median(values: Iterable[float], better: Better) -> float:
    """The median, or the better of the two middle values."""
    return statistics.median_high(values) if better == "higher" else statistics.median_low(values)


def is_worse(value: float, than: float, better: Better) -> bool:
    return value < than if better == "higher" else value > than


def best(values: Iterable[float], better: Better) -> float:
    return max(values) if better == "higher" else min(values)


def worst(values: Iterable[float], better: Better) -> float:
    return min(values) if better == "higher" else max(values)
