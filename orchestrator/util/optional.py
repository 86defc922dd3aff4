"""The highest and lowest of values that may be None. The result is None if they all are."""

from collections.abc import Iterable
from typing import TypeVar

Number = TypeVar("Number", bound=float)


def highest(values: Iterable[Number | None]) -> Number | None:
    return max((value for value in values if value is not None), default=None)


def lowest(values: Iterable[Number | None]) -> Number | None:
    return min((value for value in values if value is not None), default=None)
