"""A GPU's NVLinks and its PCIe link, as NVML reports them, against how the machine was built."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.hardware.catalogue import identify
from orchestrator.hardware.health.pci_links import shortfall
from orchestrator.hardware.health.source import Checkup, HardwareFault, most_common
from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import DeviceInfo
from orchestrator.model.health import GpuHealth, Health
from orchestrator.model.severity import Severity

# A link takes a moment to speed up when work comes.
_FEWEST_SAMPLES = 10


class NvlinksUnknown(HardwareFault):
    """The cluster file expects NVLinks, or some were up at the start, and NVML says nothing of them."""

    kind = "not_checked"
    action = "Reload the GPU driver, then retest"
    remedy = (
        "Reload the GPU driver, and test the node again. If this model has no NVLink, write nvlinks_per_gpu: 0 in "
        "the cluster file."
    )

    def describe(self) -> str:
        return "NVLinks are expected, but NVML reports nothing about them"


class NvlinksDown(HardwareFault):
    """Fewer NVLinks are up than the cluster file or the catalogue expects, or than were up at the start."""

    kind = "nvlink"
    expected_of = "nvml"
    slows = ("nvlink",)
    action = "Power-cycle, retest; if it recurs, reseat the board"
    remedy = (
        "Restart Fabric Manager, or power-cycle the node. If a link stays down, reseat or replace the GPU board. If"
        " it is built so, state nvlinks_per_gpu in the cluster file."
    )

    def describe(self) -> str:
        return f"NVLinks up: {self.value} of {self.limit}"

    def in_short(self) -> str:
        return f"has {self.value} of its {self.limit} NVLinks up"


class NvlinksNotYetUp(NvlinksDown):
    """NVLinks have not been up in this run, and the run has not finished, so they may still be training."""

    action = "Wait for its NVLinks to train, then retest"
    remedy = "Links can take minutes to train after a boot. Let the run finish, or test the node again."


@dataclass(frozen=True, kw_only=True)
class FewerNvlinksThanPeers(HardwareFault):
    """Fewer NVLinks are up than on most GPUs of the model, and no number is stated for it."""

    kind = "nvlink"
    slows = ("nvlink",)
    action = "Reseat the board, or state nvlinks_per_gpu"
    remedy = "State the right number as nvlinks_per_gpu in the cluster file."
    up: int
    usual: int

    def describe(self) -> str:
        return f"NVLinks up: {self.up}, where most GPUs of this model have {self.usual}"

    def in_short(self) -> str:
        return f"has {self.up} NVLinks up; its peers have {self.usual}"


@dataclass(frozen=True, kw_only=True)
class NvlinkErrors(HardwareFault):
    """NVLink had to send data again. `code` is the counter's name."""

    kind = "nvlink"
    slows = ("nvlink",)
    action = "Reseat the GPU board if the count keeps rising"
    remedy = "If the count keeps rising, reseat the GPU board or the NVLink bridges."
    count: int

    def describe(self) -> str:
        return f"NVLink {self.code} errors: {self.count:,} {self.period.during}"


class FabricUnhealthy(HardwareFault):
    """The NVSwitch fabric reports a fault for this GPU, which `code` names."""

    kind = "nvlink"
    expected_of = "nvml"
    slows = ("nvlink",)
    action = "Restart Fabric Manager, then retest"
    remedy = (
        "Restart Fabric Manager, and test the node again. If the fault stays, its log names the NVSwitch to replace."
    )

    def describe(self) -> str:
        return f"the NVLink fabric is unhealthy: it reports {self.code}"


class FabricNotReady(HardwareFault):
    """The GPU has not joined the NVSwitch fabric, as when Fabric Manager is not running."""

    kind = "nvlink"
    slows = ("nvlink",)
    action = "Start Fabric Manager, then retest"
    remedy = "Start nvidia-fabricmanager, at the driver's version, and test the node again."

    def describe(self) -> str:
        return "the GPU has not yet joined the NVLink fabric"


@dataclass(frozen=True, kw_only=True)
class SlowPcie(HardwareFault):
    """The GPU's link has fewer lanes, or a lower generation, than it should. `code` says which."""

    kind = "pcie"
    expected_of = "nvml"
    slows = ("pcie",)
    action = "Reseat the GPU and its riser, then retest"
    remedy = (
        "Reseat the GPU and its riser, and test the node again. If the node is built so, give its pcie_generation "
        "and pcie_width under gpu_catalogue in the cluster file."
    )

    def describe(self) -> str:
        return f"the GPU's PCIe link is {shortfall(self)}"

    def in_short(self) -> str:
        return f"its PCIe link is {shortfall(self)}"


@dataclass(frozen=True, kw_only=True)
class PcieReplays(HardwareFault):
    """PCIe packets had to be sent again."""

    kind = "pcie"
    slows = ("pcie",)
    action = "Reseat the GPU if the count keeps rising"
    remedy = "If the count keeps rising, reseat the GPU and its riser."
    count: int

    def describe(self) -> str:
        return f"PCIe replays: {self.count} {self.period.during}"


class Usual(NamedTuple):
    """What most GPUs of one model have, on like nodes. Zero is unknown."""

    nvlinks: int = 0
    width: int = 0
    generation: int = 0


UsualByModel = Mapping[tuple[str, int | None], Usual]
"""By name, with None for all of a node's GPUs and an index for those in one slot."""


def usual_by_model(gpus: Iterable[GpuHealth]) -> UsualByModel:
    found = defaultdict(list)
    for gpu in gpus:
        for slot in (None, gpu.index):
            found[str(gpu.name), slot].append((gpu.nvlinks_up or 0, gpu.pcie_width or 0, gpu.pcie_max_generation or 0))
    return {key: Usual(*map(most_common, zip(*values, strict=True))) for key, values in found.items()}


def judge(first: GpuHealth, gpu: GpuHealth, index: int | None, checkup: Checkup) -> Iterator[HardwareFault]:
    device = checkup.node.device(index) or DeviceInfo(index=0, name="", uuid=gpu.uuid)
    yield from _nvlink_count(first, gpu, index, device, checkup)
    yield from _nvlink_faults(first, gpu, index)
    yield from _pcie(gpu, index, device, checkup)
    if gpu.pcie_replays and first.pcie_replays is not None and gpu.pcie_replays > first.pcie_replays:
        yield PcieReplays(severity="warning", device=index, count=gpu.pcie_replays - first.pcie_replays)


def are_still_training(snapshot: Health, cluster: Cluster) -> bool:
    """Whether NVLinks that should be up are not, or their fabric has not registered them yet."""
    for gpu in (gpu for gpu in snapshot.gpus if gpu.nvlinks_up is not None and not gpu.amd):
        device = identify(DeviceInfo(index=gpu.index, name=gpu.name or "", pci_id=gpu.pci_id), cluster)
        designed = _designed_nvlinks(gpu, device, snapshot.gpus, cluster)
        if designed and ((gpu.nvlinks_up or 0) < designed or gpu.fabric_is_ready is False):
            return True
    return False


def _designed_nvlinks(gpu: GpuHealth, device: DeviceInfo, gpus: list[GpuHealth], cluster: Cluster) -> int:
    """Returns how many NVLinks should be up. That is none on a lone GPU, or under MIG, which may switch them off."""
    if cluster.nvlinks_per_gpu is not None:
        return cluster.nvlinks_per_gpu
    is_unconnected = device.links.nvlinks_optional and not any(other.nvlinks_up for other in gpus)
    return 0 if len(gpus) < 2 or gpu.mig_slices is not None or is_unconnected else device.links.nvlinks or 0


def _nvlink_count(
    first: GpuHealth, gpu: GpuHealth, index: int | None, device: DeviceInfo, checkup: Checkup
) -> Iterator[HardwareFault]:
    """Yields faults for missing NVLinks: at once if one went down, and in the last snapshot if it was never up."""
    stated, up, were_up = checkup.cluster.nvlinks_per_gpu, gpu.nvlinks_up, first.nvlinks_up or 0
    expected = max(_designed_nvlinks(gpu, device, checkup.now.gpus, checkup.cluster), were_up)
    usual = checkup.typical.get((str(gpu.name), None), Usual()).nvlinks
    if up is None:
        if were_up or (stated and checkup.is_last):
            yield NvlinksUnknown(severity="inconclusive", device=index)
    elif up < were_up or (up < expected and checkup.is_closing):
        yield NvlinksDown(severity="fail", device=index, value=up, limit=expected)
    elif up < expected and checkup.is_last:
        yield NvlinksNotYetUp(severity="inconclusive", device=index, value=up, limit=expected)
    elif up < usual and checkup.is_last and stated is None and gpu.mig_slices is None:
        yield FewerNvlinksThanPeers(severity="inconclusive", device=index, up=up, usual=usual)
    if gpu.fabric_is_ready is False and expected and checkup.is_last:
        yield FabricNotReady(severity="inconclusive", device=index)


def _nvlink_faults(first: GpuHealth, gpu: GpuHealth, index: int | None) -> Iterator[HardwareFault]:
    for counter, count in gpu.nvlink_errors.items():
        if (rise := count - first.nvlink_errors.get(counter, count)) > 0:
            yield NvlinkErrors(severity="warning", device=index, code=counter, count=rise)
    for fault in gpu.fabric_faults:
        yield FabricUnhealthy(severity="fail", device=index, code=fault)


def _generation_under_load(gpu: GpuHealth, device: DeviceInfo, checkup: Checkup) -> int | None:
    """Returns the link's highest generation under load, since an idle link slows down.

    With too few samples it returns the link's maximum.
    """
    loads = [load for load in checkup.loads.get(device.uuid or "", ()) if load.max_pcie_generation]
    if sum(load.samples for load in loads) < _FEWEST_SAMPLES:
        return gpu.pcie_max_generation
    return max(gpu.pcie_generation or 0, *(load.max_pcie_generation or 0 for load in loads))


def _capped(value: int, cap: int | None) -> int:
    return min(value, cap or value)


def _pcie(gpu: GpuHealth, index: int | None, device: DeviceInfo, checkup: Checkup) -> Iterator[HardwareFault]:
    """Yields a fault if the link runs below what it was built for or like nodes have, up to what its model can do."""
    machine, model = checkup.machine(checkup.now), device.links
    # The GPUs of one baseboard are wired alike, and the slots of cards need not be.
    usual = checkup.typical.get((str(gpu.name), None if model.nvlinks else gpu.index), Usual())
    if not (built := machine.gpu_link(device)):
        return
    generation = _generation_under_load(gpu, device, checkup)
    expected = _capped(max(built.generation, usual.generation), model.pcie_generation)
    if generation and generation < expected:
        yield SlowPcie(severity="fail", device=index, code="generation", value=generation, limit=expected)
    expected = _capped(max(built.width, usual.width), model.pcie_width)
    if gpu.pcie_width and gpu.pcie_width < expected:
        # NVML gives the GPU's own width as the most, so a slot that cannot be seen may be built narrower.
        is_certain = machine.sees_the_slot(device) or gpu.pcie_width < usual.width
        severity: Severity = "fail" if is_certain else "inconclusive"
        yield SlowPcie(severity=severity, device=index, code="width", value=gpu.pcie_width, limit=expected)
