"""What only imported results can show: another tool's own doubts, a file that cannot be read, repeats that disagree."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, get_args

from orchestrator.evidence.direction import best, is_worse, worse_by, worst
from orchestrator.evidence.observations import GroupId, Observation
from orchestrator.evidence.reasons import Reason
from orchestrator.evidence.site import Setting
from orchestrator.model.events import Caveat
from orchestrator.model.job import Job, Unjudged
from orchestrator.model.severity import Severity
from orchestrator.verdict.causes import RepeatsDisagree, ToolCaveat
from orchestrator.verdict.findings import Assessment, Finding, NotJudged
from orchestrator.verdict.job import JobEvidence
from orchestrator.verdict.limits.limit import Limit


class _Doubt(NamedTuple):
    """A finding about one group."""

    group: GroupId
    finding: Finding
    needs_other_proof: bool = False
    """It keeps a node from passing unless the node has a good reading in the job which nothing disputes."""


def add_imported_findings(evidence: JobEvidence, caveats: Mapping[int, Caveat], result: Assessment) -> None:
    job = evidence.job
    limits: dict[Setting, list[Limit]] = defaultdict(list)
    for limit in result.limits:
        limits[limit.setting].append(limit)
    completed: dict[GroupId, list[Observation]] = defaultdict(list)
    for one in evidence.observations:
        if one.status == "ok":
            completed[one.group].append(one)
    doubts = [*_caveats(evidence, caveats)]
    for repeats in (own for own in completed.values() if len(own) > 1):
        doubts += _disagreements(evidence, repeats, limits[repeats[0].setting])
    if doubts:
        # Each trial that gave no evidence has a caveat, which says more.
        result.findings = [(node, finding) for node, finding in result.findings if finding.kind != "not_run"]
        _add_doubts(doubts, completed, limits, result)
    _note_what_is_unjudged(job, result)
    if job.metrics and not job.accept:
        result.not_applicable |= dict.fromkeys(result.cleared, Reason.NOTHING_TO_JUDGE)
        result.cleared = set()
    if all(one.status in ("void", "not_applicable") for one in evidence.observations):
        # One stray log must not leave every other node without a result for a job that nobody has measured.
        others = evidence.nodes.keys() - {node for one in evidence.observations for node in one.nodes}
        result.not_applicable |= dict.fromkeys(others, Reason.MEASURED_NOWHERE)


def _note_what_is_unjudged(job: Job, result: Assessment) -> None:
    """Too few peers is said once for each part, however many of its metrics lack them."""
    kept, uncompared, lonely = [], dict[str, None](), set[tuple[str, int | None]]()
    for node, finding in result.findings:
        if finding.is_a_gap and finding.metric and job.metrics[finding.metric].only_informs:
            uncompared[finding.metric] = None
        elif finding.kind != "few_peers" or (node, finding.device) not in lonely:
            kept.append((node, finding))
            lonely.update([(node, finding.device)] if finding.kind == "few_peers" else ())
    result.findings = kept
    result.notes += [NotJudged(tuple(uncompared), "few_peers")] if uncompared else []
    for why in get_args(Unjudged):
        unjudged = [name for name, one in job.metrics.items() if one.unjudged == why and name not in job.accept]
        result.notes += [NotJudged(tuple(unjudged), why)] if unjudged else []


def _caveats(evidence: JobEvidence, caveats: Mapping[int, Caveat]) -> Iterator[_Doubt]:
    for one in evidence.observations:
        if caveat := caveats.get(one.trial.id):
            cause = ToolCaveat(caveat.kind, caveat.message, caveat.remedy)
            # What cannot be read may have been a wrong value, which no other reading makes up for.
            severity: Severity = "inconclusive" if caveat.kind == "unreadable" else "warning"
            finding = Finding(severity, cause, evidence.job.name, device=one.device, trial=one.trial.id)
            yield _Doubt(one.group, finding, caveat.kind not in ("unreadable", "tool_warning"))


def _disagreements(evidence: JobEvidence, repeats: list[Observation], limits: Sequence[Limit]) -> Iterator[_Doubt]:
    """Repeats disagree where they are further apart than the tolerance, or where just half of them miss a limit."""
    for metric, rule in evidence.job.accept.items():
        having = [one for one in repeats if metric in one.metrics]
        values, better = [one.metrics[metric] for one in having], evidence.job.metrics[metric].better
        missed = sum(any(x.metric == metric and not x.holds(value) for x in limits) for value in values)
        is_tied = 0 < 2 * missed == len(values)
        ends = [pick(values, better) for pick in (worst, best) if values]
        if is_tied or (ends and rule.peers and is_worse(ends[0], worse_by(ends[1], rule.peers, better), better)):
            low, high = (having[values.index(value)] for value in ends)
            places = tuple(one.results[0].details.get("read_at", {}).get(metric) for one in (low, high))
            cause = RepeatsDisagree(tuple(ends), places, len(values), missed)
            finding = Finding("warning", cause, evidence.job.name, metric, low.device, trial=low.trial.id)
            yield _Doubt(low.group, finding, is_tied)


def _add_doubts(
    doubts: list[_Doubt],
    completed: dict[GroupId, list[Observation]],
    limits: dict[Setting, list[Limit]],
    result: Assessment,
) -> None:
    """Where one node of a group has failed, a warning about the group is that node's alone."""
    disputed = {doubt.group for doubt in doubts if doubt.needs_other_proof}
    proven = {
        (node, group.device)
        for group, (middle, *_) in completed.items()
        if group not in disputed
        and all(x.holds(middle.metrics[x.metric]) for x in limits[middle.setting] if x.metric in middle.metrics)
        for node in group.nodes
    }
    failed = result.accused("fail")
    for group, finding, needs_other_proof in doubts:
        for node in (finding.severity == "warning" and failed.intersection(group.nodes)) or group.nodes:
            own = finding
            if needs_other_proof and node not in failed and (node, group.device) not in proven:
                own = dataclasses.replace(own, severity="inconclusive")
            if len(group.nodes) == 2:
                own = dataclasses.replace(own, partner=group.nodes[1 - group.nodes.index(node)])
            result.add(node, own)
