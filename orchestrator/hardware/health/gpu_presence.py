"""NVIDIA's GPUs that are lost, that answer with errors, or that are on the PCI bus and not in NVML."""

from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.hardware.health.source import Checkup, HardwareFault
from orchestrator.hardware.nvml import HARDWARE_ERRORS
from orchestrator.model.health import GpuHealth, Health
from orchestrator.model.machine import PciDevice
from orchestrator.model.severity import Severity

_FEWEST_ON_A_BOARD = 4


class GpuLost(HardwareFault):
    """NVML says that a GPU has fallen off the bus or needs a reset. `code` is NVML's index for it."""

    kind = "gpu_lost"
    action = "Power-cycle, retest; if it recurs, replace the GPU"
    remedy = "Power-cycle the node and test it again. If it happens again, replace the GPU."

    def describe(self) -> str:
        return f"the GPU with index {self.code} in nvidia-smi is lost, or needs a reset"


@dataclass(frozen=True, kw_only=True)
class NvmlWentSilent(HardwareFault):
    """NVML answered at the start of the run, and no longer does: for one GPU, or with an error for all."""

    kind = "gpu_lost"
    action = "Power-cycle the node, then retest"
    remedy = "Look at nvidia-smi and the kernel log, then test the node again."
    error: str | None = None

    def describe(self) -> str:
        return f"NVML no longer answers: {self.error}" if self.error else "NVML no longer answers for this GPU"


@dataclass(frozen=True, kw_only=True)
class NvmlErrors(HardwareFault):
    """NVML's calls for one GPU end in errors, so its state is not known. `code` is NVML's index for it."""

    kind = "gpu_lost"
    action = "Power-cycle, retest; if it recurs, replace the GPU"
    remedy = "Look at `nvidia-smi -q` and the kernel log. Power-cycle the node, then test it again."
    errors: dict[str, str]

    def describe(self) -> str:
        answers = ", ".join(f"{error} from {call}" for error, call in self.errors.items())
        return f"the GPU with index {self.code} in nvidia-smi answers with errors: {answers}"

    def in_short(self) -> str:
        return "NVML answers with " + ", ".join(self.errors)


@dataclass(frozen=True, kw_only=True)
class GpuDidNotStart(HardwareFault):
    """The GPU at `part` is on the bus, and the driver has not brought it up."""

    kind = "gpu_lost"
    action = "Power-cycle; if still missing, replace the GPU"
    remedy = "Power-cycle the node. If the GPU is still missing from nvidia-smi, reseat or replace it."
    evidence: str

    def describe(self) -> str:
        return f"the GPU at {self.part} is on the PCI bus and not in nvidia-smi: {self.evidence}"

    def in_short(self) -> str:
        return "the GPU did not start"


@dataclass(frozen=True, kw_only=True)
class GpusUnlisted(HardwareFault):
    """NVML lists `value` of the `limit` GPUs on the bus, and nothing shows that the others are broken."""

    kind = "gpu_lost"
    action = "Reseat the missing GPU, or state gpus_per_node"
    remedy = "Run nvidia-smi on the host. If only these are meant to be visible, state gpus_per_node."
    addresses: tuple[str, ...]

    def describe(self) -> str:
        return f"{self.in_short()}, and not {', '.join(self.addresses)}"

    def in_short(self) -> str:
        return f"nvidia-smi lists {self.value} of the {self.limit} GPUs on the PCI bus"


def errors_of(gpu: GpuHealth, device: int | None) -> NvmlErrors:
    """Returns the fault for a GPU's NVML errors. Only errors of hardware fail it; others may be the driver's."""
    is_broken = not gpu.nvml_errors.keys().isdisjoint(HARDWARE_ERRORS.values())
    severity: Severity = "fail" if is_broken else "inconclusive"
    return NvmlErrors(severity=severity, device=device, code=gpu.index, errors=gpu.nvml_errors)


def missing_from_nvml(checkup: Checkup, gpus: list[GpuHealth]) -> Iterator[HardwareFault]:
    """Yields faults for GPUs that are on the PCI bus and not in NVML.

    A container or a Slurm job sees only its own GPUs in NVML, so a node fails only with evidence that one is broken.
    """
    on_bus = _like_those_tested(checkup, gpus)
    listed = {gpu.pci for gpu in (*gpus, *checkup.first_since_boot.gpus)}
    missing = [device for device in on_bus if device.address not in listed]
    broken = {device.address: why for device in missing if (why := _why_broken(device, on_bus, checkup))}
    others = [device for device in missing if device.address not in broken]
    # NVML lists a GPU that is lost or sick without its address, and that has a finding of its own.
    is_shared = len(others) > sum(not gpu.pci and bool(gpu.lost or gpu.nvml_errors) for gpu in gpus)
    count = len(on_bus) - len(missing)
    has_most = count > len(on_bus) / 2
    for address, why in broken.items():
        is_ours = has_most or not is_shared or checkup.now.unlisted_gpus.get(address) == "permitted"
        yield GpuDidNotStart(severity="fail" if is_ours else "warning", part=address, evidence=why)
    if is_shared and has_most and checkup.cluster.gpus_per_node != count:
        # A scheduler hands out only the GPUs that work, so all but one is what a pod gets of a broken board.
        is_one_short = len(missing) == 1 and len(on_bus) >= _FEWEST_ON_A_BOARD
        yield GpusUnlisted(
            severity="inconclusive" if is_one_short and not serves_others(others[0], checkup.now) else "warning",
            value=count,
            limit=len(on_bus),
            addresses=tuple(device.address for device in others),
        )


def _like_those_tested(checkup: Checkup, gpus: list[GpuHealth]) -> list[PciDevice]:
    """Returns the GPUs on the bus of the tested models, once for each address. That leaves out a display card."""
    models = {gpu.pci_id for gpu in gpus if gpu.pci in checkup.tested_addresses or gpu.mig_slices is not None}
    devices = checkup.now.host.devices if checkup.now.host else []
    by_address: dict[str, PciDevice] = {}
    for device in devices:
        if device.role == "GPU" and device.pci_id and device.pci_id in models:
            by_address.setdefault(device.address, device)
    return list(by_address.values())


def _why_broken(device: PciDevice, on_bus: list[PciDevice], checkup: Checkup) -> str | None:
    if serves_others(device, checkup.now):
        return None
    for error in checkup.now.kernel_errors:
        if error.pci == device.address and (error.kind == "gpu_start" or error.is_off_the_bus):
            return error.last_line
    if checkup.now.unlisted_gpus.get(device.address) == "permitted":
        return "no container or cgroup withholds it"
    if device.driver is None and any(other.driver for other in on_bus):
        return "the driver took the other GPUs, and not this one"
    return None


def serves_others(device: PciDevice, snapshot: Health) -> bool:
    """Whether the GPU is bound to a driver like vfio-pci, or NVIDIA's driver runs it for someone else."""
    return device.driver not in (None, "nvidia") or snapshot.unlisted_gpus.get(device.address) == "running"
