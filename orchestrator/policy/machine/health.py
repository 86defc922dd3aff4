"""Judges hardware readings. docs/verdicts.md has the table and its sources."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, get_args

from orchestrator.core import text
from orchestrator.core.fleet import GpuHealth, Health, NodeInfo, Port
from orchestrator.core.plan import Cluster, HealthSource
from orchestrator.policy.evidence import Evidence
from orchestrator.policy.findings import Finding, Severity

FATAL_XIDS = {48, 64, 74, 79, 95, 119, 120, 140}
FATAL_THROTTLES = ("hardware slowdown", "hardware thermal slowdown", "power brake")
FATAL_COUNTERS = ("link_downed", "symbol_error")
_LOOK = "Look at nvidia-smi and the kernel log, then test the node again."


def health_findings(evidence: Evidence) -> Iterator[tuple[str, Finding]]:
    cluster, available = evidence.plan.cluster, evidence.available
    links = defaultdict(list)
    for readings in evidence.health.values():
        for gpu in readings[0].gpus:
            if gpu.nvlinks_up is not None:
                links[gpu.name].append(gpu.nvlinks_up)
    usual_links = {name: statistics.median_low(counts) for name, counts in links.items()}
    for name, node in evidence.nodes.items():
        readings = evidence.health.get(name, [])
        found: dict[object, Finding] = {}
        since_boot: dict[str | None, Health] = {}
        since_resume: dict[str | None, Health] = {}
        for index, now in enumerate(readings):
            before = since_boot.setdefault(now.boot_id, now)
            findings = list(_ports(now, cluster))
            if index in evidence.pauses.get(name, ()):
                # Someone may have been at the cables while the run was paused.
                since_resume = {}
                paused = _counters(readings[index - 1], now, cluster, "before the run was resumed")
                findings += [finding.but(severity="warning") for finding in paused]
            findings += _counters(since_resume.setdefault(now.boot_id, now), now, cluster, "during the run")
            if not evidence.on_cpu:
                findings += (*_kernel(before, now, node), *_gpus(before, now, node, cluster, usual_links))
            found |= {(f.kind, f.severity, f.device, f.message.partition(":")[0]): f for f in findings}
        yield from ((name, finding) for finding in found.values())
        if not evidence.on_cpu and readings and readings[0].gpus and (why := readings[-1].not_checked.get("nvml")):
            yield name, _finding("inconclusive", "gpu_lost", f"NVML no longer answers: {why}", remedy=_LOOK)
        if readings or name in available:
            yield from ((name, finding) for finding in _required(evidence, name))
    yield from _throttled(evidence)


def not_checked(evidence: Evidence, name: str) -> dict[str, str]:
    """The sources that one of the node's readings lacks, with the reason."""
    readings = evidence.health.get(name)
    if not readings:
        return dict.fromkeys(get_args(HealthSource), "it was not read")
    gaps: dict[str, str] = {}
    for reading in readings:
        seen = {gpu.uuid for gpu in reading.gpus} - {None}
        unseen = [device.index for device in evidence.nodes[name].devices if device.uuid not in seen]
        if unseen and not evidence.on_cpu and any(not gpu.uuid and not gpu.lost for gpu in reading.gpus):
            gaps["nvml"] = f"it says nothing of device {unseen[0]}"
        gaps.update(reading.not_checked.items())
    return gaps


def _finding(severity: Severity, kind: str, message: str, device: int | None = None, **more: Any) -> Finding:
    return Finding(severity=severity, kind=kind, message=message, device=device, **more)


def _required(evidence: Evidence, name: str) -> Iterator[Finding]:
    cluster, gaps = evidence.plan.cluster, not_checked(evidence, name)
    if evidence.complete and len(evidence.health.get(name, ())) < 2:
        gaps = dict.fromkeys(get_args(HealthSource), "no answer") | gaps
    required = {
        *cluster.require_health,
        *["infiniband"] * bool(cluster.infiniband),
        *["nvml"] * bool(cluster.nvlinks_per_gpu),
    }
    for source in sorted(required & gaps.keys()):
        message = f"{source} is required, but was not checked: {gaps[source]}"
        yield _finding("inconclusive", "not_checked", message, remedy="Give Ray's workers access to it.")


def _gpus(
    before: Health, now: Health, node: NodeInfo, cluster: Cluster, usual_links: dict[str | None, int]
) -> Iterator[Finding]:
    ours = {device.uuid: device.index for device in node.devices}
    earlier = {gpu.index: gpu for gpu in before.gpus}
    for gpu in now.gpus:
        first = earlier.get(gpu.index, gpu)
        device = ours.get(first.uuid) if first.uuid else None
        if gpu.lost:
            # NVML lists every GPU of the machine, also those that are not ours to test.
            whole_machine = not node.devices or len(now.gpus) <= (node.gpus or 0) + sum(g.lost for g in before.gpus)
            severity: Severity = "fail" if device is not None or whole_machine else "warning"
            yield _finding(severity, "gpu_lost", f"NVML's GPU {gpu.index} is lost, or needs a reset", device)
        elif device is not None and not gpu.uuid:
            yield _finding("inconclusive", "gpu_lost", "NVML no longer answers for this GPU", device, remedy=_LOOK)
        elif device is not None:
            for finding in (*_memory(gpu), *_buses(first, gpu, cluster, usual_links.get(gpu.name, 0))):
                yield finding.but(device=device)


def _memory(gpu: GpuHealth) -> Iterator[Finding]:
    if gpu.ecc_uncorrected:
        yield _finding(
            "fail",
            "ecc",
            f"uncorrected ECC errors: {gpu.ecc_uncorrected}",
            value=gpu.ecc_uncorrected,
            limit=0,
        )
    if gpu.remap_failed:
        yield _finding("fail", "row_remap", "a row remapping has failed", remedy="Have the GPU replaced.")
    elif gpu.remap_pending:
        yield _finding("fail", "row_remap", "a row remapping is pending", remedy="Reset the GPU, then test it again.")


def _buses(first: GpuHealth, gpu: GpuHealth, cluster: Cluster, usual_links: int) -> Iterator[Finding]:
    up, expected = gpu.nvlinks_up or 0, max(cluster.nvlinks_per_gpu or 0, first.nvlinks_up or 0)
    if gpu.nvlinks_up is None and cluster.nvlinks_per_gpu:
        yield _finding(
            "inconclusive",
            "not_checked",
            "NVML reports no NVLink state",
            remedy="Check the GPU model and driver.",
        )
    elif gpu.nvlinks_up is not None and up < expected:
        yield _finding("fail", "nvlink", f"NVLinks up: {up} of {expected}", value=up, limit=expected)
    elif gpu.nvlinks_up is not None and up < usual_links and not cluster.nvlinks_per_gpu:
        remedy = "Set nvlinks_per_gpu in the cluster file."
        yield _finding(
            "inconclusive",
            "nvlink",
            f"NVLinks up: {up}, where most like GPUs have {usual_links}",
            remedy=remedy,
        )
    if gpu.pcie_width and gpu.pcie_max_width and gpu.pcie_width < gpu.pcie_max_width:
        yield _finding("warning", "pcie", f"PCIe width: x{gpu.pcie_width} of x{gpu.pcie_max_width}")
    if gpu.pcie_replays and first.pcie_replays is not None and gpu.pcie_replays > first.pcie_replays:
        yield _finding("warning", "pcie", f"PCIe replays: {gpu.pcie_replays - first.pcie_replays} during the run")


def _kernel(before: Health, now: Health, node: NodeInfo) -> Iterator[Finding]:
    old = {error.last_line for error in before.kernel_errors}
    ours = {device.pci: device.index for device in node.devices}
    for error in now.kernel_errors:
        is_new = error.last_line not in old and "kernel_log" not in before.not_checked
        fatal = error.marked_fatal if error.kind == "SXid" else error.code in FATAL_XIDS and error.pci in ours
        when = "during" if is_new else "before"
        message = f"{error.kind} {error.code} at {error.pci} {when} the run: {error.last_line}"
        yield _finding("fail" if fatal and is_new else "warning", "xid", message, ours.get(error.pci))


def _is_called(port: Port, name: str) -> bool:
    return name in (port.name, port.name.partition("/")[0])


def _ports(now: Health, cluster: Cluster) -> Iterator[Finding]:
    if "infiniband" in now.not_checked:
        return
    expected = cluster.infiniband
    named = expected.ports if expected else []
    for name in named:
        matches = [port for port in now.ports if _is_called(port, name)]
        if not any(port.active for port in matches):
            yield _finding("fail", "infiniband", f"{name} is {matches[0].state if matches else 'missing'}")
    active = [
        port for port in now.ports if port.active and (not named or any(_is_called(port, name) for name in named))
    ]
    rate = expected.rate_gbps if expected else None
    slow = [port for port in active if rate and (port.rate_gbps or 0) < rate]
    if expected and expected.active_ports and (count := len(active) - len(slow)) < expected.active_ports:
        message = f"active ports{f' at {rate:g} Gb/s' if rate else ''}: {count} of {expected.active_ports}"
        yield _finding("fail", "infiniband", message, value=count, limit=expected.active_ports)
    if named or not (expected and expected.active_ports):
        for port in slow:
            message = f"{port.name} rate: {port.rate_gbps or 0:g} Gb/s, under {rate:g}"
            yield _finding("fail", "infiniband", message, value=port.rate_gbps, limit=rate)


def _counters(before: Health, now: Health, cluster: Cluster, when: str) -> Iterator[Finding]:
    named = cluster.infiniband.ports if cluster.infiniband else []
    earlier = {port.name: port for port in before.ports}
    for port in now.ports:
        first = earlier.get(port.name, port)
        in_use = any(_is_called(port, name) for name in named) if named else first.active
        for counter, count in port.counters.items():
            if (rise := count - first.counters.get(counter, count)) > 0:
                severity: Severity = "fail" if in_use and counter in FATAL_COUNTERS else "warning"
                yield _finding(severity, "infiniband", f"{port.name} {counter}: rose by {rise} {when}")


def _throttled(evidence: Evidence) -> Iterator[tuple[str, Finding]]:
    found = {}
    trials = {one.trial.id: one for job in evidence.observations.values() for one in job if one.load}
    for observation in trials.values():
        for name, loads in observation.load.items():
            for device in evidence.nodes[name].devices:
                load = loads.get(device.uuid or "")
                for reason, count in load.throttled.items() if load else ():
                    if load and count >= 2:
                        # NVML also raises this one for a moment when clocks change, and hours collect such moments.
                        in_passing = reason == "hardware slowdown" and count < load.samples / 100
                        severity: Severity = "fail" if reason in FATAL_THROTTLES and not in_passing else "warning"
                        message = f"{reason} for {text.number(100 * count / load.samples, 2)}% of the job"
                        finding = _finding(severity, "throttle", message, device.index, job=observation.trial.job)
                        # A power cap is the usual state under load, so one warning speaks for the node.
                        found[name, reason, device.index if severity == "fail" else None] = name, finding
    yield from found.values()
