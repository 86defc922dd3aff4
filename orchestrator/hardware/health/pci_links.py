"""The PCIe links of the NICs, and of the switches above NICs and GPUs, as sysfs reports them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import inf
from typing import Any

from orchestrator.hardware.health.source import Checkup, HardwareFault, most_common
from orchestrator.hardware.pci import gb_per_sec
from orchestrator.model.machine import HostAudit, PciDevice, PciLink
from orchestrator.model.severity import Severity


@dataclass(frozen=True, kw_only=True)
class _LinkFault(HardwareFault):
    """A fault of the link whose lower end is at `part`."""

    kind = "pcie"
    slows = ("pcie",)
    link: str
    """The link in words, by what is below it."""


class DegradedLink(_LinkFault):
    """A link has fewer lanes, or a lower generation, than it should. `code` says which."""

    expected_of = "host"
    action = "Reseat the card and its riser, then retest"
    remedy = "Reseat the card, its riser and its PCIe cables. Then test the node again."

    def describe(self) -> str:
        return f"{self.link} is {shortfall(self)}"


@dataclass(frozen=True, kw_only=True)
class LinkSlowerThanPort(_LinkFault):
    """A NIC's slot cannot carry what its ports can."""

    action = "Move the card to a faster slot"
    remedy = "Unless that was agreed, move the card to a faster slot."
    is_setting = True
    link_gbps: float
    port_gbps: float

    def describe(self) -> str:
        return f"{self.link} carries {self.link_gbps:.0f} Gb/s, less than its port's {self.port_gbps:g} Gb/s"


@dataclass(frozen=True, kw_only=True)
class BuiltNarrow(HardwareFault):
    """The machine is built with a slower link than its GPUs could use. `code` is that link."""

    kind = "pcie"
    is_setting = True
    action = "Compare the machine with the order"
    remedy = "The floors allow for it. Check that this is the machine that was ordered."

    def describe(self) -> str:
        rates = f"{self.value:g} GB/s where they could use {self.limit:g}"
        return f"the machine is built with {self.code} on the way to its GPUs: {rates}"


@dataclass(frozen=True, kw_only=True)
class AerErrors(_LinkFault):
    """PCIe's Advanced Error Reporting has counted errors of the severity in `code`."""

    action = "Reseat the card and its riser, then retest"
    remedy = "Reseat the card, its riser and its PCIe cables. Then test the node again."
    count: int
    is_new: bool

    @property
    def is_left_over(self) -> bool:
        return not self.is_new

    def describe(self) -> str:
        when = self.period.during if self.is_new else self.period.before
        return f"{self.link} counted {self.count:,} {self.code} errors (AER) {when}"


def shortfall(fault: HardwareFault) -> str:
    if fault.code == "width":
        return f"x{fault.value} of x{fault.limit}"
    return f"generation {fault.value} of {fault.limit}"


def usual_links(audits: Iterable[HostAudit]) -> dict[str, tuple[int, int]]:
    """The width and generation that most like nodes have at each address. Zero is unknown."""
    found = defaultdict(list)
    for audit in audits:
        for link in audit.links.values():
            found[link.address].append((link.width or 0, link.generation or 0))
    return {
        address: (most_common(width for width, _ in links), most_common(generation for _, generation in links))
        for address, links in found.items()
    }


def in_use(checkup: Checkup, audit: HostAudit) -> list[PciDevice]:
    """The tested GPUs, and the compute ports' NICs. Where the run uses no such port, the NIC of the node's address."""
    ports = checkup.machine(checkup.first_since_boot).ports_in_use
    names = {port.adapter for port in ports} | ({checkup.node.interface} if checkup.on_cpu or not ports else set())
    return [
        device
        for device in audit.devices
        if (checkup.is_tested(device.address) if device.role == "GPU" else names.intersection(device.names))
    ]


def judge(checkup: Checkup, audit: HostAudit, usual: Mapping[str, tuple[int, int]]) -> Iterator[HardwareFault]:
    used, earlier = in_use(checkup, audit), (checkup.first_since_boot.host or audit).links
    below: dict[str, list[PciDevice]] = defaultdict(list)
    for device in audit.devices:
        for link in device.links:
            below[link.address].append(device)
    used_ids = set(map(id, used))  # Comparing devices field by field is slow.
    known_to_nvml = {gpu.pci for gpu in checkup.now.gpus if gpu.pcie_width}
    for link in audit.links.values():
        users = [device for device in below[link.address] if id(device) in used_ids]
        about = _about(link, users or below[link.address], checkup.tested_addresses)
        severity: Severity = "fail" if users else "warning"
        if link.address not in known_to_nvml:
            yield from _degraded(link, below[link.address], usual.get(link.address), severity, about, checkup, audit)
        yield from _errors(link, earlier.get(link.address, link).errors, severity, about)
    for device in used:
        yield from _too_slow_for_its_port(device, checkup)


def _degraded(
    link: PciLink,
    below: list[PciDevice],
    usual: tuple[int, int] | None,
    severity: Severity,
    about: dict[str, Any],
    checkup: Checkup,
    audit: HostAudit,
) -> Iterator[HardwareFault]:
    """Yields a fault for a link's width, and one for its generation, where that is less than it should be."""
    idles = any(device.slows_when_idle or _is_a_gpus_own(link, device) for device in below)
    for code, found, expected in _shortfalls(link, usual or (0, 0), idles, audit.is_virtual):
        # Where like nodes have the same, and the ports lose nothing by it, the slot is likely wired so.
        is_harmless = (link.width, link.generation) == usual and _carries_its_ports(link, below, checkup)
        yield DegradedLink(
            severity="warning" if is_harmless else severity, code=code, value=found, limit=expected, **about
        )


def built_narrow(checkup: Checkup) -> Iterator[HardwareFault]:
    machine = checkup.machine(checkup.now)
    for device in () if checkup.on_cpu else checkup.node.devices:
        model = device.links
        link = machine.gpu_link(device) if model.c2c else machine.host_link(device)
        if link and model.pcie_generation and model.pcie_width:
            could = min(gb_per_sec(model.pcie_generation, model.pcie_width), device.peaks.get("host_gb_per_sec", inf))
            if link.gb_per_sec < could:
                yield BuiltNarrow(severity="warning", code=str(link), value=link.gb_per_sec, limit=could)


def _is_a_gpus_own(link: PciLink, device: PciDevice) -> bool:
    return device.role == "GPU" and link.address == device.address


def _shortfalls(
    link: PciLink, usual: tuple[int, int], idles: bool, is_virtual: bool = False
) -> Iterator[tuple[str, int, int]]:
    """Yields the name, value and expected value of a link's width and generation, where they are too low.

    Expected is the better of what the slot can do and what like nodes have, up to what the card can do. The generation
    of a link that `idles` is ignored, and so is a hypervisor's slot.
    """
    for code, found, of_card, of_slot, of_peers in (
        ("width", link.width, link.max_width, link.slot_width, usual[0]),
        ("generation", None if idles else link.generation, link.max_generation, link.slot_generation, usual[1]),
    ):
        if found and found < (expected := min(of_card or 0, max(0 if is_virtual else of_slot or 0, of_peers))):
            yield code, found, expected


def _errors(
    link: PciLink, before: Mapping[str, int], severity: Severity, about: dict[str, Any]
) -> Iterator[HardwareFault]:
    """Yields AER errors from during the run, and older fatal ones. Healthy links count others while they train."""
    for kind, count in link.errors.items():
        if (rise := count - before.get(kind, count)) > 0:
            grave = "warning" if kind == "correctable" else severity
            yield AerErrors(severity=grave, code=kind, count=rise, is_new=True, **about)
        elif count and kind == "fatal":
            yield AerErrors(severity="warning", code=kind, count=count, is_new=False, **about)


def _carries_its_ports(link: PciLink, below: list[PciDevice], checkup: Checkup) -> bool:
    gbps = sum(port.gbps for port in checkup.now.ports for device in below if port.adapter in device.names)
    has_only_nics = all(device.role == "NIC" for device in below)
    return has_only_nics and 0 < gbps <= 8 * gb_per_sec(link.generation or 1, link.width or 0)


def _too_slow_for_its_port(device: PciDevice, checkup: Checkup) -> Iterator[HardwareFault]:
    link = device.links[0]
    rate = max((port.gbps for port in checkup.now.ports if port.adapter in device.names), default=0)
    is_full = not any(_shortfalls(link, (0, 0), idles=False))
    if is_full and link.generation and link.width and (gbps := 8 * gb_per_sec(link.generation, link.width)) < rate:
        yield LinkSlowerThanPort(severity="warning", link_gbps=gbps, port_gbps=rate, **_about(link, [device], {}))


def name_of(device: PciDevice) -> str:
    return next(iter(device.names), f"the {device.role} at {device.address}")


def _about(link: PciLink, below: list[PciDevice], tested: Mapping[str, int]) -> dict[str, Any]:
    """Returns the fields that say where a fault is. A link above a GPU can slow any job, so it names no adapters."""
    gpus = [device for device in below if device.role == "GPU"]
    if link.address == below[0].address:
        words = f"the PCIe link of {name_of(below[0])}" if gpus else f"{name_of(below[0])}'s PCIe link"
    else:
        words = f"the PCIe link of the switch at {link.address}, above {' and '.join(map(name_of, below))},"
    return {
        "part": link.address,
        "link": words,
        "device": tested.get(gpus[0].address) if len(gpus) == 1 else None,
        "adapters": () if gpus else tuple(name for device in below for name in device.names),
    }
