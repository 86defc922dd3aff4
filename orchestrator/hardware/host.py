"""The machine itself: its identity, its processors, and the settings that GPUs and NICs depend on."""

import os
import platform
import re
import resource
import time
from pathlib import Path

from orchestrator.hardware import Unreadable, identity, pci, platforms, value_of
from orchestrator.model.machine import HostAudit
from orchestrator.util import hosts

_CAP_IPC_LOCK = 14
_BOOT_ID = "proc/sys/kernel/random/boot_id"


def boot_id(root: Path = Path("/")) -> str:
    """A container shares its host's kernel, so our own will do where `root` has none."""
    return value_of(root / _BOOT_ID) or Path("/", _BOOT_ID).read_text().strip()


def uptime(root: Path) -> int:
    seconds = re.match(r"\d+", value_of(root / "proc/uptime") or "")
    return int(seconds[0]) if seconds else round(time.clock_gettime(time.CLOCK_BOOTTIME))


def default_interface(root: Path) -> str | None:
    """The network interface of the default route."""
    route = re.search(r"^(\S+)\t00000000\t", value_of(root / "proc/net/route") or "", re.M)
    return route[1] if route else None


def cpu_name(root: Path = Path("/")) -> str:
    match = re.search(r"^model name\s*: (.+)$", value_of(root / "proc/cpuinfo") or "", re.M)
    return match[1].strip() if match else f"{platform.machine()} CPU"


def numa_of(address: str | None, sysfs: Path = Path("/sys/bus/pci/devices")) -> tuple[int | None, set[int]]:
    """A device's NUMA node and those of its CPUs that we may use; else None and every allowed CPU."""
    allowed = os.sched_getaffinity(0)
    try:
        node = int((sysfs / str(address) / "numa_node").read_text())
        cpus = hosts.expand(f"[{(sysfs / str(address) / 'local_cpulist').read_text().strip()}]")
    except (OSError, ValueError):
        return None, allowed
    local = allowed.intersection(map(int, cpus))
    return (node, local) if node >= 0 and local else (None, allowed)


def audit(root: Path = Path("/")) -> HostAudit:
    memory = re.search(r"^MemTotal:\s*(\d+) kB", value_of(root / "proc/meminfo") or "", re.M)
    if not memory:
        raise Unreadable(f"cannot read {root / 'proc/meminfo'}")
    dmi, devices = root / "sys/class/dmi/id", pci.read_devices(root / "sys/bus/pci/devices")
    make = value_of(dmi / "sys_vendor"), value_of(dmi / "product_name")
    system = root / "sys/devices/system"
    governors = {value_of(path) for path in system.glob("cpu/cpu[0-9]*/cpufreq/scaling_governor")}
    return HostAudit(
        cpu=cpu_name(root),
        architecture=platform.machine(),
        is_virtual=bool(re.search(r"^flags.*\bhypervisor\b", value_of(root / "proc/cpuinfo") or "", re.M)),
        platform=platforms.platform_of(*make, {device.pci_id for device in devices}),
        governor=", ".join(sorted(filter(None, governors))) or None,
        memory_gib=round(int(memory[1]) / 2**20, 1),
        memory_errors=_memory_errors(system / "edac/mc"),
        memlock_bytes=_memlock(root),
        kernel=value_of(root / "proc/sys/kernel/osrelease"),
        bios=value_of(dmi / "bios_version"),
        chassis_serial=identity.chassis_serial(root),
        devices=devices,
    )


def _memlock(root: Path) -> int | None:
    """Returns the limit on locked memory that Ray's workers inherit. None if unlimited, or lifted by CAP_IPC_LOCK."""
    limit, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    capabilities = re.search(r"^CapEff:\s*(\w+)", value_of(root / "proc/self/status") or "", re.M)
    is_exempt = capabilities and int(capabilities[1], 16) >> _CAP_IPC_LOCK & 1
    return None if is_exempt or limit == resource.RLIM_INFINITY else limit


def _memory_errors(controllers: Path) -> dict[str, int]:
    errors = {}
    for kind, name in (("corrected", "ce_count"), ("uncorrected", "ue_count")):
        counts = (value_of(path) or "" for path in controllers.glob(f"mc*/{name}"))
        if known := [int(count) for count in counts if count.isdigit()]:
            errors[kind] = sum(known)
    return errors
