"""Makes findings from readings."""

from collections.abc import Sequence
from typing import cast

from orchestrator.evidence.observations import Observation
from orchestrator.model.severity import Severity
from orchestrator.verdict.blame.lanes import Lane, Sample
from orchestrator.verdict.causes import Grounds, HardFailure, HardFailureKind, MissedLimit, NoEvidence
from orchestrator.verdict.findings import Finding
from orchestrator.verdict.job import JobEvidence
from orchestrator.verdict.limits.derive import Breach
from orchestrator.verdict.limits.inner_parts import slow_inside, values_by_part
from orchestrator.verdict.limits.readings import Reading, common_breaches, graded


def of_samples(
    evidence: JobEvidence,
    lane: Lane,
    samples: Sequence[Sample],
    severity: Severity,
    node: str | None,
    grounds: Grounds | None,
) -> Finding:
    """Quotes the last of one lane's bad samples. Pairs go before groups, and a whole group before its pieces."""
    sizes = {len(sample.nodes) for sample in samples}
    size = 2 if 2 in sizes else max(sizes)
    readings = [sample.reading for sample in samples if len(sample.nodes) == size]
    readings = [reading for reading in readings if not reading.observation.trial.split] or readings
    observation = readings[-1].observation
    if lane.symptom != "slow":
        return _hard_failure(evidence, observation, severity, node, grounds)
    breach = next(breach for breach in common_breaches(readings) if breach.limit.metric == lane.metric)
    return _missed_limit(evidence, observation, breach, severity, node, grounds)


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
        device, value = _worst_device(observation, breach, node)
    cause = MissedLimit(limit, value, grounds, straggler, _throttled(evidence, observation, node, device), inside)
    return Finding(severity, cause, evidence.job.name, limit.metric, device, trial=observation.trial.id)


def _worst_device(observation: Observation, breach: Breach, node: str | None) -> tuple[int | None, float]:
    """The device to name, if it is the node's and another rank meets the limit, and the value to quote."""
    limit = breach.limit
    # Another device may have had a worse hiccup in this reading than the one that is always slow.
    worst = observation.worst_rank(limit.metric, limit.side, breach.devices - {None})
    has_own_value = None not in breach.devices and not observation.trial.series
    others = [r.metrics[limit.metric] for r in observation.results if r is not worst and limit.metric in r.metrics]
    device = worst.device if worst.node == node and any(map(limit.holds, others)) else None
    return device, worst.metrics[limit.metric] if has_own_value else breach.value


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


def of_obstacle(observation: Observation) -> Finding:
    """The finding for a trial that gave no evidence."""
    status = observation.status
    cause = NoEvidence(status if status in ("setup", "busy") else "not_run", observation.detail)
    return Finding("inconclusive", cause, observation.trial.job, phase=observation.phase, trial=observation.trial.id)
