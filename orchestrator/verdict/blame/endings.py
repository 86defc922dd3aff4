"""What it takes for a crash or a hang to fail a node, by the way in which `model/endings.py` sorted it."""

import dataclasses
from collections.abc import Iterator

from orchestrator.evidence.observations import Observation
from orchestrator.model.events import RankResult
from orchestrator.verdict.causes import Grounds, HardFailure
from orchestrator.verdict.findings import AllFailAlike, Assessment, Finding
from orchestrator.verdict.job import JobEvidence


def weigh_endings(evidence: JobEvidence, result: Assessment) -> None:
    """An unknown ending needs other nodes that completed the job, and a fault of the hardware needs none."""
    faults = {rank.node: (one, rank) for one, rank in _hardware_faults(evidence)}
    _spare_without_company(evidence, result, set(faults))
    if faults:
        _convict(evidence, result, faults)


def _hardware_faults(evidence: JobEvidence) -> Iterator[tuple[Observation, RankResult]]:
    """A fault counts against a node only if no other node of the trial reports one, which could have caused it."""
    for one in evidence.observations:
        if one.status != "ok":
            ranks = [r for r in one.results if r.blames_hardware and r.reported_by in (None, r.node)]
            if len({rank.node for rank in ranks}) == 1:
                yield one, ranks[0]


def _spare_without_company(evidence: JobEvidence, result: Assessment, faulty: set[str]) -> None:
    """Where the job has worked nowhere else, the job itself may be what is broken."""
    completed: set[str] | None = None
    for index, (node, finding) in enumerate(result.findings):
        if finding.severity != "fail" or finding.kind not in ("crash", "hang") or node in faulty:
            continue
        if completed is None:
            completed = {name for one in evidence.observations if one.status == "ok" for name in one.nodes}
        if not evidence.completed_earlier and completed <= {node} and isinstance(finding.cause, HardFailure):
            cause = dataclasses.replace(finding.cause, grounds=Grounds("ran_nowhere_else"))
            result.findings[index] = node, dataclasses.replace(finding, severity="inconclusive", cause=cause)


def _convict(evidence: JobEvidence, result: Assessment, faults: dict[str, tuple[Observation, RankResult]]) -> None:
    """Fails the nodes that the search has left in doubt for want of partners, of retests, or of a node that passes.

    One that has also completed the job stays in doubt, and one with trials to come waits for them.
    """
    waiting = set() if evidence.is_over else evidence.busy.union(*(trial.nodes for trial in result.wanted))
    completed = {(name, one.device) for one in evidence.observations if one.status == "ok" for name in one.nodes}
    settled = waiting | result.accused("fail")
    for node, (one, rank) in faults.items():
        if node in settled or (node, one.device) in completed:
            continue
        device = rank.device if evidence.job.subject == "own_device" else one.device
        cause = HardFailure("crash", rank.message, len(one.results), None)
        result.findings = [(name, f) for name, f in result.findings if name != node or f.kind != "crash"]
        result.add(node, Finding("fail", cause, evidence.job.name, device=device, phase=rank.phase, trial=one.trial.id))
        result.notes = [note for note in result.notes if not isinstance(note, AllFailAlike)]
