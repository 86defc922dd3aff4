"""A node's verdict is the worst of its checks. `run`, `import` and `signoff` all reach it here."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from orchestrator.evidence.run import Evidence
from orchestrator.model.cluster import Cluster
from orchestrator.model.severity import Verdict, verdict_of
from orchestrator.verdict.findings import Finding

CheckKind = Literal["job", "health", "expectation"]
State = Literal["met", "failed", "open", "waived", "not_applicable"]
Measured = Literal["yes", "no", "not_applicable"]
"""Whether a reading shows that the check was met."""
JobStatus = Literal["pass", "warning", "fail", "inconclusive", "not_run", "not_applicable", "waived"]

IN_THE_CLUSTER_FILE = "`waive` in the cluster file"
_EXPECTATION_OF = {"gpu_count": "gpus_per_node", "gpu_model": "gpu", "version": "versions"}
EXPECTATIONS = tuple(_EXPECTATION_OF.values())
"""The cluster file's keys that are checks of their own. Its other requirements are rules of a health source."""
_MISSED_LIMITS = ("limit", *_EXPECTATION_OF)


class CheckKey(NamedTuple):
    """A job, a health source, or a key of the cluster file."""

    kind: CheckKind
    name: str


PRESENCE = CheckKey("expectation", "presence")
"""That the node was there, stayed there, and could be tested."""


@dataclass(frozen=True)
class Check:
    """How one node stands in one check."""

    key: CheckKey
    state: State
    waiver: str | None = None
    """The reason, where the state is `waived`."""


def key_of(finding: Finding) -> CheckKey:
    """The check that a finding is about."""
    if finding.source:
        return CheckKey("health", finding.source)
    if finding.kind in _EXPECTATION_OF:
        return CheckKey("expectation", _EXPECTATION_OF[finding.kind])
    return CheckKey("job", finding.job) if finding.job and finding.kind != "lost" else PRESENCE


def excused(finding: Finding, waiver: str | None) -> Finding:
    """The finding as a warning, if it is waived and is a doubt or a missed limit. Wrong results are never excused."""
    is_a_doubt = finding.severity == "inconclusive" and finding.kind not in ("wrong", "checksum")
    is_a_miss = finding.severity == "fail" and finding.kind in _MISSED_LIMITS
    if waiver and (is_a_doubt or is_a_miss):
        return dataclasses.replace(finding, severity="warning", waiver=waiver)
    return finding


def waiver_in(evidence: Evidence, key: CheckKey) -> str | None:
    """The reason for a waiver, if the run's own cluster file waives this job or health source."""
    return waiver_of_cluster(evidence.plan.cluster, key)


def waiver_of_cluster(cluster: Cluster, key: CheckKey) -> str | None:
    """A study's name waives all its points, whose names go on with a bracket."""
    is_named = any(key.name == name or key.name.startswith(f"{name}[") for name in cluster.waive)
    return IN_THE_CLUSTER_FILE if key.kind != "expectation" and is_named else None


def is_waived(evidence: Evidence, finding: Finding) -> bool:
    return bool(excused(finding, waiver_in(evidence, key_of(finding))).waiver)


def settled(key: CheckKey, measured: Measured, findings: Sequence[Finding], waiver: str | None) -> Check:
    """The state of a check, from its findings, which have been `excused`. Without a reading it cannot be met."""
    verdict = verdict_of(finding.severity for finding in findings)
    if verdict != "pass":
        return Check(key, "failed" if verdict == "fail" else "open")
    if measured == "no" or any(finding.waiver for finding in findings):
        return Check(key, "waived", waiver) if waiver else Check(key, "open")
    return Check(key, "met" if measured == "yes" else "not_applicable")


def job_status(check: Check, findings: Sequence[Finding]) -> JobStatus:
    """A job's check in the words of `jobs` in `report.json`, which tell a doubt from a lack of results."""
    match check.state:
        case "met":
            return "warning" if findings else "pass"
        case "failed":
            return "fail"
        case "open":
            return "inconclusive" if any(finding.severity != "warning" for finding in findings) else "not_run"
    return check.state


def has_measured_anything(checks: Iterable[Check], findings: Iterable[Finding]) -> bool:
    """Whether a job was met, or measured and waived. Without that a node cannot pass, whatever is waived."""
    has_met_a_job = any(check.key.kind == "job" and check.state == "met" for check in checks)
    return has_met_a_job or any(finding.waiver and finding.kind == "limit" for finding in findings)


def verdict_from(checks: Iterable[Check]) -> Verdict:
    states = {check.state for check in checks}
    return "fail" if "failed" in states else "inconclusive" if "open" in states or "met" not in states else "pass"
