"""Trays that NVLink should join to the others of their rack, and does not."""

from collections import Counter
from collections.abc import Iterator

from orchestrator.evidence.run import Evidence
from orchestrator.hardware.health.source import HardwareFault
from orchestrator.model.health import GpuHealth
from orchestrator.verdict.findings import Finding


class OutsideDomain(HardwareFault):
    """A tray's GPUs are in no NVLink domain, or not all in the same one."""

    kind = "nvlink"
    slows = ("nvlink",)
    action = "Reseat the tray, then retest"
    remedy = (
        "Look at Fabric in `nvidia-smi -q` and at the rack's Fabric Manager, then reseat the tray. "
        "If it has no NVLink by design, write nvlinks_per_gpu: 0 in the cluster file."
    )

    def describe(self) -> str:
        return "the tray's GPUs are not all in its rack's NVLink domain"


class OwnClique(HardwareFault):
    """A tray is in its rack's fabric, in a partition that no other tray is in."""

    kind = "nvlink"
    slows = ("nvlink",)
    action = "Add the tray to its rack's NVLink partition"
    remedy = (
        "Add the tray to its rack's NVLink partition. "
        "If the tray is meant to be alone, give it a batch of its own in the cluster file."
    )

    def describe(self) -> str:
        return "the tray is in an NVLink clique of its own, so NVLink joins it to no other tray of its rack"


class JoinedLate(HardwareFault):
    """A tray joined its domain after the run had formed the domains' groups."""

    kind = "nvlink"
    action = "Retest it, now that it has joined"
    remedy = "Test the node again."

    def describe(self) -> str:
        return "the tray joined its NVLink domain only during the run, so it was not measured in it"


def domain_findings(evidence: Evidence) -> Iterator[tuple[str, Finding]]:
    """Findings for trays outside their domain. The last snapshot counts, since a fabric takes a while to come up."""
    trays = {name: gpus for name in evidence.nodes if (gpus := _tray_gpus(evidence, name))}
    domain_of = {name: gpus[0].nvlink_domain for name, gpus in trays.items() if _share_a_domain(gpus)}
    # A domain that an earlier run knew has two trays or more.
    sizes = Counter(map(str, domain_of.values())) + Counter(2 * evidence.plan.earlier_fleet.nvlink_domains)
    has_domain_job = any(job.group == "nvlink-domain" for job in evidence.plan.jobs)
    for name in trays:
        fault: HardwareFault
        if name not in domain_of:
            fault = OutsideDomain(severity="fail" if sizes and name in evidence.closed else "inconclusive")
        elif _is_left_out(evidence, name, str(domain_of[name]), sizes):
            fault = OwnClique(severity="inconclusive")
        elif has_domain_job and not evidence.nodes[name].nvlink_domain:
            fault = JoinedLate(severity="inconclusive")
        else:
            continue
        yield name, Finding(fault.severity, fault, source="nvml")


def _tray_gpus(evidence: Evidence, name: str) -> list[GpuHealth]:
    """The node's GPUs that should be in a rack's domain. Empty if there are none, or other findings say more."""
    devices = [device for device in evidence.nodes[name].devices if device.links.nvlink_rack]
    if not devices or evidence.plan.cluster.nvlinks_per_gpu == 0:
        return []
    every = next((snapshot.gpus for snapshot in reversed(evidence.health.get(name, ())) if snapshot.gpus), [])
    gpus = [gpu for gpu in every if not gpu.lost and any(gpu.uuid == device.uuid for device in devices)]
    is_apart = len(every) < 2 or any(gpu.nvlink_peers or gpu.fabric_is_ready is False for gpu in gpus)
    return [] if is_apart else gpus


def _share_a_domain(gpus: list[GpuHealth]) -> bool:
    domains = {gpu.nvlink_domain for gpu in gpus}
    return len(domains) == 1 and None not in domains


def _is_left_out(evidence: Evidence, name: str, domain: str, sizes: Counter[str]) -> bool:
    """Whether the tray is alone in its clique, beside other cliques of its rack. A domain is named RACK-CLIQUE."""
    if sizes[domain] > 1 or [name] in evidence.plan.cluster.batches.values():
        return False
    rack = domain.rpartition("-")[0]
    others = [size for other, size in sizes.items() if other != domain and other.rpartition("-")[0] == rack]
    # A run on some of the nodes may have one tray of each clique.
    return max(others, default=0) >= (2 if evidence.plan.selected else 1)
