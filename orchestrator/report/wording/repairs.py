"""What a technician does to a part that has been blamed, chosen by what the job loads and by the clues."""

from typing import Literal, NamedTuple

from orchestrator.evidence.peaks import HOST
from orchestrator.evidence.site import OVER_NVLINK
from orchestrator.hardware.health.source import HardwareFault
from orchestrator.model.job import Job
from orchestrator.verdict import causes
from orchestrator.verdict.findings import Finding
from orchestrator.verdict.health.throttling import POWER_CAPS

SlowPart = Literal["gpu", "pcie", "nvlink", "nic", "nics", "host_memory", "cpu", "disk", "file_system", "node"]
Throttle = Literal["heat", "power", "heat or power"]


class Repair(NamedTuple):
    """What to do: in a few words for the first screen, and in whole sentences."""

    action: str
    remedy: str


_AGAIN = "Then test the node again."
LINK = Repair(
    "Reseat the switch cables between them, then retest",
    "Trace the route between the two nodes. Reseat or replace the cables on it whose switch ports count errors or "
    "run under their rate. Then test both nodes again.",
)
GPU_DIRECT = Repair(
    "Load nvidia-peermem, then retest",
    "Load nvidia-peermem, or use the open kernel driver with DMA-BUF. Check NCCL_NET_GDR_LEVEL, "
    "and that `nvidia-smi topo -m` shows a NIC on each GPU's PCIe switch.",
)
FOR_THROTTLE: dict[Throttle, Repair] = {
    "heat": Repair(
        "Fix its airflow or heatsink, then retest",
        f"Clear the node's air intake and replace any failed fan or pump. If one GPU alone is hot, remount its "
        f"heatsink or cold plate. {_AGAIN}",
    ),
    "power": Repair(
        "Fix its power supplies and cables, then retest",
        f"Replace any power supply that the BMC reports as failed, and reseat the power cables. {_AGAIN}",
    ),
    "heat or power": Repair(
        "Fix its cooling or power supply, then retest",
        f"Replace any fan or power supply that the BMC reports as failed, and clear the air intake. {_AGAIN}",
    ),
}
_FOR_SLOW: dict[SlowPart, Repair] = {
    "gpu": Repair(
        "Power-cycle, retest; if still slow, replace the GPU",
        "Undo any lock on the GPU's clocks, power-cycle the node and test it again. "
        "If the GPU is still slow, replace it.",
    ),
    "pcie": Repair(
        "Reseat the GPU and its riser, then retest",
        f"Reseat the GPU and its riser, and give the node the same PCIe and NUMA settings as a good one. {_AGAIN}",
    ),
    "nvlink": Repair(
        "Reseat the GPU board or bridges, then retest",
        f"Reseat the GPU board, the tray or the bridges that join the GPUs. {_AGAIN} "
        "If it is still slow, replace that part.",
    ),
    "nic": Repair(
        "Reseat its cable and adapter, then retest",
        f"Reseat the NIC's cable at both ends, and the adapter. {_AGAIN} "
        "If it is still slow, replace the cable and transceivers, and then the adapter.",
    ),
    "nics": Repair(
        "Reseat its network cables and NICs, then retest",
        f"Reseat the node's network cables at both ends, and its adapters. {_AGAIN} "
        "A job with scope `rail` shows which NIC is slow.",
    ),
    "host_memory": Repair(
        "Reseat or replace its DIMMs, then retest",
        f"Find the memory modules that `dmidecode -t memory` shows as missing or slow, and reseat or replace them. "
        f"{_AGAIN}",
    ),
    "cpu": Repair(
        "Fix its CPU cooling or BIOS profile, then retest",
        f"Stop other programs on the node, give it the BIOS profile and CPU governor of a good one, and replace any "
        f"failed fan. {_AGAIN}",
    ),
    "disk": Repair(
        "Reseat the disk, retest; if still slow, replace it",
        "Stop other users of the disk, reseat it and test the node again. If the disk is still slow, replace it.",
    ),
    "file_system": Repair(
        "Remount the storage, reseat its cable, then retest",
        f"Mount the file system with the options of a good node, and reseat the storage network's cable. {_AGAIN}",
    ),
    "node": Repair(
        "Match its settings to a good node's, then retest",
        f"Give the node the BIOS settings, driver, clocks and power limits of a good one, and power-cycle it. {_AGAIN} "
        "If it still misses the limit, return it to the vendor.",
    ),
}
_KEEP_OUT = "Keep the node out of service, even if it passes next time"
_WRONG_GPU = Repair("Replace the GPU, even if a retest passes", f"{_KEEP_OUT}, until this GPU has been replaced.")
_WRONG_NODE = Repair("Take it out of service and return it to the vendor", f"{_KEEP_OUT}, and return it to the vendor.")
_WRONG_MEMORY = Repair(
    "Replace the faulty DIMM or CPU, then retest",
    f"{_KEEP_OUT}, until a memory test at boot has found the faulty module or CPU, and that has been replaced.",
)
_WRONG_DISK = Repair(
    "Replace the disk, even if a retest passes", f"{_KEEP_OUT}, until the disk that it wrote to has been replaced."
)
_BROKEN_GPU = Repair(
    "Power-cycle, retest; if it recurs, replace the GPU",
    "Power-cycle the node and test it again. If the same GPU fails again, replace it.",
)
_BROKEN_NODE = Repair(
    "Power-cycle, retest; if it recurs, return the node",
    "Power-cycle the node and test it again. If it fails again, return it to the vendor with its ranks' logs.",
)
_MEMORY_HELD = Repair(
    "Stop what holds its memory, then retest",
    f"Find the processes that hold the node's or the GPU's memory, and stop them. {_AGAIN}",
)
DROOP = "droop_pct"
_ON_STORAGE = ("storage", "checkpoint")


def repair_for(finding: Finding, job: Job | None, has_gpus: bool) -> Repair:
    """For a missed limit, a failed trial or a wrong checksum that is held against a node or a link."""
    cause = finding.cause
    # Another tool's results come without an inventory, and their devices are GPUs.
    has_gpus = has_gpus or bool(job and job.is_imported)
    if finding.blames_link:
        return LINK
    if isinstance(cause, causes.MissedLimit):
        return _for_clue(finding, cause) or _FOR_SLOW[slow_part(finding, cause, job, has_gpus)]
    if cause.kind == "oom":
        return _MEMORY_HELD
    is_a_gpu = has_gpus and finding.device is not None and not (job and job.subject == "host")
    if cause.kind not in ("wrong", "checksum"):
        return _BROKEN_GPU if is_a_gpu else _BROKEN_NODE
    if job and job.subject == "host":
        return _WRONG_DISK if job.workload in _ON_STORAGE else _WRONG_MEMORY
    return _WRONG_GPU if is_a_gpu else _WRONG_NODE


def _for_clue(finding: Finding, cause: causes.MissedLimit) -> Repair | None:
    """A failed part explains a slow reading best, then throttling, then a part or a setting in doubt."""
    clue = next(iter(finding.clues), None)
    has_failed = isinstance(clue, HardwareFault) and clue.severity == "fail"
    if not has_failed and (throttle := throttle_in(cause)):
        return FOR_THROTTLE[throttle]
    if isinstance(clue, HardwareFault):
        return Repair(clue.what_to_do(), clue.remedy)
    return GPU_DIRECT if clue else None


def throttle_of(reason: str) -> Throttle:
    """What is behind one of NVML's or amdsmi's reasons. NVML's plain hardware slowdown can be either."""
    if "thermal" in reason or "temperature" in reason or reason == "PROCHOT":
        return "heat"
    return "power" if "power" in reason else "heat or power"


def throttle_in(cause: causes.MissedLimit) -> Throttle | None:
    """What throttled a slow GPU for longest. A healthy GPU under load sits at its power cap, so that is left out."""
    shares = {reason: share for reason, share in cause.throttled if reason not in POWER_CAPS}
    if not shares:
        # A rate that falls as a burn goes on is the sign of heat, also where no reason was recorded.
        return "heat" if cause.limit.metric == DROOP else None
    # NVML sets the plain hardware slowdown together with the more exact reason.
    exact = [reason for reason in shares if throttle_of(reason) != "heat or power"]
    return throttle_of(max(exact or shares, key=shares.__getitem__))


def slow_part(finding: Finding, cause: causes.MissedLimit, job: Job | None, has_gpus: bool) -> SlowPart:
    """The kind of part whose speed the metric measures."""
    name = cause.limit.metric
    if job is None or name not in job.metrics:
        return "node"
    metric = job.metrics[name]
    if cause.straggler:
        return "gpu" if has_gpus else "cpu"
    if job.subject == "host":
        if job.workload in _ON_STORAGE:
            return "disk" if job.layout.span == "one" else "file_system"
        return "host_memory" if name.startswith("memory_") else "cpu"
    if job.is_loopback:
        return "nics"
    if job.layout.span != "one":
        if cause.limit.setting.distance == OVER_NVLINK:
            return "nvlink"
        return "nics" if finding.device is None else "nic"
    if not has_gpus:
        return "cpu"
    if metric.peak == HOST:
        return "pcie"
    if metric.collective or cause.inside:
        return "nvlink"
    return "node" if finding.device is None else "gpu"
