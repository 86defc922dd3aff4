"""AMD's Instinct GPUs, as the amdgpu driver shows them in sysfs. This needs neither ROCm nor root."""

import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from orchestrator.hardware import value_of
from orchestrator.hardware.pci import driver_of, pci_id, read_generation, read_width
from orchestrator.model.amd import BadPages

# Before MI300 they have the PCI class of a display controller, so only their ids tell them from Radeons.
_MI100_AND_MI200 = ("1002:738", "1002:740")
_ACCELERATOR = "0x12"
_AMD_VENDORS = ("0x1002", "0x1022")
# Any process that starts ROCm takes a little memory on every GPU. A count beyond any GPU's size has wrapped.
_BYTES_OF_A_USER = range(2**28, 2**42)


def instinct_gpus(root: Path) -> list[Path]:
    """Returns their PCI folders, in PCI order, without those that another driver such as vfio-pci holds."""
    folders = sorted((root / "sys/bus/pci/devices").glob("*"))
    return [folder for folder in folders if _is_instinct(folder) and driver_of(folder) in (None, "amdgpu")]


def _is_instinct(folder: Path) -> bool:
    model, kind = pci_id(folder) or "", value_of(folder / "class") or ""
    return model.startswith(_MI100_AND_MI200) or (model.startswith("1002:") and kind.startswith(_ACCELERATOR))


def may_open(folder: Path, root: Path) -> bool:
    """Whether this process may use the GPU. A container, or Slurm's cgroup, shows it in sysfs either way."""
    for node in folder.glob("drm/renderD*"):
        try:
            os.close(os.open(root / "dev/dri" / node.name, os.O_RDWR))
        except OSError:
            return False
        return True
    return False


def uuids(folders: list[Path]) -> dict[str, str]:
    """Maps PCI addresses to UUIDs, for GPUs with a unique id. In a guest it may be missing, or a placeholder."""
    ids = {folder.name: (value_of(folder / "unique_id") or "").lower().zfill(16) for folder in folders}
    uses = Counter(ids.values())
    return {
        address: f"GPU-{unique_id}"
        for address, unique_id in ids.items()
        if uses[unique_id] == 1 and len(set(unique_id)) > 1
    }


def number(path: Path) -> int | None:
    text = value_of(path) or ""
    return int(text) if text.isdigit() else None


def error_counts(folder: Path) -> dict[str, dict[str, int]]:
    """Returns each block's counts: `ue` (uncorrected), `ce` (corrected) and `de` (deferred)."""
    blocks = {}
    for path in (*sorted(folder.glob("ras/aca_*")), *sorted(folder.glob("ras/*_err_count"))):
        if counts := re.findall(r"^(ue|ce|de): (\d+)", value_of(path) or "", re.M):
            block = path.name.removeprefix("aca_").removesuffix("_err_count")
            blocks[block] = {kind: int(count) for kind, count in counts}
    return blocks


def bad_pages(folder: Path) -> BadPages | None:
    """Counts the bad pages by the letter that ends each line: retired, pending or failed."""
    if (text := value_of(folder / "ras/gpu_vram_bad_pages")) is None:
        return None
    letters = Counter(line.split()[-1] for line in text.splitlines() if line.strip())
    return BadPages(retired=letters["R"], pending=letters["P"], failed=letters["F"])


def pcie_link(folder: Path) -> dict[str, Any]:
    """Returns GpuHealth's PCIe fields. The GPU sits behind a switch of its own, so the slower of both links counts."""
    switch = folder.resolve().parents[1]
    is_its_own = value_of(switch / "vendor") in _AMD_VENDORS and (switch.parent / "vendor").exists()
    ends = [folder, switch] if is_its_own else [folder]

    def least(read: Callable[[Path], int | None], name: str) -> int | None:
        return min(filter(None, (read(end / name) for end in ends)), default=None)

    return {
        "pcie_width": least(read_width, "current_link_width"),
        "pcie_max_width": least(read_width, "max_link_width"),
        "pcie_generation": least(read_generation, "current_link_speed"),
        "pcie_max_generation": least(read_generation, "max_link_speed"),
        "pcie_replays": number(folder / "pcie_replay_count"),
    }


def processes(address: str, root: Path) -> int | None:
    """Counts the processes that hold real memory on this GPU, according to KFD, the driver's compute side."""
    kfd = root / "sys/class/kfd/kfd"
    for node in kfd.glob("topology/nodes/*"):
        if _address_of(node) == address:
            held = (number(path) or 0 for path in kfd.glob(f"proc/*/vram_{value_of(node / 'gpu_id')}"))
            return sum(size in _BYTES_OF_A_USER for size in held)
    return None


def _address_of(node: Path) -> str:
    properties = dict(re.findall(r"^(\w+) (\d+)$", value_of(node / "properties") or "", re.M))
    bus, slot = divmod(int(properties.get("location_id", 0)), 256)
    return f"{int(properties.get('domain', 0)):04x}:{bus:02x}:{slot >> 3:02x}.{slot & 7}"
