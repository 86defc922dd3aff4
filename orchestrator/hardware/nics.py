"""A machine's RDMA NICs, and which of them are for computing: those that are nearest to a GPU."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from orchestrator.model.machine import PciDevice, Port, PortMember

_SLOWEST_INFINIBAND_GBPS = 100.0


@dataclass(frozen=True, eq=False)
class Nic:
    """One card, with the ports of all its PCI functions."""

    ports: tuple[Port, ...]
    device: PciDevice | None
    """None where the record does not say where it is on the bus."""

    @cached_property
    def gbps(self) -> float:
        return sum(port.gbps for port in self.ports)

    @cached_property
    def port_gbps(self) -> float:
        """That of its fastest port."""
        return max(port.gbps for port in self.whole_ports)

    @cached_property
    def is_up(self) -> bool:
        return any(port.active for port in self.ports)

    @cached_property
    def is_ethernet(self) -> bool:
        return max(self.ports, key=lambda port: port.gbps).is_ethernet

    @cached_property
    def model(self) -> tuple[str | None, bool]:
        return self.device.pci_id if self.device else None, self.is_ethernet

    @cached_property
    def whole_ports(self) -> list[Port]:
        """Its ports as they are sold: the planes together are one port."""
        planes = [port for port in self.ports if port.is_plane]
        if not planes:
            return list(self.ports)
        joined = {
            "name": planes[0].adapter,
            "rate_gbps": sum(plane.gbps for plane in planes),
            "members": [PortMember(name=one.name, active=one.active, rate_gbps=one.gbps) for one in planes],
        }
        return [max(planes, key=lambda plane: plane.active).model_copy(update=joined)]


def nics_of(ports: Sequence[Port], devices: Sequence[PciDevice]) -> list[Nic]:
    device_of = {name: device for device in devices for name in device.names}
    by_card = defaultdict(list)
    for port in ports:
        device = device_of.get(port.adapter)
        by_card[_card(device) if device else port.adapter].append(port)
    return [Nic(tuple(own), device_of.get(own[0].adapter)) for own in by_card.values()]


def without_an_adapter(nics: Sequence[Nic], devices: Sequence[PciDevice]) -> list[Nic]:
    """Cards beside a GPU that are of the same model as these NICs and show no port, as when their firmware fails."""
    examples = {nic.device.pci_id: (nic, nic.device.driver) for nic in nics if nic.device and nic.device.pci_id}
    cards = {_card(nic.device) for nic in nics if nic.device}
    beside_gpus = frozenset().union(*(device.switches for device in devices if device.role == "GPU"))
    found = {}
    for device in devices:
        if device.pci_id in examples and _card(device) not in cards and device.switches & beside_gpus:
            like, driver = examples[device.pci_id]
            if device.driver in (None, driver):  # Under another, like vfio-pci, it is a guest's.
                port = Port(name=device.address, active=False, state="missing", link_layer=like.ports[0].link_layer)
                found[_card(device)] = Nic((port,), device)
    return list(found.values())


def _card(device: PciDevice) -> str:
    return device.address.rpartition(".")[0]


def nearness(gpu: PciDevice | None, nic: Nic) -> int:
    """How many PCIe switches are above both. Without any it is 0, or -1 between two NUMA nodes."""
    if not gpu or not nic.device:
        return 0
    return len(gpu.switches & nic.device.switches) or -(gpu.numa_node != nic.device.numa_node)


def nearest_nics(nics: Sequence[Nic], gpus: Sequence[PciDevice | None], on_the_bus: Sequence[PciDevice]) -> list[Nic]:
    """The NICs that NCCL would give these GPUs if every port were up. `on_the_bus` has other tenants' GPUs too.

    A NIC that is down keeps its place, so that one for storage cannot stand in for it.
    """
    beside = {nic for nic in nics if any(nearness(gpu, nic) > 0 for gpu in on_the_bus)}
    usual = _as_when_up(nics, beside)
    networks = defaultdict(list)
    for nic in nics:
        networks[nic in beside, not nic.is_ethernet].append(nic)
    if not networks:
        return []
    _, _, fabric = max((sum(usual[nic][1] for nic in own), kind, own) for kind, own in networks.items())

    def rank(nic: Nic) -> tuple[float, float, bool]:
        return usual[nic][0], nic.port_gbps or usual[nic][0], nic.is_up

    ranked = sorted(fabric, key=rank, reverse=True)
    sharers = Counter(_nearest(gpu, ranked) for gpu in gpus)
    fastest = {near: sum(rank(nic)[:2] == rank(near[0])[:2] for nic in near) for near in sharers}
    for_each_gpu = max(1, statistics.median_low(fastest[near] // count for near, count in sharers.items()))
    chosen: set[Nic] = set()
    for near, count in sharers.items():
        # Slower NICs count only where it takes them to give each GPU its own.
        last = near[for_each_gpu * count - 1 if len(near) >= for_each_gpu * count else fastest[near] - 1]
        chosen.update(nic for nic in near if rank(nic) >= rank(last))
    return [nic for nic in nics if nic in chosen]


def _nearest(gpu: PciDevice | None, nics: Sequence[Nic]) -> tuple[Nic, ...]:
    distances = [nearness(gpu, nic) for nic in nics]
    best = max(distances)
    return tuple(nic for nic, own in zip(nics, distances, strict=True) if own == best)


def _as_when_up(nics: Sequence[Nic], beside_a_gpu: set[Nic]) -> dict[Nic, tuple[float, float]]:
    """The rate of one port of each NIC's model, and of the whole NIC. A port that is down shows no real rate."""

    def fastest(some: Sequence[Nic]) -> tuple[float, float]:
        return max(nic.port_gbps for nic in some), max(nic.gbps for nic in some)

    by_model = defaultdict(list)
    for nic in nics:
        by_model[nic.model].append(nic)
    rates = {}
    for like in by_model.values():
        port_gbps, gbps = fastest(like)
        for nic in like:
            # Ethernet cards that were never cabled are common, except beside a GPU.
            if not gbps and (nic in beside_a_gpu or not nic.is_ethernet):
                rates[nic] = max(fastest(nics), (_SLOWEST_INFINIBAND_GBPS, _SLOWEST_INFINIBAND_GBPS))
            else:
                rates[nic] = port_gbps, nic.gbps or gbps
    return rates
