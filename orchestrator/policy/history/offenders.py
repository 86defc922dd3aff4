"""Finds the nodes that fail, or are forgiven, far more often than the rest of the fleet."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from orchestrator.policy import chance
from orchestrator.policy.history.digest import Digest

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
    """For each node the gravest, and of those the most exact."""
    tested = Counter(node for run in runs for node in run.verdicts)
    pairs = Counter(node for run in runs for node, own in run.lapses.items() for lapse in own if lapse.partner)
    anywhere = Counter[str]()
    in_part: dict[tuple[str, str, int | None], Counter[str]] = defaultdict(Counter)
    tested_in: dict[str, Counter[str]] = defaultdict(Counter)
    for run in runs:
        tested_in[run.suite].update(run.verdicts.keys())
        for node, lapses in run.lapses.items():
            # A slow pair is held against the end that is in more of them.
            own = {(one.job, one.device) for one in lapses if not one.partner or pairs[node] > pairs[one.partner]}
            anywhere[node] += bool(own)
            for part in own:
                in_part[(run.suite, *part)][node] += 1
    found = {node: Offence(False, anywhere[node], tested[node]) for node in _standing_out(anywhere, tested, _BY_CHANCE)}
    for (suite, job, device), counts in in_part.items():
        for node in _standing_out(counts, tested_in[suite], _BY_CHANCE / len(in_part)):
            found[node] = Offence(False, counts[node], tested_in[suite][node], job, device)
    failures = Counter(node for run in runs for node in run.failed)
    return found | {n: Offence(True, failures[n], tested[n]) for n in _standing_out(failures, tested, _BY_CHANCE)}


def _standing_out(counts: Mapping[str, int], runs: Mapping[str, int], risk: float) -> Iterator[str]:
    """The fleet's rate leaves out the nodes that stand out from its median, so that they do not hide each other."""

    def is_unlikely(node: str, rate: float) -> bool:
        return counts[node] >= _FEWEST_TIMES and chance.at_least(counts[node], runs[node], rate) < risk

    median = statistics.median_low(counts[node] / runs[node] for node in runs) if runs else 0
    suspects = [node for node in runs if is_unlikely(node, min(0.99, max(median, 1e-3)))]
    rest = runs.keys() - suspects
    rate = chance.ample_rate(sum(counts[node] for node in rest), sum(runs[node] for node in rest))
    return (node for node in suspects if is_unlikely(node, rate))
