"""The sources of hardware health. Each is one module here, and a line in this registry."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator.hardware import Unreadable, host
from orchestrator.hardware.health import amdgpu, host_audit, infiniband, kernel_log, nvml
from orchestrator.hardware.health.source import Source
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.health import Health, HealthSource

SOURCES: dict[HealthSource, Source] = {
    "nvml": nvml.NvmlSource(),
    "amdgpu": amdgpu.AmdgpuSource(),
    "kernel_log": kernel_log.KernelLogSource(),
    "infiniband": infiniband.InfinibandSource(),
    "host": host_audit.HostSource(),
}

_OF_GPUS: tuple[HealthSource, ...] = ("nvml", "amdgpu")


def sources_for(node: NodeInfo) -> dict[HealthSource, Source]:
    """Returns the sources that apply to a node, which is all but that for the other maker's GPUs."""
    other = "nvml" if node.has_amd_gpus else "amdgpu"
    return {name: source for name, source in SOURCES.items() if name != other}


def read_health(root: Path = Path("/")) -> Health:
    """A snapshot of this machine. A source that cannot be read is recorded as such, and never as clean."""
    return snapshot_of({name: read_source(name, root) for name in SOURCES}, root)


def read_source(name: HealthSource, root: Path) -> Health | str:
    """One source's part of a snapshot, or why it cannot be read."""
    try:
        return SOURCES[name].read(root)
    except Unreadable as error:
        return str(error)


def snapshot_of(parts: Mapping[HealthSource, Health | str], root: Path) -> Health:
    read = {name: part for name, part in parts.items() if isinstance(part, Health)}
    not_checked = {name: part for name, part in parts.items() if isinstance(part, str)}
    # A snapshot has one list of GPUs and one driver, so only the maker with the most GPUs is kept.
    makers = sorted((name for name in _OF_GPUS if name in read), key=lambda name: -len(read[name].gpus))
    for name in makers[1:]:
        del read[name]
        not_checked[name] = "most of the machine's GPUs are another maker's"
    found: dict[str, Any] = {}
    for part in read.values():
        found |= part.model_dump(exclude_unset=True)
    return Health(boot_id=host.boot_id(root), uptime=host.uptime(root), not_checked=not_checked, **found)
