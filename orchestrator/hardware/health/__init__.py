"""The sources of hardware health. Each is one module here, and a line in this registry."""

import time
from pathlib import Path
from typing import Any

from orchestrator.core.health import Health, HealthSource
from orchestrator.hardware import Unreadable, host
from orchestrator.hardware.health import host_audit, infiniband, kernel_log, nvml
from orchestrator.hardware.health.source import Source

SOURCES: dict[HealthSource, Source] = {
    "nvml": nvml.NvmlSource(),
    "kernel_log": kernel_log.KernelLogSource(),
    "infiniband": infiniband.InfinibandSource(),
    "host": host_audit.HostSource(),
}


def read_health(root: Path = Path("/")) -> Health:
    """A snapshot of this machine. A source that cannot be read is recorded as such, and never as clean."""
    found: dict[str, Any] = {}
    not_checked: dict[HealthSource, str] = {}
    for name, source in SOURCES.items():
        try:
            found |= source.read(root).model_dump(exclude_unset=True)
        except Unreadable as error:
            not_checked[name] = str(error)
    uptime = round(time.clock_gettime(time.CLOCK_BOOTTIME))
    return Health(boot_id=host.boot_id(), uptime=uptime, not_checked=not_checked, **found)
