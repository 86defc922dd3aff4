"""Which Xids and SXids are faults of the hardware, wherever they are read. docs/health.md gives the sources."""

import re

_FATAL = {46, 48, 62, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158}
_OF_NVLINK, _OF_RECOVERY = range(144, 151), 154
TOLD_BY_THEIR_LINE = (*_OF_NVLINK, _OF_RECOVERY)


def is_fatal(kind: str, code: int, line: str = "") -> bool:
    """`kind` is Xid or SXid. Those that are not fatal come from an application, or need no repair."""
    return (kind == "Xid" and code in _FATAL) or says_fatal(kind, code, line)


def says_fatal(kind: str, code: int, line: str) -> bool:
    """Whether the kernel's line calls it fatal, for the Xids and SXids whose code alone does not tell."""
    if kind == "Xid" and code == _OF_RECOVERY:
        return bool(re.search(r" to 0x\w+ \([^)]*(Reset|Reboot)", line))
    return (kind == "SXid" or code in _OF_NVLINK) and bool(re.search(r"[ ,]Fatal\b", line))
