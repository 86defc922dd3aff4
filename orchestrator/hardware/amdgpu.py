"""The state of AMD's Instinct GPUs: from sysfs, and from amdsmi where the node has it."""

from pathlib import Path
from typing import Any

from orchestrator.hardware import Unreadable, amd_sysfs, value_of
from orchestrator.hardware.amd_smi import Amdsmi
from orchestrator.hardware.pci import driver_of, pci_id
from orchestrator.model.amd import AmdState
from orchestrator.model.health import GpuHealth, GpuLoad

NO_GPUS = "no AMD Instinct GPU is on the PCI bus"
PARTITION_MARK = "/"
"""A partition's UUID is its GPU's, then this, then an id of its own."""
_IDLE_BELOW_PERCENT = 10
_ECC_FIELDS = {"ecc_uncorrected": "ue", "ecc_corrected": "ce", "ecc_deferred": "de"}


class Amdgpu:
    """The machine's Instinct GPUs, also those of other containers. Raises Unreadable where it has none."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._folders = amd_sysfs.instinct_gpus(root)
        if not self._folders:
            raise Unreadable(NO_GPUS)
        self.count = len(self._folders)
        self._uuids = amd_sysfs.uuids(self._folders)
        self._addresses = {uuid: address for address, uuid in self._uuids.items()}
        self._library: Amdsmi | None = None
        self._library_error = "amdsmi does not list this GPU"
        try:
            self._library = Amdsmi()
        except Unreadable as error:
            self._library_error = str(error)

    @property
    def driver(self) -> str | None:
        """The driver's version. The one that is part of Linux has none in sysfs, so amdsmi is asked then."""
        version = value_of(self._root / "sys/module/amdgpu/version")
        if version or not (library := self._library):
            return version
        return next(filter(None, (library.driver(folder.name) for folder in self._folders)), None)

    @property
    def usable(self) -> int:
        """How many devices ROCm gives this process. KFD hides other containers', and lists each partition."""
        ids = self._root.glob("sys/class/kfd/kfd/topology/nodes/*/gpu_id")
        return sum(bool(amd_sysfs.number(path)) for path in ids)

    def gpus(self) -> list[GpuHealth]:
        """Reads every GPU, in PCI order."""
        return [self._gpu(index, folder) for index, folder in enumerate(self._folders)]

    def _gpu(self, index: int, folder: Path) -> GpuHealth:
        address, library = folder.name, self._library
        has_driver = driver_of(folder) is not None
        facts = _from_sysfs(folder) | {"uuid": self._uuids.get(address), "has_driver": has_driver}
        if library and library.lists(address):
            facts |= library.state(address)
        else:
            is_left_out = library is not None and amd_sysfs.may_open(folder, self._root)
            facts |= {"lost": is_left_out or not has_driver, "library_error": self._library_error}
        state = AmdState(**{name: facts.pop(name) for name in AmdState.model_fields if name in facts})
        return GpuHealth(index=index, amd=state, **facts)

    def processes(self, uuid: str) -> int | None:
        """Counts the processes on a GPU. Returns None for a partition, which may share its GPU by design."""
        address = self._addresses.get(uuid)
        return amd_sysfs.processes(address, self._root) if address else None

    def sample(self, uuid: str, so_far: GpuLoad, seconds: float | None = None) -> GpuLoad:
        """Returns the load with one more sample, or unchanged if the GPU is idle. `seconds` puts it in the series."""
        library, address = self._library, self._addresses.get(uuid.partition(PARTITION_MARK)[0])
        if not library or not address or (library.busy_percent(address) or 0) < _IDLE_BELOW_PERCENT:
            return so_far
        if (active := library.throttling(address)) is None:
            return so_far
        return so_far.with_sample(active, *library.sensors(address), seconds=seconds)


def _from_sysfs(folder: Path) -> dict[str, Any]:
    """Returns the fields of GpuHealth and AmdState that sysfs gives."""
    blocks = amd_sysfs.error_counts(folder)
    totals = {field: sum(counts.get(kind, 0) for counts in blocks.values()) for field, kind in _ECC_FIELDS.items()}
    return {
        "name": value_of(folder / "product_name") or None,
        "serial": value_of(folder / "serial_number") or None,
        "pci": folder.name,
        "pci_id": pci_id(folder),
        "firmware": value_of(folder / "vbios_version") or None,
        "partition": value_of(folder / "current_compute_partition"),
        "uncorrected_blocks": [block for block, counts in blocks.items() if counts.get("ue")],
        "bad_pages": amd_sysfs.bad_pages(folder),
        "xgmi_errors": amd_sysfs.number(folder / "xgmi_error"),
        **(totals if blocks else {}),
        **amd_sysfs.pcie_link(folder),
    }
