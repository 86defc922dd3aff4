"""The inventory of the nodes and their devices."""

import ipaddress
from functools import cached_property

from pydantic import Field

from orchestrator.util.spec import Fact
from orchestrator.util.text import plural

# What `NodeInfo.versions` can hold.
COMPONENTS = ("driver", "torch", "cuda", "nccl", "GPU firmware", "NIC firmware", "kernel", "BIOS")
# ROCm prefers the second, which Ray up to 2.52 blanks for an actor without GPUs. Ray also refuses two that differ.
VISIBLE_DEVICES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")

FEWEST_ALIKE = 3
"""From this many nodes up, the same fault on all of them points at something that they share."""


class GpuLinks(Fact):
    """The links that a GPU of some model should have."""

    pcie_generation: int | None = None
    pcie_width: int | None = None
    c2c: bool = False
    nvlinks: int | None = None
    nvlinks_optional: bool = False
    nvlink_rack: bool = False
    mesh_links: int | None = None


class DeviceInfo(Fact):
    """The GPU, or the share of a CPU, that one rank runs on."""

    index: int
    name: str
    uuid: str | None = None
    serial: str | None = None
    pci: str | None = None
    pci_id: str | None = None
    memory_gib: float | None = None
    model: str | None = None
    """The catalogue key, where the name is in the catalogue."""
    peaks: dict[str, float] = Field(default_factory=dict)
    peak_source: str | None = None
    reached: dict[str, float] = Field(default_factory=dict)
    """What a healthy one reaches, where that is published."""
    reached_source: str | None = None
    links: GpuLinks = Field(default_factory=GpuLinks)
    narrower_link: str | None = None
    """Its link to the CPU, where that is built narrower than another GPU's of its node."""
    threads: int | None = None
    numa_node: int | None = None
    cpus: str | None = None

    @property
    def kind(self) -> str:
        """Devices of one kind are each other's peers. A CPU rank's speed depends on its threads."""
        is_gpu = self.uuid or self.pci
        return self.name if is_gpu or not self.threads else f"{self.name} ({plural(self.threads, 'thread')})"


class NodeInfo(Fact):
    """One node's identity, devices and software, as found before any job."""

    name: str
    host: str | None = None
    address: str | None = None
    interface: str | None = None
    boot_id: str | None = None
    machine_ids: list[str] = Field(default_factory=list)
    """What its hardware is known by, such as its board's UUID. Nodes that share one are the same machine."""
    chassis_serial: str | None = None
    """The serial by which its maker knows it. Blades may share one, so it does not identify a machine."""
    folder: str | None = None
    """Where its jobs run, if no working folder is shipped."""
    hosts_driver: bool = False
    cpu: str | None = None
    gpus: int | None = None
    devices: list[DeviceInfo] = Field(default_factory=list)
    """One for each rank."""
    versions: dict[str, str] = Field(default_factory=dict)
    settings: dict[str, str] = Field(default_factory=dict)
    """The NCCL and gloo variables that the node's ranks started with."""
    rdma_ports: list[str] = Field(default_factory=list)
    labels: dict[str, str] = Field(default_factory=dict)
    """Those of its Ray labels that give its place in the network."""
    nvlink_domain: str | None = None
    """Nodes with the same one are joined by NVLink."""
    warnings: list[str] = Field(default_factory=list)

    @cached_property
    def kind(self) -> str:
        """Nodes of one kind are each other's peers."""
        return f"{len(self.devices)} x {' + '.join(sorted({device.kind for device in self.devices}))}"

    @property
    def uuids(self) -> set[str]:
        return {device.uuid for device in self.devices if device.uuid}

    @property
    def has_amd_gpus(self) -> bool:
        """By the PCI id, or the build of torch that opened them. An imported node has only their names."""
        by_device = any(
            (device.pci_id or "").startswith("1002:") or device.name.startswith("AMD") for device in self.devices
        )
        return bool(self.gpus) and (by_device or self.versions.get("cuda", "").startswith("ROCm"))

    @property
    def is_on_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(str(self.address)).is_loopback
        except ValueError:
            return False

    def software_stack(self, index: int | None) -> tuple[str | None, ...]:
        """A device's model and the software that drives it. Devices with the same must compute the same bits."""
        device = self.device(index)
        return device.kind if device else None, *(self.versions.get(part) for part in ("torch", "cuda", "driver"))

    def device(self, index: int | None) -> DeviceInfo | None:
        return next((device for device in self.devices if device.index == index), None)
