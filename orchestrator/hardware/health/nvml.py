"""NVIDIA's GPUs, as NVML reports them. `gpu_presence`, `gpu_memory` and `gpu_links` hold most of the rules."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.hardware.health import gpu_links, gpu_memory, gpu_presence
from orchestrator.hardware.health.gpu_presence import GpuLost, NvmlWentSilent
from orchestrator.hardware.health.source import Checkup, Display, HardwareFault, Source, gpu_table
from orchestrator.hardware.nvidia_driver import unlisted_gpus
from orchestrator.hardware.nvml import IMEX_RECOVERY, Nvml
from orchestrator.hardware.nvml_events import XidEvents
from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.health import GpuHealth, Health

_SHOWN = [name for name in GpuHealth.model_fields if name not in ("index", "name", "uuid", "serial")]


class RecoveryAsked(HardwareFault):
    """The driver says what must be done before the GPU is fit for use. `code` is that action."""

    kind = "gpu_lost"
    action = "Power-cycle the node, then retest"
    remedy = "Do that, or power-cycle the node. Then test it again."

    def describe(self) -> str:
        return f"the driver asks for {self.code}"


class ImexRecoveryAsked(HardwareFault):
    """The nodes that share memory over NVLink must recover together, which any one of them may have caused."""

    kind = "nvlink"
    slows = ("nvlink",)
    action = "Restart nvidia-imex on the domain's nodes"
    remedy = "Check nvidia-imex on every node of the NVLink domain. This GPU need not be at fault."

    def describe(self) -> str:
        return f"the driver asks for {IMEX_RECOVERY}"


@dataclass(frozen=True, kw_only=True)
class PowerLimited(HardwareFault):
    """Someone has lowered the GPU's power limit: with nvidia-smi, or from outside the driver."""

    kind = "power_limit"
    slows = ("compute",)
    action = "Restore its default power limit, then retest"
    remedy = "Unless that was agreed, restore it with `nvidia-smi --power-limit`, or in the BMC if it was set there."
    watts: float
    default: float
    is_external: bool

    def describe(self) -> str:
        origin = ", and was set outside the driver, as by the BMC" * self.is_external
        return f"the power limit is {self.watts:g} W, under the default of {self.default:g} W{origin}"

    def in_short(self) -> str:
        return f"the power limit is {self.watts:g} W; the default is {self.default:g}"


class NvmlSource(Source):
    """Reads every NVIDIA GPU of the machine, and judges those that the run tests."""

    expectations = ("nvlinks_per_gpu", "gpu_catalogue")

    def __init__(self) -> None:
        self._events: dict[Path, XidEvents] = {}

    def read(self, root: Path) -> Health:
        nvml = Nvml()
        gpus = nvml.gpus()
        events = self._events.setdefault(root, XidEvents()).read(gpus)
        unlisted = unlisted_gpus(root, {gpu.pci for gpu in gpus})
        return events.model_copy(update={"driver": nvml.driver, "gpus": gpus, "unlisted_gpus": unlisted})

    def judge(self, checkup: Checkup) -> Iterator[HardwareFault]:
        if checkup.on_cpu or checkup.node.has_amd_gpus:
            return
        gpus = _nvidia(checkup.now)
        yield from _dropped_from_the_list(checkup, gpus)
        yield from _judge_listed(checkup, gpus)
        yield from gpu_presence.missing_from_nvml(checkup, gpus)
        if checkup.is_last and _nvidia(checkup.first) and (error := checkup.now.not_checked.get("nvml")):
            yield NvmlWentSilent(severity="inconclusive", error=error)

    def display(self, first: Health, last: Health) -> Display:
        return gpu_table("NVML's index", _SHOWN, {gpu.index: gpu.model_dump() for gpu in _nvidia(last)})

    def typical(self, like: Sequence[tuple[NodeInfo, Health]], cluster: Cluster) -> gpu_links.UsualByModel:
        return gpu_links.usual_by_model(gpu for _, snapshot in like for gpu in _nvidia(snapshot))

    def is_required_by(self, cluster: Cluster) -> bool:
        return bool(cluster.nvlinks_per_gpu)

    def gaps(self, node: NodeInfo, snapshot: Health) -> Mapping[str, str]:
        gaps, gpus = {}, _nvidia(snapshot)
        silent = (gpu for gpu in gpus if gpu.uuid and gpu.nvlinks_up is None)
        if any(gpu.serves(device.uuid) and device.links.nvlinks for gpu in silent for device in node.devices):
            gaps["nvml.nvlink"] = "it says nothing of the NVLinks that this model has"
        if node.gpus is not None and snapshot.xid_events_error and "kernel_log" in snapshot.not_checked:
            gaps["nvml.xids"] = f"neither the kernel log nor NVML's events give Xids: {snapshot.xid_events_error}"
        if node.gpus is not None and not all(gpu.uuid or gpu.lost for gpu in gpus):
            unseen = [
                device.index for device in node.devices if not any(gpu.serves(device.uuid) for gpu in snapshot.gpus)
            ]
            gaps |= {"nvml": f"it says nothing of device {unseen[0]}"} if unseen else {}
        return gaps


def _nvidia(snapshot: Health) -> list[GpuHealth]:
    return [gpu for gpu in snapshot.gpus if gpu.amd is None]


def _dropped_from_the_list(checkup: Checkup, gpus: list[GpuHealth]) -> Iterator[HardwareFault]:
    """Yields a fault for each tested GPU that NVML listed at first, and no longer lists beside the others."""
    earlier, tested = _nvidia(checkup.first_since_boot), checkup.tested_gpus
    if 0 < len(gpus) < len(earlier):
        index_of = {gpu.uuid: gpu.index for gpu in earlier if gpu.uuid}
        gone = {index_of[uuid] for uuid in index_of.keys() - {gpu.uuid for gpu in gpus}}
        for index in sorted(gone & tested.keys()):
            yield GpuLost(severity="fail", device=tested[index], code=index)


def _judge_listed(checkup: Checkup, gpus: list[GpuHealth]) -> Iterator[HardwareFault]:
    earlier = _nvidia(checkup.first_since_boot)
    by_index = {gpu.index: gpu for gpu in earlier}
    by_uuid = {gpu.uuid: gpu for gpu in earlier if gpu.uuid}
    # A container may not be allowed to list MIG slices, and then any GPU that has some may be a device's parent.
    has_orphans = not all(any(gpu.serves(device.uuid) for gpu in earlier) for device in checkup.node.devices)
    for gpu in gpus:
        # NVML renumbers the rest when it drops a GPU from its list.
        first = by_uuid.get(gpu.uuid or "") or by_index.get(gpu.index, gpu)
        device = checkup.tested_gpus.get(first.index)
        is_tested = device is not None or (has_orphans and gpu.mig_slices == [])
        yield from _answers(gpu, device, is_ours=is_tested or _tests_every_gpu(checkup))
        if is_tested and gpu.uuid and not gpu.lost:
            yield from gpu_memory.judge(first, gpu, device)
            yield from _state(gpu, device)
            yield from gpu_links.judge(first, gpu, device, checkup)


def _tests_every_gpu(checkup: Checkup) -> bool:
    """Whether the run has all the machine's working GPUs. A GPU that was lost before the run then fails the node."""
    before = sum(bool(gpu.lost or gpu.nvml_errors) and not gpu.uuid for gpu in _nvidia(checkup.first_since_boot))
    return not checkup.node.devices or len(_nvidia(checkup.now)) <= (checkup.node.gpus or 0) + before


def _answers(gpu: GpuHealth, device: int | None, is_ours: bool) -> Iterator[HardwareFault]:
    if gpu.lost:
        yield GpuLost(severity="fail" if is_ours else "warning", device=device, code=gpu.index)
    elif gpu.nvml_errors and is_ours:
        yield gpu_presence.errors_of(gpu, device)
    elif device is not None and not gpu.uuid:
        yield NvmlWentSilent(severity="inconclusive", device=device)


def _state(gpu: GpuHealth, device: int | None) -> Iterator[HardwareFault]:
    if gpu.recovery_action == IMEX_RECOVERY:
        yield ImexRecoveryAsked(severity="warning", device=device)
    elif gpu.recovery_action:
        yield RecoveryAsked(severity="fail", device=device, code=gpu.recovery_action)
    watts = min(filter(None, (gpu.power_limit_w, gpu.enforced_power_limit_w)), default=None)
    if watts and (default := gpu.default_power_limit_w) and watts < default:
        is_external = watts < (gpu.power_limit_w or 0)
        yield PowerLimited(severity="warning", device=device, watts=watts, default=default, is_external=is_external)
