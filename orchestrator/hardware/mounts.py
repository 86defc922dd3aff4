"""Which kind of file system a folder is on."""

import re
from pathlib import Path

from orchestrator.hardware import value_of

IN_MEMORY = frozenset({"tmpfs", "ramfs", "devtmpfs", "rootfs"})
LOCAL = IN_MEMORY | {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "overlay"}
"""Any other may be shared with other nodes."""


def file_system(folder: Path, root: Path = Path("/")) -> str:
    """Its type as `mount` names it, or "unknown"."""
    kinds = {}
    for line in (value_of(root / "proc/self/mounts") or "").splitlines():
        _, point, kind, *_ = line.split(" ")
        # The kernel writes a space as \040. Of two mounts at one place, the later hides the earlier.
        kinds[Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), point))] = kind
    real = folder.resolve()
    return next((kinds[above] for above in (real, *real.parents) if above in kinds), "unknown")
