"""What a world's counts must be."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.worlds.outcome import Tally


class Target(NamedTuple):
    """At most or at least a share of something that is counted."""

    what: str
    count: Callable[[Tally], tuple[int, int]]
    most: float = 1
    least: float = 0

    def is_met(self, tally):
        """What was not counted meets no target."""
        hits, total = self.count(tally)
        return total > 0 and self.least <= hits / total <= self.most

    def is_hurt_by(self, tally):
        hits, total = self.count(tally)
        return hits < total if self.least else hits > 0

    def measured(self, tally):
        return "{:,} of {:,} ".format(*self.count(tally)) + self.what


def nodes(truth, verdict, **bound):
    who = "healthy nodes" if truth == "healthy" else "faulty nodes"
    what = "are inconclusive" if verdict == "inconclusive" else verdict
    return Target(f"{who} {what}", lambda tally: tally.share(truth, verdict), **bound)


def runs(what, key, least=1):
    return Target(f"runs {what}", lambda tally: (tally[key], tally["runs"]), least=least)


ALL_PASS = nodes("healthy", "pass", least=1)
NONE_FAILS = nodes("healthy", "fail", most=0)
FAULTS_FAIL = nodes("steady", "fail", least=1)
BY_DEVICE = Target(
    "fail by the right device", lambda tally: (tally["failed by device"], tally.share("steady", "fail")[1]), least=1
)
RUNS_PASS = runs("pass", "runs passed")
ONE_FINDING = runs("have one finding, and name no link or rack", "runs with one finding")

NO_LINK = runs("name no link", "runs that name no link")
NOTHING_ELSE = runs("name nothing else", "runs that name nothing else")
IN_TIME = runs("take at most 1.3 times as long as without the fault", "runs in time")
HEALTHY_FAIL = nodes("healthy", "fail", most=1e-4)
HEALTHY_INCONCLUSIVE = nodes("healthy", "inconclusive", most=0.01)
STEADY_PASS = nodes("steady", "pass", most=1e-3)
FIRST_SEED = 4000
"""The thresholds are tuned on lower seeds, and the published figures come from these."""
MOST_ROUNDS = 8
"""A default pair job gets this many in all. The bundled suite plans more rounds, and gets this many after them."""
