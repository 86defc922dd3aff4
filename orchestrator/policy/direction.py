"""Arithmetic on metrics, for which either higher or lower is better."""

from collections.abc import Iterable

from orchestrator.core.plan import Better


def worse_by(level: float, percent: float, better: Better) -> float:
    """The value that is this many percent worse than the level. A negative percentage gives a better one."""
    return level + abs(level) * percent / 100 * (-1 if better == "higher" else 1)


def is_worse(value: float, than: float, better: Better) -> bool:
    return value < than if better == "higher" else value > than


def best(values: Iterable[float], better: Better) -> float:
    return max(values) if better == "higher" else min(values)


def worst(values: Iterable[float], better: Better) -> float:
    return min(values) if better == "higher" else max(values)
