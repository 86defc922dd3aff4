"""Like devices on like software must compute the same bits."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator

from orchestrator.model.events import RankResult
from orchestrator.verdict.causes import OddChecksum
from orchestrator.verdict.findings import Finding
from orchestrator.verdict.job import JobEvidence

_Device = tuple[str, int | None]
_Runs = dict[tuple[str, ...], dict[_Device, RankResult]]
"""The results that have each series of checksums. A fingerprint has one for each step, and `burn` one in all."""


def odd_checksums(evidence: JobEvidence) -> Iterator[tuple[str, Finding]]:
    """A device that differs from the majority fails. Where there is no majority, all are inconclusive."""
    seen: dict[object, _Runs] = defaultdict(lambda: defaultdict(dict))
    for result in (result for one in evidence.observations for result in one.results):
        if series := result.fingerprint.steps if result.fingerprint else result.checksum and (result.checksum,):
            stack = evidence.nodes[result.node].software_stack(result.device)
            seen[stack][series][result.node, result.device] = result
    for runs in seen.values():
        for (name, index), cause in sorted(_vote(runs).items()):
            yield name, Finding("fail" if cause.majority else "inconclusive", cause, evidence.job.name, device=index)


def _vote(runs: _Runs) -> dict[_Device, OddChecksum]:
    """At each step, those vote that came so far and have agreed until then. One error changes all later steps."""
    odd: dict[_Device, OddChecksum] = {}
    agreeing = list(runs)
    for step in itertools.count():
        if len(agreeing := [series for series in agreeing if len(series) > step]) < 2:
            break
        if len({series[step] for series in agreeing}) == 1:
            continue
        votes = Counter(checksum for checksum, _ in {(one[step], device) for one in agreeing for device in runs[one]})
        ranked = sorted(votes, key=lambda checksum: (-votes[checksum], checksum))
        majority = ranked[0] if 2 * votes[ranked[0]] > votes.total() else None
        for series in (series for series in agreeing if series[step] != majority):
            other = next(checksum for checksum in ranked if checksum != series[step])
            for device, result in runs[series].items():
                place = result.fingerprint.place(step, other) if result.fingerprint else None
                odd.setdefault(device, OddChecksum(series[step], majority, votes[ranked[0]], place))
        agreeing = [series for series in agreeing if series[step] == majority]
    return odd
