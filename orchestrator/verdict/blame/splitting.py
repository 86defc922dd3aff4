"""Tests a bad group as a job of pairs, which finds any number of culprits in a few rounds."""

import dataclasses

from orchestrator.evidence.observations import Observation
from orchestrator.model.job import Rule
from orchestrator.verdict.blame import rounds
from orchestrator.verdict.blame.pairs import assess_pairs
from orchestrator.verdict.findings import Assessment
from orchestrator.verdict.job import JobEvidence
from orchestrator.verdict.limits.readings import Reading, common_breaches, graded

_SPLIT_TOLERANCE = 10.0
# A node meets both its neighbours and one more partner, since every other node of a ring could be slow.
_PARTNERS = 3


def assess_in_pairs(evidence: JobEvidence, bad: list[Reading]) -> Assessment:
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
        pending=(),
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
        result.wanted = [evidence.first_trial(pair) for pairs in rounds.ring(present) for pair in pairs]
    result.wanted = [trial.model_copy(update={"split": True}) for trial in result.wanted]
    return result


def is_total(evidence: JobEvidence, metric: str) -> bool:
    return evidence.job.metrics[metric].grows_with_the_group


def _stated_bounds(evidence: JobEvidence) -> dict[str, float]:
    """By metric, the suite's bound on the worse side, unless it is on a total."""
    metrics, rules = evidence.job.metrics, evidence.job.accept.items()
    bounds = {name: rule.min if metrics[name].better == "higher" else rule.max for name, rule in rules}
    return {name: bound for name, bound in bounds.items() if bound is not None and not is_total(evidence, name)}


def completed_pairs(evidence: JobEvidence) -> list[Observation]:
    pairs = (one for one in evidence.observations if one.trial.split and len(one.nodes) == 2)
    return [one for one in pairs if one.status == "ok" and not one.impossible]


def meet_the_limits(evidence: JobEvidence, bad: list[Reading]) -> set[str]:
    """The nodes with a pair that meets the limits which the group missed. No pair could meet one on a total."""
    limits = [b.limit for r in bad for b in r.breaches if not is_total(evidence, b.limit.metric)]
    parts = completed_pairs(evidence)
    return {node for part in parts if all(x.holds(part.metrics[x.metric]) for x in limits) for node in part.nodes}
