"""Which GPUs `--active` may load: those that this process is given, and that are known to have no process."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from orchestrator.check.executor import CutShort, InUse, OutOfTime, awaited, end, environment
from orchestrator.check.rank import RankProcess
from orchestrator.check.subject import Subject
from orchestrator.executor.matching import ascending, by_address, in_pci_order
from orchestrator.executor.worker import Worker
from orchestrator.hardware.amdgpu import Amdgpu
from orchestrator.hardware.nvml import Nvml
from orchestrator.hardware.visible import visible_gpus
from orchestrator.model.fleet import DeviceInfo
from orchestrator.model.health import GpuHealth
from orchestrator.util.forked import Forked, NoAnswer

T = TypeVar("T")


class Choice(NamedTuple):
    """The GPUs to load, each with its id for CUDA or ROCm; and by index, why each other one is left alone."""

    idle: list[tuple[str, DeviceInfo]]
    left_alone: dict[int, str]


class Gpus:
    """Asks the GPUs' library, always in a child process and never beyond the deadline."""

    def __init__(self, subject: Subject, root: Path, deadline: float) -> None:
        self._subject, self._root, self._deadline = subject, root, deadline

    def choose(self) -> Choice:
        devices = self._subject.node.devices
        processes = dict(zip((device.index for device in devices), self._processes(devices), strict=True))
        ids = self._ids() if 0 in processes.values() else {}
        choice = Choice([], {})
        for device in devices:
            gpu = next((gpu for gpu in self._subject.health.gpus if gpu.uuid and gpu.uuid == device.uuid), None)
            if why := _why_left_alone(gpu, processes[device.index], is_given=device.uuid in ids):
                choice.left_alone[device.index] = why
            else:
                choice.idle.append((ids[device.uuid], device))
        return choice

    def guard(self, devices: Sequence[DeviceInfo], ours: int) -> None:
        for device, count in zip(devices, self._processes(devices), strict=True):
            if (count or 0) > ours:
                raise InUse(f"another process began to use GPU {device.index}")

    def _processes(self, devices: Sequence[DeviceInfo]) -> list[int | None]:
        def count() -> list[int | None]:
            library = Amdgpu(self._root) if self._subject.node.has_amd_gpus else Nvml()
            return [library.processes(device.uuid) if device.uuid else None for device in devices]

        return self._asked(count)

    def _ids(self) -> dict[str | None, str]:
        """By UUID. A partition has a UUID of its own, and so is never among them."""
        given, known = self._asked(visible_gpus), self._subject.health.gpus
        if self._subject.node.has_amd_gpus:
            return {gpu.uuid: gpu_id for gpu_id, gpu in by_address(self._addresses(given), known)}
        # By UUID, since CUDA renumbers the rest when one GPU is lost.
        return {gpu.uuid: gpu.uuid for _, gpu in in_pci_order(given, known) if gpu.uuid}

    def _addresses(self, given: list[str]) -> dict[str, str | None]:
        """Only ROCm knows its own order."""
        ids = ascending(given)
        scout = RankProcess(os.environ | environment(self._subject.cluster.env, ids))
        try:
            scout.ask(Worker.locate_gpus, {}, len(ids))
            _, addresses = awaited(scout, self._deadline)
        finally:
            end([scout])
        if ids and not any(addresses):
            raise CutShort("torch can open none of the GPUs")
        return dict(zip(ids, addresses, strict=True))

    def _asked(self, call: Callable[[], T]) -> T:
        try:
            return Forked(call, max(0, self._deadline - time.monotonic())).result()
        except NoAnswer as error:
            if time.monotonic() >= self._deadline:
                raise OutOfTime from None
            raise CutShort(f"the GPUs' library {error}") from None


def _why_left_alone(gpu: GpuHealth | None, processes: int | None, *, is_given: bool) -> str | None:
    if not gpu or gpu.lost or gpu.nvml_errors:
        return "not answering"
    if gpu.mig_slices is not None:
        return "split by MIG"
    if processes is None:
        return "not known to be idle"
    if processes:
        return "in use"
    return None if is_given else "not visible to this process, or partitioned"
