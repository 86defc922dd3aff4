"""Xid and SXid errors in the kernel's log."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestrator.core.fleet import NodeInfo
from orchestrator.core.health import Health, KernelError
from orchestrator.core.text import plural
from orchestrator.hardware import Unreadable
from orchestrator.hardware.health.source import Checkup, Display, HardwareFault, Source

# docs/health.md gives the sources for these.
FATAL_XIDS = {46, 48, 62, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158}
_NVLINK_XIDS, _RECOVERY_XID, _OFF_THE_BUS_XID = range(144, 151), 154, 79
_ADDRESS = r"([0-9a-fA-F]+):([0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.\d)?"
_ERROR = re.compile(rf"\b(S?Xid) \((?:PCI:)?{_ADDRESS}\): (\d+),")
_GPU = re.compile(rf"NVRM: (?:The NVIDIA )?GPU (?:at )?{_ADDRESS}")


@dataclass(frozen=True, kw_only=True)
class LoggedError(HardwareFault):
    """An Xid of a GPU, an SXid of an NVSwitch, or a GPU that has left the bus. `part` is its PCI address."""

    kind = "xid"
    error: KernelError
    is_new: bool

    @property
    def is_left_over(self) -> bool:
        return not self.is_new

    def describe(self) -> str:
        when = "during" if self.is_new else "before"
        if self.error.kind == "off_bus":
            return f"the GPU at {self.part} fell off the bus {when} the run"
        return f"{self.error.kind} {self.code} at {self.part} {when} the run: {self.error.last_line}"

    def in_short(self) -> str:
        if self.error.kind == "off_bus":
            return "fell off the bus"
        is_off_the_bus = (self.error.kind, self.code) == ("Xid", _OFF_THE_BUS_XID)
        return f"{self.error.kind} {self.code}" + ", fell off the bus" * is_off_the_bus


class KernelLogSource(Source):
    """What NVIDIA's drivers have written to the kernel's log since the machine started."""

    def read(self, root: Path) -> Health:
        return Health(kernel_errors=read(str(root / "dev/kmsg")))

    def judge(self, checkup: Checkup) -> Iterator[HardwareFault]:
        """Only a fatal error that came during the run fails the node. An older one may have been mended."""
        if checkup.on_cpu:
            return
        before = checkup.first_since_boot
        old = {(error.pci, error.last_line) for error in before.kernel_errors}
        for error in checkup.now.kernel_errors:
            is_new = (error.pci, error.last_line) not in old and "kernel_log" not in before.not_checked
            is_ours = error.kind == "SXid" or checkup.is_tested(error.pci)
            yield LoggedError(
                severity="fail" if is_new and is_ours and _is_fatal(error) else "warning",
                device=checkup.tested_addresses.get(error.pci),
                part=error.pci,
                code=error.code,
                error=error,
                is_new=is_new,
            )

    def display(self, first: Health, last: Health) -> Display:
        return Display(
            summary=plural(sum(error.count for error in last.kernel_errors), "Xid or SXid line"),
            log=[f"{error.count} x {error.last_line}" for error in last.kernel_errors],
        )

    def gaps(self, node: NodeInfo, snapshot: Health) -> Mapping[str, str]:
        return {"kernel_log": "only the errors of NVIDIA's drivers are read"} if node.has_amd_gpus else {}


def _is_fatal(error: KernelError) -> bool:
    """The line is read again, since older records mark only SXids."""
    by_code = error.kind == "off_bus" or (error.kind == "Xid" and error.code in FATAL_XIDS)
    return by_code or error.marked_fatal or _says_fatal(error.kind, error.code, error.last_line)


def _says_fatal(kind: str, code: int, line: str) -> bool:
    if kind == "Xid" and code == _RECOVERY_XID:
        return bool(re.search(r" to 0x\w+ \([^)]*(Reset|Reboot)", line))
    return (kind == "SXid" or code in _NVLINK_XIDS) and bool(re.search(r"[ ,]Fatal\b", line))


def parse(lines: Iterable[str]) -> list[KernelError]:
    """A code's fatal lines are kept apart from its others, so that neither hides the other's age."""
    found: dict[tuple[str, int, str, bool], KernelError] = {}
    for kind, code, pci, line in _errors(lines):
        key = kind, code, pci, _says_fatal(kind, code, line)
        count = found[key].count + 1 if key in found else 1
        last_line = line.strip()[:400]
        found[key] = KernelError(kind=kind, code=code, pci=pci, marked_fatal=key[3], count=count, last_line=last_line)
    return list(found.values())


def _errors(lines: Iterable[str]) -> Iterator[tuple[Literal["Xid", "SXid", "off_bus"], int, str, str]]:
    """The driver names a GPU that has left the bus on that line, or two lines earlier."""
    gpu = None
    for line in lines:
        if match := _ERROR.search(line):
            yield "Xid" if match[1] == "Xid" else "SXid", int(match[4]), _address(match[2], match[3]), line
            continue
        gpu = _GPU.search(line) or gpu
        if gpu and "NVRM" in line and "fallen off the bus" in line:
            yield "off_bus", _OFF_THE_BUS_XID, _address(gpu[1], gpu[2]), line


def _address(domain: str, device: str) -> str:
    return f"{int(domain, 16):04x}:{device.lower()}.0"


def read(path: str) -> list[KernelError]:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            lines = b"".join(_records(descriptor)).decode(errors="replace").splitlines()
        finally:
            os.close(descriptor)
    except OSError as error:
        raise Unreadable(f"{path}: {error.strerror}") from None
    if not lines:
        raise Unreadable(f"{path} is empty, as it is in some containers")
    return parse(lines)


def _records(descriptor: int) -> Iterator[bytes]:
    while True:
        try:
            record = os.read(descriptor, 8192)
        except BrokenPipeError:
            continue  # The ring buffer overtook us; the next read starts at its oldest record.
        except BlockingIOError:
            return
        if not record:
            return
        yield record
