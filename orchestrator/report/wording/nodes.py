"""Sentences about a node itself: whether it was there, and what it has."""

from collections.abc import Collection

from orchestrator.report.wording import recorded
from orchestrator.report.wording.repairs import FOR_THROTTLE, GPU_DIRECT, throttle_of
from orchestrator.report.wording.words import Words, of_detail
from orchestrator.util import hosts, text
from orchestrator.verdict import causes
from orchestrator.verdict.findings import Finding

_WHY_UNTESTED = {
    "never": "",
    "skipped": ", which every run has left out",
    "laxer_terms": " on the strictest terms of these runs, although it passed on laxer ones",
    "other_hardware": " since a GPU was replaced, or the machine",
    "fewer_gpus": " on as many GPUs as most like nodes have",
    "apart": " across every uplink, since some racks only ever ran by themselves",
    "unchecked": " with the check of its values on",
    "in_parts": " on the cluster as a whole, since no group had over half of its nodes",
    "no_inventory": ", which no run has read on this machine",
}


def of_node_cause(cause: causes.NodeCause, finding: Finding) -> Words:
    match cause:
        case causes.NotRun():
            return _of_not_run(cause)
        case causes.Untested():
            remedy = "Run any suite on it with this cluster file." if cause.why == "no_inventory" else "Test it again."
            return Words(f"not tested in {', '.join(cause.jobs)}{_WHY_UNTESTED[cause.why]}", remedy)
        case causes.Absent() if cause.detail:
            return _with_its_remedy(cause.detail)
        case causes.Absent():
            remedy = (
                "Boot it and bring it onto the network, under the host name or node-name label that is expected. "
                "If the Ray cluster is your own, start Ray on it too."
            )
            return Words("absent from the Ray cluster", remedy)
        case causes.Unusable():
            return _with_its_remedy(of_detail(cause.detail))
        case causes.Lost():
            return _of_lost(cause, finding)
        case causes.GpuUnopened():
            return Words(of_detail(cause.detail), "Reload the GPU driver or restart the node, then test it again.")
        case causes.TooFewGpus():
            return _of_too_few_gpus(cause)
        case causes.UntestedGpus():
            message = f"has {text.plural(cause.found, 'GPU')}, and ranks_per_node tests only {cause.tested}"
            return Words(message, "To test them all, take ranks_per_node out of the cluster file.")
        case causes.OtherGpuModel():
            message = f"{cause.name} is not the {cause.expected} that the cluster file expects"
            if cause.is_in_catalogue:
                return Words(message, "Have the vendor fit the model that was ordered, or correct the cluster file.")
            return Words(message, "If it is that model, add this name under gpu_catalogue.")
        case causes.OddVersion():
            others = f"{cause.count} of {cause.out_of} nodes have {cause.usual}"
            return Words(f"{cause.component} is {cause.version}, where {others}", "Install the others' version.")
        case causes.OtherVersion():
            return _of_other_version(cause)
        case causes.NoGpuDirect():
            return Words(
                "GPUDirect RDMA is off, so NCCL's traffic went through host memory: "
                f"{_devices(cause.devices)}, over {', '.join(sorted(cause.networks))}",
                GPU_DIRECT.remedy,
            )
        case causes.Throttled():
            message = f"throttled by {cause.reason} for {text.percent(100 * cause.share)} of the job"
            return Words(message, FOR_THROTTLE[throttle_of(cause.reason)].remedy)
        case causes.SourceNotChecked():
            remedy = (
                "Let Ray's workers read this source, then test the node again. To do without it, "
                f"write `waive: [{finding.source}]` in the cluster file."
            )
            return Words(f"{cause.source} must be read, but it was not checked: {of_detail(cause.detail)}", remedy)


def _with_its_remedy(why_set_aside: str) -> Words:
    reason, remedy = recorded.with_its_remedy(why_set_aside)
    return Words(reason, remedy or "Correct that error on the node, then test it again.")


def _of_lost(cause: causes.Lost, finding: Finding) -> Words:
    message = f"stopped answering, and was given up after {text.duration(cause.silent_for)}"
    if finding.fleet_wide:
        remedy = "Check the head and its network, then `orchestrator resume` the run."
        return Words(f"{message}, as was every node but the driver's", remedy)
    if cause.in_outage_of:
        remedy = "Check the power and the network that they share, then `orchestrator resume` the run."
        return Words(f"{message}, in an outage of {cause.in_outage_of} nodes", remedy)
    return Words(message, "Restore its power or network, read its kernel log for the cause, and test it again.")


def _of_too_few_gpus(cause: causes.TooFewGpus) -> Words:
    if cause.is_stated:
        remedy = "Power-cycle the node. If a GPU is still missing, reseat or replace it. Then test the node again."
        return Words(f"has {text.plural(cause.found, 'GPU')} of {cause.expected}", remedy)
    if cause.is_imported:
        message = f"the files name {text.plural(cause.found, 'device')} of it, and {cause.expected} of most nodes"
        return Words(message, "Check that it has all its GPUs, and import the results of each.")
    message = f"has {text.plural(cause.found, 'GPU')}, where most nodes with that model have {cause.expected}"
    return Words(message, "State the right number as gpus_per_node in the cluster file.")


def _of_other_version(cause: causes.OtherVersion) -> Words:
    if cause.version:
        message = f"{cause.component} is {cause.version}, and the cluster file expects {cause.expected}"
        return Words(message, "Install the expected version, then test the node again.")
    return Words(
        f"the cluster file expects {cause.component} {cause.expected}, but the node does not give that version",
        "Let Ray's workers read it, or take it out of `versions`.",
    )


def _devices(indices: Collection[int | None]) -> str:
    return f"device{'s' * (len(indices) > 1)} {hosts.fold(map(str, indices)).strip('[]')}"


def _of_not_run(cause: causes.NotRun) -> Words:
    match cause.why:
        case "nothing_applies":
            return Words("no job applies to this node, so nothing was measured", "Add a job that it can run.")
        case "none_judged":
            return Words("none of its results can be judged", "Import the results of another test with these.")
        case "run_ended":
            return Words(f"the run ended before {', '.join(cause.jobs)}", "Finish it with `orchestrator resume`.")
        case "running":
            message = f"the run is still running, and has yet to finish {', '.join(cause.jobs)}"
            return Words(message, "Wait for the run to end.")
        case "not_imported" if cause.devices:
            return Words(
                f"the imported files have no result for {_devices(cause.devices)}",
                "Import their results too. If one result covers the whole node, leave its `device` empty in the CSV.",
            )
        case "not_imported":
            remedy = "Run the same test on it, and import that result with the others."
            return Words("the imported files have no result for this node", remedy)
        case "no_partner":
            return Words(
                "did not run, since it needs a partner and the run had none of the cluster's other nodes",
                "Use `orchestrator retest` on the fleet's run, which adds partners, or name good nodes in --nodes.",
            )
        case "no_group":
            remedy = "Use `orchestrator retest`, which adds good partners."
            return Words("did not run on this node, since no group could be formed with it", remedy)
