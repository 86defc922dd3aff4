"""The names and shapes that the record and `report.json` hold about hardware health."""

from typing import Literal

from pydantic import Field

from orchestrator.core.amd import AmdState
from orchestrator.core.machine import HostAudit, Port
from orchestrator.core.spec import Fact

HealthSource = Literal["nvml", "amdgpu", "kernel_log", "infiniband", "host"]
HealthKind = Literal[
    "gpu_lost",
    "ecc",
    "row_remap",
    "power_limit",
    "nvlink",
    "pcie",
    "xid",
    "infiniband",
    "host_memory",
    "host_setting",
    "not_checked",
]
"""The kinds of finding that the sources give."""


class GpuHealth(Fact):
    """One GPU's state, as its maker's library gives it. None is a field that this GPU or driver does not report."""

    index: int
    name: str | None = None
    uuid: str | None = None
    serial: str | None = None
    pci: str | None = None
    pci_id: str | None = None
    """Its vendor and device, like `10de:2330`."""
    firmware: str | None = None
    lost: bool = False
    ecc_uncorrected: int | None = None
    ecc_corrected: int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    temperature_c: float | None = None
    power_w: float | None = None
    sm_clock_mhz: float | None = None
    pcie_width: int | None = None
    pcie_max_width: int | None = None
    pcie_generation: int | None = None
    pcie_max_generation: int | None = None
    pcie_replays: int | None = None
    nvlinks_up: int | None = None
    nvlink_peers: int | None = None
    """How many other GPUs its links lead straight to; 0 where they lead to switches."""
    nvlink_domain: str | None = None
    nvlink_errors: dict[str, int] = Field(default_factory=dict)
    """Over all links, by counter."""
    fabric_is_ready: bool | None = None
    fabric_faults: list[str] = Field(default_factory=list)
    recovery_action: str | None = None
    """What the driver asks for, if anything."""
    ecc_enabled: bool | None = None
    remapped_rows: int | None = None
    sram_threshold_exceeded: bool | None = None
    power_limit_w: float | None = None
    default_power_limit_w: float | None = None
    mig_slices: list[str] | None = None
    """The UUIDs of its MIG devices; None where MIG is off."""
    amd: AmdState | None = None
    """None for NVIDIA's GPUs."""

    def serves(self, uuid: str | None) -> bool:
        """Whether this is the device's own GPU, or its MIG parent. CUDA and NVML give a slice different prefixes."""
        return bool(uuid) and (uuid == self.uuid or any(one[4:] == str(uuid)[4:] for one in self.mig_slices or ()))


class GpuLoad(Fact):
    """One GPU, sampled while a trial ran."""

    samples: int = 0
    throttled: dict[str, int] = Field(default_factory=dict)
    """In how many samples each reason was active."""
    max_temperature_c: float | None = None
    max_power_w: float | None = None
    min_sm_clock_mhz: float | None = None
    max_pcie_generation: int | None = None


class KernelError(Fact):
    """Every line of one Xid or SXid code from one device, or every line that says that a GPU is off the bus."""

    kind: Literal["Xid", "SXid", "off_bus"]
    code: int
    pci: str
    marked_fatal: bool = False
    count: int = 1
    last_line: str


class Health(Fact):
    """A snapshot of one node's hardware. Each source fills fields of its own."""

    boot_id: str | None = None
    uptime: float | None = None
    """In seconds."""
    driver: str | None = None
    gpus: list[GpuHealth] = Field(default_factory=list)
    kernel_errors: list[KernelError] = Field(default_factory=list)
    ports: list[Port] = Field(default_factory=list)
    host: HostAudit | None = None
    not_checked: dict[HealthSource, str] = Field(default_factory=dict)
    """The sources that could not be read, with the reason."""
