"""Every sentence about a finding, a limit or a note. Each `match` covers its type, or mypy refuses it."""

import re
from typing import NamedTuple

from orchestrator.core import hosts, text
from orchestrator.core.plan import Job
from orchestrator.hardware.health.source import HardwareFault
from orchestrator.policy import causes
from orchestrator.policy.causes import Detail, Grounds, Reason
from orchestrator.policy.findings import AllFailAlike, BaselineLacks, Finding, Note, SuspectMedian
from orchestrator.policy.job.limit import Limit, NearPeers, ShareOfPeak, Stated
from orchestrator.policy.observations import OWN_TIME

_RERUN = "Run the job again on this node."
_RERUN_WITH_PARTNERS = "Run the job on this node and two good nodes."
_SUSPECT_THE_SET_UP = "Suspect the suite or the set-up before the hardware."
_FAILURES = {"crash": "crashed", "hang": "hung", "wrong": "gave a wrong result", "oom": "ran out of memory"}
_OBSTACLES = {"setup": "set-up error", "busy": "in use", "not_run": "could not run"}
# Beside the parameters that have "size" in their names, these decide how much memory a job takes.
_DIMENSIONS = ("model", "layers", "width", "seq_len", "dtype")
_MOST_PARTNERS_NAMED = 4


class Words(NamedTuple):
    """What a report says of a finding, and what the reader should do about it."""

    message: str
    remedy: str | None = None


def of_finding(finding: Finding, job: Job | None) -> Words:
    cause = finding.cause
    if isinstance(cause, HardwareFault):
        message, remedy = cause.describe(), cause.remedy
    elif isinstance(cause, causes.JobCause):
        message, remedy = _of_job_cause(cause, finding, job)
    else:
        message, remedy = _of_node_cause(cause, finding)
    if finding.blames_link:
        message += "; both nodes are fine with others"
    if finding.blames_link and finding.partner:
        remedy = "Try this pair again after the node's repair."
    return Words(f"with {finding.partner}: {message}" if finding.partner else message, remedy)


def _of_job_cause(cause: causes.JobCause, finding: Finding, job: Job | None) -> Words:
    match cause:
        case causes.MissedLimit():
            grounds, remedy = _of_grounds(cause.grounds)
            clues = [_of_straggler(cause.straggler)] if cause.straggler else []
            clues += [f"{reason} for {share:.0%} of the job" for reason, share in cause.throttled]
            return Words("; ".join([_missed(cause.limit, cause.value) + grounds, *clues]), remedy)
        case causes.HardFailure():
            return _of_hard_failure(cause, finding, job)
        case causes.NoEvidence():
            return Words(f"{_OBSTACLES[cause.kind]}: {of_detail(cause.detail)}")
        case causes.OddChecksum() if cause.majority:
            return Words(f"checksum {cause.checksum} differs from {cause.majority} on {cause.votes} like devices")
        case causes.OddChecksum():
            remedy = "There is no majority: run the job on more like devices."
            return Words(f"checksum {cause.checksum} differs from like devices'", remedy)
        case causes.SlowerThanFastNodes():
            remedy = "Find out how the fast nodes differ, or give the rule a min."
            return Words(f"{_missed(cause.limit, cause.value)} that the fast nodes set", remedy)
        case causes.FewPeers():
            remedy = "Give an earlier run of like hardware as --baseline."
            return Words(f"fewer than {cause.needed} like readings to compare", remedy)
        case causes.UnknownPeak():
            remedy = "Add the model under gpu_catalogue in the cluster file, or use min."
            return Words(f"the catalogue has no {cause.peak} peak for {' and '.join(cause.models)}", remedy)
        case causes.Unmeasured():
            remedy = "`orchestrator workloads NAME` says what it needs; mfu_pct needs a GPU in the catalogue."
            return Words("was not measured", remedy)
        case causes.MetricNotApplicable():
            return Words(f"not applicable: {of_detail(cause.detail)}")


def _missed(limit: Limit, value: float) -> str:
    digits = text.digits_to_tell(value, limit.bound)
    found, bound = (text.quantity(limit.metric, number, digits) for number in (value, limit.bound))
    return f"{found}, {'below' if limit.side == 'min' else 'above'} the limit of {bound}"


def _of_straggler(straggler: causes.Straggler) -> str:
    own, others = (text.quantity(OWN_TIME, value) for value in (straggler.own_ms, straggler.others_ms))
    return f"device {straggler.device} computes for {own} a step, the others for {others}"


def _of_hard_failure(cause: causes.HardFailure, finding: Finding, job: Job | None) -> Words:
    grounds, remedy = _of_grounds(cause.grounds)
    message = _FAILURES[cause.kind] + (f" in phase '{finding.phase}'" if finding.phase else "")
    if cause.kind == "oom" and job:
        sizes = [
            f"{key} {value}" for key, value in job.params.items() if value and ("size" in key or key in _DIMENSIONS)
        ]
        message += f" with {', '.join(sizes) or 'these parameters'} on {text.plural(cause.ranks, 'rank')}"
        if finding.severity != "fail" and not finding.fleet_wide:
            remedy = f"{remedy} If it happens again, make the job smaller." if remedy else "Make the job smaller."
    detail = of_detail(cause.detail)
    return Words(message + grounds + (f": {detail}" if detail else ""), remedy)


def _of_grounds(grounds: Grounds | None) -> Words:
    """The message continues a sentence that has said what was bad."""
    if grounds is None:
        return Words("")
    count, nodes = grounds.count, hosts.fold(grounds.nodes)
    in_group = f" in the group of {text.plural(count, 'node')}"
    across_uplink = f", in all {text.plural(count, 'pair')} that leave the rack; inside it they are fine"
    match grounds.ruling:
        case "confirmed":
            return Words(f", confirmed by {text.plural(count, 'retest')}")
        case "repeated":
            return Words(f", {count} times")
        case "cannot_retest":
            return Words(", judged without a retest")
        case "retest_passed":
            return Words(", once; the retest passed")
        case "passed_later":
            return Words(f" {'once' if count == 1 else f'{count} times'}, then passed", _RERUN)
        case "passed_shortened":
            return Words(", then passed a shortened retest, which cannot clear it", "Run it again at full length.")
        case "too_noisy":
            return Words(", but the machine's other load drowned the retests", "Run it again when the machine is idle.")
        case "unconfirmed":
            return Words(", and no retest has confirmed it", _RERUN)
        case "all_fail_alike":
            return Words(f", as on all {count} nodes", _SUSPECT_THE_SET_UP)
        case "none_completed":
            return Words(f", and none of {count} nodes completed the job", _SUSPECT_THE_SET_UP)
        case "every_pair_misses":
            return Words(", with every partner")
        case "every_part_misses":
            return Words(", and no part of the group stands out")
        case "follows_node" if count <= _MOST_PARTNERS_NAMED:
            return Words(f", with each of {nodes}")
        case "follows_node" | "most_pairs":
            return Words(f"; {count} of its {grounds.out_of} pairs are bad")
        case "erratic":
            remedy = "Run the job again with more rounds, to tell the node from its links."
            return Words(f" with {nodes}, though not with every partner", remedy)
        case "straggler":
            return Words(", confirmed by retests")
        case "wrong_in_a_pair":
            return Words(" in a pair")
        case "either_end":
            return Words(f" with {nodes}, and it may have come from either", _RERUN_WITH_PARTNERS)
        case "began_here":
            return Words(f" with {nodes}, and passed with others", _RERUN)
        case "node_or_partner":
            remedy = "Run the job on this node and two good nodes, with --only and --nodes."
            return Words(f" with {nodes}, and cannot be told from its partner or their link", remedy)
        case "node_or_uplink":
            remedy = "Run the job on this node and two good nodes in its own rack, with --only and --nodes."
            return Words(f" with {nodes}, and cannot be told from its rack's uplink", remedy)
        case "uplink":
            return Words(across_uplink)
        case "between_racks":
            return Words(f"{across_uplink}. No rack reaches another, so the fault may lie between them")
        case "link_or_rack":
            remedy = "Run the job with more rounds, to tell the link from the rack."
            return Words(f" between {' and '.join(grounds.nodes)}; no good pair leaves rack {grounds.rack}", remedy)
        case "not_narrowed":
            remedy = "Run the job on each half of these nodes with --nodes, or a pair job with `rounds: all`."
            return Words(f"{in_group}, which is not narrowed down", remedy)
        case "total_for_more":
            remedy = "Run it on all nodes, or scale the limit with --rules."
            return Words(f"{in_group}, where the total may be meant for {grounds.out_of}", remedy)
        case "group_passed_later":
            return Words(f"{in_group}, and passed in another trial")
        case "began_in_group":
            return Words(f", first of its group {count} times", _RERUN_WITH_PARTNERS)


def _of_node_cause(cause: causes.NodeCause, finding: Finding) -> Words:
    match cause:
        case causes.NotRun():
            return _of_not_run(cause)
        case causes.Absent():
            remedy = "Start Ray on it, and check its host name or its node-name label."
            return Words("absent from the Ray cluster", remedy)
        case causes.Unusable():
            # The record keeps preflight's reason and its remedy as one text, with the remedy as its last sentence.
            reason, _, last = of_detail(cause.detail).rpartition(". ")
            return Words(reason, last) if reason else Words(last)
        case causes.Lost():
            message = f"stopped answering; given up after {text.duration(cause.silent_for)}"
            if finding.fleet_wide:
                remedy = "Suspect the head or its network first, then `resume`."
                return Words(f"{message}, as was every node but the driver's", remedy)
            return Words(message, "Check its power, network and kernel log.")
        case causes.GpuUnopened():
            return Words(of_detail(cause.detail))
        case causes.TooFewGpus() if cause.is_stated:
            return Words(f"has {text.plural(cause.found, 'GPU')} of {cause.expected}")
        case causes.TooFewGpus():
            message = f"has {text.plural(cause.found, 'GPU')}, where most like nodes have {cause.expected}"
            return Words(message, "Set gpus_per_node in the cluster file.")
        case causes.UntestedGpus():
            return Words(f"has {text.plural(cause.found, 'GPU')}, and ranks_per_node tests only {cause.tested}")
        case causes.OtherGpuModel():
            message = f"{cause.name} is not the {cause.expected} that the cluster file expects"
            return Words(message, None if cause.is_in_catalogue else "If it is, add its name under gpu_catalogue.")
        case causes.OddVersion():
            others = f"{cause.count} of {cause.out_of} nodes have {cause.usual}"
            return Words(f"{cause.component} is {cause.version}, where {others}")
        case causes.NoGpuDirect():
            devices = f"device{'s' * (len(cause.devices) > 1)} {hosts.fold(map(str, cause.devices)).strip('[]')}"
            return Words(
                "GPUDirect RDMA is off, so NCCL's traffic went through host memory: "
                f"{devices}, over {', '.join(sorted(cause.networks))}",
                "Load nvidia-peermem, or use the open kernel driver with DMA-BUF. Check NCCL_NET_GDR_LEVEL, "
                "and that `nvidia-smi topo -m` shows a NIC on each GPU's PCIe switch.",
            )
        case causes.Throttled():
            return Words(f"{cause.reason} for {text.number(100 * cause.share, 2)}% of the job")
        case causes.SourceNotChecked():
            message = f"{cause.source} is required, but was not checked: {of_detail(cause.detail)}"
            return Words(message, "Give Ray's workers access to it.")


def _of_not_run(cause: causes.NotRun) -> Words:
    match cause.why:
        case "nothing_applies":
            return Words("no job applies to this node, so nothing was measured", "Add a job that it can run.")
        case "run_ended":
            return Words(f"the run ended before {', '.join(cause.jobs)}", "Finish it with `orchestrator resume`.")
        case "not_imported":
            return Words("the imported files have no result for it")
        case "no_group":
            return Words("no group with it could be run")


def of_detail(detail: Detail) -> str:
    match detail:
        case str():
            return detail
        case Reason.NEEDS_TWO_NODES:
            return "it needs two nodes"
        case Reason.DEVICES_CHANGED:
            return "its devices have changed since the run began. Test it in a new run."
        case Reason.NEVER_READ:
            return "it was not read"
        case Reason.NO_CLOSING_SNAPSHOT:
            return "no answer"
        case causes.DeviceUnseen():
            return f"it says nothing of device {detail.device}"
        case causes.MetricsNotPrinted():
            return f"no rank printed {', '.join(detail.metrics)}"
        case causes.RdmaUnused():
            return (
                f"NCCL used {detail.network} although RDMA ports are active. Check NCCL_IB_DISABLE, NCCL_IB_HCA, "
                "the verbs libraries and /dev/infiniband; to test sockets, set NCCL_NET: Socket in `env`."
            )


def source_of_limit(finding: Finding) -> str | None:
    match cause := finding.cause:
        case causes.MissedLimit() | causes.SlowerThanFastNodes():
            return of_limit(cause.limit)
        case causes.TooFewGpus() if cause.is_stated:
            return "gpus_per_node in the cluster file"
    return None


def of_limit(limit: Limit) -> str:
    """Where a limit comes from."""
    match origin := limit.origin:
        case Stated():
            return origin.source or "the suite"
        case ShareOfPeak():
            peak = text.quantity(limit.metric, origin.peak, 5)
            return f"{origin.percent:g}% of the {origin.model} peak, {peak}, from {origin.source}"
        case NearPeers():
            level = origin.level
            basis = {
                "baseline": f"the median of {level.count} in the baseline",
                "peers": f"the median of {level.count:,} peers",
                "pairs": f"the median of {text.plural(level.count, 'pair')}",
                "reference": "a cleared reference, measured by turns",
                "fast_nodes": "the fast nodes' median",
            }[level.basis]
            return f"{origin.percent:g}% worse than {text.quantity(limit.metric, level.value)}, {basis}"


def of_note(note: Note) -> str:
    match note:
        case AllFailAlike():
            return f"all {note.nodes} nodes fail alike. {_SUSPECT_THE_SET_UP}"
        case SuspectMedian():
            return (
                f"the median {note.metric}, {text.quantity(note.metric, note.median)}, is suspect: "
                f"{note.fast} of {note.out_of} nodes beat it by more than {note.percent:g}%"
            )
        case BaselineLacks():
            return f"the baseline lacks {note.metric} for {note.hardware}, so peers are this run's"


def topic_of(finding: Finding) -> str:
    """A summary merges findings of one kind, job and metric only if they also have the same topic."""
    match cause := finding.cause:
        case causes.NoEvidence(kind="setup") | causes.Unusable() | causes.GpuUnopened():
            about: object = _without_numbers(cause.detail)
        case causes.OddVersion():
            about = cause.component
        case causes.SourceNotChecked():
            about = cause.source, _without_numbers(cause.detail)
        case causes.NotRun():
            about = cause.why
        case HardwareFault():
            about = cause.code
        case _:
            about = None
    return f"{type(cause).__name__} {about}"


def _without_numbers(detail: Detail) -> str:
    """A node's own error is free text, in which the same trouble differs by addresses and counts."""
    return re.sub(r"\d+", "", of_detail(detail))[:60]
