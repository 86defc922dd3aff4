"""One group's search: it is split into pairs, then halved, and runs again without the culprits."""

import dataclasses
from collections import Counter, defaultdict
from typing import NamedTuple

from orchestrator.model.fleet import FEWEST_ALIKE
from orchestrator.model.severity import Severity
from orchestrator.util.hosts import ordered
from orchestrator.verdict.blame import findings
from orchestrator.verdict.blame.bisection import Bisection, Nodes
from orchestrator.verdict.blame.grouping import part_of
from orchestrator.verdict.blame.splitting import assess_in_pairs, completed_pairs, is_total, meet_the_limits
from orchestrator.verdict.causes import Grounds
from orchestrator.verdict.findings import Assessment, FabricFinding
from orchestrator.verdict.job import MOST_VOIDS, JobEvidence
from orchestrator.verdict.limits.readings import Reading, common_breaches, graded


class Group(NamedTuple):
    """Nodes that were planned to run together, and their runs, with or without some of them."""

    members: set[str]
    readings: list[Reading]
    eligible: set[str]
    size: int
    """The number of nodes that a limit on a total is meant for."""
    outsiders: Nodes = ()
    """A good group, whose nodes can be mixed with these."""


def assess_group(evidence: JobEvidence, group: Group) -> Assessment:
    """Nodes are cleared by a good run of the group. Where there is none, by pairs that meet its limits."""
    readings = group.readings
    bad = [reading for reading in readings if reading.is_bad]
    result = assess_in_pairs(evidence, bad)
    _add_obstacles(readings, result)
    search = None if result.wanted or result.blames_the_network else _add_culprits(evidence, group, result)
    remaining = group.eligible - result.accused("fail", "inconclusive") - result.not_applicable.keys()
    is_explained = not result.wanted and result.blames_the_network
    sound_in_pairs = result.cleared & meet_the_limits(evidence, bad)
    result.cleared = sound_in_pairs if is_explained else set()
    for reading in readings:
        if reading.can_clear:
            result.cleared.update(reading.observation.nodes)
            result.add(reading.observation.nodes, *reading.unapplied)
    is_open = not result.cleared or not (is_explained or result.cleared >= remaining)
    if search and search.wanted:
        result.wanted = [evidence.first_trial(piece).model_copy(update={"split": True}) for piece in search.wanted]
    elif not result.wanted and is_open and len(remaining) > 1:
        _run_again(evidence, group, remaining, result)
    if bad:
        _add_unexplained(evidence, group, sound_in_pairs, bool(search and search.some_piece_is_good), result)
    _add_hard_failures_left_over(evidence, readings, result)
    return result


def _add_hard_failures_left_over(evidence: JobEvidence, readings: list[Reading], result: Assessment) -> None:
    """A wrong value that no culprit explains clears nobody. A piece's crash stays with the nodes that it began on."""
    pieces = [one for one in evidence.observations if one.trial.split and len(one.nodes) > 2]
    said = {(node, f.kind) for node, f in result.findings if f.severity != "warning"}
    blamed = {(n, f.kind) for n, f in result.findings if f.severity == "fail"}
    in_network = {one.finding.kind for one in (*result.links, *result.racks)}
    for one in (*pieces, *(reading.observation for reading in graded(readings, "wrong"))):
        if one.status not in ("wrong", "crash", "hang") or one.status in in_network:
            continue
        if blamed.isdisjoint((node, one.status) for node in one.nodes):
            began = one.culprit_nodes if len(one.culprit_nodes) < len(one.nodes) else set()
            reading = Reading("wrong" if one.status == "wrong" else "broken", one)
            for node in ordered(one.nodes if one.status == "wrong" else began):
                if (node, one.status) not in said:
                    said.add((node, one.status))
                    grounds = Grounds("not_narrowed", len(one.nodes))
                    result.add(node, *findings.of_readings(evidence, [reading], "inconclusive", node, grounds))


def _add_obstacles(readings: list[Reading], result: Assessment) -> None:
    """A node that cannot run the job is set aside at once."""
    for reading in readings:
        observation = reading.observation
        if reading.grade == "blocked":
            result.add(observation.culprit_nodes, findings.of_obstacle(observation))
        elif reading.grade == "not_applicable":
            result.not_applicable |= dict.fromkeys(observation.culprit_nodes, observation.detail)


def _add_culprits(evidence: JobEvidence, group: Group, result: Assessment) -> Bisection | None:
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
        if not is_too_small and meet_the_limits(evidence, bad):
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
    evidence: JobEvidence, group: Group, sound_in_pairs: set[str], some_piece_is_good: bool, result: Assessment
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
    if (
        stays_bad
        and group.outsiders
        and not evidence.is_congested
        and len(parts) == 1
        and (part := parts.pop())
        and completed_pairs(evidence)
    ):
        grounds = Grounds("whole_group", len(nodes))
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
    return any(is_total(evidence, breach.limit.metric) for breach in bad[-1].breaches)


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
    if evidence.job.subject == "host":
        return False  # What hosts share is a file system, which is no part of theirs.
    limits = [breach.limit for breach in common_breaches(bad) if breach.limit.rule != "peers"]
    if len(bad[-1].observation.nodes) < size:
        # A total that was sized for the whole fleet says nothing against those who are left of it.
        limits = [limit for limit in limits if not is_total(evidence, limit.metric)]
    parts = completed_pairs(evidence)
    return (
        (evidence.cannot_retest or bool(parts))
        and len(bad[-1].observation.nodes) >= FEWEST_ALIKE
        and any(not any(limit.holds(part.metrics[limit.metric]) for part in parts) for limit in limits)
    )


def _run_again(evidence: JobEvidence, group: Group, remaining: set[str], result: Assessment) -> None:
    """The remaining nodes run as a group twice, and a slow one for all its retests when its parts have shown no cause.

    Each node that was lost excuses one trial without evidence.
    """
    readings = group.readings
    counted = [reading for reading in readings if reading.grade != "void"]
    same_group = [reading for reading in counted if set(reading.observation.nodes) == remaining]
    trial = evidence.first_trial(remaining)
    most = 1 + evidence.job.retests if completed_pairs(evidence) and same_group == graded(same_group, "slow") else 2
    if len(readings) - len(counted) >= MOST_VOIDS + sum(name not in evidence.available for name in evidence.nodes):
        result.add(remaining, findings.of_obstacle(readings[-1].observation))
    elif evidence.is_over:
        return
    elif not same_group and not any(reading.is_bad for reading in counted):
        result.wanted = [trial]
    elif len(same_group) < most and sum(reading.is_retest for reading in counted) < evidence.job.retests:
        result.wanted = [trial.model_copy(update={"purpose": "retest", "fresh": True})]
