"""Joins a slow reading to the faults of the hardware that it ran on, so that its finding names the part."""

import dataclasses
import re
from collections.abc import Sequence

from orchestrator.evidence.peaks import HOST
from orchestrator.evidence.run import Evidence
from orchestrator.evidence.site import OVER_NVLINK
from orchestrator.hardware.health.source import HardwareFault, Resource
from orchestrator.model.job import Job
from orchestrator.verdict.causes import MissedLimit, NoGpuDirect
from orchestrator.verdict.findings import Finding

_MOST_CLUES = 3


def with_clues(evidence: Evidence, name: str, findings: list[Finding], settings: Sequence[Finding]) -> list[Finding]:
    """One node's findings, each missed limit with the hardware faults that could have caused it, gravest first.

    `settings` are findings that every node has, so they can only explain what is slow on every node.
    """
    gravest_first = sorted((*findings, *settings), key=lambda finding: finding.severity)
    faults = [
        (finding, finding.cause) for finding in gravest_first if isinstance(finding.cause, HardwareFault | NoGpuDirect)
    ]
    joined = []
    for finding in findings:
        if faults and isinstance(finding.cause, MissedLimit):
            loaded = _loaded(evidence.job(str(finding.job)), finding.cause)
            nics = _nics(evidence, name, finding)
            own = (fault for holder, fault in faults if finding.fleet_wide or holder not in settings)
            clues = [fault for fault in own if _could_slow(fault, finding.device, loaded, nics)]
            finding = dataclasses.replace(finding, clues=tuple(clues[:_MOST_CLUES]))
        joined.append(finding)
    return joined


def _loaded(job: Job, missed: MissedLimit) -> set[Resource]:
    """The resources that the metric which missed its limit depends on."""
    metric, loaded = job.metrics[missed.limit.metric], set[Resource]()
    if job.subject == "host" and not metric.points_at_a_device:
        return loaded
    if job.is_loopback:
        return {"network", "pcie"}
    if job.layout.span != "one" and missed.limit.setting.distance != OVER_NVLINK:
        loaded |= {"network", "pcie"}
    if metric.shared and not job.layout.per_device:
        loaded |= {"nvlink", "pcie"}
    if not metric.collective:
        loaded.add("pcie" if metric.peak == HOST else "compute")
    return loaded


def _nics(evidence: Evidence, name: str, finding: Finding) -> set[str]:
    """The NICs that NCCL named for the slow reading, if it named any."""
    ranks = (
        rank
        for observation in evidence.observations[str(finding.job)]
        if observation.trial.id == finding.trial and observation.device in (None, finding.device)
        for rank in observation.ranks_on(name)
    )
    listed = " ".join(re.findall(r"\((.*?)\)", " ".join(rank.network or "" for rank in ranks)))
    return set(re.findall(r"[\w.-]+", re.sub(r"NIC \d+", "", listed)))


def _could_slow(fault: HardwareFault | NoGpuDirect, device: int | None, loaded: set[Resource], nics: set[str]) -> bool:
    if isinstance(fault, NoGpuDirect):
        return "network" in loaded and (device is None or device in fault.devices)
    if fault.adapters:
        # Where a rail's NIC is not known, only a fault that does not pass is likely enough to be its cause.
        is_on_the_way = not nics.isdisjoint(fault.adapters) if nics else device is None or fault.severity != "warning"
        return bool(fault.slows) and "network" in loaded and is_on_the_way
    return not loaded.isdisjoint(fault.slows) and (device is None or fault.device in (None, device))
