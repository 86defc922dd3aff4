"""A loopback takes one node, and yet passes through switches, whose faults are not that node's."""

import dataclasses
from collections.abc import Collection

from orchestrator.model.fleet import FEWEST_ALIKE
from orchestrator.model.severity import Severity
from orchestrator.verdict.causes import Grounds, HardFailure, MissedLimit
from orchestrator.verdict.findings import Assessment
from orchestrator.verdict.job import JobEvidence

_OF_A_NETWORK = ("limit", "crash", "hang")


def allow_for_the_network(evidence: JobEvidence, result: Assessment, earlier: Collection[Assessment]) -> None:
    """Takes back the failures that a bad network, or a rack in which all are bad, would explain. A wrong result stands.

    A node that was only slow passes if the pairs that found the network bad have cleared it: they measured its NICs.
    """
    bad = {name for name, finding in result.findings if finding.kind in _OF_A_NETWORK and finding.severity != "warning"}
    racks: dict[str, str] = {}
    for switch, members in evidence.site.topology.members.items() if result.cleared else ():
        if len(bad.intersection(members)) >= FEWEST_ALIKE and result.cleared.isdisjoint(members):
            racks |= dict.fromkeys(members, switch)
    pair_jobs = [job for job in earlier if job.tried_pairs]
    for index, (name, finding) in enumerate(result.findings):
        cause = finding.cause
        if name in bad and isinstance(cause, MissedLimit | HardFailure) and cause.kind in _OF_A_NETWORK:
            faulted = [job for job in pair_jobs if _is_behind_a_fault(name, job)]
            if faulted or name in racks:
                grounds = Grounds("network_at_fault") if faulted else Grounds("behind_switch", rack=racks[name])
                passes = cause.kind == "limit" and faulted and all(name in job.cleared for job in faulted)
                excused = dataclasses.replace(cause, grounds=grounds)
                severity: Severity = "warning" if passes else "inconclusive"
                result.findings[index] = name, dataclasses.replace(finding, severity=severity, cause=excused)
    result.cleared |= bad - result.accused("fail", "inconclusive")
    result.unexplained = [
        reading
        for reading in result.unexplained
        if not any(_is_behind_a_fault(reading.observation.nodes[0], job) for job in pair_jobs)
    ]


def _is_behind_a_fault(node: str, job: Assessment) -> bool:
    is_everywhere = any(finding.severity != "warning" for finding in job.of_the_run)
    return is_everywhere or any(node in rack.nodes for rack in job.racks)
