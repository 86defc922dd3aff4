"""A finding in a few words: the part at fault, the cause and the action. The gravest speaks for its node."""

from typing import NamedTuple

from orchestrator.evidence.reasons import Detail
from orchestrator.hardware.health.source import HardwareFault
from orchestrator.model.events import CaveatKind
from orchestrator.model.job import Job
from orchestrator.report.wording.rulings import action_for
from orchestrator.report.wording.words import of_detail
from orchestrator.util import text
from orchestrator.verdict import causes
from orchestrator.verdict.findings import Finding

_RETEST = "retest it"
# Gravest first. A cause goes before its symptoms: a GPU that has left the bus also crashes, and a dead port is slow.
_ACTIONS: dict[causes.Kind, str] = {
    "wrong": "replace it",
    "checksum": "replace it",
    "xid": "have it checked or replaced",
    "gpu_lost": "power-cycle, then retest",
    "row_remap": "reset or replace it",
    "ecc": "reset or replace it",
    "host_memory": "replace the module",
    "lost": "check power and network",
    "gpu_count": "find the missing GPUs",
    "gpu_model": "check the delivery",
    "infiniband": "check cable and adapter",
    "nvlink": "check the board",
    "pcie": "have it reseated",
    "throttle": "check cooling and power",
    "crash": "send its page to the vendor",
    "hang": "send its page to the vendor",
    "oom": "see what holds its memory",
    "limit": "have it checked",
    "version": "install the expected one",
    "suspect_median": "compare it with the fast",
    "absent": "start Ray on it",
    "unusable": "mend that, then resume",
    "busy": "free it, then resume",
    "setup": "mend that, run it again",
    "not_checked": "make it readable",
    "unknown_peak": "add it to the cluster file",
    "tool_failure": "check it, or that limit",
    "few_peers": "give a --baseline",
}
_FOR_IMPORTS = {
    _RETEST: "measure it again",
    "mend that, run it again": "mend that, measure again",
    "mend that, then resume": "mend that, measure again",
}
_GRAVITY = {kind: place for place, kind in enumerate(_ACTIONS)}
_FAILURES = {"crash": "a crash", "hang": "a hang", "wrong": "silent corruption: a wrong result", "oom": "out of memory"}
_CAVEATS: dict[CaveatKind, str] = {
    "tool_warning": "gave a warning",
    "tool_failure": "failed a check of its own",
    "unreadable": "has a result that is unclear",
    "unmeasured": "measured nothing",
    "setup": "has a set-up error",
}
_NOT_RUN = {
    "running": ("still being tested", "wait"),
    "run_ended": ("the run ended early", "resume the run"),
    "no_partner": ("its network was not tested", "retest it with partners"),
}


class Gist(NamedTuple):
    """A finding in short. The lower its gravity, the graver it is."""

    part: str
    cause: str
    action: str
    gravity: int


def with_part(part: str, cause: str) -> str:
    """The node itself goes without saying."""
    return cause if part == "node" else f"{part}: {cause}"


def gist_of(finding: Finding, job: Job | None, message: str, has_gpus: bool) -> Gist:
    cause, kind = finding.cause, finding.kind
    action = _ACTIONS.get(kind, _RETEST)
    if finding.severity != "fail" and isinstance(cause, causes.MissedLimit | causes.HardFailure | causes.OddChecksum):
        action = _RETEST
    elif isinstance(cause, causes.Lost) and cause.in_outage_of:
        action = "mend that, then resume"
    elif isinstance(cause, causes.Absent) and cause.detail:
        action = _ACTIONS["unusable"]
    elif kind in ("wrong", "checksum") and finding.device is None:
        action = "keep it out of service"
    if isinstance(cause, causes.MissedLimit | causes.HardFailure):
        action = (
            "check cable and ports"
            if finding.blames_link and finding.severity == "fail"
            else action_for(cause.grounds) or action
        )
    action = "check the set-up first" if finding.fleet_wide else action
    if isinstance(cause, causes.NotRun) and cause.why in _NOT_RUN:
        short, action = _NOT_RUN[cause.why]
    else:
        short = _in_short(finding, job) or message
    action = _FOR_IMPORTS.get(action, action) if job and job.is_imported else action
    return Gist(_part(finding, job, has_gpus), short, action, _GRAVITY.get(kind, len(_GRAVITY)))


def _in_short(finding: Finding, job: Job | None) -> str | None:
    """None where the finding's own message is short enough."""
    match cause := finding.cause:
        case HardwareFault():
            return cause.in_short()
        case causes.MissedLimit() | causes.SlowerThanFastNodes() | causes.SlowPath():
            bound, side = cause.limit.bound, "under" if cause.limit.side == "min" else "over"
            by = f"{text.percent(100 * abs(cause.value / bound - 1))} " if bound else ""
            at_times = isinstance(cause, causes.MissedLimit) and cause.grounds and cause.grounds.ruling == "too_often"
            return f"{finding.job} is {by}{side} its limit" + " at times" * bool(at_times)
        case causes.HardFailure(kind="crash") if job and job.is_imported:
            return f"{finding.job} failed"
        case causes.HardFailure(kind="crash") if job and job.is_a_command and finding.severity != "fail":
            return f"{finding.job}: {_quoted_in(cause.detail)}"
        case causes.HardFailure():
            return f"{_FAILURES[cause.kind]} in {finding.job}"
        case causes.LowEfficiency():
            return f"{text.number(cause.value)}% efficiency in {finding.job}"
        case causes.OddChecksum():
            return f"silent corruption: a wrong {'result' if cause.place else 'checksum'} in {finding.job}"
        case causes.Lost():
            return f"lost in an outage of {cause.in_outage_of} nodes" if cause.in_outage_of else "stopped answering"
        case causes.Congestion():
            return f"congestion in {finding.job}"
        case causes.FewPeers() | causes.ZeroMedian():
            return f"{finding.job} has no peers"
        case causes.UnknownPeak():
            return f"{finding.job} has no known peak"
        case causes.Unmeasured() | causes.NoEfficiency():
            return f"{finding.job} did not measure {finding.metric}"
        case causes.SourceNotChecked():
            return f"{cause.source} was not checked"
        case causes.NoEvidence():
            if job and job.is_a_command and '"' in of_detail(cause.detail):
                return f"{finding.job}: {_quoted_in(cause.detail)}"
            return f"{finding.job} could not run: {of_detail(cause.detail)}"
        case causes.ToolCaveat():
            return f"{finding.job} {_CAVEATS[cause.kind]}"
        case causes.RepeatsDisagree():
            return f"repeats of {finding.job} disagree"
        case causes.NotRun() if finding.job:
            return f"no result for {finding.job}"
    return None


def _quoted_in(detail: Detail) -> str:
    """A command's own last error, which says more than its exit status. Without one, the whole message."""
    message = of_detail(detail)
    return message.partition('"')[2].rpartition('"')[0] or message


def _part(finding: Finding, job: Job | None, has_gpus: bool) -> str:
    """A slow reading that a failed part explains is that part's."""
    failed = (clue for clue in finding.clues if isinstance(clue, HardwareFault) and clue.severity == "fail")
    cause = next(failed, finding.cause)
    device = cause.device if isinstance(cause, HardwareFault) else finding.device
    if isinstance(cause, HardwareFault) and device is None:
        if cause.adapters or cause.kind == "infiniband":
            return f"NIC {cause.adapters[0]}" if len(cause.adapters) == 1 else "NICs"
        return "host memory" if cause.kind == "host_memory" else cause.part or "node"
    if isinstance(cause, causes.LowEfficiency | causes.NoEfficiency):
        return "scaling"
    noun = "GPU" if has_gpus else "device"
    if isinstance(cause, causes.MissedLimit) and job and not cause.straggler:
        if job.is_loopback:
            return "NICs"
        if job.layout.span != "one" and job.subject != "host":
            return "network" if device is None else f"NIC {device}"
        if (inside := cause.inside) and len(inside.numa_nodes) == 1:
            return f"NUMA node {inside.numa_nodes[0]}"
        if inside and len(inside.pairs) == 1 and not inside.devices:
            return f"link of {noun}s {' and '.join(map(str, inside.pairs[0]))}"
    return "node" if device is None else f"{noun} {device}"
