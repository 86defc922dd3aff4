"""Jobs on groups of nodes, or on all. A bad group is split into pairs, then halved, and runs again without culprits."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.core.events import Trial
from orchestrator.core.hosts import ordered
from orchestrator.core.plan import Rule
from orchestrator.core.severity import Severity
from orchestrator.policy.causes import Grounds, Reason
from orchestrator.policy.findings import FEWEST_ALIKE, Assessment, FabricFinding
from orchestrator.policy.job import findings
from orchestrator.policy.job.evidence import MOST_VOIDS, JobEvidence
from orchestrator.policy.job.limits import Limits
from orchestrator.policy.job.readings import Reading, common_breaches, graded, in_order, read
from orchestrator.policy.observations import Observation
from orchestrator.policy.search import rounds
from orchestrator.policy.search.bisection import Bisection, Nodes
from orchestrator.policy.search.grouping import form_groups, part_of
from orchestrator.policy.search.one_node import assess_one_node
from orchestrator.policy.search.pairs import assess_pairs

_SPLIT_TOLERANCE = 10.0
# A node meets both its neighbours and one more partner, since every other node of a ring could be slow.
_PARTNERS = 3


@dataclasses.dataclass(frozen=True)
class Membership:
    """Which nodes belong to the cluster, beyond those that can run now."""

    failed: set[str]
    """These are left out of the group."""
    awaited: set[str]
    """These have not failed, but cannot be had now. A `resume` may bring them."""
    size: int
    """The number of nodes that a limit on a total was written for, with those absent or left out by `--nodes`."""
    enlarged_after: Sequence[int]
    """The last trial before each `resume` that brought more nodes."""


class _Group(NamedTuple):
    """Nodes that were planned to run together, and their runs, with or without some of them."""

    members: set[str]
    readings: list[Reading]
    eligible: set[str]
    size: int
    """The number of nodes that a limit on a total is meant for."""
    fewest: int
    outsiders: Nodes = ()
    """A good group, whose nodes can be mixed with these."""


def assess_groups(evidence: JobEvidence, membership: Membership) -> Assessment:
    """The groups are each other's peers, and each is searched by itself. A cluster job has one."""
    unsplit = dataclasses.replace(evidence, observations=[one for one in evidence.observations if not one.trial.split])
    eligible = set(evidence.available) - membership.failed
    members = {node for one in unsplit.observations for node in one.nodes} or eligible
    is_cluster = evidence.job.layout.span == "all"
    if is_cluster and len(members) == 1 and _can_be_judged_alone(unsplit, membership):
        return assess_one_node(dataclasses.replace(unsplit, nodes={name: evidence.nodes[name] for name in members}))
    limits = Limits(unsplit)
    readings = in_order(reading for own in read(unsplit, limits).values() for reading in own)
    if is_cluster:
        fewest = 1 if len(eligible) == 1 and not membership.awaited else 2  # Alone, a node does not use its network.
        result = _assess_group(evidence, _Group(members, readings, eligible, membership.size, fewest))
    else:
        result = _assess_each_group(evidence, readings, eligible)
    result.limits = limits.applied
    result.wanted = [] if evidence.is_over else _in_rounds(result.wanted)
    return result


def _assess_each_group(evidence: JobEvidence, readings: list[Reading], eligible: set[str]) -> Assessment:
    """A group's later runs are those on some of its nodes. Nodes that are in no group yet form new ones."""
    planned: dict[Nodes, list[Reading]] = defaultdict(list)
    groups_of: dict[str, list[Nodes]] = defaultdict(list)
    for reading in readings:
        nodes = reading.observation.nodes
        group = next((group for group in groups_of[nodes[0]] if {*group} >= {*nodes}), nodes)
        for node in group if group not in planned else ():
            groups_of[node].append(group)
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
        its = _Group({*group}, own, eligible.intersection(group), len(group), 2, outsiders)
        found = _assess_group(dataclasses.replace(evidence, observations=pieces[group]), its)
        result.cleared |= found.cleared
        result.not_applicable |= found.not_applicable
        for kind in ("findings", "links", "racks", "of_the_run", "wanted"):
            getattr(result, kind).extend(getattr(found, kind))
    sizes = Counter(part_of(evidence, node) for node in evidence.nodes)
    for node in evidence.nodes.keys() - result.cleared:
        if evidence.job.group == "nvlink-domain" and (
            not part_of(evidence, node) or sizes[part_of(evidence, node)] < 2
        ):
            result.not_applicable[node] = Reason.NO_NVLINK_DOMAIN
    new = {node for node in eligible if not groups_of[node]} - result.not_applicable.keys()
    if new:
        # One node that joins late needs others to run with.
        result.wanted += [evidence.first_trial(g) for g in form_groups(evidence, eligible) if not new.isdisjoint(g)]
    return result


def _in_rounds(trials: list[Trial]) -> list[Trial]:
    """Puts a trial off to a later round than any before it that shares a node."""
    last: dict[str, int] = {}
    placed = []
    for trial in trials:
        number = max(trial.round, *(last.get(node, 0) + (not trial.alone) for node in trial.nodes))
        last |= dict.fromkeys(trial.nodes, number)
        placed.append(trial.model_copy(update={"round": number}))
    return placed


def _assess_group(evidence: JobEvidence, group: _Group) -> Assessment:
    """Nodes are cleared by a good run of the group. Where there is none, by pairs that meet its limits."""
    readings = group.readings
    bad = [reading for reading in readings if reading.is_bad]
    result = _assess_parts(evidence, bad)
    _add_obstacles(readings, result)
    search = None if result.wanted or result.blames_the_network else _add_culprits(evidence, group, result)
    remaining = group.eligible - result.accused("fail", "inconclusive") - result.not_applicable.keys()
    is_explained = not result.wanted and result.blames_the_network
    sound_in_pairs = result.cleared & _meet_the_limits(evidence, bad)
    result.cleared = sound_in_pairs if is_explained else set()
    for reading in readings:
        if reading.can_clear:
            result.cleared.update(reading.observation.nodes)
            result.add(reading.observation.nodes, *reading.unapplied)
    if search and search.wanted:
        result.wanted = [evidence.first_trial(piece).model_copy(update={"split": True}) for piece in search.wanted]
    elif not result.wanted and not result.cleared and len(remaining) >= group.fewest:
        _run_again(evidence, group, remaining, result)
    if bad:
        _add_unexplained(evidence, group, sound_in_pairs, bool(search and search.some_piece_is_good), result)
    return result


def _can_be_judged_alone(evidence: JobEvidence, membership: Membership) -> bool:
    """A group of one is judged as any job on one node, unless it waits for others or a total is meant for more."""
    has_total = any(_is_total(evidence, name) for name in evidence.job.accept)
    return (membership.size == 1 or not has_total) and bool(evidence.observations or not membership.awaited)


def _is_total(evidence: JobEvidence, metric: str) -> bool:
    return evidence.job.metrics[metric].combine == "sum"


def _stated_bounds(evidence: JobEvidence) -> dict[str, float]:
    """By metric, the suite's bound on the worse side, unless it is on a total."""
    metrics, rules = evidence.job.metrics, evidence.job.accept.items()
    bounds = {name: rule.min if metrics[name].better == "higher" else rule.max for name, rule in rules}
    return {name: bound for name, bound in bounds.items() if bound is not None and not _is_total(evidence, name)}


def _completed_parts(evidence: JobEvidence) -> list[Observation]:
    return [one for one in evidence.observations if one.trial.split and len(one.nodes) == 2 and one.status == "ok"]


def _meet_the_limits(evidence: JobEvidence, bad: list[Reading]) -> set[str]:
    """The nodes with a pair that meets the limits which the group missed. No pair could meet one on a total."""
    limits = [b.limit for r in bad for b in r.breaches if not _is_total(evidence, b.limit.metric)]
    parts = _completed_parts(evidence)
    return {node for part in parts if all(x.holds(part.metrics[x.metric]) for x in limits) for node in part.nodes}


def _assess_parts(evidence: JobEvidence, bad: list[Reading]) -> Assessment:
    """A group of three or more that had a hard failure, or was slow twice, is tested as a job of pairs.

    The suite's limits are for the full group, so the pairs are compared with each other.
    """
    job, slow = evidence.job, graded(bad, "slow")
    confirmed = len(slow) >= 2 or len(slow) < len(bad)
    if not confirmed or len(group := bad[0].observation.nodes) < 3 or not job.retests:
        return Assessment()
    members = set(group)
    parts = [
        one for one in evidence.observations if one.trial.split and len(one.nodes) == 2 and members >= {*one.nodes}
    ]
    if evidence.cannot_retest and not parts:
        return Assessment()
    missed = [breach.limit for breach in common_breaches(slow)] if len(slow) >= 2 else []
    # Jitter and the like vary by far more than a tolerance among healthy pairs. And where the group broke before it
    # showed its speed, only a pair that misses the suite's own limit is slow.
    tolerated = {x.metric: x.bound for x in missed if x.side == "max"} if missed else _stated_bounds(evidence)
    judged = dict.fromkeys([*(limit.metric for limit in missed), *tolerated])
    rules = {name: Rule.model_construct(peers=job.accept[name].peers or _SPLIT_TOLERANCE) for name in judged}
    as_pairs = dataclasses.replace(
        evidence,
        job=job.model_copy(update={"scope": "pair", "accept": rules, "rounds": _PARTNERS}),
        nodes={name: evidence.nodes[name] for name in group},
        available=members.intersection(evidence.available),
        observations=parts,
        baseline=None,
        tolerated=tolerated,
    )
    result = assess_pairs(as_pairs)
    # A pair's speed that is only in doubt is left to the group's next run, unless the group itself was slow.
    left_open = ("few_peers", "zero_median") if missed else ("few_peers", "zero_median", "limit", "suspect_median")
    result.findings = [(node, f) for node, f in result.findings if f.kind not in left_open or f.severity == "fail"]
    result.unexplained = []
    if (
        not parts
        and not evidence.is_over
        and len(present := [node for node in group if node in evidence.available]) >= 3
    ):
        ring = enumerate(rounds.ring(present))
        result.wanted = [evidence.first_trial(pair, later) for later, pairs in ring for pair in pairs]
    result.wanted = [trial.model_copy(update={"split": True}) for trial in result.wanted]
    return result


def _add_obstacles(readings: list[Reading], result: Assessment) -> None:
    """A node that cannot run the job is set aside at once."""
    for reading in readings:
        observation = reading.observation
        if reading.grade == "blocked":
            result.add(observation.culprit_nodes, findings.of_obstacle(observation))
        elif reading.grade == "not_applicable":
            result.not_applicable |= dict.fromkeys(observation.culprit_nodes, observation.detail)


def _add_culprits(evidence: JobEvidence, group: _Group, result: Assessment) -> Bisection | None:
    """Those that the pairs have not found: a straggler, or the nodes to which a group that stays bad is halved.

    Failing that, a node on which the group's failure began twice is inconclusive.
    """
    if not result.has_culprit and (straggler := findings.of_straggler(evidence, group.readings)):
        result.add(straggler[0], *straggler[1])
    runs: dict[Nodes, list[Reading]] = defaultdict(list)
    for reading in group.readings:
        runs[reading.observation.nodes].append(reading)
    accused, search = result.accused("fail", "inconclusive"), None
    for nodes, own in runs.items():
        bad = [reading for reading in own if reading.is_bad]
        is_repeated = max(len(graded(bad, "slow")), sum(reading.is_hard_failure for reading in bad)) > 1
        if not is_repeated or any(reading.can_clear for reading in own) or not accused.isdisjoint(nodes):
            continue
        slow = graded(bad, "slow")
        missed = [breach.limit for breach in common_breaches(slow)] if slow else []
        is_too_small = len(nodes) < group.size and _misses_a_total(evidence, bad)
        if not is_too_small and _meet_the_limits(evidence, bad):
            search = Bisection(
                evidence, nodes, missed, () if evidence.job.group == "nvlink-domain" else group.outsiders
            )
            for node in search.culprits:
                result.add(
                    node,
                    *findings.of_readings(
                        evidence, slow if len(slow) > 1 else bad, "fail", node, Grounds("spoils_groups", len(nodes))
                    ),
                )
        break
    if not result.has_culprit:
        broken = graded(group.readings, "broken")
        began = Counter(node for reading in broken for node in reading.observation.culprit_nodes)
        for node, count in began.items():
            if count >= 2 and len(began) < len(broken[0].observation.nodes):
                result.add(
                    node,
                    *findings.of_readings(evidence, broken, "inconclusive", node, Grounds("began_in_group", count)),
                )
    return search


def _add_unexplained(
    evidence: JobEvidence, group: _Group, sound_in_pairs: set[str], some_piece_is_good: bool, result: Assessment
) -> None:
    """A group that stays bad for no cause that was found is its rack's or domain's failure, or a finding of the run.

    Its nodes then pass if their pairs are sound, and no wrong value may have been theirs.
    """
    bad = [reading for reading in group.readings if reading.is_bad]
    has_culprit, accused, nodes = result.has_culprit, result.accused("fail", "inconclusive"), bad[-1].observation.nodes
    unexplained = group.members - accused - result.cleared - result.not_applicable.keys()
    parts = {part_of(evidence, node) for node in nodes}
    is_repeated = sum(reading.observation.nodes == nodes for reading in bad) > 1
    stays_bad = is_repeated and not result.cleared and accused.isdisjoint(nodes) and not result.blames_the_network
    if len(nodes) < group.size and _misses_a_total(evidence, bad):
        grounds = Grounds("total_for_more", len(nodes), group.size)
    else:
        grounds = Grounds("not_narrowed", len(nodes))
        if (
            stays_bad
            and sound_in_pairs
            and not graded(bad, "wrong")
            and (some_piece_is_good or not _misses_a_total(evidence, bad))
        ):
            result.cleared = sound_in_pairs.intersection(nodes)
            unexplained -= result.cleared
    if stays_bad and group.outsiders and len(parts) == 1 and (part := parts.pop()) and _completed_parts(evidence):
        result.racks += [
            FabricFinding(f, nodes, part) for f in findings.of_readings(evidence, bad[-1:], "fail", None, grounds)
        ]
    elif stays_bad and result.cleared:
        of_the_run = dataclasses.replace(grounds, nodes=nodes)
        result.of_the_run += findings.of_readings(evidence, bad[-1:], "inconclusive", None, of_the_run)
    elif not has_culprit and not result.wanted and _all_miss_one_limit(evidence, bad, group.size, result):
        result.add(unexplained, *findings.of_readings(evidence, bad, "fail", None, Grounds("every_part_misses")))
        return
    result.add(unexplained, *findings.of_readings(evidence, bad[-1:], "inconclusive", None, grounds))
    if not has_culprit and not stays_bad:
        _add_passed_later(evidence, bad, accused, result)


def _misses_a_total(evidence: JobEvidence, bad: list[Reading]) -> bool:
    return any(_is_total(evidence, breach.limit.metric) for breach in bad[-1].breaches)


def _add_passed_later(evidence: JobEvidence, bad: list[Reading], accused: set[str], result: Assessment) -> None:
    """A good run of the group forgives its slow runs.

    It never forgives a hard failure, which stays with the nodes that it began on, or with all where that is unknown.
    """
    hard = [reading for reading in bad if reading.is_hard_failure]
    in_doubt = set().union(
        *((r.grade == "broken" and r.observation.culprit_nodes) or r.observation.nodes for r in hard)
    )
    if evidence.imported or not hard:
        in_doubt = {node for reading in bad for node in reading.observation.nodes}
    severity: Severity = "inconclusive" if hard or evidence.imported else "warning"
    grounds = Grounds("group_passed_later", len(bad[-1].observation.nodes))
    for node in ordered(in_doubt & result.cleared - accused):
        result.add(node, *findings.of_readings(evidence, bad, severity, node, grounds))


def _all_miss_one_limit(evidence: JobEvidence, bad: list[Reading], size: int, result: Assessment) -> bool:
    """Whether a group of three or more always missed a fixed limit, which none of its pairs meets either."""
    if any(reading.is_hard_failure for reading in bad) or result.cleared or result.accused("inconclusive"):
        return False
    limits = [breach.limit for breach in common_breaches(bad) if breach.limit.rule != "peers"]
    if len(bad[-1].observation.nodes) < size:
        # A total that was sized for the whole fleet says nothing against those who are left of it.
        limits = [limit for limit in limits if not _is_total(evidence, limit.metric)]
    parts = _completed_parts(evidence)
    return (
        (evidence.cannot_retest or bool(parts))
        and len(bad[-1].observation.nodes) >= FEWEST_ALIKE
        and any(not any(limit.holds(part.metrics[limit.metric]) for part in parts) for limit in limits)
    )


def _run_again(evidence: JobEvidence, group: _Group, remaining: set[str], result: Assessment) -> None:
    """The remaining nodes run as a group twice, and a slow one once more when its parts have shown no cause.

    Each node that was lost excuses one trial without evidence.
    """
    readings = group.readings
    counted = [reading for reading in readings if reading.grade != "void"]
    same_group = [reading for reading in counted if set(reading.observation.nodes) == remaining]
    trial = evidence.first_trial(remaining)
    most = 3 if _completed_parts(evidence) and same_group == graded(same_group, "slow") else 2
    if len(readings) - len(counted) >= MOST_VOIDS + sum(name not in evidence.available for name in evidence.nodes):
        result.add(remaining, findings.of_obstacle(readings[-1].observation))
    elif evidence.is_over:
        return
    elif not same_group and not any(reading.is_bad for reading in counted):
        result.wanted = [trial]
    elif len(same_group) < most and sum(reading.is_retest for reading in counted) < evidence.job.retests:
        result.wanted = [trial.model_copy(update={"purpose": "retest", "fresh": True})]
