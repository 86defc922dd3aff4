"""What a pass covers: how small a fault each limit catches, and which switches carried a trial."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from orchestrator.evidence.counting import comparable, first_of_each, measured
from orchestrator.evidence.direction import median
from orchestrator.evidence.run import Evidence, with_env
from orchestrator.model.job import Job
from orchestrator.verdict.job import FEWEST_PEERS
from orchestrator.verdict.limits.limit import Limit

# Two standard deviations, estimated from the median deviation so that faulty parts do not count as noise.
_NOISE = 2 * 1.4826


def smallest_faults(evidence: Evidence, job: Job, limits: Iterable[Limit]) -> dict[Limit, float]:
    """The percentage by which a part must be worse than the median to miss each limit in 98 readings of 100.

    A limit is left out where too few readings meet it to show the noise.
    """
    by_setting = defaultdict(list)
    for one in first_of_each(comparable(job, evidence.observations[job.name])):
        by_setting[one.setting].append(one.metrics)
    found = {}
    for limit in limits:
        values = [metrics[limit.metric] for metrics in by_setting[limit.setting] if limit.metric in metrics]
        values = list(filter(limit.holds, values))
        if len(values) >= FEWEST_PEERS and (usual := median(values)):
            margin = (usual - limit.bound) * (1 if limit.side == "min" else -1)
            share = (max(0, margin) + _NOISE * median(abs(value - usual) for value in values)) / abs(usual)
            if math.isfinite(100 * share):
                found[limit] = 100 * (min(1, share) if limit.side == "min" and limit.bound >= 0 else share)
    return found


class Carried(NamedTuple):
    """Of the declared switches, those that a job's traffic passed through, and those whose uplink it crossed."""

    switches: list[str]
    uplinks: list[str]
    idle_uplinks: list[str]


def carried(evidence: Evidence, job: Job) -> Carried | None:
    """None for a job on one node, or without a topology."""
    site, job = evidence.site, with_env(job, evidence.plan)
    if job.layout.span == "one" or not site.topology:
        return None
    switches, uplinks = set(), set()
    for nodes in {one.nodes for one in measured(job, evidence.observations[job.name])}:
        if len(nodes) > 1 and not site.share_nvlink(job, nodes):
            left = set(site.uplinks(nodes))
            uplinks |= left
            switches |= left.union([s for s in site.topology.above(nodes[0]) if s not in left][:1])
    every, with_uplink = list(site.topology.members), set(site.uplinks(list(evidence.nodes)))
    return Carried(
        *([switch for switch in every if switch in some] for some in (switches, uplinks, with_uplink - uplinks))
    )
