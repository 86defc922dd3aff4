"""Reads the ids that identify a machine or a disk across reboots, images and containers."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from orchestrator.hardware import mounts, value_of

# Only root may read these. The chassis's serial is left out, since blades share it.
_DMI_FILES = ("product_uuid", "product_serial", "board_serial")
# What firmware says where its maker filled in nothing.
_PLACEHOLDER = re.compile(
    r"o\.?e\.?m\b|default|serial|specified|applicable|available|settable|present|unknown|invalid|empty|none|null"
    r"|^n/?a$|^0?12345|^03000200-0400-0500-0006-000700080009$|^00020003-0004-0005-0006-000700080009$",
    re.I,
)
_PERMANENT = "0"
_SET_BY_SOFTWARE = 0x02
_DISK_FILES = ("wwid", "device/wwid", "serial", "device/serial")


def machine_ids(root: Path = Path("/")) -> list[str]:
    """Returns the machine's serials, MAC addresses and GUIDs, each as `kind:value`. There may be none."""
    marks = set()
    for name in _DMI_FILES:
        if value := _filled_in(root / "sys/class/dmi/id" / name):
            marks.add(f"{name}:{value.lower()}")
    for interface in root.glob("sys/class/net/*"):
        if address := _permanent_address(interface):
            marks.add(f"mac:{address}")
    for adapter in root.glob("sys/class/infiniband/*"):
        if _is_physical(adapter) and (guid := _filled_in(adapter / "node_guid")):
            marks.add(f"guid:{guid}")
    return sorted(marks)


def chassis_serial(root: Path = Path("/")) -> str | None:
    """Returns the serial that the machine's maker asks for, or None if it has none or only root may read it."""
    # The product's comes first: it is the server's own, where the chassis may be an enclosure of several.
    dmi = root / "sys/class/dmi/id"
    return _filled_in(dmi / "product_serial") or _filled_in(dmi / "chassis_serial")


def _filled_in(path: Path) -> str | None:
    """Returns a file's value, or None if it is empty or a maker's placeholder."""
    value = " ".join((value_of(path) or "").split())
    # Such as all zeros, or a row of dots.
    is_one_character = len(set(filter(str.isalnum, value.lower()))) < 2
    return None if is_one_character or _PLACEHOLDER.search(value) else value


def _is_physical(adapter: Path) -> bool:
    """False for a virtual function, which changes with each pod, and a BMC's USB link, which is alike everywhere."""
    device = adapter / "device"
    if not os.path.exists(device) or os.path.exists(device / "physfn"):
        return False
    return not any(part.startswith("usb") for part in device.resolve().parts)


def _permanent_address(interface: Path) -> str | None:
    if not _is_physical(interface):
        return None
    # A bond gives its own address to its members.
    address = _filled_in(interface / "bonding_slave/perm_hwaddr")
    if not address and value_of(interface / "addr_assign_type") == _PERMANENT:
        address = _filled_in(interface / "address")
    if not address or not re.fullmatch(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}", address):
        return None
    # A hypervisor makes these up, often from the IP address, and gives them to the next machine too.
    return None if int(address[:2], 16) & _SET_BY_SOFTWARE else address


def disk_of(folder: Path, root: Path = Path("/")) -> str | None:
    """The WWIDs or serials of the disks under a folder, through partitions, LVM and RAID. None unless all are known."""
    disks = [disk for device in _block_devices(folder, root) for disk in _disks_under(device.resolve())]
    marks = [next(filter(None, (_filled_in(disk / name) for name in _DISK_FILES)), None) for disk in disks]
    if not marks or None in marks:
        return None
    return " + ".join(sorted(set(filter(None, marks))))


def _block_devices(folder: Path, root: Path) -> list[Path]:
    """Returns the sysfs folders of a folder's block devices. On btrfs they are found through the mount's source."""
    number = folder.stat().st_dev
    device = root / f"sys/dev/block/{os.major(number)}:{os.minor(number)}"
    if device.exists():
        return [device]
    mount = mounts.mount_of(folder, root)
    if not mount or mount.kind != "btrfs":
        return []
    name = (root / mount.source.lstrip("/")).resolve().name
    return [member for entry in root.glob(f"sys/fs/btrfs/*/devices/{name}") for member in entry.parent.iterdir()]


def _disks_under(device: Path) -> Iterator[Path]:
    if (device / "partition").exists():
        device = device.parent
    members = list(device.glob("slaves/*"))
    if not members:
        yield device
    for member in members:
        yield from _disks_under(member.resolve())
