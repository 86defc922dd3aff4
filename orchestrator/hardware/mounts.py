"""The file system that a folder is on."""

import re
from pathlib import Path
from typing import NamedTuple

from orchestrator.hardware import value_of

IN_MEMORY = frozenset({"tmpfs", "ramfs", "devtmpfs", "rootfs"})
LOCAL = IN_MEMORY | {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "overlay"}
"""Any other may be shared with other nodes."""


class Mount(NamedTuple):
    """A mounted file system. Its kind is its type as `mount` names it."""

    source: str
    kind: str


def mount_of(folder: Path, root: Path = Path("/")) -> Mount | None:
    found = {}
    for line in (value_of(root / "proc/self/mounts") or "").splitlines():
        source, point, kind, *_ = line.split(" ")
        # The kernel writes a space as \040. Of two mounts at one place, the later hides the earlier.
        found[Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), point))] = Mount(source, kind)
    real = folder.resolve()
    return next((found[above] for above in (real, *real.parents) if above in found), None)


def file_system(folder: Path, root: Path = Path("/")) -> str:
    mount = mount_of(folder, root)
    return mount.kind if mount else "unknown"
