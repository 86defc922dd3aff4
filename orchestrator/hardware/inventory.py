"""What a health snapshot adds to a node's inventory."""

from collections import Counter
from collections.abc import Collection, Sequence

from orchestrator.hardware.machine import Machine
from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import DeviceInfo, NodeInfo
from orchestrator.model.health import GpuHealth, Health
from orchestrator.util import hosts

_MOST_THREADS_PER_GPU = 8


def device_of(gpu: GpuHealth, index: int) -> DeviceInfo:
    name = gpu.name or "unidentified GPU"
    return DeviceInfo(index=index, name=name, uuid=gpu.uuid, serial=gpu.serial, pci=gpu.pci, pci_id=gpu.pci_id)


def placed(devices: Sequence[DeviceInfo], places: Sequence[tuple[int | None, Collection[int]]]) -> list[DeviceInfo]:
    """Gives each GPU its NUMA node, that node's CPUs, and its share of them as threads."""
    sharing = Counter(numa for numa, _ in places)
    return [
        device.model_copy(
            update={
                "numa_node": numa,
                "cpus": None if numa is None else hosts.fold(map(str, cpus)).strip("[]"),
                "threads": max(1, min(_MOST_THREADS_PER_GPU, len(cpus) // sharing[numa])),
            }
        )
        for device, (numa, cpus) in zip(devices, places, strict=True)
    ]


def as_built(node: NodeInfo, health: Health, cluster: Cluster) -> NodeInfo:
    """The node's inventory, with what a health snapshot shows of the machine around its devices."""
    machine = Machine(node, health, cluster)
    found = {
        "chassis_serial": health.host.chassis_serial if health.host else None,
        "devices": [gpu.model_copy(update={"narrower_link": machine.narrower_link(gpu)}) for gpu in node.devices],
        "nvlink_domain": shared_domain(node.devices, health.gpus),
        "rdma_ports": [port.name for port in health.ports if port.active and not port.is_management],
    }
    return NodeInfo(**dict(node) | found)


def shared_domain(tested: Sequence[DeviceInfo], known: Sequence[GpuHealth]) -> str | None:
    """The NVLink domain that all of a node's tested GPUs are in, if there is one."""
    domain_of = {gpu.uuid: gpu.nvlink_domain for gpu in known}
    domains = {domain_of.get(device.uuid) for device in tested}
    return domains.pop() if len(domains) == 1 else None


def versions_in(health: Health, on_gpu: bool) -> dict[str, str]:
    versions = {
        "driver": health.driver if on_gpu else None,
        "GPU firmware": ", ".join(sorted({gpu.firmware for gpu in health.gpus if gpu.firmware and on_gpu})),
        "NIC firmware": ", ".join(sorted({port.firmware for port in health.ports if port.firmware})),
        "kernel": health.host.kernel if health.host else None,
        "BIOS": health.host.bios if health.host else None,
    }
    return {part: version for part, version in versions.items() if version}
