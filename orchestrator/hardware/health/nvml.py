"""The GPUs' own state: presence, memory errors, NVLinks and PCIe."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.core.fleet import NodeInfo
from orchestrator.core.health import GpuHealth, Health
from orchestrator.core.plan import Cluster
from orchestrator.hardware.health.source import Checkup, Display, HardwareFault, Source
from orchestrator.hardware.nvml import Nvml

_COLUMNS = [name for name in GpuHealth.model_fields if name not in ("name", "uuid", "serial")]


class GpuLost(HardwareFault):
    """NVML says that a GPU has fallen off the bus or needs a reset. `code` is NVML's index for it."""

    kind = "gpu_lost"

    def describe(self) -> str:
        return f"the GPU with index {self.code} in nvidia-smi is lost, or needs a reset"


@dataclass(frozen=True, kw_only=True)
class NvmlWentSilent(HardwareFault):
    """NVML answered at the start of the run, and no longer does: for one GPU, or with an error for all."""

    kind = "gpu_lost"
    remedy = "Look at nvidia-smi and the kernel log, then test the node again."
    error: str | None = None

    def describe(self) -> str:
        return f"NVML no longer answers: {self.error}" if self.error else "NVML no longer answers for this GPU"


class UncorrectedEcc(HardwareFault):
    """Memory errors that could not be corrected, since the driver was loaded."""

    kind = "ecc"

    def describe(self) -> str:
        return f"uncorrected ECC errors: {self.value}"


class RemapFailed(HardwareFault):
    """The GPU could not replace a bad row of its memory."""

    kind = "row_remap"
    remedy = "Have the GPU replaced."

    def describe(self) -> str:
        return "the GPU could not replace a bad row of its memory (row remapping failed)"


class RemapPending(HardwareFault):
    """A bad row of memory stays in use until the next reset."""

    kind = "row_remap"
    remedy = "Reset the GPU, then test it again."

    def describe(self) -> str:
        return "a bad row of GPU memory stays in use until a reset (row remapping is pending)"


class NvlinksUnknown(HardwareFault):
    """The cluster file expects NVLinks, and NVML says nothing of them."""

    kind = "not_checked"
    remedy = "Check the GPU model and driver."

    def describe(self) -> str:
        return "the cluster file expects NVLinks, but NVML reports nothing about them"


class NvlinksDown(HardwareFault):
    """Fewer NVLinks are up than the cluster file expects, or than were up at the start."""

    kind = "nvlink"

    def describe(self) -> str:
        return f"NVLinks up: {self.value} of {self.limit}"


@dataclass(frozen=True, kw_only=True)
class FewerNvlinksThanPeers(HardwareFault):
    """With no expected number, the other GPUs of the model only hint at it."""

    kind = "nvlink"
    remedy = "State the right number as nvlinks_per_gpu in the cluster file."
    up: int
    usual: float

    def describe(self) -> str:
        return f"NVLinks up: {self.up}, where most GPUs of this model have {self.usual}"


@dataclass(frozen=True, kw_only=True)
class NarrowPcie(HardwareFault):
    """The GPU uses fewer PCIe lanes than it has."""

    kind = "pcie"
    width: int
    full_width: int

    def describe(self) -> str:
        return f"the PCIe link runs at x{self.width}, and could run at x{self.full_width}"


@dataclass(frozen=True, kw_only=True)
class PcieReplays(HardwareFault):
    """PCIe packets had to be sent again."""

    kind = "pcie"
    count: int

    def describe(self) -> str:
        return f"PCIe replays: {self.count} during the run"


class NvmlSource(Source):
    """Reads every GPU of the machine, and judges those that the run tests."""

    expected_kinds = ("nvlink",)

    def read(self) -> Health:
        nvml = Nvml()
        return Health(driver=nvml.driver, gpus=nvml.gpus())

    def judge(self, checkup: Checkup) -> Iterator[HardwareFault]:
        if checkup.on_cpu:
            return
        ours = {device.uuid: device.index for device in checkup.node.devices if device.uuid}
        earlier = {gpu.index: gpu for gpu in checkup.first_since_boot.gpus}
        for gpu in checkup.now.gpus:
            first = earlier.get(gpu.index, gpu)
            device = ours.get(first.uuid or "")
            if gpu.lost:
                is_ours = device is not None or _tests_every_gpu(checkup)
                yield GpuLost(severity="fail" if is_ours else "warning", device=device, code=gpu.index)
            elif device is not None and not gpu.uuid:
                yield NvmlWentSilent(severity="inconclusive", device=device)
            elif device is not None:
                yield from _memory(gpu, device)
                yield from _nvlinks(first, gpu, device, checkup)
                yield from _pcie(first, gpu, device)
        if checkup.is_last and checkup.first.gpus and (error := checkup.now.not_checked.get("nvml")):
            yield NvmlWentSilent(severity="inconclusive", error=error)

    def display(self, first: Health, last: Health) -> Display:
        rows = [[getattr(gpu, field) for field in _COLUMNS] for gpu in last.gpus]
        return Display(headers=[field.replace("_", " ") for field in _COLUMNS], rows=rows)

    def typical(self, fleet: Sequence[Health]) -> Mapping[str, float]:
        """The usual number of NVLinks that are up, for each GPU model."""
        counts = defaultdict(list)
        for gpu in (gpu for snapshot in fleet for gpu in snapshot.gpus):
            if gpu.nvlinks_up is not None:
                counts[str(gpu.name)].append(gpu.nvlinks_up)
        return {name: statistics.median_low(found) for name, found in counts.items()}

    def is_required_by(self, cluster: Cluster) -> bool:
        return bool(cluster.nvlinks_per_gpu)

    def unseen_devices(self, node: NodeInfo, snapshot: Health) -> list[int]:
        if all(gpu.uuid or gpu.lost for gpu in snapshot.gpus):
            return []
        seen = {gpu.uuid for gpu in snapshot.gpus if gpu.uuid}
        return [device.index for device in node.devices if device.uuid not in seen]


def _tests_every_gpu(checkup: Checkup) -> bool:
    """A GPU that was lost before the run has no UUID. It is the node's fault unless others share the machine."""
    node, lost_before = checkup.node, sum(gpu.lost for gpu in checkup.first_since_boot.gpus)
    return not node.devices or len(checkup.now.gpus) <= (node.gpus or 0) + lost_before


def _memory(gpu: GpuHealth, device: int) -> Iterator[HardwareFault]:
    if gpu.ecc_uncorrected:
        yield UncorrectedEcc(severity="fail", device=device, value=gpu.ecc_uncorrected, limit=0)
    if gpu.remap_failed:
        yield RemapFailed(severity="fail", device=device)
    elif gpu.remap_pending:
        yield RemapPending(severity="fail", device=device)


def _nvlinks(first: GpuHealth, gpu: GpuHealth, device: int, checkup: Checkup) -> Iterator[HardwareFault]:
    stated, usual = checkup.cluster.nvlinks_per_gpu, checkup.typical.get(str(gpu.name), 0)
    expected = max(stated or 0, first.nvlinks_up or 0)
    if gpu.nvlinks_up is None:
        if stated:
            yield NvlinksUnknown(severity="inconclusive", device=device)
    elif gpu.nvlinks_up < expected:
        yield NvlinksDown(severity="fail", device=device, value=gpu.nvlinks_up, limit=expected)
    elif gpu.nvlinks_up < usual and not stated:
        yield FewerNvlinksThanPeers(severity="inconclusive", device=device, up=gpu.nvlinks_up, usual=usual)


def _pcie(first: GpuHealth, gpu: GpuHealth, device: int) -> Iterator[HardwareFault]:
    if gpu.pcie_width and gpu.pcie_max_width and gpu.pcie_width < gpu.pcie_max_width:
        yield NarrowPcie(severity="warning", device=device, width=gpu.pcie_width, full_width=gpu.pcie_max_width)
    if gpu.pcie_replays and first.pcie_replays is not None and gpu.pcie_replays > first.pcie_replays:
        yield PcieReplays(severity="warning", device=device, count=gpu.pcie_replays - first.pcie_replays)
