"""Finds the lines of the kernel's log that tell of faulty hardware.

The lines are those of NVIDIA's open kernel modules, and of Linux's amdgpu, mlx5, APEI, EDAC and AER code.
"""

import re
from collections.abc import Iterable

from orchestrator.model.health import OFF_THE_BUS_XID, KernelError, KernelErrorKind
from orchestrator.model.xids import says_fatal

_ADDRESS = r"(?P<domain>[0-9a-fA-F]+):(?P<device>[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.(?P<function>\d))?"
# Under MIG the address is followed by the instance, like ` GPU-I:05`.
_XID = re.compile(rf"\b(?P<kind>S?Xid) \((?:PCI:)?{_ADDRESS}(?: [^)]*)?\): (?P<code>\d+),")
_GPU = re.compile(rf"NVRM: (?:The NVIDIA )?GPU (?:at )?{_ADDRESS}")
_AMDGPU = rf"\bamdgpu {_ADDRESS}: .*"
_LINES: dict[KernelErrorKind, str] = {
    "gpu_start": rf"NVRM: GPU {_ADDRESS}: (RmInitAdapter|rm_init_adapter) failed",
    # The driver also lists each die's total, which may be old or zero.
    "gpu_uncorrectable": _AMDGPU
    + r"([1-9]\d* (new )?uncorrectable hardware errors detected in (?!total)|[Uu]ncorrectable hardware error ?\()",
    "gpu_bad_pages": _AMDGPU + r"(bad pages.* reaches threshold|RAS records: ?\d+ exceed threshold)",
    "gpu_reset": _AMDGPU + "GPU reset begin",
    "gpu_hang": _AMDGPU + r"GPU [Hh]ang\b",
    "nic_firmware": rf"\bmlx5_core {_ADDRESS}: .*(health compromised|unrecoverable hardware error"
    r"|Fatal error \d+ detected|timeout\. Will cause a leak of a command resource)",
    "host_memory": r"Memory failure: 0x\w+: recovery action for|Uncorrected hardware memory error|EDAC MC\d+: \d+ UE ",
    "machine_check": r"\[Hardware Error\]: (Uncorrected, software|CPU \d+: Machine Check Exception)",
    "pcie": rf" {_ADDRESS}: (AER: )?PCIe Bus Error: severity=Uncorrect",
}
# The firmware's report (APEI) takes many lines, and gives a severity before each section. One that has no number
# in braces is from before the machine started.
_REPORT = r"\{\d+\}\[Hardware Error\]: +"
_SEVERITY = re.compile(_REPORT + r"(?:event severity|Error \d+, type): (\w+)")
_SECTIONS: dict[KernelErrorKind, str] = {
    "host_memory": _REPORT + "section_type: memory error",
    "machine_check": _REPORT + "section_type: .*processor error",
    "pcie": _REPORT + f"device_id: {_ADDRESS}",
}
# Each line above has one of these words. Few others do, and trying every pattern on them takes ten times as long.
_OF_INTEREST = re.compile("Xid|NVRM|amdgpu|mlx5_core|Memory failure|memory error|EDAC|Hardware Error|PCIe Bus Error")
_OF_ANY_LINE = [(kind, re.compile(pattern)) for kind, pattern in _LINES.items()]
_OF_A_REPORT = [(kind, re.compile(pattern)) for kind, pattern in _SECTIONS.items()]


class ErrorTally:
    """Takes the log line by line, and counts each kind of error for each device."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, int, str, bool], KernelError] = {}
        self._last_gpu: str | None = None
        self._report_is_uncorrected = False

    @property
    def errors(self) -> list[KernelError]:
        return list(self._found.values())

    def add(self, line: str) -> None:
        """Counts a line. A code's fatal lines are counted apart from its others, so each keeps its own last line."""
        if not (error := self._classify(line)):
            return
        kind, code, pci = error
        key = kind, code, pci, says_fatal(kind, code, line)
        count = self._found[key].count + 1 if key in self._found else 1
        self._found[key] = KernelError(
            kind=kind, code=code, pci=pci, marked_fatal=key[3], count=count, last_line=line.strip()[:400]
        )

    def _classify(self, line: str) -> tuple[KernelErrorKind, int, str] | None:
        if not _OF_INTEREST.search(line):
            return None
        if xid := _XID.search(line):
            return "Xid" if xid["kind"] == "Xid" else "SXid", int(xid["code"]), _address(xid)
        # The driver names a GPU that has left the bus on that line, or two lines earlier.
        if gpu := _GPU.search(line):
            self._last_gpu = _address(gpu)
        if self._last_gpu and "NVRM" in line and "fallen off the bus" in line:
            return "off_bus", OFF_THE_BUS_XID, self._last_gpu
        if severity := _SEVERITY.search(line):
            self._report_is_uncorrected = severity[1] in ("recoverable", "fatal")
        for kind, pattern in _OF_ANY_LINE + _OF_A_REPORT if self._report_is_uncorrected else _OF_ANY_LINE:
            if match := pattern.search(line):
                return kind, 0, _address(match) if "domain" in pattern.groupindex else ""
        return None


def parse(lines: Iterable[str]) -> list[KernelError]:
    tally = ErrorTally()
    for line in lines:
        tally.add(line)
    return tally.errors


def _address(match: re.Match[str]) -> str:
    return f"{int(match['domain'], 16):04x}:{match['device'].lower()}.{match['function'] or 0}"
