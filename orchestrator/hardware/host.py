"""The machine itself: identity, processors, and a reading of every health source."""

import os
import platform
import re
from pathlib import Path
from typing import Any

from orchestrator.core import hosts
from orchestrator.core.fleet import Health
from orchestrator.core.plan import HealthSource
from orchestrator.hardware import Unreadable, infiniband, kernel_log
from orchestrator.hardware.nvml import Nvml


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


def read_health() -> Health:
    found: dict[str, Any] = {}
    not_checked: dict[HealthSource, str] = {}
    try:
        nvml = Nvml()
        found |= {"driver": nvml.driver, "gpus": nvml.gpus()}
    except Unreadable as error:
        not_checked["nvml"] = str(error)
    try:
        found["kernel_errors"] = kernel_log.read()
    except Unreadable as error:
        not_checked["kernel_log"] = str(error)
    try:
        found["ports"] = infiniband.read()
    except Unreadable as error:
        not_checked["infiniband"] = str(error)
    return Health(boot_id=boot_id(), not_checked=not_checked, **found)
