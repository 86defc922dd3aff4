"""Puts readings into words."""

from collections.abc import Sequence

from orchestrator.core import text
from orchestrator.core.events import RankResult
from orchestrator.policy.findings import Assessment, Finding, Severity
from orchestrator.policy.job.evidence import Case
from orchestrator.policy.job.limits import Breach, Doubt
from orchestrator.policy.job.readings import Outcome, Reading, common_breaches
from orchestrator.policy.observations import OWN_TIME, Observation

_SIZE_PARAMS = (
    "model",
    "layers",
    "width",
    "batch_size",
    "global_batch_size",
    "seq_len",
    "size",
    "sizes",
    "dtype",
)
_FAULTS = {"crash": "crashed", "hang": "hung", "wrong": "gave a wrong result", "oom": "ran out of memory"}
RERUN = "Run the job again on this node."
RERUN_WITH_PARTNERS = "Run the job on this node and two good nodes."


def missed(breach: Breach) -> str:
    limit = breach.limit
    digits = text.digits_to_tell(breach.value, limit.bound)
    value, bound = (text.quantity(limit.metric, number, digits) for number in (breach.value, limit.bound))
    return f"{value}, {'below' if limit.side == 'min' else 'above'} the limit of {bound}"


def describe(
    case: Case, readings: Sequence[Reading], severity: Severity, node: str | None, then: str = ""
) -> list[Finding]:
    """What went wrong in these readings, as it concerns one node. `then` continues the sentence."""
    if hard := [reading for reading in readings if reading.is_hard]:
        wrong = [reading for reading in hard if reading.kind == "wrong"]
        return [_fault(case, (wrong or hard)[-1].observation, severity, node, then)]
    slow = [reading for reading in readings if reading.kind == "slow"]
    breaches = common_breaches(slow) or slow[-1].breaches
    return [_breach(case, slow[-1].observation, breach, severity, node, then) for breach in breaches]


def _fault(case: Case, observation: Observation, severity: Severity, node: str | None, then: str) -> Finding:
    own = [result for result in observation.culprits if result.node == node]
    first = own[0] if own else None
    phase, said = (first.phase, first.message) if first else (observation.phase, observation.message)
    message = _FAULTS[observation.status] + (f" in phase '{phase}'" if phase else "")
    if observation.status == "oom":
        sizes = (f"{name} {value}" for name in _SIZE_PARAMS if (value := case.job.params.get(name)))
        message += f" with {', '.join(sizes) or 'these parameters'} on {text.plural(len(observation.results), 'rank')}"
    return Finding(
        severity=severity,
        kind=observation.status,
        job=case.job.name,
        device=own[0].device if len(own) == 1 else observation.device,
        message=message + then + (f": {said}" if said else ""),
        remedy="Make the job smaller." if observation.status == "oom" and severity != "fail" else None,
        phase=phase,
        trial=observation.trial.id,
    )


def _breach(
    case: Case, observation: Observation, breach: Breach, severity: Severity, node: str | None, then: str
) -> Finding:
    limit = breach.limit
    metric = case.job.metrics[limit.metric]
    device, lag = observation.device, ""
    if (straggler := observation.straggler) and straggler[0].node == node:
        device, lag = straggler[0].device, f"; {lagging(*straggler)}"
    elif device is None and not case.imported and metric.combine == "worst" and not metric.shared:
        # Another device may have had a worse hiccup in this reading than the one that is always slow.
        worst = observation.worst_rank(limit.metric, limit.side, breach.devices - {None})
        if None not in breach.devices and not observation.trial.series:
            breach = Breach(limit, worst.metrics[limit.metric])
        others = [r.metrics[limit.metric] for r in observation.results if r is not worst and limit.metric in r.metrics]
        device = worst.device if worst.node == node and any(map(limit.holds, others)) else None
    return Finding(
        severity=severity,
        kind="limit",
        job=case.job.name,
        metric=limit.metric,
        device=device,
        value=breach.value,
        limit=limit.bound,
        limit_source=limit.source,
        message=missed(breach) + then + lag + _likely_cause(case, observation, node, device),
        trial=observation.trial.id,
    )


def lagging(rank: RankResult, usual: float) -> str:
    own, others = (text.quantity(OWN_TIME, value) for value in (rank.metrics[OWN_TIME], usual))
    return f"device {rank.device} computes for {own} a step, the others for {others}"


def _likely_cause(case: Case, observation: Observation, node: str | None, device: int | None) -> str:
    if node is None or node not in observation.load:
        return ""
    shares: dict[str, float] = {}
    for gpu in case.nodes[node].devices:
        if device in (None, gpu.index) and (load := observation.load[node].get(gpu.uuid or "")):
            for reason, count in load.throttled.items():
                shares[reason] = max(shares.get(reason, 0), count / load.samples)
    return "".join(f"; {reason} for {share:.0%} of the job" for reason, share in sorted(shares.items()))


def of_outcome(case: Case, readings: Sequence[Reading], outcome: Outcome, node: str | None) -> list[Finding]:
    """The findings for a group that `settle` has judged."""
    bad = [reading for reading in readings if reading.is_bad]
    if not bad:
        return [obstacle(case, readings[-1].observation)] if outcome == "unsure" else []
    if outcome == "guilty":
        then = f", {len(bad)} times" if len(bad) > 1 else ", judged without a retest"
        if retests := sum(reading.is_retest for reading in bad[1:]):
            then = f", confirmed by {text.plural(retests, 'retest')}"
        return describe(case, bad, "fail", node, then)
    if outcome == "forgiven":
        return describe(case, bad, "warning", node, ", once; the retest passed")
    remedy = RERUN
    if any(reading.completes for reading in readings):
        then = f" {'once' if len(bad) == 1 else f'{len(bad)} times'}, then passed"
    elif any(reading.kind in ("good", "unjudged") for reading in readings):
        then, remedy = (
            ", then passed a shortened retest, which cannot clear it",
            "Run it again at full length.",
        )
    elif any(reading.drowned for reading in readings):
        then, remedy = ", but the machine's other load drowned the retests", "Run it again when the machine is idle."
    else:
        then = ", and no retest has confirmed it"
    return [f.but(remedy=f.remedy or remedy) for f in describe(case, bad, "inconclusive", node, then)]


def obstacle(case: Case, observation: Observation) -> Finding:
    """Why a trial gave no evidence."""
    kind = observation.status if observation.status in ("setup", "busy") else "not_run"
    lead = {"setup": "set-up error", "busy": "in use", "not_run": "could not run"}[kind]
    return Finding(
        severity="inconclusive",
        kind=kind,
        job=case.job.name,
        message=f"{lead}: {observation.message}",
        phase=observation.phase,
        trial=observation.trial.id,
    )


def excuse_all(case: Case, failures: dict[str, Reading], result: Assessment) -> None:
    """One typo must not drain a fleet."""
    remedy = "Suspect the suite or the set-up before the hardware."
    same = len({reading.observation.status for reading in failures.values()}) == 1
    then = f", as on all {len(failures)} nodes" if same else f", and none of {len(failures)} nodes completed the job"
    for node, reading in failures.items():
        for finding in describe(case, [reading], "inconclusive", None, then):
            result.add(node, finding.but(remedy=remedy, fleet_wide=True, device=None))
    result.notes.append(f"all {len(failures)} nodes fail alike. {remedy}")


def doubted(case: Case, doubt: Doubt, node: str) -> Finding:
    limit = doubt.limit
    return Finding(
        severity="inconclusive",
        kind="suspect_median",
        job=case.job.name,
        metric=limit.metric,
        value=doubt.slow[node],
        limit=limit.bound,
        limit_source=limit.source,
        message=f"{missed(Breach(limit, doubt.slow[node]))} that the fast nodes set",
        remedy="Find out how the fast nodes differ, or give the rule a min.",
    )


def straggling(case: Case, readings: Sequence[Reading]) -> tuple[str, list[Finding]] | None:
    """The node whose own compute time stood out in every one of several slow readings."""
    slow = [reading for reading in readings if reading.kind == "slow"]
    laggards = {lag[0].node if (lag := reading.observation.straggler) else None for reading in slow}
    if len(laggards) != 1 or len(slow) < 2 or not any(reading.is_retest for reading in slow):
        return None
    node = laggards.pop()
    return (node, describe(case, slow, "fail", node, ", confirmed by retests")) if node else None
