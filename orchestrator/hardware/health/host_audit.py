"""The machine around the GPUs: its memory, its settings, and how it differs from like nodes."""

import statistics
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from orchestrator.hardware import host
from orchestrator.hardware.health import pci_links
from orchestrator.hardware.health.source import Checkup, Display, HardwareFault, Source, most_common
from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.health import Health
from orchestrator.model.machine import HostAudit, PciDevice, PciLink
from orchestrator.util import text
from orchestrator.util.units import GIB

# Firmware keeps a little memory for itself, and not the same on every node. One module of 32 is 3%.
_SAME_MEMORY = 0.02
_ENOUGH_MEMLOCK = GIB


@dataclass(frozen=True, kw_only=True)
class MemoryErrors(HardwareFault):
    """EDAC has counted errors in the host's memory. `code` says whether they were corrected."""

    kind = "host_memory"
    action = "Replace the DIMM that ras-mc-ctl names"
    remedy = "Find the module with `ras-mc-ctl --error-count`, and replace it."
    count: int
    is_new: bool

    def describe(self) -> str:
        when = self.period.during if self.is_new else self.period.before
        return f"{self.code} errors in the host's memory (EDAC): {self.count:,} {when}"

    def in_short(self) -> str:
        counted = text.plural(self.count, f"{self.code} error")
        return f"{counted} (EDAC)" + "; none is allowed" * (self.severity == "fail")


@dataclass(frozen=True, kw_only=True)
class OddHost(HardwareFault):
    """The fact that `code` names differs from that of most like nodes."""

    kind = "host_setting"
    action = "Give it the same as the other nodes"
    remedy = "Bring the node in line with the others."
    found: str
    usual: str

    def describe(self) -> str:
        return f"{self.code}: {self.found}, where most like nodes have {self.usual}"


class _Setting(HardwareFault):
    """A setting that costs speed. It is only a warning, since the floors judge whether it costs too much."""

    kind = "host_setting"
    is_setting = True


class AcsRedirects(_Setting):
    """PCIe switches send traffic between devices up to the CPU."""

    slows = ("pcie",)
    action = "Switch ACS off in the BIOS"
    remedy = (
        "Switch ACS off in the BIOS, or with setpci on each PCIe switch port, as NCCL's troubleshooting guide says."
    )

    def describe(self) -> str:
        return "PCIe ACS is on, so traffic between GPUs and NICs takes a detour through the CPU"

    def in_short(self) -> str:
        return "PCIe ACS is on"


class IommuTranslates(_Setting):
    """The IOMMU translates the GPUs' addresses, which NCCL does not support on bare metal."""

    slows = ("pcie",)
    action = "Boot it with iommu=pt"
    remedy = "Boot with iommu=pt, or switch the IOMMU off in the BIOS."

    def describe(self) -> str:
        return "the IOMMU translates the GPUs' addresses, which slows or breaks peer-to-peer traffic"

    def in_short(self) -> str:
        return "the IOMMU translates the GPUs' addresses"


class LowMemlock(_Setting):
    """Ray's workers may lock too little memory for RDMA. `code` is the limit."""

    slows = ("network",)
    action = "Raise the memlock limit to unlimited"
    remedy = "Start Ray after `ulimit -l unlimited`; in a container, use `--ulimit memlock=-1`."

    def describe(self) -> str:
        return f"Ray's workers may lock only {self.code} of memory, which can be too little for RDMA"

    def in_short(self) -> str:
        return f"the memlock limit is only {self.code}"


class GovernorSavesPower(_Setting):
    """The CPUs may run slowly when they feed the GPUs. `code` is the governor."""

    action = "Set the CPU governor to performance"
    remedy = "Run `cpupower frequency-set -g performance`."

    def describe(self) -> str:
        return f"the CPU governor is {self.code}, which can delay the launch of GPU work"

    def in_short(self) -> str:
        return f"the CPU governor is {self.code}, not performance"


class _Usual(NamedTuple):
    """What most like nodes have."""

    facts: Mapping[str, str]
    memory_gib: float
    links: Mapping[str, tuple[int, int]]


class HostSource(Source):
    """Reads sysfs and procfs. The kernel's and the BIOS's versions go into the inventory, and are compared there."""

    expectations = ("infiniband",)

    def read(self, root: Path) -> Health:
        return Health(host=host.audit(root))

    def judge(self, checkup: Checkup) -> Iterator[HardwareFault]:
        if checkup.is_first:
            yield from pci_links.built_narrow(checkup)
        if not (audit := checkup.now.host):
            return
        usual: _Usual = checkup.typical
        yield from pci_links.judge(checkup, audit, usual.links)
        yield from _memory_errors(checkup.first_since_boot.host or audit, audit)
        settings = [*_settings(checkup, audit)]
        yield from settings
        yield from _differences(audit, usual, already_told={_FACT_OF[type(setting)] for setting in settings})

    def typical(self, like: Sequence[tuple[NodeInfo, Health]], cluster: Cluster) -> _Usual:
        audits = [snapshot.host for _, snapshot in like if snapshot.host]
        every = list(map(_facts, audits))
        names = {name for facts in every for name in facts}
        sizes = [audit.memory_gib for audit in audits if audit.memory_gib]
        return _Usual(
            {name: most_common(facts[name] for facts in every if name in facts) for name in names},
            statistics.median_high(sizes) if sizes else 0,
            pci_links.usual_links(audits),
        )

    def display(self, first: Health, last: Health) -> Display:
        if not (audit := last.host):
            return Display()
        facts = _facts(audit) | {"memory": text.size((audit.memory_gib or 0) * GIB)}
        if platform := audit.platform:
            facts["platform"] = f"{platform.name}, as {platform.source} describes it"
        facts |= {f"{kind} memory errors": str(count) for kind, count in audit.memory_errors.items()}
        return Display(
            summary="; ".join(f"{name} {value}" for name, value in facts.items()),
            headers=("PCIe device", "address", "link", "could be", "slot", "links above it", "AER errors"),
            rows=[_row(device) for device in audit.devices if device.links[0].width],
        )

    def gaps(self, node: NodeInfo, snapshot: Health) -> Mapping[str, str]:
        if not (audit := snapshot.host):
            return {"host": "the record holds no audit of the host"}
        links = audit.links.values()
        lacking = {
            "pcie": not any(link.width for link in links) and "sysfs shows no link of a GPU or NIC",
            "aer": not any(link.errors for link in links) and "the kernel has no AER counters for these devices",
            "edac": not audit.memory_errors and "the kernel has no EDAC counters",
            "acs": any(link.redirects is None for link in links) and "reading it needs root's CAP_SYS_ADMIN",
            "iommu": any(device.iommu is None for device in audit.devices) and "the kernel does not give its mode",
            "governor": not audit.governor and "the kernel has no cpufreq driver",
            "bios": not audit.bios and "sysfs has no DMI data",
        }
        return {f"host.{part}": why for part, why in lacking.items() if why}


_FACT_OF: dict[type[HardwareFault], str] = {
    AcsRedirects: "ACS",
    IommuTranslates: "IOMMU",
    LowMemlock: "memlock limit",
    GovernorSavesPower: "CPU governor",
}


def _facts(audit: HostAudit) -> dict[str, str]:
    """Returns the readable facts that like nodes should have in common."""
    redirects = _switch_ports_redirect(audit.devices)
    acs_is_known = redirects and None not in redirects
    facts = {
        "CPU": audit.cpu,
        "CPU governor": audit.governor,
        "memlock limit": "unlimited" if audit.memlock_bytes is None else text.size(audit.memlock_bytes),
        "ACS": ("on" if any(redirects) else "off") if acs_is_known else None,
        "IOMMU": ", ".join(sorted({device.iommu for device in audit.devices if device.iommu})),
    }
    return {name: value for name, value in facts.items() if value}


def _differences(audit: HostAudit, usual: _Usual, already_told: Set[str]) -> Iterator[HardwareFault]:
    """Yields a warning for each fact in which this host differs from most like nodes."""
    for name, found in _facts(audit).items():
        if found != usual.facts.get(name, found) and name not in already_told:
            yield OddHost(severity="warning", code=name, found=found, usual=usual.facts[name])
    if usual.memory_gib and audit.memory_gib and abs(audit.memory_gib / usual.memory_gib - 1) > _SAME_MEMORY:
        own, others = (text.size(gib * GIB) for gib in (audit.memory_gib, usual.memory_gib))
        yield OddHost(severity="warning", code="memory", found=own, usual=others)


def _switch_ports_redirect(devices: Sequence[PciDevice]) -> list[bool | None]:
    """Returns whether ACS is on at each switch port above these devices. At a root port it causes no detour."""
    return [link.redirects for device in devices for link in device.links[:-1]]


def _settings(checkup: Checkup, audit: HostAudit) -> Iterator[HardwareFault]:
    """Yields a warning for each setting that costs speed.

    ACS and the IOMMU count only on bare-metal x86: virtual machines need them, and so does Grace (NCCL's manual, and
    rdma-core's rdma_topo).
    """
    if checkup.on_cpu:
        return
    used = pci_links.in_use(checkup, audit)
    if audit.architecture == "x86_64" and not audit.is_virtual:
        if any(_switch_ports_redirect(used)):
            yield AcsRedirects(severity="warning")
        if any(device.role == "GPU" and str(device.iommu).startswith("DMA") for device in used):
            yield IommuTranslates(severity="warning")
    memlock = audit.memlock_bytes
    is_low = memlock is not None and memlock < _ENOUGH_MEMLOCK
    if is_low and checkup.machine(checkup.now).ports_in_use:
        yield LowMemlock(severity="warning", code=text.size(memlock or 0))
    if audit.governor not in (None, "performance"):
        yield GovernorSavesPower(severity="warning", code=audit.governor)


def _memory_errors(first: HostAudit, now: HostAudit) -> Iterator[HardwareFault]:
    """Yields EDAC's counts. An uncorrected error fails the node even if it is older than the run."""
    for kind, count in now.memory_errors.items():
        if count:
            rise = count - first.memory_errors.get(kind, count)
            fatal = kind == "uncorrected"
            yield MemoryErrors(severity="fail" if fatal else "warning", code=kind, count=rise or count, is_new=rise > 0)


def _speed(generation: int | None, width: int | None) -> str | None:
    return f"gen {generation or '?'} x{width}" if width else None


def _errors(links: Sequence[PciLink]) -> str | None:
    counted = [f"{link.address} {kind} {count}" for link in links for kind, count in link.errors.items() if count]
    return ", ".join(counted) or ("0" if any(link.errors for link in links) else None)


def _row(device: PciDevice) -> list[object]:
    own, *above = device.links
    return [
        next(iter(device.names), device.role),
        own.address,
        _speed(own.generation, own.width),
        _speed(own.max_generation, own.max_width),
        _speed(own.slot_generation, own.slot_width),
        ", ".join(f"{link.address} {_speed(link.generation, link.width) or 'unknown'}" for link in above) or None,
        _errors(device.links),
    ]
