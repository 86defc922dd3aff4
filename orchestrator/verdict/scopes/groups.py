"""Jobs on groups of nodes, or on all of them as one group.

A group that is slow twice, or breaks once, is searched:

1. Each node meets its two neighbours in rank order, and one more. These pairs are compared with each other.
2. If they show nothing, the smallest bad piece is halved, and its suspects are mixed with nodes of a good group.
   Where both halves are good, each quarter is left out in turn.
3. Without a culprit, a rack or NVLink domain that stays bad beside good ones is blamed. Any other group is a finding
   of the run. Its nodes pass if a pair of theirs meets the group's limit, but none does after a wrong value.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from orchestrator.evidence.reasons import Reason
from orchestrator.model.events import Trial
from orchestrator.util.hosts import fold, ordered
from orchestrator.verdict.blame.explanation import Explanation
from orchestrator.verdict.blame.parts import Nodes, Part
from orchestrator.verdict.blame.planner import Planner
from orchestrator.verdict.blame.retests import Retests
from orchestrator.verdict.blame.rulings import add_findings
from orchestrator.verdict.findings import Assessment
from orchestrator.verdict.job import JobEvidence
from orchestrator.verdict.limits.derive import Limits
from orchestrator.verdict.limits.readings import Reading, excuse_collisions, in_order, nodes_cleared_by, read
from orchestrator.verdict.scopes import splitting
from orchestrator.verdict.scopes.grouping import form_groups, full_size, part_of
from orchestrator.verdict.scopes.one_group import PlannedGroup
from orchestrator.verdict.scopes.one_node import assess_one_node
from orchestrator.verdict.scopes.pairs import add_obstacles, follow_up, read_pairs
from orchestrator.verdict.scopes.survey import Survey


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
    """The groups are each other's peers. A bad one is split into pairs, then into pieces, and runs again."""
    unsplit = dataclasses.replace(
        evidence, observations=[observation for observation in evidence.observations if not observation.trial.split]
    )
    eligible = set(evidence.available) - membership.failed
    members = {node for observation in unsplit.observations for node in observation.nodes} or eligible
    is_cluster = evidence.job.layout.span == "all"
    if is_cluster and len(members) == 1 and membership.is_one_node:
        alone = evidence.job.model_copy(update={"scope": "node"})
        return assess_one_node(dataclasses.replace(unsplit, job=alone, nodes={n: evidence.nodes[n] for n in members}))
    limits = Limits(unsplit)
    whole = _runs_of_whole_groups(unsplit, limits)
    result = Assessment(limits=limits.applied, awaits_peers=evidence.awaits_peers(evidence.busy))
    result.notes += excuse_collisions(evidence, whole)
    if is_cluster:
        groups = [PlannedGroup(evidence, ordered(members | eligible), whole, membership.size)]
    else:
        groups = [PlannedGroup(evidence, nodes, runs, full_size(evidence, nodes)) for nodes, runs in _planned(whole)]
        _add_nodes_without_a_domain(evidence, whole, result)
    is_waiting = bool(evidence.pending) and (is_cluster or result.awaits_peers)
    wanted = _search(evidence, groups, whole, eligible, is_waiting, result)
    if not is_cluster:
        wanted += _first_trials(evidence, groups, eligible - result.not_applicable.keys())
    result.wanted = [] if evidence.is_over or is_waiting else wanted
    return result


def _runs_of_whole_groups(evidence: JobEvidence, limits: Limits) -> list[Reading]:
    """A good run of one node is left out, since it used no network."""
    readings = (reading for own in read(evidence, limits).values() for reading in own)
    return in_order(reading for reading in readings if len(reading.observation.nodes) > 1 or reading.is_bad)


def _search(
    evidence: JobEvidence,
    groups: list[PlannedGroup],
    whole: list[Reading],
    eligible: set[str],
    is_waiting: bool,
    result: Assessment,
) -> list[Trial]:
    """Explains the whole groups and their pieces together, and returns the trials that would say more."""
    pairs = splitting.as_pairs(evidence, whole)
    pairs, of_pairs = read_pairs(pairs, Limits(pairs))
    splitting.judge_pairs_without_peers(evidence, whole, of_pairs)
    evidence = dataclasses.replace(evidence, slowed=pairs.slowed)
    readings = in_order([*whole, *of_pairs, *splitting.read_larger_pieces(evidence, whole)])
    usable = eligible - add_obstacles(readings, result)
    explanation = Explanation(evidence, readings, _as_parts(evidence, groups))
    in_pairs = {node for group in groups if group.is_split for node in group.nodes if node in usable}
    good = nodes_cleared_by(readings)
    # A group of two cannot be split. Its nodes do the whole job with other partners instead.
    are_pairs = evidence.job.group == 2
    to_try = usable if are_pairs else in_pairs | (good & usable)
    retests = Retests(evidence, explanation.suspects, readings, to_try, good)
    planner = Planner(retests, explanation.may_be_congested)
    retests.is_on_hold = is_waiting
    repeats = [trial for group in groups for trial in group.repeat_or_split(usable, of_pairs)]
    retests.add(repeats)
    Survey(explanation, retests, in_pairs, pairs).top_up({})
    planner.settle(suspect for suspect in explanation.suspects if suspect.lane.symptom != "slow")
    follow_up(explanation, planner)
    for group in groups:
        group.clear(explanation, of_pairs, result)
    add_findings(explanation, result)
    searched = evidence.busy.union(planner.waiting, *(trial.nodes for trial in retests.trials))
    again = [
        t for group in groups if searched.isdisjoint(group.nodes) for t in group.conclude(usable, of_pairs, result)
    ]
    result.hiccups, result.waiting = [], planner.waiting
    pieces = [trial.model_copy(update={"split": not are_pairs}) for trial in retests.trials[len(repeats) :]]
    return [*repeats, *pieces, *again]


def _planned(whole: list[Reading]) -> Iterator[tuple[Nodes, list[Reading]]]:
    """Each group as it was first formed, with its runs. Its later runs are those on some of its nodes."""
    planned: dict[Nodes, list[Reading]] = defaultdict(list)
    groups_of: dict[str, list[Nodes]] = defaultdict(list)
    for reading in whole:
        nodes = reading.observation.nodes
        # Groups can overlap, so a run belongs to each that holds its nodes and still needs observation.
        homes = [g for g in groups_of[nodes[0]] if g == nodes or ({*g} > {*nodes} and not planned[g][0].can_clear)]
        for node in () if homes else nodes:
            groups_of[node].append(nodes)
        for group in homes or [nodes]:
            planned[group].append(reading)
    return iter(planned.items())


def _as_parts(evidence: JobEvidence, groups: list[PlannedGroup]) -> Iterator[Part]:
    """A rack or a domain is a part already, and what the whole cluster shares is the set-up."""
    for group in groups if evidence.job.layout.span == "group" else ():
        if group.is_split and not part_of(evidence, group.nodes[0]):
            yield Part("group", fold(group.nodes), frozenset(group.nodes))


def _add_nodes_without_a_domain(evidence: JobEvidence, whole: list[Reading], result: Assessment) -> None:
    cleared = nodes_cleared_by(whole)
    sizes = Counter(part_of(evidence, node) for node in evidence.nodes) + Counter(evidence.earlier_fleet.nvlink_domains)
    for node in evidence.nodes.keys() - cleared if evidence.job.group == "nvlink-domain" else ():
        if not part_of(evidence, node) or sizes[part_of(evidence, node)] < 2:
            result.not_applicable[node] = Reason.NO_NVLINK_DOMAIN


def _first_trials(evidence: JobEvidence, groups: list[PlannedGroup], eligible: set[str]) -> list[Trial]:
    """For the nodes that are in no group yet, or are all that is left of theirs. They need others to run with."""
    placed = (group.nodes for group in groups if group.has_been_good or len(eligible.intersection(group.nodes)) > 1)
    new = eligible.difference(evidence.busy, *placed)
    again = [ordered(left) for group in evidence.asked_for if len(left := eligible.intersection(group)) > 1]
    wanted = [group for group in again if not new.isdisjoint(group)]
    if new := new.difference(*again):
        wanted += [group for group in form_groups(evidence, eligible) if not new.isdisjoint(group)]
    return [evidence.first_trial(group) for group in wanted]
