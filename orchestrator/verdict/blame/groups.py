"""Jobs on groups of nodes, or on all of them as one group."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence

from orchestrator.evidence.observations import Observation
from orchestrator.evidence.reasons import Reason
from orchestrator.util.hosts import ordered
from orchestrator.verdict.blame.bisection import Nodes
from orchestrator.verdict.blame.grouping import form_groups, full_size, part_of
from orchestrator.verdict.blame.one_group import Group, assess_group
from orchestrator.verdict.blame.one_node import assess_one_node
from orchestrator.verdict.findings import Assessment, SlowUnderCongestion
from orchestrator.verdict.job import JobEvidence
from orchestrator.verdict.limits.derive import Limits
from orchestrator.verdict.limits.readings import Reading, in_order, read

# Two flows on one link get half each. A group that is further from its limit has another fault.
_COLLISIONS_COST = 2


@dataclasses.dataclass(frozen=True)
class Membership:
    """Which nodes belong to the cluster, beyond those that can run now."""

    failed: set[str]
    """These are left out of the group."""
    size: int
    """The number of nodes that a limit on a total was written for, with those absent or left out by `--nodes`."""
    is_one_node: bool
    """The cluster has no other node. Only then may a node be a group by itself, in which it uses no network."""
    enlarged_after: Sequence[int]
    """The last trial before each `resume` that brought more nodes."""


def assess_groups(evidence: JobEvidence, membership: Membership) -> Assessment:
    """The groups are each other's peers, and each is searched by itself. A cluster job has one."""
    unsplit = dataclasses.replace(evidence, observations=[one for one in evidence.observations if not one.trial.split])
    eligible = set(evidence.available) - membership.failed
    members = {node for one in unsplit.observations for node in one.nodes} or eligible
    is_cluster = evidence.job.layout.span == "all"
    if is_cluster and len(members) == 1 and membership.is_one_node:
        return assess_one_node(dataclasses.replace(unsplit, nodes={name: evidence.nodes[name] for name in members}))
    limits = Limits(unsplit)
    readings = in_order(reading for own in read(unsplit, limits).values() for reading in own)
    excused = [reading for reading in readings if _is_congestion(evidence, reading)]
    notes = [SlowUnderCongestion(len(excused))] if excused else []
    for reading in excused:
        reading.grade, reading.breaches = "unjudged", ()
    if is_cluster:
        in_company = [reading for reading in readings if len(reading.observation.nodes) > 1 or reading.is_bad]
        result = assess_group(evidence, Group(members, in_company, eligible, membership.size))
    else:
        result = _assess_each_group(evidence, readings, eligible)
    result.limits = limits.applied
    result.notes += notes
    result.awaits_peers = evidence.awaits_peers(evidence.busy)
    is_waiting = bool(evidence.pending) and (is_cluster or result.awaits_peers)
    result.wanted = [] if evidence.is_over or is_waiting else result.wanted
    return result


def _is_congestion(evidence: JobEvidence, reading: Reading) -> bool:
    """Where pairs' flows collide at times, some of a group's many flows nearly always do, and it misses a fixed limit.

    A search would then blame whoever is unlucky. The congestion itself keeps the run from passing.
    """
    if not evidence.is_congested or evidence.shares_machines or reading.grade != "slow":
        return False
    return not reading.observation.straggler and all(
        breach.limit.rule != "peers"
        and not evidence.job.metrics[breach.limit.metric].points_at_a_device
        and breach.limit.bound / _COLLISIONS_COST <= breach.value <= breach.limit.bound * _COLLISIONS_COST
        for breach in reading.breaches
    )


def _assess_each_group(evidence: JobEvidence, readings: list[Reading], eligible: set[str]) -> Assessment:
    """A group's later runs are those on some of its nodes. Nodes that are in no group yet form new ones."""
    planned: dict[Nodes, list[Reading]] = defaultdict(list)
    groups_of: dict[str, list[Nodes]] = defaultdict(list)
    for reading in readings:
        nodes = reading.observation.nodes
        # Groups can overlap, so a run belongs to each that holds its nodes and still needs one.
        homes = [g for g in groups_of[nodes[0]] if g == nodes or ({*g} > {*nodes} and not planned[g][0].can_clear)]
        for node in () if homes else nodes:
            groups_of[node].append(nodes)
        for group in homes or [nodes]:
            planned[group].append(reading)
    pieces: dict[Nodes, list[Observation]] = defaultdict(list)
    for one in evidence.observations:
        if one.trial.split:
            for group in {group for node in one.nodes for group in groups_of[node]}:
                pieces[group].append(one)
    good = [group for group, own in planned.items() if own[0].grade == "good" and eligible.issuperset(group)]
    result = Assessment()
    for group, own in planned.items():
        outsiders = next((other for other in good if len(other) >= len(group) - 1 and {*other}.isdisjoint(group)), ())
        its = Group({*group}, own, eligible.intersection(group), full_size(evidence, group), outsiders)
        found = assess_group(dataclasses.replace(evidence, observations=pieces[group]), its)
        if not evidence.busy.isdisjoint(group):
            found.wanted = []
        result.cleared |= found.cleared
        result.not_applicable |= found.not_applicable
        for kind in ("findings", "links", "racks", "of_the_run", "wanted"):
            getattr(result, kind).extend(getattr(found, kind))
    sizes = Counter(part_of(evidence, node) for node in evidence.nodes) + Counter(evidence.earlier_fleet.nvlink_domains)
    for node in evidence.nodes.keys() - result.cleared:
        if evidence.job.group == "nvlink-domain" and (
            not part_of(evidence, node) or sizes[part_of(evidence, node)] < 2
        ):
            result.not_applicable[node] = Reason.NO_NVLINK_DOMAIN
    new = {node for node in eligible if not groups_of[node]} - result.not_applicable.keys() - evidence.busy
    again = [ordered(left) for group in evidence.asked_for if len(left := eligible.intersection(group)) > 1]
    result.wanted += [evidence.first_trial(group) for group in again if not new.isdisjoint(group)]
    if new := new.difference(*again):
        # One node that joins late needs others to run with.
        result.wanted += [evidence.first_trial(g) for g in form_groups(evidence, eligible) if not new.isdisjoint(g)]
    return result
