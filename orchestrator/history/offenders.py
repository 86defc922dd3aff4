"""Finds the nodes that fail, or are forgiven, far more often than the rest of the fleet."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from orchestrator.history.digest import Digest, Lapse, Location
from orchestrator.util import chance

Key = TypeVar("Key", str, Location)

_FEWEST_TIMES = 3
# The chance that we accept, for one node, in each of the three ways to be named.
_BY_CHANCE = 1e-4


class Offence(NamedTuple):
    """A node failed, or had a bad reading that did not fail it, in so many of its runs."""

    failed: bool
    times: int
    runs: int
    job: str | None = None
    device: int | None = None


def offences(runs: Sequence[Digest]) -> dict[str, Offence]:
    """The repeat offenders. Failures are named before lapses, and lapses on one device before those of the node."""
    tested = Counter(node for run in runs for node in run.verdicts)
    anywhere = Counter[str]()
    lapses: dict[tuple[str, str], Counter[Location]] = defaultdict(Counter)
    measured: dict[tuple[str, str], Counter[Location]] = defaultdict(Counter)
    for run, own in zip(runs, _own_lapses(runs), strict=True):
        anywhere.update({place.node for places in own.values() for place in places})
        places: dict[str, set[Location]] = defaultdict(set, {job: set(bad) for job, bad in own.items()})
        for measure, values in run.values.items():
            places[measure.job].update(values)
        for job in places:
            lapses[run.suite, job].update(own.get(job, ()))
            measured[run.suite, job].update(places[job])
    found = {node: Offence(False, anywhere[node], tested[node]) for node in _standing_out(anywhere, tested, _BY_CHANCE)}
    parts = sum(map(len, measured.values())) / max(1, len(tested))
    for (suite, job), counts in lapses.items():
        for place in _standing_out(counts, measured[suite, job], _BY_CHANCE / parts):
            found[place.node] = Offence(False, counts[place], measured[suite, job][place], job, place.device)
    failures = Counter(node for run in runs for node in run.failed)
    for node in _standing_out(failures, tested, _BY_CHANCE):
        found[node] = Offence(True, failures[node], tested[node])
    return found


def _own_lapses(runs: Sequence[Digest]) -> Iterator[dict[str, set[Location]]]:
    """For each run, where the lapses were, by job. A pair that is slow again counts once, since it may be its link."""
    seen: set[tuple[str, Lapse]] = set()
    for run in runs:
        own = defaultdict(set)
        for node, lapse in ((node, lapse) for node, lapses in run.lapses.items() for lapse in lapses):
            if not lapse.partner or (node, lapse) not in seen:
                own[lapse.job].add(Location(node, lapse.device))
            seen.add((node, lapse))
        yield own


def _standing_out(counts: Mapping[Key, int], runs: Mapping[Key, int], risk: float) -> Iterator[Key]:
    """The keys whose count is too high to be chance, at the rate of the rest of the fleet.

    That rate leaves out all that stand out from the median, so that they do not hide each other. A small fleet shows
    its rate only roughly, so it is taken two standard errors higher.
    """

    def is_unlikely(key: Key, rate: float) -> bool:
        return counts[key] >= _FEWEST_TIMES and chance.at_least(counts[key], runs[key], min(0.99, rate)) < risk

    median = statistics.median_low(counts[key] / runs[key] for key in runs) if runs else 0
    suspects = [key for key in runs if is_unlikely(key, max(median, 1e-3))]
    rest = runs.keys() - suspects
    hits = sum(counts[key] for key in rest)
    rate = chance.ample_rate(math.ceil(hits + 2 * math.sqrt(hits)), sum(runs[key] for key in rest))
    return (key for key in suspects if is_unlikely(key, rate))
