"""Matches the ids that Ray gives a node's GPUs to the GPUs in its health snapshot, and both to what its ranks find."""

from collections.abc import Iterable, Mapping, Sequence

from orchestrator.executor.facts import RankFacts
from orchestrator.hardware.amdgpu import PARTITION_MARK
from orchestrator.model.fleet import VISIBLE_DEVICES, DeviceInfo
from orchestrator.model.health import GpuHealth

# What ROCm calls a GPU that its own table of names lacks.
_GENERIC_NAMES = ("", "AMD Radeon Graphics")
_PARTITION_MODES = ("DPX", "TPX", "QPX", "CPX")
_PARTITION = " (a partition)"


def showing(gpu_ids: Iterable[str]) -> dict[str, str]:
    """The variables that show a rank these GPUs. Every rank sees them all, or NCCL could not go peer to peer."""
    return dict.fromkeys(VISIBLE_DEVICES, ",".join(gpu_ids)) | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def ascending(gpu_ids: Iterable[str]) -> list[str]:
    """The order in which to show ROCm ids that it may lack, since it ends the list at the first of those."""
    return sorted(gpu_ids, key=lambda gpu_id: (len(gpu_id), gpu_id))


def in_pci_order(given: Sequence[str], known: Sequence[GpuHealth]) -> list[tuple[str, GpuHealth]]:
    """Ray's ids for a node's GPUs, which are indices or UUIDs, each with what NVML says of it."""

    def match(gpu_id: str) -> GpuHealth:
        unknown = GpuHealth(index=int(gpu_id) if gpu_id.isdigit() else len(known))
        fits = (gpu for gpu in known if str(gpu.index) == gpu_id or (gpu.uuid or "").startswith(gpu_id))
        return next(fits, unknown)

    return sorted(((gpu_id, match(gpu_id)) for gpu_id in given), key=lambda pair: pair[1].index)


def by_address(addresses: Mapping[str, str | None], known: Sequence[GpuHealth]) -> list[tuple[str, GpuHealth]]:
    """Like `in_pci_order` for AMD's GPUs, matched by the PCI address at which ROCm found each id.

    ROCm's order is not that of PCI, and its UUID need not be the one in sysfs.
    """
    at = {gpu.pci: gpu for gpu in known}

    def match(gpu_id: str, address: str | None) -> GpuHealth:
        if not (gpu := at.get(address)):
            return GpuHealth(index=len(known), name=known[0].name, pci=address, pci_id=known[0].pci_id)
        is_shared = list(addresses.values()).count(address) > 1
        return _partition(gpu, gpu_id) if is_shared or (gpu.amd and gpu.amd.partition in _PARTITION_MODES) else gpu

    return sorted(((gpu_id, match(gpu_id, pci)) for gpu_id, pci in addresses.items()), key=lambda pair: pair[1].index)


def _partition(gpu: GpuHealth, gpu_id: str) -> GpuHealth:
    """A partition of a GPU. It loses the name and PCI id by which it would be held to the whole GPU's peaks."""
    uuid = gpu.uuid and f"{gpu.uuid}{PARTITION_MARK}{gpu_id}"
    return gpu.model_copy(update={"name": f"{gpu.name or 'AMD Instinct'}{_PARTITION}", "pci_id": None, "uuid": uuid})


def mismatch(device: DeviceInfo, found: RankFacts) -> str | None:
    """Words for a rank that opened another GPU than its own."""
    for expected, got in ((device.uuid, found.uuid), (device.pci, found.pci)):
        if expected and got and got != expected:
            return f"rank {device.index} got {got} and not {expected}"
    return None


def as_found(device: DeviceInfo, found: RankFacts) -> DeviceInfo:
    """The device, updated with what its rank saw of it."""
    keeps_its_name = (found.name in _GENERIC_NAMES and device.pci_id) or device.name.endswith(_PARTITION)
    seen = {
        "name": None if keeps_its_name else found.name,
        "uuid": found.uuid,
        "pci": found.pci,
        "memory_gib": found.memory_gib,
    }
    return device.model_copy(update={key: value for key, value in seen.items() if value})
