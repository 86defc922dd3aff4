"""What NVIDIA's kernel driver tells of the GPUs that NVML does not list."""

import errno
import os
import re
from collections.abc import Collection
from pathlib import Path

from orchestrator.hardware import value_of
from orchestrator.model.health import GpuAccess

# A container lacks the device file, and a cgroup or the file's mode forbids opening it.
_WITHHELD = (errno.ENOENT, errno.EPERM, errno.EACCES)


def unlisted_gpus(root: Path, listed: Collection[str | None]) -> dict[str, GpuAccess]:
    """Returns our access to each GPU that NVML does not list, by PCI address. A container may hide some."""
    found: dict[str, GpuAccess] = {}
    for folder in sorted((root / "proc/driver/nvidia/gpus").glob("*")):
        information = "" if folder.name in listed else value_of(folder / "information") or ""
        if not (minor := re.search(r"Device Minor:\s*(\d+)", information)):
            continue
        if _may_open(root / f"dev/nvidia{minor[1]}"):
            found[folder.name] = "permitted"
        else:
            # The driver writes question marks for this version until it has started the GPU.
            found[folder.name] = "running" if re.search(r"Video BIOS:\s*[0-9a-fA-F]{2}\.", information) else "withheld"
    return found


def _may_open(path: Path) -> bool:
    """False only if access is withheld. Any other error is the driver's, like the EIO of a GPU that does not start."""
    try:
        os.close(os.open(path, os.O_RDONLY))
    except OSError as error:
        return error.errno not in _WITHHELD
    return True
