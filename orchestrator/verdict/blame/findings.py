"""Makes findings from readings."""

import dataclasses
from collections.abc import Sequence
from typing import cast

from orchestrator.evidence.observations import Observation
from orchestrator.model.severity import Severity
from orchestrator.verdict.causes import Grounds, HardFailure, HardFailureKind, MissedLimit, NoEvidence
from orchestrator.verdict.findings import AllFailAlike, Assessment, Finding
from orchestrator.verdict.job import JobEvidence
from orchestrator.verdict.limits.derive import Breach
from orchestrator.verdict.limits.inner_parts import slow_inside, values_by_part
from orchestrator.verdict.limits.readings import Outcome, Reading, common_breaches, graded, passed_shortened


def of_readings(
    evidence: JobEvidence,
    readings: Sequence[Reading],
    severity: Severity,
    node: str | None,
    grounds: Grounds | None = None,
) -> list[Finding]:
    """What went wrong in these readings: the last wrong result, else the last other hard failure, else the limits.

    With a node, the findings name its device and quote its ranks where the readings allow.
    """
    if hard := graded(readings, "wrong") or graded(readings, "broken"):
        return [_hard_failure(evidence, hard[-1].observation, severity, node, grounds)]
    slow = graded(readings, "slow")
    breaches = common_breaches(slow) or common_breaches(slow[-1:])
    return [_missed_limit(evidence, slow[-1].observation, breach, severity, node, grounds) for breach in breaches]


def _hard_failure(
    evidence: JobEvidence, observation: Observation, severity: Severity, node: str | None, grounds: Grounds | None
) -> Finding:
    """Quotes the node's own rank if the failure began there, and otherwise the group's first."""
    own = [result for result in observation.culprits if result.node == node]
    phase, detail = (own[0].phase, own[0].message) if own else (observation.phase, observation.detail)
    return Finding(
        severity,
        HardFailure(cast(HardFailureKind, observation.status), detail, len(observation.results), grounds),
        job=observation.trial.job,
        device=own[0].device if len(own) == 1 and evidence.job.subject == "own_device" else observation.device,
        phase=phase,
        trial=observation.trial.id,
    )


def _missed_limit(
    evidence: JobEvidence,
    observation: Observation,
    breach: Breach,
    severity: Severity,
    node: str | None,
    grounds: Grounds | None,
) -> Finding:
    """Names a device if it is a straggler, or if its own value misses the limit while another's meets it."""
    limit, value, device = breach.limit, breach.value, observation.device
    straggler = observation.straggler
    straggler = straggler if straggler and straggler.node == node else None
    inside = None
    if straggler:
        device = straggler.device
    elif parts := breach.parts:
        inside = slow_inside(parts, len(observation.results))
        device = inside.devices[0] if len(inside.devices) == 1 else None
        values = (own for part, own in values_by_part(observation.results, limit.metric) if part in parts)
        value = value if observation.trial.series else (min if limit.side == "min" else max)(values)
    elif device is None and not evidence.imported and evidence.job.metrics[limit.metric].points_at_a_device:
        # Another device may have had a worse hiccup in this reading than the one that is always slow.
        worst = observation.worst_rank(limit.metric, limit.side, breach.devices - {None})
        if None not in breach.devices and not observation.trial.series:
            value = worst.metrics[limit.metric]
        others = [r.metrics[limit.metric] for r in observation.results if r is not worst and limit.metric in r.metrics]
        device = worst.device if worst.node == node and any(map(limit.holds, others)) else None
    cause = MissedLimit(limit, value, grounds, straggler, _throttled(evidence, observation, node, device), inside)
    return Finding(severity, cause, evidence.job.name, limit.metric, device, trial=observation.trial.id)


def _throttled(
    evidence: JobEvidence, observation: Observation, node: str | None, device: int | None
) -> tuple[tuple[str, float], ...]:
    """What throttled the device in this trial; without a device, the largest share on any of the node's GPUs."""
    if node is None or node not in observation.load:
        return ()
    shares: dict[str, float] = {}
    for gpu in evidence.nodes[node].devices:
        if device in (None, gpu.index) and (load := observation.load[node].get(gpu.uuid or "")):
            for reason, count in load.throttled.items():
                shares[reason] = max(shares.get(reason, 0), count / load.samples)
    return tuple(sorted(shares.items()))


def of_outcome(evidence: JobEvidence, readings: Sequence[Reading], outcome: Outcome, node: str | None) -> list[Finding]:
    """The findings for a group whose readings `settle` has judged."""
    bad = [reading for reading in readings if reading.is_bad]
    if not bad:
        return [of_obstacle(readings[-1].observation)] if outcome == "unsure" else []
    if outcome == "convicted":
        grounds = Grounds("repeated", len(bad)) if len(bad) > 1 else Grounds("cannot_retest")
        if retests := sum(reading.is_retest for reading in bad[1:]):
            grounds = Grounds("confirmed", retests)
        return of_readings(evidence, bad, "fail", node, grounds)
    if outcome == "forgiven":
        return of_readings(evidence, bad, "warning", node, Grounds("retest_passed", len(bad)))
    if any(reading.can_clear for reading in readings):
        grounds = Grounds("passed_later", len(bad))
    elif outcome == "needs_retest" and node in evidence.spared:
        grounds = Grounds("had_failed")
    elif passed_shortened(readings[-1:]):
        grounds = Grounds("passed_shortened")
    else:
        grounds = Grounds("too_noisy" if any(reading.too_noisy for reading in readings) else "unconfirmed")
    return of_readings(evidence, bad, "inconclusive", node, grounds)


def of_obstacle(observation: Observation) -> Finding:
    """The finding for a trial that gave no evidence."""
    status = observation.status
    cause = NoEvidence(status if status in ("setup", "busy") else "not_run", observation.detail)
    return Finding("inconclusive", cause, observation.trial.job, phase=observation.phase, trial=observation.trial.id)


def of_straggler(evidence: JobEvidence, readings: Sequence[Reading]) -> tuple[str, list[Finding]] | None:
    """Convicts the node whose own compute time stood out in every slow reading: two or more, with a retest."""
    slow = graded(readings, "slow")
    nodes = {straggler.node if (straggler := reading.observation.straggler) else None for reading in slow}
    if len(nodes) != 1 or len(slow) < 2 or not any(reading.is_retest for reading in slow):
        return None
    node = nodes.pop()
    return (node, of_readings(evidence, slow, "fail", node, Grounds("straggler"))) if node else None


def add_fleet_wide_failure(evidence: JobEvidence, failures: dict[str, Reading], result: Assessment) -> None:
    """Where a job breaks on every node, all are inconclusive and none fails: one typo must not drain a fleet."""
    same = len({reading.observation.status for reading in failures.values()}) == 1
    grounds = Grounds("all_fail_alike" if same else "none_completed", len(failures))
    for node, reading in failures.items():
        for finding in of_readings(evidence, [reading], "inconclusive", None, grounds):
            result.add(node, dataclasses.replace(finding, fleet_wide=True, device=None))
    result.notes.append(AllFailAlike(len(failures)))
