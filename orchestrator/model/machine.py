"""What the record holds about the machine around the GPUs: its ports, its PCIe links and its settings."""

from functools import cached_property
from typing import Literal

from pydantic import Field

from orchestrator.util.spec import Fact

UNREADABLE = "unreadable"
"""The state of a port that sysfs lists, and says nothing of."""


class PortMember(Fact):
    """One of the links that make up a port: a member of a bond, or a plane."""

    name: str
    active: bool
    rate_gbps: float | None = None


class Port(Fact):
    """One InfiniBand, RoCE or EFA port, with its error counters."""

    name: str
    active: bool
    state: str
    link_layer: str | None = None
    rate_gbps: float | None = None
    firmware: str | None = None
    guid: str | None = None
    """Like `0xa088c20300a1b2c4`: the Port GUID of `ibstat` on InfiniBand, and otherwise its Node GUID."""
    counters: dict[str, int] = Field(default_factory=dict)
    members: list[PortMember] = Field(default_factory=list)
    """The links of a bond. Its rate is then that of the members which carry traffic."""
    hides_members: bool = False
    """It is a bond whose members cannot be seen, as in a pod. Its rate may then be that of only one."""
    is_plane: bool = False
    """It is one of several planes, which together are its NIC's port."""
    is_management: bool = False
    """It only manages the machine's NVSwitches."""

    @property
    def adapter(self) -> str:
        return self.name.partition("/")[0]

    @property
    def is_readable(self) -> bool:
        return self.state != UNREADABLE

    @property
    def is_efa(self) -> bool:
        """Whether it is an AWS EFA port, whose driver names no link layer."""
        return self.link_layer == "Unknown"

    @property
    def is_ethernet(self) -> bool:
        return self.link_layer == "Ethernet"

    @property
    def gbps(self) -> float:
        """What it carries now."""
        return (self.rate_gbps or 0) * self.active

    @property
    def built_gbps(self) -> float:
        """What it would carry with all its members up, or zero where that is unknown."""
        up = sum(member.active for member in self.members)
        if self.hides_members:
            return 0
        return self.gbps * len(self.members) / up if up else self.gbps

    def is_among(self, *names: str) -> bool:
        """Whether the port is named, by itself or by its adapter, like mlx5_0."""
        return self.name in names or self.adapter in names


class PciLink(Fact):
    """One PCIe link on the way from the CPU to a GPU or NIC. A value is None where sysfs does not know it."""

    address: str
    """The address of its lower end: the device itself, or a switch above it."""
    slot_address: str | None = None
    """The address of its upper end."""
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

    def ends_at(self, address: str) -> bool:
        return address in (self.address, self.slot_address)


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
    numa_node: int | None = None
    iommu: str | None = None
    """The type of its IOMMU domain, or `off`."""
    slows_when_idle: bool = False
    """The bridges above it are its own, and save power as it does."""

    @property
    def address(self) -> str:
        return self.links[0].address

    @cached_property
    def switches(self) -> frozenset[str]:
        """The addresses of the PCIe switches above it."""
        return frozenset(link.address for link in self.links[1:])


class Platform(Fact):
    """Facts about a make of machine that cannot be read from the machine. None is a figure that can be."""

    name: str = ""
    gpu_pcie_width: int | None = None
    host_pcie: tuple[int, int] | None = None
    """The generation and width of the narrowest link between a GPU and the CPU."""
    gbps_per_gpu: float | None = None
    """The compute network's rate for each GPU."""
    source: str = ""


class HostAudit(Fact):
    """The machine around the GPUs. None is a value that could not be read."""

    cpu: str | None = None
    architecture: str | None = None
    is_virtual: bool = False
    platform: Platform | None = None
    governor: str | None = None
    memory_gib: float | None = None
    memory_errors: dict[str, int] = Field(default_factory=dict)
    """EDAC's counts since the machine started, corrected and uncorrected."""
    memlock_bytes: int | None = None
    """None where there is no limit."""
    kernel: str | None = None
    bios: str | None = None
    chassis_serial: str | None = None
    devices: list[PciDevice] = Field(default_factory=list)

    @property
    def links(self) -> dict[str, PciLink]:
        """By address. Devices on one switch share the links above it."""
        return {link.address: link for device in self.devices for link in device.links}
