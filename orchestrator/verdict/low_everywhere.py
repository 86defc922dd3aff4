"""Warns of a node that meets its limits, and is a little below its peers in most jobs."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from orchestrator.evidence.direction import median
from orchestrator.util.hosts import ordered
from orchestrator.verdict.causes import LowInEverything
from orchestrator.verdict.findings import Assessment, Finding
from orchestrator.verdict.limits.limit import NearPeers
from orchestrator.verdict.limits.readings import Reading

_LOW_BY, _LOW_IN_JOBS, _LOW_IN_SHARE = 0.04, 4, 0.75


def low_in_everything(results: Collection[Assessment]) -> Iterator[tuple[str, Finding]]:
    """Only jobs on one node count, each by the node's median device."""
    shortfalls: dict[str, list[float]] = defaultdict(list)
    for result in results if len(results) >= _LOW_IN_JOBS else ():
        gaps: dict[str, list[float]] = defaultdict(list)
        for reading in result.readings:
            nodes = reading.observation.nodes
            is_comparable = len(nodes) == 1 and nodes[0] in result.cleared and not reading.observation.trial.alone
            if is_comparable and (own := list(_shortfalls(reading))):
                gaps[nodes[0]].append(max(own))
        for node, own in gaps.items():
            shortfalls[node].append(median(own))
    for node in ordered(shortfalls):
        low = [gap for gap in shortfalls[node] if gap > _LOW_BY]
        if len(low) >= max(_LOW_IN_JOBS, _LOW_IN_SHARE * len(shortfalls[node])):
            yield node, Finding("warning", LowInEverything(median(low), len(low), len(shortfalls[node])))


def _shortfalls(reading: Reading) -> Iterator[float]:
    """For each metric with peers, the share by which the reading is worse than their median."""
    metrics = reading.observation.metrics
    for limit in reading.limits:
        if isinstance(limit.origin, NearPeers) and limit.metric in metrics:
            level = limit.origin.level.value
            yield (level - metrics[limit.metric]) / abs(level) * (1 if limit.side == "min" else -1)
