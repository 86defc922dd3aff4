"""Xid and SXid errors in the kernel's log."""

import os
import re
from collections.abc import Iterable, Iterator

from orchestrator.core.fleet import KernelError
from orchestrator.hardware import Unreadable

_ERROR = re.compile(r"\b(S?Xid) \((?:PCI:)?([0-9a-fA-F]+):([0-9a-fA-F]+:[0-9a-fA-F]+)(?:\.\d)?\): (\d+),\s*(Fatal)?")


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
