"""Every sentence about a finding, a limit or a note. Each `match` here covers its type, or mypy refuses it."""

import re

from orchestrator.evidence.reasons import Detail
from orchestrator.hardware.health.source import HardwareFault
from orchestrator.model.job import Job
from orchestrator.report.wording import imported
from orchestrator.report.wording.gists import Gist, gist_of
from orchestrator.report.wording.jobs import of_job_cause, of_limit, of_note
from orchestrator.report.wording.nodes import of_node_cause
from orchestrator.report.wording.objections import OBJECTIONS
from orchestrator.report.wording.repairs import repair_for
from orchestrator.report.wording.rulings import SUSPECT_THE_SET_UP
from orchestrator.report.wording.words import Words, of_detail
from orchestrator.verdict import causes
from orchestrator.verdict.findings import Finding

__all__ = [
    "OBJECTIONS",
    "Gist",
    "gist_of",
    "of_detail",
    "of_finding",
    "of_limit",
    "of_note",
    "source_of_limit",
    "topic_of",
]


def of_finding(finding: Finding, job: Job | None, has_gpus: bool) -> Words:
    cause = finding.cause
    remedy: str | None
    if isinstance(cause, HardwareFault):
        message, remedy = cause.describe(), cause.remedy
    elif isinstance(cause, causes.JobCause):
        message, remedy = of_job_cause(cause, finding, job)
        remedy = (job and job.is_imported and imported.remedy_of(cause)) or remedy
        if isinstance(cause, causes.MissedLimit | causes.HardFailure | causes.OddChecksum):
            remedy = _with_the_repair(remedy, finding, job, has_gpus)
    else:
        message, remedy = of_node_cause(cause, finding)
    message += "".join(f"; {_of_clue(clue)}" for clue in finding.clues)
    if finding.blames_link:
        message += "; both nodes are fine with others"
    if finding.blames_link and finding.partner:
        remedy = "Try this pair again after the node's repair."
    if finding.waiver:
        message, remedy = f"{message.removesuffix('.')}; waived: {finding.waiver}", None
    return Words(f"with {finding.partner}: {message}" if finding.partner else message, remedy)


def _with_the_repair(remedy: str | None, finding: Finding, job: Job | None, has_gpus: bool) -> str | None:
    """A ruling that blames a node has no remedy of its own, since that depends on the part."""
    grounds = finding.cause.grounds if isinstance(finding.cause, causes.MissedLimit | causes.HardFailure) else None
    comes_and_goes = grounds and grounds.ruling == "too_often"
    if finding.severity != "fail" and comes_and_goes:
        return remedy or "Run the job again on this node with more `repeats`, to confirm or clear this."
    if finding.severity != "fail":
        return remedy or (None if finding.severity == "warning" else "Test the node again, to confirm or clear this.")
    if finding.fleet_wide:
        return remedy or SUSPECT_THE_SET_UP
    repair = repair_for(finding, job, has_gpus).remedy
    if comes_and_goes:
        return f"{repair} The fault comes and goes, so after a repair run the whole suite on this node."
    return remedy or repair


def _of_clue(clue: HardwareFault | causes.NoGpuDirect) -> str:
    return clue.describe() if isinstance(clue, HardwareFault) else "GPUDirect RDMA is off"


def source_of_limit(finding: Finding) -> str | None:
    match cause := finding.cause:
        case causes.MissedLimit() | causes.SlowerThanFastNodes() | causes.SlowPath():
            return of_limit(cause.limit)
        case causes.LowEfficiency():
            return cause.source or "the suite"
        case causes.TooFewGpus() if cause.is_stated:
            return "gpus_per_node in the cluster file"
    return None


def topic_of(finding: Finding) -> str:
    """A summary merges findings of one kind, job and metric only if they also have the same topic."""
    match cause := finding.cause:
        case causes.NoEvidence(kind="setup") | causes.Unusable() | causes.GpuUnopened():
            about: object = _without_numbers(cause.detail)
        case causes.Absent() if cause.detail:
            about = _without_numbers(cause.detail)
        case causes.OddVersion() | causes.OtherVersion():
            about = cause.component
        case causes.SourceNotChecked():
            about = cause.source, _without_numbers(cause.detail)
        case causes.NotRun():
            about = cause.why
        case causes.ToolCaveat():
            about = cause.remedy
        case HardwareFault():
            about = cause.code
        case _:
            about = None
    return f"{type(cause).__name__} {about}"


def _without_numbers(detail: Detail) -> str:
    """The start of an error without its digits, since the same trouble differs by addresses and counts."""
    return re.sub(r"\d+", "", of_detail(detail))[:60]
