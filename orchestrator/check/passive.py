"""Holds a snapshot to a run's rules of health, with the remembered one in the place of the run's first."""

import dataclasses
import time
from collections.abc import Iterator

from orchestrator.check.subject import Subject
from orchestrator.evidence.reasons import Detail
from orchestrator.evidence.run import Evidence
from orchestrator.hardware.health.gpu_links import NvlinksDown, NvlinksNotYetUp
from orchestrator.hardware.health.host_audit import LowMemlock, OddHost
from orchestrator.hardware.health.port_faults import FewerPortsThanPeers
from orchestrator.model.health import Health
from orchestrator.verdict.causes import UntestedGpus
from orchestrator.verdict.checks import CheckKey, Measured
from orchestrator.verdict.findings import Finding
from orchestrator.verdict.health.domains import domain_findings
from orchestrator.verdict.health.expectations import hardware_checks
from orchestrator.verdict.health.health import health_findings, not_checked
from orchestrator.verdict.health.inventory import inventory_findings

# These are about Ray's workers, other nodes and `ranks_per_node`.
_ONLY_OF_A_RUN = (LowMemlock, OddHost, FewerPortsThanPeers, UntestedGpus)


@dataclasses.dataclass(frozen=True)
class Passive:
    """What the snapshot shows, and what it leaves out."""

    findings: list[Finding]
    measured: dict[CheckKey, Measured]
    not_checked: dict[str, Detail]


def judge_health(subject: Subject, reference: Health) -> Passive:
    name, evidence = subject.node.name, subject.evidence([], time.time())
    evidence.remembered[name] = reference
    evidence.closed.add(name)
    return Passive(list(_findings(evidence, subject)), hardware_checks(evidence, name), not_checked(evidence, name))


def _findings(evidence: Evidence, subject: Subject) -> Iterator[Finding]:
    for rules in (inventory_findings, health_findings, domain_findings):
        for _, finding in rules(evidence):
            cause = finding.cause
            if isinstance(cause, NvlinksDown) and subject.has_just_started:
                training = dataclasses.replace(NvlinksNotYetUp(**vars(cause)), severity="inconclusive")
                yield dataclasses.replace(finding, severity=training.severity, cause=training)
            elif not isinstance(cause, _ONLY_OF_A_RUN):
                yield finding
