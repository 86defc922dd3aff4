"""A finding in a few words: the part at fault, the cause and the action. The gravest speaks for its node."""

from typing import Literal, NamedTuple

from orchestrator.hardware.health.source import HardwareFault
from orchestrator.model.job import Job
from orchestrator.report.wording.actions import action_for
from orchestrator.report.wording.in_short import cause_in_short
from orchestrator.report.wording.repairs import SlowPart, slow_part, throttle_in
from orchestrator.verdict import causes
from orchestrator.verdict.findings import Finding

# A cause goes before its symptoms: a GPU that has left the bus also crashes, and a dead port is slow.
_GRAVEST_FIRST: tuple[causes.Kind | Literal["throttled_limit"], ...] = (
    *("wrong", "checksum", "xid", "gpu_lost", "row_remap", "ecc", "host_memory", "lost", "gpu_count", "gpu_model"),
    *("infiniband", "nvlink", "pcie", "throttle", "crash", "hang", "oom", "throttled_limit", "limit", "version"),
    *("suspect_median", "absent", "unusable", "busy", "setup", "not_checked", "unknown_peak"),
    *("tool_failure", "few_peers"),
)
_GRAVITY = {kind: place for place, kind in enumerate(_GRAVEST_FIRST)}
_OF_THE_HOST: dict[SlowPart, str] = {"host_memory": "host memory", "disk": "disk", "file_system": "storage"}


class Gist(NamedTuple):
    """A finding in short. The lower its gravity, the graver it is."""

    part: str
    cause: str
    action: str
    gravity: int


def with_part(part: str, cause: str) -> str:
    """The node itself goes without saying, and so does a NIC whose port the cause names."""
    return cause if part == "node" or cause.startswith("NIC port") else f"{part}: {cause}"


def gist_of(finding: Finding, job: Job | None, message: str, has_gpus: bool) -> Gist:
    # Of a GPU's slow readings, the one that shows why it is slow has the right action.
    is_throttled = isinstance(finding.cause, causes.MissedLimit) and throttle_in(finding.cause)
    return Gist(
        _part(finding, job, has_gpus),
        cause_in_short(finding, job) or message,
        action_for(finding, job, has_gpus),
        _GRAVITY.get("throttled_limit" if is_throttled else finding.kind, len(_GRAVITY)),
    )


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
        if of_the_host := _OF_THE_HOST.get(slow_part(finding, cause, job, has_gpus)):
            return of_the_host
    return "node" if device is None else f"{noun} {device}"
