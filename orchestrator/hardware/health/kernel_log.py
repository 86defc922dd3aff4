"""Xid and SXid errors in the kernel's log."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from orchestrator.core.health import Health, KernelError
from orchestrator.core.text import plural
from orchestrator.hardware import Unreadable
from orchestrator.hardware.health.source import Checkup, Display, HardwareFault, Source

# docs/verdicts.md gives the sources for these.
FATAL_XIDS = {48, 64, 74, 79, 95, 119, 120, 140}
_ERROR = re.compile(r"\b(S?Xid) \((?:PCI:)?([0-9a-fA-F]+):([0-9a-fA-F]+:[0-9a-fA-F]+)(?:\.\d)?\): (\d+),\s*(Fatal)?")


@dataclass(frozen=True, kw_only=True)
class LoggedError(HardwareFault):
    """An Xid of a GPU, or an SXid of an NVSwitch. `part` is its PCI address."""

    kind = "xid"
    error: KernelError
    is_new: bool

    def describe(self) -> str:
        when = "during" if self.is_new else "before"
        return f"{self.error.kind} {self.code} at {self.part} {when} the run: {self.error.last_line}"


class KernelLogSource(Source):
    """What NVIDIA's drivers have written to the kernel's log since the machine started."""

    def read(self) -> Health:
        return Health(kernel_errors=read())

    def judge(self, checkup: Checkup) -> Iterator[HardwareFault]:
        """Only a fatal error that came during the run fails the node. An older one may have been mended."""
        if checkup.on_cpu:
            return
        before = checkup.first_since_boot
        old = {error.last_line for error in before.kernel_errors}
        ours = {device.pci: device.index for device in checkup.node.devices}
        for error in checkup.now.kernel_errors:
            is_new = error.last_line not in old and "kernel_log" not in before.not_checked
            fatal = error.marked_fatal if error.kind == "SXid" else error.code in FATAL_XIDS and error.pci in ours
            yield LoggedError(
                severity="fail" if fatal and is_new else "warning",
                device=ours.get(error.pci),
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


def parse(lines: Iterable[str]) -> list[KernelError]:
    found: dict[tuple[str, int, str], KernelError] = {}
    for line in lines:
        if match := _ERROR.search(line):
            kind, code, pci = match[1], int(match[4]), f"{int(match[2], 16):04x}:{match[3].lower()}.0"
            before = found.get((kind, code, pci))
            found[kind, code, pci] = KernelError(
                kind="Xid" if kind == "Xid" else "SXid",
                code=code,
                pci=pci,
                marked_fatal=bool(match[5] or (before and before.marked_fatal)),
                count=before.count + 1 if before else 1,
                last_line=line.strip()[:400],
            )
    return list(found.values())


def read(path: str = "/dev/kmsg") -> list[KernelError]:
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
