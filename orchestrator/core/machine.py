"""What the record holds about the machine around the GPUs: its ports, its PCIe links and its settings."""

from typing import Literal

from pydantic import Field

from orchestrator.core.spec import Fact


class Port(Fact):
    """One InfiniBand or RoCE port, with its error counters."""

    name: str
    active: bool
    state: str
    link_layer: str | None = None
    rate_gbps: float | None = None
    firmware: str | None = None
    counters: dict[str, int] = Field(default_factory=dict)

    @property
    def adapter(self) -> str:
        return self.name.partition("/")[0]

    @property
    def is_ethernet(self) -> bool:
        return self.link_layer == "Ethernet"

    @property
    def gbps(self) -> float:
        """What it carries now."""
        return (self.rate_gbps or 0) * self.active


class PciLink(Fact):
    """One PCIe link on the way from the CPU to a GPU or NIC. A value is None where sysfs does not know it."""

    address: str
    """That of its lower end: the device itself, or a switch above it."""
    generation: int | None = None
    width: int | None = None
    max_generation: int | None = None
    max_width: int | None = None
    slot_generation: int | None = None
    """This and the next are the most that its upper end can do."""
    slot_width: int | None = None
    errors: dict[str, int] = Field(default_factory=dict)
    """AER's counts at both ends, by severity."""
    redirects: bool | None = None
    """Whether ACS at its upper end sends traffic between devices up to the CPU."""


class PciDevice(Fact):
    """A GPU or a NIC."""

    role: Literal["GPU", "NIC"]
    pci_id: str | None = None
    """Its vendor and device, like `15b3:1021`."""
    driver: str | None = None
    """The kernel's driver that holds it."""
    names: list[str] = Field(default_factory=list)
    """A NIC's RDMA adapters, and then its network interfaces."""
    links: list[PciLink]
    """Its own first, and then those above it."""
    iommu: str | None = None
    """The type of its IOMMU domain, or `off`."""
    slows_when_idle: bool = False
    """The bridges above it are its own, and save power as it does."""

    @property
    def address(self) -> str:
        return self.links[0].address


class HostAudit(Fact):
    """The machine around the GPUs. None is a value that could not be read."""

    cpu: str | None = None
    architecture: str | None = None
    is_virtual: bool = False
    governor: str | None = None
    memory_gib: float | None = None
    memory_errors: dict[str, int] = Field(default_factory=dict)
    """EDAC's counts since the machine started, corrected and uncorrected."""
    memlock_bytes: int | None = None
    """None where there is no limit."""
    kernel: str | None = None
    bios: str | None = None
    devices: list[PciDevice] = Field(default_factory=list)

    @property
    def links(self) -> dict[str, PciLink]:
        """By address. Devices on one switch share the links above it."""
        return {link.address: link for device in self.devices for link in device.links}
