"""What to do about a finding, in about 45 characters. Each `match` covers its type, or mypy refuses it."""

from orchestrator.hardware.health.source import HardwareFault
from orchestrator.model.events import CaveatKind
from orchestrator.model.job import Job
from orchestrator.report.wording import recorded, repairs, rulings
from orchestrator.report.wording.words import Words, of_detail
from orchestrator.verdict import causes
from orchestrator.verdict.findings import Finding

_CORRECT_THE_SET_UP = "Correct that error in the job or its software"
_OF_CAVEATS: dict[CaveatKind, str] = {
    "tool_warning": "Fix what the tool warns of, then retest",
    "tool_failure": "Correct the tool's limit, or repair the node",
    "unreadable": "Import the tool's whole output, one run a file",
    "unmeasured": "Run that test again, and import its result",
    "setup": _CORRECT_THE_SET_UP,
}
_OF_NOT_RUN = {
    "nothing_applies": "Add a job that it can run to the suite",
    "run_ended": "Resume the run",
    "running": "Wait for the run to end",
    "not_imported": "Run that test on it, and import the result",
    "none_judged": "Import another test's results with these",
    "no_group": "Retest it with good partners",
    "no_partner": "Retest it with good partners",
}
# `orchestrator retest` cannot run another tool's test.
_FOR_IMPORTS = (("Retest it", "Measure it again"), ("a retest", "a new test"), ("retest", "measure again"))


def action_for(finding: Finding, job: Job | None, has_gpus: bool) -> str:
    cause = finding.cause
    if finding.fleet_wide and not isinstance(cause, causes.Lost):
        action = _for_every_node(finding)
    elif isinstance(cause, HardwareFault):
        action = cause.what_to_do()
    elif isinstance(cause, causes.JobCause):
        action = _for_job_cause(cause, finding, job, has_gpus)
    else:
        action = _for_node_cause(cause, finding)
    if job and job.is_imported:
        for live, imported in _FOR_IMPORTS:
            action = action.replace(live, imported)
    return action


def _for_every_node(finding: Finding) -> str:
    """What all nodes have is likelier a mistake in what was asked of them than a fault of each."""
    if finding.is_about_hardware:
        return "Correct the cluster file, or fix every node"
    return "Correct the limit or the nodes' shared settings" if finding.kind == "limit" else rulings.FIX_THE_JOB


def _for_job_cause(cause: causes.JobCause, finding: Finding, job: Job | None, has_gpus: bool) -> str:
    match cause:
        case causes.MissedLimit() | causes.HardFailure():
            if finding.blames_link and finding.severity == "fail":
                return repairs.LINK.action
            has_failed = finding.severity == "fail"
            action = rulings.action_for(cause.grounds, has_failed)
            return action or repairs.repair_for(finding, job, has_gpus).action
        case causes.OddChecksum() if finding.severity == "fail":
            return repairs.repair_for(finding, job, has_gpus).action
        case causes.OddChecksum():
            return "Run the job on more devices of this model"
        case causes.NoEvidence(kind="busy"):
            return "Stop the other work on it"
        case causes.NoEvidence():
            advice = recorded.with_any_advice(of_detail(cause.detail))
            return _as_recorded(
                advice, _CORRECT_THE_SET_UP if cause.kind == "setup" else "Retest it with good partners"
            )
        case causes.SlowerThanFastNodes():
            return "Match its settings to a fast node's, then retest"
        case causes.FewPeers():
            return "Give an earlier run as --baseline"
        case causes.ZeroMedian():
            return "Give the rule a min or max in place of peers"
        case causes.SlowPath(kind="slow_rail"):
            return "Match this rail's switch and NIC settings to the rest"
        case causes.SlowPath():
            return rulings.REPAIR_THE_SPINE
        case causes.Congestion():
            return "Stop other traffic or fix the routing, then retest"
        case causes.LowInEverything():
            return "Match its power limit and clocks to a good node's"
        case causes.UnknownPeak():
            return "State that peak in the cluster file"
        case causes.Unmeasured() | causes.NoEfficiency() | causes.MetricNotApplicable():
            return "Make the job report it, or remove its rule"
        case causes.ImpossibleValue():
            return "Correct what the test reports, then retest"
        case causes.ToolCaveat():
            return _OF_CAVEATS[cause.kind]
        case causes.RepeatsDisagree():
            return "Run that test again, and import only that result"
        case causes.LowEfficiency():
            return "Add a peers rule to find the slow group"


def _for_node_cause(cause: causes.NodeCause, finding: Finding) -> str:
    match cause:
        case causes.NotRun():
            return _OF_NOT_RUN[cause.why]
        case causes.Untested():
            return "Run the missing tests on it"
        case causes.Absent() | causes.Unusable() if cause.detail:
            return _as_recorded(recorded.with_its_remedy(of_detail(cause.detail)), _CORRECT_THE_SET_UP)
        case causes.Absent() | causes.Unusable():
            return "Boot it and bring it onto the network"
        case causes.Lost() if finding.fleet_wide:
            return "Restore the head's network"
        case causes.Lost() if cause.in_outage_of:
            return "Restore their power or network"
        case causes.Lost():
            return "Restore its power or network, then retest"
        case causes.GpuUnopened():
            return "Reload the GPU driver, then retest"
        case causes.TooFewGpus(is_imported=True):
            return "Import the results of each of its GPUs"
        case causes.TooFewGpus():
            return "Reseat or replace the missing GPU, then retest"
        case causes.UntestedGpus():
            return "Remove ranks_per_node, then run again"
        case causes.OtherGpuModel():
            return "Have the vendor fit the model that was ordered"
        case causes.OddVersion():
            return f"Install {cause.component} {cause.usual}"
        case causes.OtherVersion(version=None):
            return "Make that version readable, or stop expecting it"
        case causes.OtherVersion():
            return f"Install {cause.component} {cause.expected}, then retest"
        case causes.NoGpuDirect():
            return repairs.GPU_DIRECT.action
        case causes.Throttled():
            return repairs.FOR_THROTTLE[repairs.throttle_of(cause.reason)].action
        case causes.SourceNotChecked():
            return f"Give the test access to {cause.source}, or waive it"


def _as_recorded(words: Words, otherwise: str) -> str:
    """Whoever met the error knew best what to do about it."""
    return words.remedy.removesuffix(".") if words.remedy else otherwise
