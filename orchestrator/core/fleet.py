"""What was found on the nodes: inventory and hardware readings."""

import ipaddress
from functools import cached_property
from typing import Literal

from pydantic import Field

from orchestrator.core.plan import HealthSource
from orchestrator.core.spec import Fact
from orchestrator.core.text import plural


class DeviceInfo(Fact):
    index: int
    name: str
    uuid: str | None = None
    serial: str | None = None
    pci: str | None = None
    memory_gib: float | None = None
    model: str | None = None
    """The catalogue key, where the name is in the catalogue."""
    peaks: dict[str, float] = Field(default_factory=dict)
    peak_source: str | None = None
    threads: int | None = None
    numa_node: int | None = None
    cpus: str | None = None

    @property
    def kind(self) -> str:
        """Devices of one kind are each other's peers. A CPU rank's speed depends on its threads."""
        return self.name if self.uuid or not self.threads else f"{self.name} ({plural(self.threads, 'thread')})"


class NodeInfo(Fact):
    name: str
    host: str | None = None
    address: str | None = None
    interface: str | None = None
    boot_id: str | None = None
    hosts_driver: bool = False
    gpus: int | None = None
    devices: list[DeviceInfo] = Field(default_factory=list)
    """One for each rank."""
    versions: dict[str, str] = Field(default_factory=dict)
    settings: dict[str, str] = Field(default_factory=dict)
    """The NCCL and gloo variables that the node's ranks started with."""
    rdma_ports: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)

    @cached_property
    def kind(self) -> str:
        """Nodes of one kind are each other's peers."""
        return f"{len(self.devices)} x {' + '.join(sorted({device.kind for device in self.devices}))}"

    @property
    def is_on_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(str(self.address)).is_loopback
        except ValueError:
            return False

    def stack(self, index: int | None) -> tuple[str | None, ...]:
        """Devices with the same one must compute the same bits."""
        device = self.device(index)
        return device.kind if device else None, *(self.versions.get(part) for part in ("torch", "cuda", "driver"))

    def device(self, index: int | None) -> DeviceInfo | None:
        return next((device for device in self.devices if device.index == index), None)


class GpuHealth(Fact):
    """None is a field that this GPU or driver does not report."""

    index: int
    name: str | None = None
    uuid: str | None = None
    serial: str | None = None
    pci: str | None = None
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


class GpuLoad(Fact):
    """One GPU, sampled while a trial ran."""

    samples: int = 0
    throttled: dict[str, int] = Field(default_factory=dict)
    """In how many samples each reason was active."""
    max_temperature_c: float | None = None
    max_power_w: float | None = None
    min_sm_clock_mhz: float | None = None


class KernelError(Fact):
    """Every line of one Xid or SXid code from one device."""

    kind: Literal["Xid", "SXid"]
    code: int
    pci: str
    marked_fatal: bool = False
    count: int = 1
    last_line: str


class Port(Fact):
    name: str
    active: bool
    state: str
    link_layer: str | None = None
    rate_gbps: float | None = None
    firmware: str | None = None
    counters: dict[str, int] = Field(default_factory=dict)


class Health(Fact):
    boot_id: str | None = None
    driver: str | None = None
    gpus: list[GpuHealth] = Field(default_factory=list)
    kernel_errors: list[KernelError] = Field(default_factory=list)
    ports: list[Port] = Field(default_factory=list)
    not_checked: dict[HealthSource, str] = Field(default_factory=dict)
