"""Jobs whose trials take all nodes. A bad group is split into pairs, and then runs again without the culprits."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

from orchestrator.core.hosts import ordered
from orchestrator.core.plan import Rule
from orchestrator.core.severity import Severity
from orchestrator.policy.causes import Grounds
from orchestrator.policy.findings import FEWEST_ALIKE, Assessment
from orchestrator.policy.job import findings
from orchestrator.policy.job.evidence import MOST_VOIDS, JobEvidence
from orchestrator.policy.job.limits import Limits
from orchestrator.policy.job.readings import Reading, common_breaches, graded, in_order, read
from orchestrator.policy.observations import Observation
from orchestrator.policy.scopes.one_node import assess_one_node
from orchestrator.policy.scopes.pairs import rounds
from orchestrator.policy.scopes.pairs.assess import assess_pairs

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


def assess_cluster_group(evidence: JobEvidence, membership: Membership) -> Assessment:
    """Nodes are cleared by a good run of the group. Good pairs clear them only where a link or rack explains it."""
    unsplit = dataclasses.replace(evidence, observations=[one for one in evidence.observations if not one.trial.split])
    eligible = set(evidence.available) - membership.failed
    members = {node for one in unsplit.observations for node in one.nodes} or eligible
    if len(members) == 1 and _can_be_judged_alone(unsplit, membership):
        return assess_one_node(dataclasses.replace(unsplit, nodes={name: evidence.nodes[name] for name in members}))
    limits = Limits(unsplit)
    readings = in_order(reading for own in read(unsplit, limits).values() for reading in own)
    bad = [reading for reading in readings if reading.is_bad]
    result = _assess_parts(evidence, bad)
    result.limits = limits.applied
    _add_suspects_of_the_group(evidence, readings, result)
    remaining = eligible - result.accused("fail", "inconclusive") - result.not_applicable.keys()
    fabric_explains_it = not result.wanted and (result.links or result.racks)
    result.cleared &= _meet_the_limits(evidence, bad) if fabric_explains_it else set()
    for reading in readings:
        if reading.can_clear:
            result.cleared.update(reading.observation.nodes)
            result.add(reading.observation.nodes, *reading.unapplied)
    if bad:
        _add_unexplained(evidence, bad, members, membership.size, result)
    fewest = 2 if membership.awaited else 1  # Alone, a node would pass without using its network.
    if not result.wanted and not result.cleared and len(remaining) >= fewest:
        _run_again(evidence, readings, remaining, result)
    return result


def _can_be_judged_alone(evidence: JobEvidence, membership: Membership) -> bool:
    """A group of one is judged as any job on one node, unless it waits for others or a total is meant for more."""
    has_total = any(_is_total(evidence, name) for name in evidence.job.accept)
    return (membership.size == 1 or not has_total) and bool(evidence.observations or not membership.awaited)


def _is_total(evidence: JobEvidence, metric: str) -> bool:
    return evidence.job.metrics[metric].combine == "sum"


def _completed_parts(evidence: JobEvidence) -> list[Observation]:
    return [one for one in evidence.observations if one.trial.split and one.status == "ok"]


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
    parts = [one for one in evidence.observations if one.trial.split]
    confirmed = len(slow) >= 2 or len(slow) < len(bad)
    if not confirmed or len(bad[0].observation.nodes) < 3 or not job.retests or (evidence.cannot_retest and not parts):
        return Assessment()
    group = bad[0].observation.nodes
    missed = [breach.limit for breach in common_breaches(slow)] if len(slow) >= 2 else []
    rules = {x.metric: Rule.model_construct(peers=job.accept[x.metric].peers or _SPLIT_TOLERANCE) for x in missed}
    as_pairs = dataclasses.replace(
        evidence,
        job=job.model_copy(update={"scope": "pair", "accept": rules, "rounds": _PARTNERS}),
        nodes={name: evidence.nodes[name] for name in group},
        available=evidence.available & set(group),
        observations=parts,
        baseline=None,
        # Jitter and the like vary by far more than a tolerance among healthy pairs.
        tolerated={limit.metric: limit.bound for limit in missed if limit.side == "max"},
    )
    result = assess_pairs(as_pairs)
    result.findings = [(node, finding) for node, finding in result.findings if finding.kind != "few_peers"]
    if not parts and len(present := [node for node in group if node in evidence.available]) >= 3:
        ring = enumerate(rounds.ring(present))
        result.wanted = [evidence.first_trial(pair, later) for later, pairs in ring for pair in pairs]
    result.wanted = [trial.model_copy(update={"split": True}) for trial in result.wanted]
    return result


def _add_suspects_of_the_group(evidence: JobEvidence, readings: list[Reading], result: Assessment) -> None:
    """The nodes that the full group's own readings point at.

    One that cannot run the job is set aside at once. Where the pairs have found no culprit, a straggler fails, and a
    node on which the group's failure began twice is inconclusive.
    """
    for reading in readings:
        observation = reading.observation
        if reading.grade == "blocked":
            result.add(observation.culprit_nodes, findings.of_obstacle(observation))
        elif reading.grade == "not_applicable":
            result.not_applicable |= dict.fromkeys(observation.culprit_nodes, observation.detail)
    if result.wanted or result.has_culprit:
        return
    if straggler := findings.of_straggler(evidence, readings):
        result.add(straggler[0], *straggler[1])
    broken = graded(readings, "broken")
    began = Counter(node for reading in broken for node in reading.observation.culprit_nodes)
    for node, count in began.items():
        if count >= 2 and len(began) < len(broken[0].observation.nodes):
            result.add(
                node, *findings.of_readings(evidence, broken, "inconclusive", node, Grounds("began_in_group", count))
            )


def _add_unexplained(
    evidence: JobEvidence, bad: list[Reading], members: set[str], size: int, result: Assessment
) -> None:
    """The members of a bad group that are neither accused nor cleared are inconclusive, unless all miss one limit."""
    has_culprit, accused = result.has_culprit, result.accused("fail", "inconclusive")
    unexplained = members - accused - result.cleared - result.not_applicable.keys()
    if not has_culprit and not result.wanted and _all_miss_one_limit(evidence, bad, size, result):
        result.add(unexplained, *findings.of_readings(evidence, bad, "fail", None, Grounds("every_part_misses")))
        return
    count = len(bad[-1].observation.nodes)
    lacks_nodes = count < size and any(_is_total(evidence, breach.limit.metric) for breach in bad[-1].breaches)
    grounds = Grounds("total_for_more", count, size) if lacks_nodes else Grounds("not_narrowed", count)
    result.add(unexplained, *findings.of_readings(evidence, bad[-1:], "inconclusive", None, grounds))
    if not has_culprit:
        _add_passed_later(evidence, bad, accused, result)


def _add_passed_later(evidence: JobEvidence, bad: list[Reading], accused: set[str], result: Assessment) -> None:
    """A good run of the group forgives one slow run, or several if it left an accused node out.

    It never forgives a hard failure, which stays with the nodes that it began on, or with all where that is unknown.
    """
    hard = [reading for reading in bad if reading.is_hard_failure]
    in_doubt = set().union(
        *((r.grade == "broken" and r.observation.culprit_nodes) or r.observation.nodes for r in hard)
    )
    if evidence.imported or not hard:
        in_doubt = {node for reading in bad for node in reading.observation.nodes}
    severity: Severity = "inconclusive" if hard or evidence.imported or (len(bad) > 1 and not accused) else "warning"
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


def _run_again(evidence: JobEvidence, readings: list[Reading], remaining: set[str], result: Assessment) -> None:
    """The remaining nodes run as a group, at most twice. Each node that was lost excuses one trial without evidence."""
    counted = [reading for reading in readings if reading.grade != "void"]
    same_group = [reading for reading in counted if set(reading.observation.nodes) == remaining]
    trial = evidence.first_trial(remaining)
    if len(readings) - len(counted) >= MOST_VOIDS + sum(name not in evidence.available for name in evidence.nodes):
        result.add(remaining, findings.of_obstacle(readings[-1].observation))
    elif not same_group and not any(reading.is_bad for reading in counted):
        result.wanted = [trial]
    elif len(same_group) < 2 and sum(reading.is_retest for reading in counted) < evidence.job.retests:
        result.wanted = [trial.model_copy(update={"purpose": "retest", "fresh": True})]
