"""The GPUs' own state: presence, memory errors and power. `gpu_links` judges their links."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.core.fleet import NodeInfo
from orchestrator.core.health import GpuHealth, Health
from orchestrator.core.plan import Cluster
from orchestrator.hardware.health import gpu_links
from orchestrator.hardware.health.source import Checkup, Display, HardwareFault, Source
from orchestrator.hardware.nvml import Nvml

_SHOWN = [name for name in GpuHealth.model_fields if name not in ("index", "name", "uuid", "serial")]
_MANY_CORRECTED, _MOST_REMAPPED_ROWS = 1000, 10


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

    def in_short(self) -> str:
        return "row remapping failed"


class RemapPending(HardwareFault):
    """A bad row of memory stays in use until the next reset."""

    kind = "row_remap"
    remedy = "Reset the GPU, then test it again."

    def describe(self) -> str:
        return "a bad row of GPU memory stays in use until a reset (row remapping is pending)"

    def in_short(self) -> str:
        return "row remapping is pending"


class SramWornOut(HardwareFault):
    """The GPU has counted more errors in its caches and registers than NVIDIA allows over its life."""

    kind = "ecc"
    remedy = "Have the GPU replaced."

    def describe(self) -> str:
        return "the GPU's SRAM has exceeded NVIDIA's threshold of errors"


@dataclass(frozen=True, kw_only=True)
class CorrectedEcc(HardwareFault):
    """Memory errors were corrected: some during the run, or very many before it."""

    kind = "ecc"
    remedy = "Watch this GPU. Corrected errors do no harm, but many of them often come before uncorrected ones."
    rise: int

    def describe(self) -> str:
        return f"corrected ECC errors: {self.value:,} since the driver was loaded, {self.rise:,} of them during the run"


class EccOff(HardwareFault):
    """The GPU has ECC, and does not use it."""

    kind = "ecc"
    remedy = "Switch it on with `nvidia-smi -e 1`, and reset the GPU."

    def describe(self) -> str:
        return "ECC is switched off, so memory errors are neither corrected nor counted"


class ManyRemappedRows(HardwareFault):
    """The GPU has replaced many rows of its memory."""

    kind = "row_remap"

    def describe(self) -> str:
        return f"{self.value} bad rows of GPU memory have been replaced"


class RecoveryAsked(HardwareFault):
    """The driver says what must be done before the GPU is fit for use. `code` is that action."""

    kind = "gpu_lost"
    remedy = "Do that, then test the node again."

    def describe(self) -> str:
        return f"the driver asks for {self.code}"


@dataclass(frozen=True, kw_only=True)
class PowerLimited(HardwareFault):
    """Someone has lowered the GPU's power limit."""

    kind = "power_limit"
    slows = ("compute",)
    remedy = "Unless that was agreed, restore it with `nvidia-smi --power-limit`."
    watts: float
    default: float

    def describe(self) -> str:
        return f"the power limit is {self.watts:g} W, under the default of {self.default:g} W"


class NvmlSource(Source):
    """Reads every GPU of the machine, and judges those that the run tests."""

    expectations = ("nvlinks_per_gpu", "gpu_catalogue")

    def read(self, root: Path) -> Health:
        nvml = Nvml()
        return Health(driver=nvml.driver, gpus=nvml.gpus())

    def judge(self, checkup: Checkup) -> Iterator[HardwareFault]:
        if checkup.on_cpu:
            return
        tested, earlier = checkup.tested_gpus, {gpu.index: gpu for gpu in checkup.first_since_boot.gpus}
        # A container may not be allowed to list the slices, and then any GPU that has some may be the parent.
        has_orphans = not all(any(gpu.serves(one.uuid) for gpu in earlier.values()) for one in checkup.node.devices)
        by_uuid = {gpu.uuid: gpu for gpu in earlier.values() if gpu.uuid}
        if 0 < len(checkup.now.gpus) < len(earlier):
            gone = by_uuid.keys() - {gpu.uuid for gpu in checkup.now.gpus}
            for index in sorted(by_uuid[uuid].index for uuid in gone if by_uuid[uuid].index in tested):
                yield GpuLost(severity="fail", device=tested[index], code=index)
        for gpu in checkup.now.gpus:
            # NVML renumbers the rest when it drops a GPU from its list.
            first = by_uuid.get(gpu.uuid or "") or earlier.get(gpu.index, gpu)
            device = tested.get(first.index)
            if gpu.lost:
                is_ours = device is not None or _tests_every_gpu(checkup)
                yield GpuLost(severity="fail" if is_ours else "warning", device=device, code=gpu.index)
            elif device is not None and not gpu.uuid:
                yield NvmlWentSilent(severity="inconclusive", device=device)
            elif device is not None or (has_orphans and gpu.mig_slices == []):
                yield from _memory(first, gpu, device)
                yield from _state(gpu, device)
                yield from gpu_links.judge(first, gpu, device, checkup)
        if checkup.is_last and checkup.first.gpus and (error := checkup.now.not_checked.get("nvml")):
            yield NvmlWentSilent(severity="inconclusive", error=error)

    def display(self, first: Health, last: Health) -> Display:
        """A column for each GPU, since there are more fields than a page is wide."""
        rows = [[field.replace("_", " "), *(_cell(getattr(gpu, field)) for gpu in last.gpus)] for field in _SHOWN]
        known = [row for row in rows if any(cell is not None for cell in row[1:])]
        return Display(headers=["NVML's index", *(str(gpu.index) for gpu in last.gpus)], rows=known)

    def typical(self, like: Sequence[tuple[NodeInfo, Health]], cluster: Cluster) -> Mapping[str, gpu_links.Usual]:
        return gpu_links.usual_by_model(gpu for _, snapshot in like for gpu in snapshot.gpus)

    def is_required_by(self, cluster: Cluster) -> bool:
        return bool(cluster.nvlinks_per_gpu)

    def gaps(self, node: NodeInfo, snapshot: Health) -> Mapping[str, str]:
        if node.has_amd_gpus:
            return {"amd_gpus": "no source reads the health of AMD's GPUs"}
        gaps = {}
        silent = (gpu for gpu in snapshot.gpus if gpu.uuid and gpu.nvlinks_up is None)
        if any(gpu.serves(one.uuid) and one.links.nvlinks for gpu in silent for one in node.devices):
            gaps["nvml.nvlink"] = "it says nothing of the NVLinks that this model has"
        if node.gpus is not None and not all(gpu.uuid or gpu.lost for gpu in snapshot.gpus):
            unseen = [one.index for one in node.devices if not any(gpu.serves(one.uuid) for gpu in snapshot.gpus)]
            gaps |= {"nvml": f"it says nothing of device {unseen[0]}"} if unseen else {}
        return gaps


def _cell(value: object) -> object:
    if isinstance(value, dict):
        value = [f"{name} {count}" for name, count in value.items()]
    return ", ".join(value) or None if isinstance(value, list) else value


def _tests_every_gpu(checkup: Checkup) -> bool:
    """A GPU that was lost before the run has no UUID. It is the node's fault unless others share the machine."""
    node, lost_before = checkup.node, sum(gpu.lost and not gpu.uuid for gpu in checkup.first_since_boot.gpus)
    return not node.devices or len(checkup.now.gpus) <= (node.gpus or 0) + lost_before


def _memory(first: GpuHealth, gpu: GpuHealth, device: int | None) -> Iterator[HardwareFault]:
    if gpu.ecc_uncorrected:
        yield UncorrectedEcc(severity="fail", device=device, value=gpu.ecc_uncorrected, limit=0)
    if gpu.sram_threshold_exceeded:
        yield SramWornOut(severity="fail", device=device)
    if gpu.remap_failed:
        yield RemapFailed(severity="fail", device=device)
    elif gpu.remap_pending:
        yield RemapPending(severity="fail", device=device)
    elif (gpu.remapped_rows or 0) > _MOST_REMAPPED_ROWS:
        yield ManyRemappedRows(severity="warning", device=device, value=gpu.remapped_rows)
    corrected = gpu.ecc_corrected or 0
    rise = 0 if first.ecc_corrected is None else max(0, corrected - first.ecc_corrected)
    if rise or corrected >= _MANY_CORRECTED:
        yield CorrectedEcc(severity="warning", device=device, value=corrected, rise=rise)
    if gpu.ecc_enabled is False:
        yield EccOff(severity="warning", device=device)


def _state(gpu: GpuHealth, device: int | None) -> Iterator[HardwareFault]:
    if gpu.recovery_action:
        yield RecoveryAsked(severity="fail", device=device, code=gpu.recovery_action)
    watts, default = gpu.power_limit_w, gpu.default_power_limit_w
    if watts and default and watts < default:
        yield PowerLimited(severity="warning", device=device, watts=watts, default=default)
