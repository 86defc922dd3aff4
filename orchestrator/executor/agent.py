"""The actor that holds a node for us and watches it. It never imports torch, so it answers when ranks cannot."""

import contextlib
import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import ray

from orchestrator.core.secrets import Secrets
from orchestrator.executor import probes
from orchestrator.executor.actors import Actor
from orchestrator.executor.facts import Heard, MachineFacts, News, Order, Probe, ProcessId, RankState
from orchestrator.executor.reaping import end_tree, find
from orchestrator.executor.relay import Relay
from orchestrator.executor.worker import Worker, telling_full_disk
from orchestrator.hardware import Unreadable, health, host
from orchestrator.hardware.nvml import Nvml
from orchestrator.hardware.sampler import Sampler
from orchestrator.rank import progress

_FROZEN_AFTER_SECONDS = 3.0
_STACK_SECONDS = 0.3


class Agent:
    """One runs on each node for the length of a run. The driver calls its methods through `Node.ask`."""

    def __init__(self, run: str, holder: str) -> None:
        self._holder = holder
        # The same path after a restart, so that the ranks' files are found again.
        self._scratch = Path(tempfile.gettempdir(), f"orchestrator-{run}")
        self._ranks: dict[ProcessId, Actor[Worker]] = {}
        self._relay: Relay | None = None
        self._sampler: Sampler | None = None
        self._nvml: Nvml | None = None

    def ping(self) -> None:
        pass

    def holder(self) -> str:
        """For another run that wants this node."""
        return self._holder

    def describe(self, address: str) -> MachineFacts:
        with telling_full_disk(self._scratch.parent):
            self._scratch.mkdir(mode=0o700, exist_ok=True)
        interfaces = psutil.net_if_addrs().items()
        return MachineFacts(
            boot_id=host.boot_id(),
            cpu=host.cpu_name(),
            cores=len(os.sched_getaffinity(0)),
            gpu_ids=[str(gpu) for gpu in ray.get_gpu_ids()],
            interface=next((name for name, own in interfaces if any(one.address == address for one in own)), None),
            scratch=str(self._scratch),
            probe=probes.await_probes(address),
        )

    def reaches(self, targets: list[Probe]) -> list[bool]:
        with ThreadPoolExecutor() as pool:
            return list(pool.map(probes.answers, targets))

    def health(self) -> str:
        """A `Health` snapshot, as JSON."""
        return health.read_health().model_dump_json()

    def numa(self, addresses: list[str | None]) -> list[tuple[int | None, set[int]]]:
        return [host.numa_of(pci) for pci in addresses]

    def _library(self) -> Nvml | None:
        with contextlib.suppress(Unreadable):
            self._nvml = self._nvml or Nvml()
        return self._nvml

    def processes(self, uuids: list[str]) -> list[int]:
        nvml = self._library()
        return [(nvml and nvml.processes(uuid)) or 0 for uuid in uuids]

    def adopt(self, ranks: dict[ProcessId, Actor[Worker]]) -> None:
        self._ranks = ranks

    def launch(self, order: Order) -> bool:
        """Starts the ranks, and the sampling of their GPUs. False if it has yet to adopt them, as after a restart."""
        if not self._ranks.keys() >= set(order.processes.values()):
            return False
        self.stop_sampling()
        if order.uuids and (nvml := self._library()):
            self._sampler = Sampler(nvml, order.uuids)
        self._relay = Relay(order, self._ranks, self._scratch)
        return True

    def follow(self, trial: int, heard: Heard) -> News | None:
        """Waits until there is something that the driver has not heard. None if the trial must be launched again."""
        return self._relay.news(heard) if self._relay and self._relay.trial == trial else None

    def stop_sampling(self) -> dict[str, str]:
        """Each GPU's `GpuLoad` as JSON, by UUID."""
        sampler, self._sampler = self._sampler, None
        return {uuid: load.model_dump_json() for uuid, load in sampler.stop().items()} if sampler else {}

    def examine(self, ranks: dict[int, ProcessId]) -> dict[int, RankState]:
        """What each rank was doing, by device, also if it is dead or frozen."""
        prefixes = {device: self._scratch / f"rank{device}" for device in ranks}
        last = {device: progress.read_progress(prefix) for device, prefix in prefixes.items()}
        living = {device: process for device, identity in ranks.items() if (process := find(identity))}
        # This comes first, because a stopped process must be woken to write its stack.
        frozen = {device for device, process in living.items() if _is_frozen(process, last[device].heartbeat)}
        for process in living.values():
            with contextlib.suppress(psutil.Error):
                process.send_signal(progress.STACK_SIGNAL)
                process.resume()
        time.sleep(_STACK_SECONDS if living else 0)
        hide = Secrets(os.environ).hide
        return {
            device: RankState(
                trial=last[device].trial,
                alive=device in living,
                frozen=device in frozen,
                phase=last[device].phase,
                progress=(last[device].completed, last[device].collectives),
                stack=hide(progress.read_tail(prefix.with_suffix(".stack"))),
                log=hide(progress.read_tail(prefix.with_suffix(".log"))),
            )
            for device, prefix in prefixes.items()
        }

    def end(self, ranks: list[ProcessId]) -> None:
        self._ranks = {}
        for identity in ranks:
            if find(identity):
                end_tree(identity.pid)

    def close(self, ranks: list[ProcessId]) -> None:
        self.end(ranks)
        shutil.rmtree(self._scratch, ignore_errors=True)


def _is_frozen(process: psutil.Process, heartbeat: float) -> bool:
    """A rank is frozen if its heartbeat has ceased, or if a signal has stopped it or one of its children."""
    if time.monotonic() - heartbeat > _FROZEN_AFTER_SECONDS:
        return True
    try:
        return any(one.status() == psutil.STATUS_STOPPED for one in (process, *process.children(recursive=True)))
    except psutil.NoSuchProcess:
        return False
