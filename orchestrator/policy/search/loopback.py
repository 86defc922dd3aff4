"""A loopback takes one node, and yet passes through switches, whose faults are not that node's."""

import dataclasses
from collections.abc import Collection

from orchestrator.core.severity import Severity
from orchestrator.policy.causes import Grounds, MissedLimit
from orchestrator.policy.findings import FEWEST_ALIKE, Assessment
from orchestrator.policy.job.evidence import JobEvidence


def allow_for_the_network(evidence: JobEvidence, result: Assessment, earlier: Collection[Assessment]) -> None:
    """Takes back the failures for slowness that a bad network, or a rack in which all are slow, would explain.

    A node passes all the same if the jobs that found the network bad have cleared it, since they measured its NICs.
    """
    slow = {name for name, finding in result.findings if finding.kind == "limit" and finding.severity != "warning"}
    excuses: dict[str, tuple[Severity, Grounds]] = {}
    for switch, members in evidence.site.topology.members.items() if result.cleared else ():
        if len(members) >= FEWEST_ALIKE and slow.issuperset(members):
            excuses |= dict.fromkeys(members, ("inconclusive", Grounds("behind_switch", rack=switch)))
    affected = [(job, _behind_its_faults(job, slow)) for job in earlier]
    for name in slow:
        if cleared := [name in job.cleared for job, nodes in affected if name in nodes]:
            excuses[name] = "warning" if all(cleared) else "inconclusive", Grounds("network_at_fault")
    for index, (name, finding) in enumerate(result.findings):
        if name in excuses and isinstance(finding.cause, MissedLimit):
            severity, grounds = excuses[name]
            cause = dataclasses.replace(finding.cause, grounds=grounds)
            result.findings[index] = name, dataclasses.replace(finding, severity=severity, cause=cause)
    result.cleared |= excuses.keys() - result.accused("fail", "inconclusive")
    result.unexplained = [
        reading
        for reading in result.unexplained
        if not any(_behind_its_faults(job, set(reading.observation.nodes)) for job in earlier)
    ]


def _behind_its_faults(job: Assessment, nodes: set[str]) -> set[str]:
    if any(finding.severity != "warning" for finding in job.of_the_run):
        return nodes
    return {name for rack in job.racks for name in nodes.intersection(rack.nodes)}
