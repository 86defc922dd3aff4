"""The machine itself: its identity and its processors."""

import os
import platform
import re
from pathlib import Path

from orchestrator.core import hosts


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def cpu_name() -> str:
    match = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.M)
    return match[1].strip() if match else f"{platform.machine()} CPU"


def numa_of(pci: str | None, sysfs: Path = Path("/sys/bus/pci/devices")) -> tuple[int | None, set[int]]:
    """A device's NUMA node and those of its CPUs that we may use; else None and every allowed CPU."""
    allowed = os.sched_getaffinity(0)
    try:
        node = int((sysfs / str(pci) / "numa_node").read_text())
        cpus = hosts.expand(f"[{(sysfs / str(pci) / 'local_cpulist').read_text().strip()}]")
    except (OSError, ValueError):
        return None, allowed
    local = allowed.intersection(map(int, cpus))
    return (node, local) if node >= 0 and local else (None, allowed)
