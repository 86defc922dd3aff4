"""A machine's RDMA NICs, and which of them are for computing: those that are nearest to a GPU."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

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
        """The rate of its fastest port."""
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
            "members": [PortMember(name=plane.name, active=plane.active, rate_gbps=plane.gbps) for plane in planes],
        }
        return [max(planes, key=lambda plane: plane.active).model_copy(update=joined)]


class _Rates(NamedTuple):
    """The rate of a NIC's fastest port, and of all its ports together."""

    port_gbps: float
    nic_gbps: float


class _Quality(NamedTuple):
    """A sort key by which a better NIC is greater."""

    usual_port_gbps: float
    port_gbps: float
    is_up: bool

    @property
    def rates(self) -> tuple[float, float]:
        return self.usual_port_gbps, self.port_gbps


def nics_of(ports: Sequence[Port], devices: Sequence[PciDevice]) -> list[Nic]:
    device_of = {name: device for device in devices for name in device.names}
    by_card = defaultdict(list)
    for port in ports:
        device = device_of.get(port.adapter)
        by_card[_card(device) if device else port.adapter].append(port)
    return [Nic(tuple(of_card), device_of.get(of_card[0].adapter)) for of_card in by_card.values()]


def without_an_adapter(nics: Sequence[Nic], devices: Sequence[PciDevice]) -> list[Nic]:
    """Returns the cards beside a GPU that are of these NICs' model and show no port, as when their firmware fails."""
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
    """Counts the PCIe switches above both devices. With none it is 0, or -1 if they are on different NUMA nodes."""
    if not gpu or not nic.device:
        return 0
    return len(gpu.switches & nic.device.switches) or -(gpu.numa_node != nic.device.numa_node)


def nearest_nics(nics: Sequence[Nic], gpus: Sequence[PciDevice | None], on_the_bus: Sequence[PciDevice]) -> list[Nic]:
    """The NICs that NCCL would give these GPUs if every port were up. `on_the_bus` has other tenants' GPUs too.

    A NIC that is down keeps its place, so that one for storage cannot stand in for it.
    """
    if not nics:
        return []
    beside = {nic for nic in nics if any(nearness(gpu, nic) > 0 for gpu in on_the_bus)}
    usual = _as_when_up(nics, beside)

    def quality(nic: Nic) -> _Quality:
        return _Quality(usual[nic].port_gbps, nic.port_gbps or usual[nic].port_gbps, nic.is_up)

    best_first = sorted(_fastest_network(nics, beside, usual), key=quality, reverse=True)
    # GPUs that have the same nearest NICs share them.
    gpus_sharing = Counter(_nearest(gpu, best_first) for gpu in gpus)
    fastest_count = {near: sum(quality(nic).rates == quality(near[0]).rates for nic in near) for near in gpus_sharing}
    per_gpu = max(1, statistics.median_low(fastest_count[near] // count for near, count in gpus_sharing.items()))
    chosen: set[Nic] = set()
    for near, count in gpus_sharing.items():
        # Slower NICs count only where it takes them to give each GPU its own.
        wanted = per_gpu * count if len(near) >= per_gpu * count else fastest_count[near]
        chosen.update(nic for nic in near if quality(nic) >= quality(near[wanted - 1]))
    return [nic for nic in nics if nic in chosen]


def _fastest_network(nics: Sequence[Nic], beside_a_gpu: set[Nic], usual: Mapping[Nic, _Rates]) -> list[Nic]:
    """Sorts the NICs by link layer and by whether they share a switch with a GPU, and returns the fastest set."""
    networks = defaultdict(list)
    for nic in nics:
        networks[nic in beside_a_gpu, not nic.is_ethernet].append(nic)
    # On a tie, NICs beside a GPU win, and then InfiniBand.
    return networks[max(networks, key=lambda kind: (sum(usual[nic].nic_gbps for nic in networks[kind]), kind))]


def _nearest(gpu: PciDevice | None, nics: Sequence[Nic]) -> tuple[Nic, ...]:
    distances = [nearness(gpu, nic) for nic in nics]
    best = max(distances)
    return tuple(nic for nic, distance in zip(nics, distances, strict=True) if distance == best)


def _as_when_up(nics: Sequence[Nic], beside_a_gpu: set[Nic]) -> dict[Nic, _Rates]:
    """Returns the rates that each NIC would have if it were up, from others of its model."""

    def fastest(some: Sequence[Nic]) -> _Rates:
        return _Rates(max(nic.port_gbps for nic in some), max(nic.gbps for nic in some))

    by_model = defaultdict(list)
    for nic in nics:
        by_model[nic.model].append(nic)
    rates = {}
    for like in by_model.values():
        port_gbps, gbps = fastest(like)
        for nic in like:
            # Ethernet cards that were never cabled are common, except beside a GPU.
            if not gbps and (nic in beside_a_gpu or not nic.is_ethernet):
                rates[nic] = max(fastest(nics), _Rates(_SLOWEST_INFINIBAND_GBPS, _SLOWEST_INFINIBAND_GBPS))
            else:
                rates[nic] = _Rates(port_gbps, nic.gbps or gbps)
    return rates
