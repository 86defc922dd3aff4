"""The GPUs and NICs on the PCI bus, and the links that lead to them, from sysfs."""

import re
import struct
from pathlib import Path
from typing import Literal

from orchestrator.hardware import value_of
from orchestrator.model.machine import PciDevice, PciLink

_GIGATRANSFERS = {1: 2.5, 2: 5.0, 3: 8.0, 4: 16.0, 5: 32.0, 6: 64.0, 7: 128.0}
_WIDTHS = ("1", "2", "4", "8", "12", "16", "32")
_NVIDIA, _AMD = "0x10de", "0x1002"
_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
# From Linux's pci_regs.h: ACS's id, and its bits for redirecting requests and completions.
_FIRST_EXTENDED_CAPABILITY, _ACS, _ACS_REDIRECTS = 0x100, 0x0D, 0x04 | 0x08
_CONFIG_BYTES = 4096


def gb_per_sec(generation: int, width: int) -> float:
    """What a link carries one way, after its line code."""
    payload = 8 / 10 if generation <= 2 else 128 / 130 if generation <= 5 else 242 / 256
    return round(_GIGATRANSFERS[generation] * payload * width / 8, 1)


def read_devices(folder: Path) -> list[PciDevice]:
    """Reads every GPU and NIC in `folder`, which is sysfs's bus/pci/devices."""
    return [_device(path.resolve(), role) for path in sorted(folder.glob("*")) if (role := _role(path))]


def physical_function(device: Path) -> Path:
    """The folder of the card that a virtual function belongs to, or else the device's own."""
    return (device / "physfn" if (device / "physfn").exists() else device).resolve()


def pci_id(device: Path) -> str | None:
    vendor, model = value_of(device / "vendor"), value_of(device / "device")
    return f"{vendor[2:]}:{model[2:]}" if vendor and model else None


def driver_of(device: Path) -> str | None:
    link = device / "driver"
    return link.readlink().name if link.is_symlink() else None


def _role(path: Path) -> Literal["GPU", "NIC"] | None:
    kind = value_of(path / "class") or ""
    if kind.startswith(("0x02", "0x0c06")):
        return "NIC"
    return "GPU" if kind.startswith(("0x03", "0x12")) and value_of(path / "vendor") in (_NVIDIA, _AMD) else None


def _device(path: Path, role: Literal["GPU", "NIC"]) -> PciDevice:
    names = [entry.name for kind in ("infiniband", "net") for entry in sorted(path.glob(f"{kind}/*"))]
    # A virtual function has no link of its own.
    physical = physical_function(path)
    upwards = [physical, *(above for above in physical.parents if _ADDRESS.fullmatch(above.name))]
    # A switch appears twice in the path, with a port towards the device and one towards the CPU.
    ends = [(upwards[n], next(iter(upwards[n + 1 :]), None)) for n in range(0, len(upwards), 2)]
    return PciDevice(
        role=role,
        pci_id=pci_id(path),
        driver=driver_of(path),
        names=names,
        links=[_link(lower, upper) for lower, upper in ends],
        numa_node=int(numa) if (numa := value_of(path / "numa_node") or "").isdigit() else None,
        iommu=value_of(path / "iommu_group" / "type") if (path / "iommu_group").exists() else "off",
        # AMD's display cards do. Its accelerators must keep their speed.
        slows_when_idle=value_of(path / "vendor") == _AMD and str(value_of(path / "class")).startswith("0x03"),
    )


def _link(lower: Path, upper: Path | None) -> PciLink:
    errors: dict[str, int] = {}
    # An error may be counted at either end alone.
    for end in filter(None, (lower, upper)):
        for severity in ("correctable", "nonfatal", "fatal"):
            if total := re.search(r"TOTAL_ERR_\w+ (\d+)", value_of(end / f"aer_dev_{severity}") or ""):
                errors[severity] = errors.get(severity, 0) + int(total[1])
    return PciLink(
        address=lower.name,
        slot_address=upper.name if upper else None,
        generation=read_generation(lower / "current_link_speed"),
        width=read_width(lower / "current_link_width"),
        max_generation=read_generation(lower / "max_link_speed"),
        max_width=read_width(lower / "max_link_width"),
        slot_generation=read_generation(upper / "max_link_speed") if upper else None,
        slot_width=read_width(upper / "max_link_width") if upper else None,
        errors=errors,
        redirects=_redirects(upper / "config") if upper else False,
    )


def read_generation(path: Path) -> int | None:
    speed = re.match(r"\d+(\.\d+)?", value_of(path) or "")
    return generation_at(float(speed[0])) if speed else None


def generation_at(gigatransfers: float) -> int | None:
    return next((number for number, rate in _GIGATRANSFERS.items() if rate == gigatransfers), None)


def read_width(path: Path) -> int | None:
    """Returns a link's lanes, or None if they are unknown, for which the kernel writes 0, 63 or 255."""
    width = value_of(path) or ""
    return int(width) if width in _WIDTHS else None


def _redirects(path: Path) -> bool | None:
    """Whether ACS redirects on this port. None without CAP_SYS_ADMIN, when `config` ends after 64 bytes."""
    try:
        config = path.read_bytes()
    except OSError:
        return None
    if len(config) < _CONFIG_BYTES:
        return None
    offset, seen = _FIRST_EXTENDED_CAPABILITY, set()
    while _FIRST_EXTENDED_CAPABILITY <= offset <= _CONFIG_BYTES - 8 and offset not in seen:
        seen.add(offset)
        header, _, control = struct.unpack_from("<IHH", config, offset)
        if header & 0xFFFF == _ACS:
            return bool(control & _ACS_REDIRECTS)
        offset = header >> 20 & 0xFFC
    return False
