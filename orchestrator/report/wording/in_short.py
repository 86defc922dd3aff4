"""A finding's cause in about 60 characters: what was measured, and what was expected. It follows its part's name."""

from orchestrator.hardware.health.source import HardwareFault
from orchestrator.model.events import CaveatKind
from orchestrator.model.job import Job
from orchestrator.report.wording import recorded
from orchestrator.report.wording.repairs import DROOP, throttle_in
from orchestrator.report.wording.words import of_detail
from orchestrator.util import text
from orchestrator.verdict import causes
from orchestrator.verdict.findings import Finding
from orchestrator.verdict.limits.limit import Limit, NearPeers

# A job's name and the unit say enough of these.
_PLAIN_RATES = ("tflops", "busbw_gb_per_sec", "tokens_per_sec", "samples_per_sec")
_METRICS = {
    "copy_gb_per_sec": "memory bandwidth",
    "host_to_device_gb_per_sec": "copy from the host",
    "device_to_host_gb_per_sec": "copy to the host",
    "memory_gb_per_sec": "bandwidth",
    "memory_latency_ns": "latency",
    "core_hash_gb_per_sec": "the slowest core",
    "launch_latency_us": "kernel launch time",
    "cores": "the count of cores",
    "write_gb_per_sec": "write speed",
    "read_gb_per_sec": "read speed",
    "one_way_gb_per_sec": "GPU-to-GPU copy",
    "both_ways_gb_per_sec": "two-way copy",
    "final_tflops": "the final rate",
    "mfu_pct": "MFU",
    "latency_us": "latency",
    "step_time_ms": "step time",
}
_FAILURES = {"crash": "crashed", "hang": "hung", "oom": "ran out of memory"}
_CAVEATS: dict[CaveatKind, str] = {
    "tool_warning": "gave a warning",
    "tool_failure": "failed a check of its own",
    "unreadable": "has a result that is unclear",
    "unmeasured": "measured nothing",
    "setup": "has a set-up error",
}
_NOT_RUN = {
    "running": "still being tested",
    "run_ended": "the run ended early",
    "no_partner": "its network was not tested",
}


def cause_in_short(finding: Finding, job: Job | None) -> str | None:
    """None where the finding's own message is short enough."""
    match cause := finding.cause:
        case HardwareFault():
            return cause.in_short()
        case causes.MissedLimit():
            return _of_missed_limit(cause, finding)
        case causes.SlowerThanFastNodes():
            return _measured(cause.limit, cause.value, finding)
        case causes.SlowPath():
            found, others = text.quantity(cause.limit.metric, cause.value), text.number(cause.elsewhere)
            if cause.kind == "slow_rail":
                return f"rail {cause.limit.setting.rail} reaches {found} in {_test(finding)}; the others reach {others}"
            return f"{_test(finding)} reaches {found} between racks, and {others} inside one"
        case causes.HardFailure():
            return _of_hard_failure(cause, finding, job)
        case causes.LowEfficiency():
            digits = text.digits_to_tell(cause.value, cause.limit)
            value, limit = (text.number(number, digits) for number in (cause.value, cause.limit))
            return f"{value}% efficiency in {finding.job}; the limit is {limit}%"
        case causes.OddChecksum():
            return f"silent corruption: a wrong {'result' if cause.place else 'checksum'} in {_test(finding)}"
        case causes.Lost():
            return f"lost in an outage of {cause.in_outage_of} nodes" if cause.in_outage_of else "stopped answering"
        case causes.Congestion():
            return f"congestion slowed {cause.slow:,} of {cause.out_of:,} pairs in {_test(finding)}"
        case causes.LowInEverything():
            return f"about {cause.share:.0%} worse than its peers in {cause.jobs} of {cause.out_of} jobs"
        case causes.FewPeers():
            return f"{finding.job} has no peers"
        case causes.ZeroMedian():
            return f"most nodes read zero in {_test(finding)}"
        case causes.UnknownPeak():
            return f"{finding.job} has no known peak"
        case causes.Unmeasured() | causes.NoEfficiency():
            return f"{finding.job} did not measure {finding.metric}"
        case causes.SourceNotChecked():
            return f"{cause.source} was not checked"
        case causes.NoEvidence():
            error = of_detail(cause.detail)
            if job and job.is_a_command and (own := recorded.last_error(error)):
                return f"{finding.job}: {own}"
            return f"{finding.job} could not run: {recorded.with_any_advice(error).message}"
        case causes.ToolCaveat():
            return f"{finding.job} {_CAVEATS[cause.kind]}"
        case causes.RepeatsDisagree():
            worst, best = (text.quantity(str(finding.metric), value) for value in cause.ends)
            return f"repeats of {finding.job} disagree, from {worst} to {best}"
        case causes.NoGpuDirect():
            return "GPUDirect RDMA is off"
        case causes.NotRun() if cause.why in _NOT_RUN:
            return _NOT_RUN[cause.why]
        case causes.NotRun() if finding.job:
            return f"no result for {finding.job}"
    return None


def _test(finding: Finding) -> str:
    """A job whose name is a plain word needs "test" after it: "crashed in memory" would mean something else."""
    return f"the {finding.job} test" if str(finding.job).isalpha() else str(finding.job)


def _of_missed_limit(cause: causes.MissedLimit, finding: Finding) -> str:
    grounds, throttle = cause.grounds, throttle_in(cause)
    words = _measured(cause.limit, cause.value, finding, f"throttled by {throttle} to" if throttle else "reaches")
    if grounds and grounds.ruling == "too_often":
        return f"at times, {words}"
    if grounds and grounds.ruling == "shared_part" and grounds.part == "uplink":
        return f"uplink {words}"
    return words


def _measured(limit: Limit, value: float, finding: Finding, verb: str = "reaches") -> str:
    level = limit.origin.level if isinstance(limit.origin, NearPeers) else None
    expected = level.value if level else limit.bound
    digits = text.digits_to_tell(value, expected)
    found = text.quantity(limit.metric, value, digits)
    if limit.metric == DROOP:
        verb = "slows down by"
    elif limit.metric not in _PLAIN_RATES or limit.side == "max":
        verb = f"{_METRICS.get(limit.metric, limit.metric)} is"
    if level is None:
        whose = "the limit is"
    elif level.basis == "baseline":
        whose = "the baseline is"
    else:
        peers = "the fast nodes" if level.basis == "fast_nodes" else "its peers"
        whose = f"{peers} {'reach' if limit.side == 'min' else 'have'}"
    percent = "%" * (text.unit(limit.metric) == "%")
    return f"{verb} {found} in {_test(finding)}; {whose} {text.number(expected, digits)}{percent}"


def _of_hard_failure(cause: causes.HardFailure, finding: Finding, job: Job | None) -> str:
    error = of_detail(cause.detail)
    if cause.kind == "wrong":
        return f"silent corruption: a wrong result in {_test(finding)}"
    if cause.kind == "crash" and job and job.is_a_command and finding.severity != "fail":
        return f"{finding.job}: {recorded.last_error(error) or error}"
    # Another tool's test can fail in many ways, of which a crash is only one.
    what = "failed" if cause.kind == "crash" and job and job.is_imported else _FAILURES[cause.kind]
    said = recorded.error_in_short(error) if cause.kind != "oom" else ""
    return f"{what} in {_test(finding)}" + (f": {said}" if said else "")
