"""Grades the pieces into which a bad group is split. The suite's limits are for the whole group."""

import dataclasses
from collections.abc import Iterator, Sequence

from orchestrator.evidence.direction import is_worse
from orchestrator.evidence.observations import Observation
from orchestrator.model.job import Rule
from orchestrator.verdict.job import JobEvidence
from orchestrator.verdict.limits.derive import Breach
from orchestrator.verdict.limits.limit import Limit
from orchestrator.verdict.limits.readings import GRADE_OF, Reading

_TOLERANCE_OF_PAIRS = 10.0
# A node meets both its neighbours and one more partner, since every other node of a ring could be slow.
_PARTNERS = 3


def as_pairs(evidence: JobEvidence, whole: Sequence[Reading]) -> JobEvidence:
    """The evidence of a job of pairs, which are compared with each other in the metrics that a group has missed."""
    job, slow = evidence.job, [reading for reading in whole if reading.grade == "slow"]
    missed = [breach.limit for reading in slow for breach in reading.breaches] if len(slow) > 1 else []
    # Jitter and the like vary by far more than a tolerance among healthy pairs. And where the group broke before it
    # showed its speed, only a pair that misses the suite's own limit is slow.
    tolerated = {x.metric: x.bound for x in missed if x.side == "max"} if missed else _stated_bounds(evidence)
    judged = dict.fromkeys([*(limit.metric for limit in missed), *tolerated])
    rules = {name: Rule.model_construct(peers=job.accept[name].peers or _TOLERANCE_OF_PAIRS) for name in judged}
    return dataclasses.replace(
        evidence,
        job=job.model_copy(update={"scope": "pair", "accept": rules, "rounds": _PARTNERS}),
        observations=[
            observation
            for observation in evidence.observations
            if observation.trial.split and len(observation.nodes) == 2
        ],
        pending=[trial for trial in evidence.pending if len(trial.nodes) == 2],
        baseline=None,
        tolerated=tolerated,
    )


def _stated_bounds(evidence: JobEvidence) -> dict[str, float]:
    """By metric, the suite's bound on the worse side, unless it is on a total."""
    metrics, rules = evidence.job.metrics, evidence.job.accept.items()
    bounds = {name: rule.min if metrics[name].better == "higher" else rule.max for name, rule in rules}
    return {name: bound for name, bound in bounds.items() if bound is not None and not is_total(evidence, name)}


def is_total(evidence: JobEvidence, metric: str) -> bool:
    return evidence.job.metrics[metric].grows_with_the_group


def judge_pairs_without_peers(evidence: JobEvidence, whole: Sequence[Reading], pairs: Sequence[Reading]) -> None:
    """A pair of unlike hardware has no peers. It is good if it meets the limits that a group missed."""
    missed = [breach.limit for reading in whole for breach in reading.breaches]
    for pair in pairs:
        if pair.grade == "unjudged" and meets_the_limits(evidence, pair.observation, missed):
            pair.limits = [limit for limit in missed if not is_total(evidence, limit.metric)]


def read_larger_pieces(evidence: JobEvidence, whole: Sequence[Reading]) -> Iterator[Reading]:
    """Each is held to the limits that its group missed, with a total scaled to its size."""
    missed_by = {node: reading for reading in whole if reading.grade == "slow" for node in reading.observation.nodes}
    for piece in (
        observation for observation in evidence.observations if observation.trial.split and len(observation.nodes) > 2
    ):
        group = next((missed_by[node] for node in piece.nodes if node in missed_by), None)
        if piece.status != "ok" or not group:
            yield Reading(GRADE_OF.get(piece.status, "good"), piece)
            continue
        share = len(piece.nodes) / len(group.observation.nodes)
        limits = [_scaled(evidence, breach.limit, share) for breach in group.breaches]
        values = [(limit, piece.metrics[limit.metric]) for limit in limits if limit.metric in piece.metrics]
        breaches = [Breach(limit, value, frozenset([None])) for limit, value in values if not limit.holds(value)]
        yield Reading("slow" if breaches else "good", piece, breaches, limits=limits)


def _scaled(evidence: JobEvidence, limit: Limit, share: float) -> Limit:
    return dataclasses.replace(limit, bound=limit.bound * share) if is_total(evidence, limit.metric) else limit


def meets_the_limits(evidence: JobEvidence, pair: Observation, limits: Sequence[Limit]) -> bool:
    """Whether a pair meets the limits that its group missed. No pair could meet one on a total."""
    per_rank = (limit for limit in limits if not is_total(evidence, limit.metric))
    if pair.status != "ok" or not all(x.metric in pair.metrics and x.holds(pair.metrics[x.metric]) for x in per_rank):
        return False
    # A group that broke has missed no limit, so its pairs are held to the suite's.
    stated, metrics = _stated_bounds(evidence).items(), evidence.job.metrics
    return not any(
        is_worse(pair.metrics.get(name, bound), bound, metrics[name].better) for name, bound in stated if not limits
    )
