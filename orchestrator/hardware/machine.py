"""One node as a graph: its GPUs, its NICs, and the PCIe links between them and the CPU.

A link is taken as it was built, which is what both its ends can do, and never as it happens to run. So a link that
is degraded on every node does not lower its own floor.
"""

import math
from collections import Counter
from functools import cached_property
from typing import NamedTuple

from orchestrator.hardware.nics import Nic, nearest_nics, nearness, nics_of, without_an_adapter
from orchestrator.hardware.pci import gb_per_sec
from orchestrator.model.cluster import Cluster, Infiniband
from orchestrator.model.fleet import DeviceInfo, NodeInfo
from orchestrator.model.health import GpuHealth, Health
from orchestrator.model.machine import HostAudit, PciDevice, PciLink, Platform, Port

OLDEST_GENERATION = 3
"""No GPU server is built with slower PCIe. A slot that offers less has been set so, or has failed to train."""
_MOST_WITHOUT_NVSWITCH = 4


class Speed(NamedTuple):
    """Of a PCIe link."""

    generation: int
    width: int

    @property
    def gb_per_sec(self) -> float:
        return gb_per_sec(self.generation, self.width)

    def __str__(self) -> str:
        return f"PCIe generation {self.generation} x{self.width}"


class Machine:
    """How a node is built, as one snapshot shows it. The cluster file can override which ports are for computing."""

    def __init__(self, node: NodeInfo, snapshot: Health, cluster: Cluster) -> None:
        self._node, self._snapshot = node, snapshot
        self._stated, self._stated_gbps = cluster.infiniband or Infiniband(), cluster.network_gbps or 0
        self._host = snapshot.host or HostAudit()
        self._by_address = {device.address: device for device in self._host.devices}
        self.platform = self._host.platform or Platform()

    @cached_property
    def _visible_gpus(self) -> list[PciDevice | None]:
        """The GPUs that NVML or amdsmi lists. Ray may have been given only some of them."""
        addresses = [gpu.pci for gpu in self._snapshot.gpus] or [device.pci for device in self._node.devices]
        return [self._by_address.get(address) for address in addresses if address] or [None] * self._visible_count

    @property
    def _visible_count(self) -> int:
        return max(1, len(self._snapshot.gpus), self._node.gpus or 0)

    @cached_property
    def _gpus_on_the_bus(self) -> list[PciDevice]:
        return [device for device in self._by_address.values() if device.role == "GPU"]

    @cached_property
    def _nics(self) -> list[Nic]:
        """All RDMA NICs except those for management."""
        nics = nics_of(self._snapshot.ports, self._host.devices)
        nics += without_an_adapter(nics, self._host.devices)
        return [nic for nic in nics if not any(port.is_management for port in nic.ports)]

    @cached_property
    def _others_gpus(self) -> list[PciDevice]:
        """In a pod or a Slurm job, the machine's other GPUs, if the cluster file counts their network too."""
        models = {gpu.pci_id for gpu in self._visible_gpus if gpu and gpu.pci_id}
        visible = {gpu.address for gpu in self._visible_gpus if gpu}
        others = [gpu for gpu in self._gpus_on_the_bus if gpu.pci_id in models and gpu.address not in visible]
        own = nearest_nics(self._nics, self._visible_gpus, self._gpus_on_the_bus) if others else []
        states_more_ports = max(self._stated.active_ports or 0, len(self._stated.ports)) > _port_count(own)
        states_a_higher_rate = self._stated_gbps > len(own) * max((nic.gbps for nic in own), default=0)
        return others if states_more_ports or states_a_higher_rate else []

    @cached_property
    def gpu_count(self) -> int:
        """How many GPUs share the compute NICs."""
        return self._visible_count + len(self._others_gpus)

    @property
    def stated_gbps(self) -> float:
        """The visible GPUs' share of the cluster file's rate, or zero."""
        return self._stated_gbps * self._visible_count / self.gpu_count

    @cached_property
    def compute_nics(self) -> list[Nic]:
        """The NICs for collectives, up or down: those that the cluster file names, or else the nearest to a GPU."""
        stated, nics = self._stated, self._nics
        if stated.ports:
            return nics_of([port for port in self._snapshot.ports if port.is_among(*stated.ports)], self._host.devices)
        nearest = nearest_nics(nics, [*self._visible_gpus, *self._others_gpus], self._gpus_on_the_bus)
        if stated.active_ports and self._serve_every_gpu(nearest):
            # The file's number may include the ports for storage.
            alike = [nic for nic in nics if nic.is_up and nic.is_ethernet == nearest[0].is_ethernet]
            if sum(port.active for nic in alike for port in nic.whole_ports) == stated.active_ports:
                return alike
        # Ethernet ports must not stand in for InfiniBand ports that are down, if those are what the file counts.
        infiniband = [nic for nic in nics if not nic.is_ethernet]
        counts_infiniband = _port_count(infiniband) == stated.active_ports != _port_count(nearest)
        return infiniband if counts_infiniband and all(nic.is_ethernet for nic in nearest) else nearest

    def _serve_every_gpu(self, nics: list[Nic]) -> bool:
        divides = nics and (len(nics) % self.gpu_count == 0 or self.gpu_count % len(nics) == 0)
        return bool(divides) and all(nic.is_up for nic in nics)

    @cached_property
    def ports_in_use(self) -> list[Port]:
        """The active ports of the compute NICs, with each plane by itself."""
        return [port for nic in self.compute_nics for port in nic.ports if port.active]

    @cached_property
    def counted_ports(self) -> list[Port]:
        """The compute NICs' ports, up or down, as the cluster file counts them. It may count each plane."""
        whole = [port for nic in self.compute_nics for port in nic.whole_ports]
        every = [port for nic in self.compute_nics for port in nic.ports]
        return every if self._stated.active_ports == len(every) else whole

    @cached_property
    def network_gbps(self) -> float:
        """The rate that the compute network was built to carry, or zero if that is unknown.

        NICs that are down, of mixed rates or too few for the GPUs give zero, since every node may have that mistake.
        """
        if (stated := self._gbps_of_stated_ports()) is not None:
            return stated
        if self.platform.gbps_per_gpu:
            return self.platform.gbps_per_gpu * self.gpu_count
        return self._gbps_of_like_nics()

    def _gbps_of_stated_ports(self) -> float | None:
        """The total rate of the ports that the cluster file names or counts. None if that does not settle it."""
        stated = self._stated
        active = [port for port in self.counted_ports if port.active]
        rates = {port.built_gbps for port in active}
        if not (active and (stated.active_ports or stated.ports) and (stated.rate_gbps or len(rates) == 1)):
            return None
        count = len(active) if stated.ports else stated.active_ports or 0
        return count * max(min(rates), stated.rate_gbps or 0)

    def _gbps_of_like_nics(self) -> float:
        """The total rate of the compute NICs, if all are up, equally fast and evenly shared by the GPUs. Else zero."""
        stated, nics = self._stated, self.compute_nics
        by_nic = {
            sum(max(port.built_gbps, stated.rate_gbps or 0) for port in nic.whole_ports if port.active) for nic in nics
        }
        # NICs that are left over when each GPU has as many, such as two of ten, carry no share of a collective.
        sharing = nics[: len(nics) - len(nics) % self.gpu_count] or nics
        return len(sharing) * by_nic.pop() if len(by_nic) == 1 and self._serve_every_gpu(sharing) else 0

    @property
    def nics_per_gpu(self) -> int:
        """Active ports for each GPU, rounded up. NCCL may see fewer, since it can merge a card's ports."""
        return math.ceil(len(self.ports_in_use) / self.gpu_count)

    @property
    def nvlink_peers(self) -> int:
        """On a board without a switch, how many other GPUs each one's NVLinks are divided among."""
        gpus, models = self._snapshot.gpus, [device.links for device in self._node.devices]
        peers = [gpu.nvlink_peers for gpu in gpus if gpu.nvlink_peers is not None]
        is_wired = any(peers) or any(model.nvlinks and not model.nvlinks_optional for model in models)
        designed = max((model.nvlinks or 0 for model in models), default=0)
        is_training = any(gpu.nvlinks_up is not None and gpu.nvlinks_up < designed for gpu in gpus)
        has_a_fabric = any(gpu.fabric_is_ready is not None for gpu in gpus)
        has_a_switch = 0 in peers or len(gpus) > _MOST_WITHOUT_NVSWITCH or has_a_fabric
        # A link shows its far end only once it is up.
        return max([*peers, len(gpus) - 1 if is_wired and is_training and not has_a_switch else 0])

    def gpu_of(self, device: DeviceInfo) -> GpuHealth | None:
        return next((gpu for gpu in self._snapshot.gpus if gpu.serves(device.uuid)), None)

    def _place_of(self, device: DeviceInfo) -> PciDevice | None:
        return self._by_address.get(str((self.gpu_of(device) or device).pci))

    def sees_the_slot(self, device: DeviceInfo) -> bool:
        """Whether sysfs shows the GPU's real slot. A hypervisor shows a made-up one, or none."""
        on_bus = self._place_of(device)
        return bool(on_bus and on_bus.links[0].slot_width) and not self._host.is_virtual

    def gpu_link(self, device: DeviceInfo) -> Speed | None:
        """Returns the GPU's own link as built. None if unknown, or if it only manages a GPU that is on NVLink-C2C."""
        gpu, on_bus, model = self.gpu_of(device) or GpuHealth(index=0), self._place_of(device), device.links
        link = on_bus.links[0] if on_bus else PciLink(address="")
        running_generation, running_width = gpu.pcie_generation or link.generation, gpu.pcie_width or link.width
        if model.c2c and not model.pcie_width and (running_width or 1) == 1:
            return None
        slot = link if self.sees_the_slot(device) else PciLink(address="")
        generation = _least(gpu.pcie_max_generation or link.max_generation, slot.slot_generation)
        width = _least(gpu.pcie_max_width or link.max_width, slot.slot_width)
        generation = generation and max(generation, OLDEST_GENERATION)
        # A lower figure of the catalogue or the platform holds only for a link that does run so.
        generation = _explained(generation, model.pcie_generation, running_generation)
        width = _explained(width, _least(model.pcie_width, self.platform.gpu_pcie_width), running_width)
        return Speed(generation, width) if generation and width else None

    def _built(self, link: PciLink, is_bridge: bool) -> Speed | None:
        """Returns the speed that both ends of a link can do, or None if that is unknown."""
        if self._host.is_virtual and is_bridge:
            # A hypervisor either passes on a real switch's link, or claims one that could carry no GPU's data.
            is_real = (link.generation or 0) >= OLDEST_GENERATION and (link.width or 0) >= 8
            return Speed(link.generation or 0, link.width or 0) if is_real else None
        slot = PciLink(address="") if self._host.is_virtual else link
        generation, width = _least(link.max_generation, slot.slot_generation), _least(link.max_width, slot.slot_width)
        return Speed(max(generation, OLDEST_GENERATION), width) if generation and width else None

    def _way_up(self, on_bus: PciDevice | None, own: Speed | None) -> dict[str, Speed]:
        """Returns the known links from a device up to the CPU, by address."""
        above = {link.address: self._built(link, is_bridge=True) for link in on_bus.links[1:]} if on_bus else {}
        links = {on_bus.address if on_bus else "": own} | above
        return {address: speed for address, speed in links.items() if speed}

    def host_link(self, device: DeviceInfo) -> Speed | None:
        """The narrowest PCIe link between a GPU and the CPU."""
        links = [*self._way_up(self._place_of(device), self.gpu_link(device)).values()]
        if self.platform.host_pcie:
            links.append(Speed(*self.platform.host_pcie))
        return min(links, key=lambda speed: speed.gb_per_sec, default=None)

    def narrower_link(self, device: DeviceInfo) -> str | None:
        """Describes a GPU's `host_link` if another GPU of the node is built with a wider one."""
        own, links = self.host_link(device), filter(None, map(self.host_link, self._node.devices))
        return str(own) if own and any(link.gb_per_sec > own.gb_per_sec for link in links) else None

    def _way_to_nics(self, device: DeviceInfo) -> dict[str, Speed]:
        """Returns the links from a GPU up to the first switch that it shares with its nearest NIC, by address."""
        on_bus = self._place_of(device)
        nic = max(self.compute_nics, key=lambda nic: nearness(on_bus, nic), default=None)
        shared = on_bus.switches & nic.device.switches if on_bus and nic and nic.device else frozenset()
        if device.links.c2c and not shared:
            # Through Grace, unless the model has a PCIe link for the NIC to read it by.
            own = self.gpu_link(device) if device.links.pcie_width else None
            return {str(device.pci): own} if own else {}
        return {at: speed for at, speed in self._way_up(on_bus, self.gpu_link(device)).items() if at not in shared}

    @cached_property
    def gb_per_sec_to_nics(self) -> float | None:
        """What PCIe lets the worst placed GPU send to its NICs, while all the tested ones send."""
        ways = [self._way_to_nics(device) for device in self._node.devices]
        users = Counter(address for way in ways for address in way)
        shares = (speed.gb_per_sec / (users[at] if at else 1) for way in ways for at, speed in way.items())
        return min(shares, default=None)

    @cached_property
    def gb_per_sec_into_nics(self) -> float | None:
        """Each GPU's share of what the compute NICs' own links carry. None where one is unknown."""
        built = [nic.device and self._built(nic.device.links[0], is_bridge=False) for nic in self.compute_nics]
        known = [speed.gb_per_sec for speed in built if speed]
        return min(known) * len(known) / self.gpu_count if known and len(known) == len(built) else None


def _port_count(nics: list[Nic]) -> int:
    return sum(len(nic.whole_ports) for nic in nics)


def _least(*values: int | None) -> int | None:
    return min(filter(None, values), default=None)


def _explained(possible: int | None, stated: int | None, running: int | None) -> int | None:
    """Returns what a link's ends can do, or its running value if that is lower and a `stated` figure allows it."""
    if not possible or not running:
        return _least(possible, stated)
    return running if stated and stated <= running < possible else possible
