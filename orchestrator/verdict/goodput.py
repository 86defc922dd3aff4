"""The share of its time that a job trains, between saves and failures."""

import math
from typing import NamedTuple

from orchestrator.util.chance import crossing

PUBLISHED_RATE = 6.5
"""Failures in 1,000 node-days on Meta's cluster RSC-1, as quoted from arXiv 2410.21680. Its RSC-2 had 2.34."""
_SECONDS_IN_1000_DAYS = 1000 * 86400


class FailureRate(NamedTuple):
    """How often a node fails in a way that interrupts its job."""

    per_1000_node_days: float
    is_stated: bool
    """False for the published rate, which is another cluster's."""

    @classmethod
    def of(cls, stated: float | None) -> "FailureRate":
        return cls(PUBLISHED_RATE, is_stated=False) if stated is None else cls(stated, is_stated=True)

    def seconds_between_failures(self, nodes: int) -> float:
        """The mean, for a job that stops when any of its nodes fails."""
        return _SECONDS_IN_1000_DAYS / (self.per_1000_node_days * nodes)


class Save(NamedTuple):
    """The seconds that one way of saving takes. For a blocking save, the two are the same."""

    stall: float
    """For how long training stands still."""
    durable_after: float
    """From the start of the save until a restart can load it."""


def training_share(save: Save, interval: float, restart: float, between_failures: float) -> float:
    """The share of all time, from 0 to 1, that goes into steps which are kept.

    `interval` runs from the start of one save to the start of the next. Failures come at random, also during a save
    or a restart, and each loses the work since the last durable checkpoint.

    After a failure, checkpoint k is durable at restart + k * interval - stall + durable_after, and adds
    interval - stall of work. The formula sums the chances of getting that far.
    """
    work = interval - save.stall
    until_the_first_is_durable = restart + work + save.durable_after
    reaches_the_first = math.exp(-until_the_first_is_durable / between_failures)
    fails_in_an_interval = -math.expm1(-interval / between_failures)
    checkpoints_between_failures = reaches_the_first / fails_in_an_interval
    return work * checkpoints_between_failures / between_failures


def best_interval(save: Save, between_failures: float) -> float:
    """The interval with the highest `training_share`. A save cannot start before the last one is durable."""

    def stall_that_suits(interval: float) -> float:
        return interval + between_failures * math.expm1(-interval / between_failures)

    best = crossing(lambda interval: stall_that_suits(interval) > save.stall, save.stall, save.stall + between_failures)
    return max(best, save.durable_after)
