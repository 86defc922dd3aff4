"""The errors in the kernel's log, and the Xids that NVML delivers without it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from orchestrator.hardware.health import pci_links
from orchestrator.hardware.health.source import Checkup, Display, HardwareFault, Source
from orchestrator.hardware.kmsg import read
from orchestrator.model import xids
from orchestrator.model.health import Health, KernelError, KernelErrorKind
from orchestrator.model.machine import PciDevice
from orchestrator.model.severity import Severity
from orchestrator.util.text import plural


@dataclass(frozen=True, kw_only=True)
class _Logged(HardwareFault):
    """An error in the log. `part` is the PCI address that it names, and `code` its number or else its gist."""

    error: KernelError
    is_new: bool

    @property
    def is_left_over(self) -> bool:
        return not self.is_new

    @property
    def when(self) -> str:
        return self.period.during if self.is_new else self.period.before

    def describe(self) -> str:
        return f"{self.in_short()}{f' at {self.part}' if self.part else ''} {self.when}: {self.error.last_line}"

    def in_short(self) -> str:
        return str(self.code)


class LoggedError(_Logged):
    """An Xid of a GPU, an SXid of an NVSwitch, or a GPU that has left the bus."""

    kind = "xid"
    action = "Power-cycle, retest; if it recurs, replace the GPU"
    remedy = (
        "Power-cycle the node and test it again. If the error returns, replace the GPU or NVSwitch at that address."
    )

    def describe(self) -> str:
        if self.error.kind == "off_bus":
            return f"the GPU at {self.part} fell off the bus {self.when}"
        return f"{self.error.kind} {self.code} at {self.part} {self.when}: {self.error.last_line}"

    def in_short(self) -> str:
        if self.error.kind == "off_bus":
            return "fell off the bus"
        return f"{self.error.kind} {self.code}" + ", fell off the bus" * self.error.is_off_the_bus

    def what_to_do(self) -> str:
        if self.severity == "warning":
            return "Retest it if this error comes again"
        return "Power-cycle, retest; if it recurs, replace the board" if self.error.kind == "SXid" else self.action


class GpuStopped(_Logged):
    """A GPU did not start, hung, or was reset by its driver."""

    kind = "gpu_lost"
    action = "Power-cycle, retest; if it recurs, replace the GPU"
    remedy = "Power-cycle the node and test it again. If it happens again, replace the GPU."


class GpuMemoryError(_Logged):
    """An AMD GPU had an error that it could not correct, or has retired too many pages."""

    kind = "ecc"
    action = "Reset the GPU, retest; if it recurs, replace it"
    remedy = "Reset the GPU and test it again. If it has such errors again, replace it."


class NicFirmwareHung(_Logged):
    """A NIC's firmware stopped answering its driver. Its ports may still read as active."""

    kind = "infiniband"
    slows = ("network",)
    action = "Power-cycle, retest; if it recurs, replace the NIC"
    remedy = "Power-cycle the node and test it again. If it happens again, replace the NIC."


class HostError(_Logged):
    """The host's memory or a CPU had an error that was not corrected."""

    kind = "host_memory"
    action = "Replace the DIMM or CPU that the BMC's log names"
    remedy = "Find the memory module or CPU in the BMC's event log, and replace it."


class PcieError(_Logged):
    """An uncorrectable PCIe error, on a link whose AER counters do not show it."""

    kind = "pcie"
    action = "Reseat the card and its riser, then retest"
    remedy = "Reseat the card, its riser and its PCIe cables. Then test the node again."


@dataclass(frozen=True, kw_only=True)
class RecordsLost(HardwareFault):
    """The kernel overwrote records before they were read. `code` is the number of the last one read before them."""

    kind = "not_checked"
    action = "Stop what floods the kernel log, then retest"
    remedy = "Find what floods the log, or boot with a larger log_buf_len. Then test the node again."
    count: int
    while_paused: bool

    def describe(self) -> str:
        when = "before the run was resumed" if self.while_paused else self.period.during
        return f"the kernel log wrapped {when}: {self.count:,} of its records were lost, with any errors in them"

    def in_short(self) -> str:
        return "the kernel log wrapped"


_FAULTS: dict[KernelErrorKind, tuple[type[_Logged], str]] = {
    "gpu_start": (GpuStopped, "the driver could not start the GPU"),
    "gpu_reset": (GpuStopped, "the driver reset the GPU"),
    "gpu_hang": (GpuStopped, "the GPU hung"),
    "gpu_uncorrectable": (GpuMemoryError, "an uncorrectable error in the GPU"),
    "gpu_bad_pages": (GpuMemoryError, "too many bad pages in the GPU"),
    "nic_firmware": (NicFirmwareHung, "the firmware hung in the NIC"),
    "host_memory": (HostError, "an uncorrected memory error"),
    "machine_check": (HostError, "an uncorrected machine check"),
    "pcie": (PcieError, "an uncorrectable PCIe error"),
}


class KernelLogSource(Source):
    """What the kernel and the drivers of GPUs and NICs have logged since the machine started."""

    def read(self, root: Path) -> Health:
        return read(str(root / "dev/kmsg"))

    def judge(self, checkup: Checkup) -> Iterator[HardwareFault]:
        for error, is_new in _errors(checkup):
            fault, gist = _FAULTS.get(error.kind, (LoggedError, None))
            # A run on CPUs is often on a shared machine, so its GPUs' errors and all older errors are ignored.
            if checkup.on_cpu and not (is_new and fault in (NicFirmwareHung, HostError, PcieError)):
                continue
            if not _is_counted_in_sysfs(error, checkup.now):
                yield fault(
                    severity=_severity(error, is_new, checkup),
                    device=checkup.tested_addresses.get(error.pci),
                    part=error.pci or None,
                    code=gist or error.code,
                    adapters=tuple(name for nic in _nics_at(error.pci, checkup) for name in nic.names),
                    error=error,
                    is_new=is_new,
                )
        severity: Severity = "warning" if checkup.on_cpu else "inconclusive"
        yield from _lost_records(checkup.first_since_resume, checkup.now, severity, while_paused=False)
        if checkup.before_pause and checkup.before_pause.boot_id == checkup.now.boot_id:
            yield from _lost_records(checkup.before_pause, checkup.now, "warning", while_paused=True)

    def display(self, first: Health, last: Health) -> Display:
        return Display(
            summary=plural(sum(error.count for error in last.kernel_errors if error.is_xid), "Xid or SXid line"),
            log=[f"{error.count} x {error.last_line}" for error in (*last.kernel_errors, *last.xid_events)],
        )


def _errors(checkup: Checkup) -> Iterator[tuple[KernelError, bool]]:
    """Yields each error, and whether it came during the run. An NVML event is dropped if the log has the same Xid."""
    before = checkup.first_since_boot
    old = {(error.pci, error.last_line) for error in before.kernel_errors}
    new_xids = set()
    for error in checkup.now.kernel_errors:
        is_new = (error.pci, error.last_line) not in old and "kernel_log" not in before.not_checked
        if is_new and error.is_xid:
            new_xids.add((error.pci, error.code))
        yield error, is_new
    yield from ((event, True) for event in checkup.now.xid_events if (event.pci, event.code) not in new_xids)


def _severity(error: KernelError, is_new: bool, checkup: Checkup) -> Severity:
    if _fails(error, is_new, checkup):
        return "fail"
    # An event has only the code, and for these it is the log's line that says whether the error is fatal.
    is_unread = error.code in xids.TOLD_BY_THEIR_LINE and error in checkup.now.xid_events
    return "inconclusive" if is_unread and checkup.is_tested(error.pci) else "warning"


def _fails(error: KernelError, is_new: bool, checkup: Checkup) -> bool:
    """Whether an error fails the node. Of those before the run, only faults that no reset can mend do."""
    if error.kind == "host_memory" or (error.kind == "gpu_bad_pages" and checkup.is_tested(error.pci)):
        return True
    if not is_new:
        return False
    if error.kind == "machine_check":
        return True
    if error.kind == "nic_firmware":
        return any(nic in _in_use(checkup) for nic in _nics_at(error.pci, checkup))
    if error.kind == "pcie":
        return any(link.ends_at(error.pci) for device in _in_use(checkup) for link in device.links)
    return (error.kind == "SXid" or checkup.is_tested(error.pci)) and _is_fatal(error)


def _is_fatal(error: KernelError) -> bool:
    """The table of Xids decides, unless the line itself is marked as fatal."""
    if error.kind not in ("Xid", "SXid"):
        return True
    return error.marked_fatal or xids.is_fatal(error.kind, error.code, error.last_line)


def _is_counted_in_sysfs(error: KernelError, now: Health) -> bool:
    """Whether sysfs counts this error too, so that the host's audit reports it."""
    if now.host and error.kind == "host_memory":
        return bool(now.host.memory_errors.get("uncorrected"))
    if now.host and error.kind == "pcie":
        links = (link for link in now.host.links.values() if link.ends_at(error.pci))
        return any(link.errors.get("nonfatal") or link.errors.get("fatal") for link in links)
    return False


def _in_use(checkup: Checkup) -> list[PciDevice]:
    """Returns the devices that were in use at the start, since a NIC that has hung may lose its names."""
    audit = checkup.first_since_boot.host
    return pci_links.in_use(checkup, audit) if audit else []


def _nics_at(address: str, checkup: Checkup) -> list[PciDevice]:
    """Returns every function of the card at this address, since they share its firmware."""
    audit, card = checkup.first_since_boot.host, address.partition(".")[0]
    devices = audit.devices if audit else []
    return [device for device in devices if device.role == "NIC" and device.address.partition(".")[0] == card]


def _lost_records(before: Health, now: Health, severity: Severity, *, while_paused: bool) -> Iterator[HardwareFault]:
    if not (before.kernel_records and now.kernel_records):
        return
    start, end = before.kernel_records[-1][1], now.kernel_records[-1][1]
    seen = sum(last - max(first - 1, start) for first, last in now.kernel_records if last > start)
    if (lost := end - start - seen) > 0:
        yield RecordsLost(severity=severity, code=start, count=lost, while_paused=while_paused)
