"""Jobs whose trials take one node.

| Readings, in order | Verdict |
|---|---|
| Slow, good | Pass |
| Slow, slow, good | Further trials decide, in `blame.over_jobs` |
| Slow, slow, and slow again when the confirmation is due | Fail |
| Slow, and good in a shortened retest | Retests at full length decide, since the fault may show only late |
| Good, with too few `repeats` because the others could not run | Inconclusive |

Slow readings confirm each other only in the same metric, and on the same device, pair of devices or NUMA node.
"""

import dataclasses
from collections.abc import Iterator

from orchestrator.evidence.observations import GroupId
from orchestrator.model.events import Trial
from orchestrator.util.hosts import ordered
from orchestrator.verdict.blame.checksums import odd_checksums
from orchestrator.verdict.blame.explanation import Explanation
from orchestrator.verdict.blame.findings import of_obstacle
from orchestrator.verdict.blame.lanes import Lane
from orchestrator.verdict.blame.planner import Planner
from orchestrator.verdict.blame.retests import Retests
from orchestrator.verdict.blame.rulings import add_findings
from orchestrator.verdict.findings import Assessment, RanInSpells
from orchestrator.verdict.job import MOST_VOIDS, JobEvidence
from orchestrator.verdict.limits.derive import Limits
from orchestrator.verdict.limits.medians import add_slow_sides
from orchestrator.verdict.limits.readings import Reading, excuse_collisions, graded, in_order, never_applied, read

_Readings = dict[GroupId, list[Reading]]


def assess_one_node(evidence: JobEvidence) -> Assessment:
    """A node is cleared when each of its groups is. Retests wait until enough peers have been measured."""
    limits = Limits(evidence)
    by_group = read(evidence, limits)
    readings = in_order(reading for own in by_group.values() for reading in own)
    result = Assessment(limits=limits.applied, awaits_peers=evidence.awaits_peers(evidence.available))
    result.notes += excuse_collisions(evidence, readings) if evidence.job.is_loopback else []
    if in_spells := {observation.nodes[0] for observation in evidence.observations if observation.trial.carried_over}:
        result.notes.append(RanInSpells(ordered(in_spells)))
    lacking = {name: _clear(evidence, name, by_group, result) for name in evidence.nodes}
    slow_side = add_slow_sides(
        evidence, limits.peers, set(), result.cleared - _good_beside_a_reference(by_group), result
    )
    evidence = dataclasses.replace(evidence, slow_side=slow_side)
    explanation = Explanation(evidence, readings)
    usable = evidence.available - evidence.spared - _unable_to_retest(readings)
    retests = Retests(evidence, explanation.suspects, readings, usable, result.cleared)
    planner = Planner(retests, explanation.may_be_congested)
    retests.add(_first_trials(evidence, lacking, readings))
    retests.is_on_hold = result.awaits_peers or (evidence.shares_machines and bool(retests.trials))
    planner.settle(explanation.suspects)
    for group in _to_retest(evidence, by_group, explanation, slow_side):
        if retests.are_open and group.nodes[0] in usable and not retests.is_booked(group):
            retests.run(Lane("slow", None, group.device), group.nodes)
    add_findings(explanation, result)
    result.findings += odd_checksums(evidence)
    result.wanted, result.waiting = retests.trials, planner.waiting
    result.evidence, result.readings = evidence, readings
    return result


def _good_beside_a_reference(by_group: _Readings) -> set[str]:
    """On a shared CPU the slow side may only have been disturbed, so a good retest against a fast node clears it."""
    return {group.nodes[0] for group, own in by_group.items() if own[-1].can_clear and own[-1].observation.trial.series}


def _unable_to_retest(readings: list[Reading]) -> set[str]:
    return {r.observation.nodes[0] for r in readings if r.is_retest and r.grade in ("blocked", "not_applicable")}


def _groups_of(evidence: JobEvidence, name: str) -> list[GroupId]:
    if evidence.job.layout.per_device:
        return [GroupId((name,), device.index) for device in evidence.nodes[name].devices]
    return [GroupId((name,), None)]


def _clear(evidence: JobEvidence, name: str, by_group: _Readings, result: Assessment) -> int:
    """Clears a node that has all its trials and a good reading of each group. Returns how many trials it lacks."""
    each = [by_group.get(group, []) for group in _groups_of(evidence, name)]
    inapplicable = [reading for own in each for reading in graded(own, "not_applicable")]
    if inapplicable and len(inapplicable) >= len(each):
        result.not_applicable[name] = inapplicable[0].observation.detail
        return 0
    lacking, good = 0, 0
    for own in each:
        missing = _trials_lacking(evidence, own)
        lacking = max(lacking, missing)
        if any(reading.can_clear for reading in own):
            good += 1
            result.add(name, *never_applied(own))
        if not missing and _is_cut_short(evidence, own):
            result.add(name, of_obstacle(own[-1].observation))
    if each and good == len(each) and not lacking:
        result.cleared.add(name)
    return lacking


def _is_cut_short(evidence: JobEvidence, readings: list[Reading]) -> bool:
    """Whether trials that gave no evidence have left it with fewer readings than its repeats, none of them bad."""
    completed = sum(reading.observation.status == "ok" for reading in readings)
    is_bad = any(reading.is_bad for reading in readings)
    return not is_bad and readings[-1].observation.status != "ok" and completed < evidence.job.repeats


def _trials_lacking(evidence: JobEvidence, readings: list[Reading]) -> int:
    """The repeats follow a first trial that completed, so that a node which hangs costs one timeout and not many."""
    voids = len(graded(readings, "void"))
    if voids == len(readings):
        return int(voids < MOST_VOIDS)
    if evidence.job.repeats == 1 or any(r.grade not in ("good", "unjudged", "slow", "void") for r in readings):
        return 0
    return max(0, evidence.job.repeats - len(readings) + min(voids, MOST_VOIDS))


def _first_trials(evidence: JobEvidence, lacking: dict[str, int], readings: list[Reading]) -> list[Trial]:
    # A stall calls off the node's other groups, so one that keeps stalling would keep them from ever finishing.
    hangs = [reading.observation.group for reading in readings if reading.observation.status == "hang"]
    keeps_hanging = {group.nodes[0] for group in hangs if hangs.count(group) > 1}
    free = ordered(name for name in evidence.available - evidence.busy - keeps_hanging if lacking.get(name))
    return [
        evidence.first_trial([name]) for turn in range(evidence.job.repeats) for name in free if turn < lacking[name]
    ]


def _to_retest(
    evidence: JobEvidence, by_group: _Readings, explanation: Explanation, slow_side: set[str]
) -> Iterator[GroupId]:
    """Groups that no suspect accounts for and that are not cleared: slow in one metric and then in another, say."""
    explained = {
        sample.observation.group
        for suspect in explanation.suspects
        if suspect.is_open or (suspect.is_fault and suspect.is_mostly_bad)
        for sample in suspect.explained
    }
    for group, own in by_group.items():
        retests = sum(reading.is_retest for reading in own)
        if group.nodes[0] in slow_side:
            is_due = not retests and (evidence.on_cpu or len(own) == 1)
        else:
            is_due = group not in explained and own[-1].grade == "slow"
            # A fault may have begun in the last repeat.
            is_due &= not own[-1].is_retest or not any(reading.can_clear for reading in own)
        if is_due and retests < evidence.job.retests**2:
            yield group
