"""Jobs whose trials take one node, where a bad reading can only be that node's own."""

from orchestrator.core.events import Trial
from orchestrator.core.hosts import ordered
from orchestrator.policy.findings import Assessment, Finding
from orchestrator.policy.job import findings
from orchestrator.policy.job.evidence import JobEvidence
from orchestrator.policy.job.limits import Limits
from orchestrator.policy.job.readings import Outcome, Reading, all_fail_alike, graded, never_applied, read, settle
from orchestrator.policy.observations import GroupId
from orchestrator.policy.scopes.checksums import odd_checksums

_Readings = dict[GroupId, list[Reading]]


def assess_one_node(evidence: JobEvidence) -> Assessment:
    """A node is cleared when each of its groups is. Retests wait until every node has been measured."""
    limits = Limits(evidence)
    readings = read(evidence, limits)
    result = Assessment(limits=limits.applied)
    if failures := all_fail_alike(readings):
        findings.add_fleet_wide_failure(evidence, failures, result)
        return result
    outcomes = {group: _outcome(evidence, own) for group, own in readings.items()}
    ran_it = {one.hardware for one in evidence.observations if one.status == "ok"}
    untested = set()
    for name in evidence.nodes:
        groups = _groups_of(evidence, name)
        inapplicable = [r for group in groups for r in graded(readings.get(group, ()), "not_applicable")]
        if inapplicable and len(inapplicable) >= len(groups):
            result.not_applicable[name] = inapplicable[0].observation.detail
            continue
        for group in groups:
            if outcomes.get(group, "untested") == "untested":
                untested.add(name)
            elif own := _findings(evidence, readings[group], outcomes[group], name, ran_it):
                result.add(name, *own)
        if groups and all(outcomes.get(group) in ("cleared", "forgiven") for group in groups):
            result.cleared.add(name)
    slow_side = _add_slow_sides(evidence, limits, readings, result)
    result.findings += odd_checksums(evidence)
    result.wanted = [evidence.first_trial([name]) for name in ordered(untested & evidence.available)]
    if not result.wanted:
        result.wanted = _retests(evidence, readings, outcomes, slow_side)
    return result


def _groups_of(evidence: JobEvidence, name: str) -> list[GroupId]:
    if evidence.job.layout.per_device:
        return [GroupId((name,), device.index) for device in evidence.nodes[name].devices]
    return [GroupId((name,), None)]


def _outcome(evidence: JobEvidence, readings: list[Reading]) -> Outcome:
    """On one node a single wrong result convicts, since there is no partner that could have caused it."""
    if len(readings) == 1 and readings[0].can_clear:  # The usual case, which is most of a large fleet's work.
        return "cleared"
    return "convicted" if graded(readings, "wrong") else settle(evidence, readings, evidence.job.retests)


def _findings(
    evidence: JobEvidence, readings: list[Reading], outcome: Outcome, node: str, ran_it: set[str]
) -> list[Finding]:
    """Running out of memory fails a node only if like hardware ran the job. Otherwise the job is too big."""
    if outcome == "cleared":
        return never_applied(readings)
    if graded(readings, "wrong"):
        return findings.of_readings(evidence, readings, "fail", node)
    found = findings.of_outcome(evidence, readings, outcome, node)
    if outcome == "convicted" and found[0].kind == "oom" and readings[0].observation.hardware not in ran_it:
        found = findings.of_readings(evidence, readings, "inconclusive", node)
    return found + never_applied(readings)


def _add_slow_sides(evidence: JobEvidence, limits: Limits, readings: _Readings, result: Assessment) -> set[str]:
    """Returns the nodes that a suspect median leaves in doubt.

    On a shared CPU they may only have been disturbed, so a good retest against a fast reference clears them.
    """
    retested = {
        group.nodes[0] for group, own in readings.items() if own[-1].can_clear and own[-1].observation.trial.series
    }
    in_doubt = set()
    for side in limits.peers.slow_sides(set()):
        in_doubt |= findings.add_slow_side(evidence, side, result.cleared - retested, result)
    return in_doubt


def _retests(
    evidence: JobEvidence, readings: _Readings, outcomes: dict[GroupId, Outcome], slow_side: set[str]
) -> list[Trial]:
    """On GPUs a suspect's whole node runs again.

    On CPUs a slow group alternates with a cleared one of the same hardware and machine, as does the slow side of a
    suspect median.
    """
    present = {group: outcome for group, outcome in outcomes.items() if group.nodes[0] in evidence.available}
    suspects = [group for group, outcome in present.items() if outcome == "needs_retest"]
    if not evidence.on_cpu:
        nodes = dict.fromkeys(GroupId(group.nodes, None) for group in suspects)
        return [trial for group in nodes for trial in evidence.retest(group)]

    def setting(group: GroupId) -> tuple[str, str | None]:
        return readings[group][0].observation.hardware, evidence.nodes[group.nodes[0]].boot_id

    references: dict[tuple[str, str | None], GroupId] = {}
    for group, outcome in present.items():
        if outcome == "cleared" and group.nodes[0] not in slow_side:
            references.setdefault(setting(group), group)
    if evidence.job.retests:
        untried = (group for group in present if group.nodes[0] in slow_side and len(readings[group]) == 1)
        suspects += [group for group in untried if setting(group) in references]
    return [
        trial
        for group in suspects
        for trial in evidence.retest(
            group, None if readings[group][-1].is_hard_failure else references.get(setting(group))
        )
    ]
