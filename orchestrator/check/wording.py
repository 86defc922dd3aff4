"""A run's findings in the words of a check, which has no run, no Ray and no second node."""

import dataclasses

from orchestrator.hardware.health.gpu_links import NvlinksNotYetUp
from orchestrator.hardware.health.source import HardwareFault, Period
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.job import Job
from orchestrator.model.severity import Severity
from orchestrator.report import model
from orchestrator.report.outcome import worded
from orchestrator.report.wording import Gist
from orchestrator.verdict import causes
from orchestrator.verdict.findings import Finding

SINCE_THE_LAST = Period("since the last check", "before the last check")
AT_THE_FIRST = Period("during this check", "before this first check")
RECALLED = Period("in this boot", "in this boot")
_LEAST_GRAVE = 100


def in_words(finding: Finding, node: NodeInfo, job: Job | None, period: Period) -> model.Finding:
    if isinstance(finding.cause, HardwareFault):
        finding = dataclasses.replace(finding, cause=dataclasses.replace(finding.cause, period=period))
    clues = [dataclasses.replace(c, period=period) if isinstance(c, HardwareFault) else c for c in finding.clues]
    fields = worded(dataclasses.replace(finding, clues=tuple(clues)), job, node)
    if fields["remedy"]:
        fields["remedy"] = _own_remedy(finding) or fields["remedy"]
    return model.Finding(**fields)


def _own_remedy(finding: Finding) -> str | None:
    match finding.cause:
        case causes.SourceNotChecked():
            waiver = f"To do without it, write `waive: [{finding.source}]` in the cluster file."
            return f"Run the check as root, where it sees the host's GPUs and files. {waiver}"
        case causes.OtherVersion():
            return "Run the check where it can read that, or take it out of `versions`."
        case NvlinksNotYetUp():
            return "Links can take minutes to train after a boot. Check again."
        case causes.MissedLimit() | causes.HardFailure() if finding.severity == "inconclusive":
            return "Check again, or test the node with `orchestrator run quick`."
    return None


def of_the_check(
    severity: Severity, kind: causes.Kind, message: str, remedy: str | None = None, job: str | None = None
) -> model.Finding:
    """A finding that says what the check itself could not do."""
    gist = Gist("node", message, "", _LEAST_GRAVE)
    return model.Finding(severity=severity, kind=kind, message=message, remedy=remedy, job=job, gist=gist)


def of_the_memory(trouble: str) -> model.Finding:
    remedy = "Without it, a check cannot tell new errors from old ones. If this repeats, name a file with --state."
    return of_the_check("warning", "not_checked", trouble, remedy)
