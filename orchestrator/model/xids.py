"""Which Xids and SXids are faults of the hardware, wherever they are read."""

import re

_FATAL = {
    *(48, 74, 79, 119, 120),  # NVIDIA's DCGM, Azure's azurehpc-health-checks, Meta's GCM and gpud agree on these.
    *(64, 95, 140),  # DCGM.
    *(46, 62, 109, 110, 136, 143, 155, 156, 158),  # NVIDIA's Xid catalogue asks for a GPU reset.
}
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
