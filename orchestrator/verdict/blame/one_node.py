"""Jobs whose trials take one node, where a bad reading can only be that node's own."""

from orchestrator.evidence.observations import GroupId
from orchestrator.evidence.site import Setting
from orchestrator.model.events import Trial
from orchestrator.util.hosts import ordered
from orchestrator.verdict.blame import findings
from orchestrator.verdict.blame.checksums import odd_checksums
from orchestrator.verdict.findings import Assessment, Finding, RanInSpells
from orchestrator.verdict.job import MOST_VOIDS, JobEvidence
from orchestrator.verdict.limits.derive import Limits
from orchestrator.verdict.limits.medians import add_slow_sides
from orchestrator.verdict.limits.readings import (
    Outcome,
    Reading,
    all_fail_alike,
    graded,
    needs_full_length,
    never_applied,
    read,
    settle,
)

_Readings = dict[GroupId, list[Reading]]


def assess_one_node(evidence: JobEvidence) -> Assessment:
    """A node is cleared when each of its groups is. Retests wait until enough peers have been measured."""
    limits = Limits(evidence)
    readings = read(evidence, limits)
    result = Assessment(limits=limits.applied, awaits_peers=evidence.awaits_peers(evidence.available))
    if in_spells := {one.nodes[0] for one in evidence.observations if one.trial.carried_over}:
        result.notes.append(RanInSpells(ordered(in_spells)))
    free = evidence.available - evidence.busy
    if failures := all_fail_alike(readings):
        findings.add_fleet_wide_failure(evidence, failures, result)
        # Nodes that crash report first, and the others may yet show that the suite is sound.
        untried = free - {group.nodes[0] for group in readings}
        result.wanted = [evidence.first_trial([name]) for name in ordered(untried)]
        return result
    outcomes = {group: _outcome(evidence, own) for group, own in readings.items()}
    ran_it = {one.setting for one in evidence.observations if one.status == "ok"}
    lacking: dict[str, int] = {}
    for name in evidence.nodes:
        groups = _groups_of(evidence, name)
        inapplicable = [r for group in groups for r in graded(readings.get(group, ()), "not_applicable")]
        if inapplicable and len(inapplicable) >= len(groups):
            result.not_applicable[name] = inapplicable[0].observation.detail
            continue
        for group in groups:
            outcome, own = outcomes.get(group, "untested"), readings.get(group, [])
            if outcome != "untested" and (found := _findings(evidence, own, outcome, name, ran_it)):
                result.add(name, *found)
            if missing := _trials_lacking(evidence, own, outcome):
                lacking[name] = max(lacking.get(name, 0), missing)
            if any(reading.can_clear for reading in own):
                result.unexplained += [reading for reading in own if reading.grade in ("good", "slow")]
        if groups and name not in lacking and all(outcomes.get(group) in ("cleared", "forgiven") for group in groups):
            result.cleared.add(name)
    # A stall calls off the node's other groups, so one that keeps stalling would keep them from ever finishing.
    free -= {name for name, finding in result.findings if finding.kind == "hang" and finding.severity == "fail"}
    slow_side = _add_slow_sides(evidence, limits, readings, result)
    result.findings += odd_checksums(evidence)
    result.wanted = [
        evidence.first_trial([name])
        for later in range(evidence.job.repeats)
        for name in ordered(lacking.keys() & free)
        if later < lacking[name]
    ]
    if not result.awaits_peers and not (evidence.shares_machines and result.wanted):
        ready = free - lacking.keys() - evidence.spared
        result.wanted += _retests(
            evidence, readings, {g: o for g, o in outcomes.items() if g.nodes[0] in ready}, slow_side
        )
    return result


def _groups_of(evidence: JobEvidence, name: str) -> list[GroupId]:
    if evidence.job.layout.per_device:
        return [GroupId((name,), device.index) for device in evidence.nodes[name].devices]
    return [GroupId((name,), None)]


def _trials_lacking(evidence: JobEvidence, readings: list[Reading], outcome: Outcome) -> int:
    """The repeats follow a first trial that completed, so that a node which hangs costs one timeout and not many."""
    if outcome == "untested":
        return 1
    if evidence.job.repeats == 1 or any(
        reading.grade not in ("good", "unjudged", "slow", "void") for reading in readings
    ):
        return 0
    voids = len(graded(readings, "void"))
    return max(0, evidence.job.repeats - len(readings) + min(voids, MOST_VOIDS))


def _outcome(evidence: JobEvidence, readings: list[Reading]) -> Outcome:
    """On one node a single wrong result convicts, since there is no partner that could have caused it."""
    if len(readings) == 1 and readings[0].can_clear:  # The usual case, which is most of a large fleet's work.
        return "cleared"
    return "convicted" if graded(readings, "wrong") else settle(evidence, readings, evidence.job.retests)


def _findings(
    evidence: JobEvidence, readings: list[Reading], outcome: Outcome, node: str, ran_it: set[Setting]
) -> list[Finding]:
    """Running out of memory fails a node only if like hardware ran the job. Otherwise the job is too big."""
    if outcome == "cleared":
        return never_applied(readings)
    if graded(readings, "wrong"):
        return findings.of_readings(evidence, readings, "fail", node)
    found = findings.of_outcome(evidence, readings, outcome, node)
    if outcome == "convicted" and found[0].kind == "oom" and readings[0].observation.setting not in ran_it:
        found = findings.of_readings(evidence, readings, "inconclusive", node)
    return found + never_applied(readings)


def _add_slow_sides(evidence: JobEvidence, limits: Limits, readings: _Readings, result: Assessment) -> set[str]:
    """Returns the nodes that a suspect median leaves in doubt.

    On a shared CPU they may only have been disturbed, so a good retest against a fast reference clears them.
    """
    retested = {
        group.nodes[0] for group, own in readings.items() if own[-1].can_clear and own[-1].observation.trial.series
    }
    return add_slow_sides(evidence, limits.peers, set(), result.cleared - retested, result)


def _retests(
    evidence: JobEvidence, readings: _Readings, present: dict[GroupId, Outcome], slow_side: set[str]
) -> list[Trial]:
    """On GPUs a suspect's whole node runs again.

    On CPUs a slow group alternates with a cleared one of the same hardware and machine, as does the slow side of a
    suspect median.
    """
    suspects = [group for group, outcome in present.items() if outcome in ("needs_retest", "wavering")]
    if not evidence.on_cpu:
        in_full = {group.nodes for group in suspects if needs_full_length(readings[group])}
        due = dict.fromkeys(group.nodes for group in suspects)
        return [trial for nodes in due for trial in evidence.retest(GroupId(nodes, None), in_full=nodes in in_full)]

    def setting(group: GroupId) -> tuple[Setting, str | None]:
        return readings[group][0].observation.setting, evidence.nodes[group.nodes[0]].boot_id

    references: dict[tuple[Setting, str | None], GroupId] = {}
    for group, outcome in present.items():
        if outcome == "cleared" and group.nodes[0] not in slow_side:
            references.setdefault(setting(group), group)
    if evidence.job.retests:
        untried = (
            group for group in present if group.nodes[0] in slow_side and len(readings[group]) == evidence.job.repeats
        )
        suspects += [group for group in untried if setting(group) in references]
    return [
        trial
        for group in suspects
        for trial in evidence.retest(
            group,
            None if readings[group][-1].is_hard_failure else references.get(setting(group)),
            in_full=needs_full_length(readings[group]),
        )
    ]
