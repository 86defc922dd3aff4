"""The actor that holds a node for us and watches it. It never imports torch, so it answers when ranks cannot."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent import futures
from pathlib import Path
from typing import Any, Literal

import psutil
import ray

from orchestrator.executor import collecting, probes
from orchestrator.executor.actors import Actor, trouble_of
from orchestrator.executor.facts import (
    Collected,
    LaunchRequest,
    MachineFacts,
    PollCursor,
    Probe,
    ProcessId,
    RankState,
    RankUpdates,
    Stamp,
    Trouble,
)
from orchestrator.executor.reaping import end_tree, find
from orchestrator.executor.relay import Relay
from orchestrator.executor.worker import Worker, telling_full_disk
from orchestrator.hardware import health, host, identity
from orchestrator.hardware.sampler import GpuLibrary, Sampler, gpu_library
from orchestrator.model.health import GpuLoad
from orchestrator.rank import progress
from orchestrator.util.secrets import Secrets

_FROZEN_AFTER_SECONDS = 3.0
_STACK_SECONDS = 0.3


class Agent:
    """One runs on each node for the length of a run. The driver calls its methods through `Node.ask`."""

    def __init__(self, run: str, holder: str) -> None:
        self._holder = holder
        # The same path after a restart, so that the ranks' files are found again.
        self._scratch = Path(tempfile.gettempdir(), f"orchestrator-{run}")
        self._ranks: list[Actor[Worker]] = []
        self._relay: Relay | None = None
        self._sampler: Sampler | None = None
        self._gpus: GpuLibrary | None = None

    def ping(self) -> None:
        pass

    def holder(self) -> str:
        """Describes the run that has this node, for another run that wants it."""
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
            interface=next((name for name, own in interfaces if any(nic.address == address for nic in own)), None),
            scratch=str(self._scratch),
            probe=probes.await_probes(address),
            machine_ids=identity.machine_ids(),
            folder=os.getcwd(),
        )

    def has_folder(self, folder: str) -> bool:
        return os.path.isdir(folder) and os.access(folder, os.X_OK)

    def reaches(self, targets: list[Probe]) -> list[bool]:
        with futures.ThreadPoolExecutor() as pool:
            return list(pool.map(probes.answers, targets))

    def health(self) -> str:
        """A `Health` snapshot, as JSON."""
        return health.read_health().model_dump_json()

    def numa(self, addresses: list[str | None]) -> list[tuple[int | None, set[int]]]:
        return [host.numa_of(pci) for pci in addresses]

    def _library(self) -> GpuLibrary | None:
        self._gpus = self._gpus or gpu_library()
        return self._gpus

    def processes(self, uuids: list[str]) -> list[int]:
        library = self._library()
        return [(library and library.processes(uuid)) or 0 for uuid in uuids]

    def adopt(self, ranks: list[Actor[Worker]]) -> None:
        self._ranks = ranks

    def ask_ranks(
        self, method: Callable[..., Any], arguments: dict[int, tuple[Any, ...]]
    ) -> dict[int, Any] | Trouble | None:
        """Calls a method on the ranks. Returns their answers by device, or None if it needs `adopt` after a restart."""
        if not self._ranks:
            return None
        calls = {device: self._ranks[device].call(method, *own) for device, own in arguments.items()}
        done, _ = futures.wait(calls.values(), return_when=futures.FIRST_EXCEPTION)
        if error := next(filter(None, (call.exception() for call in done)), None):
            return trouble_of(error)
        return {device: call.result() for device, call in calls.items()}

    def free_ports(self, address: str, count: int) -> list[int]:
        with contextlib.ExitStack() as listeners:
            return [listeners.enter_context(probes.listen(address)).getsockname()[1] for _ in range(count)]

    def launch(self, request: LaunchRequest) -> Literal[True] | None:
        """Starts the ranks, and the sampling of their GPUs. Returns None if it needs `adopt` after a restart."""
        if not self._ranks:
            return None
        self.stop_sampling()
        if request.uuids and (library := self._library()):
            self._sampler = Sampler(library, request.uuids, series_from=request.series_from)
        self._relay = Relay(request, self._ranks, self._scratch)
        return True

    def follow(self, trial: int, cursor: PollCursor) -> RankUpdates | None:
        """Waits for changes since the cursor. Returns None if it needs `launch` again after a restart."""
        if not self._relay or self._relay.trial != trial:
            return None
        sampler, relay = self._sampler, self._relay
        updates = relay.poll(cursor)
        is_over = len(cursor.ended) + len(updates.ended) == relay.ranks
        if sampler and (is_over or updates.saves):
            return updates._replace(load=_as_json(sampler.stop() if is_over else sampler.so_far))
        return updates

    def stop_sampling(self) -> dict[str, str]:
        """Stops the GPU sampler and returns its samples. `follow` does so itself, unless a rank gives no result."""
        sampler, self._sampler = self._sampler, None
        return _as_json(sampler.stop()) if sampler else {}

    def examine(self, ranks: dict[int, ProcessId]) -> dict[int, RankState]:
        """What each rank was doing, by device, also if it is dead or frozen."""
        prefixes = {device: self._scratch / f"rank{device}" for device in ranks}
        last = {device: progress.read_progress(prefix) for device, prefix in prefixes.items()}
        living = {device: process for device, own in ranks.items() if (process := find(own))}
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

    def stamps(self, folder: str | None, artifacts: list[str]) -> dict[str, Stamp]:
        return collecting.stamps_of(Path(folder or os.getcwd()), artifacts)

    def collect(
        self, trial: int, devices: list[int], folder: str | None, artifacts: list[str], before: dict[str, Stamp]
    ) -> Collected:
        """What a command has left, also one that crashed or hung."""
        collector = collecting.Collector(Secrets(os.environ))
        files = {device: progress.output_file(self._scratch / f"rank{device}", trial) for device in devices}
        outputs = {device: collector.output(file) for device, file in files.items() if file.exists()}
        found = collector.artifacts(Path(folder or os.getcwd()), artifacts, before)
        return Collected(outputs, found, collector.remarks)

    def end(self, ranks: list[ProcessId]) -> None:
        self._ranks = []
        for process in ranks:
            if find(process):
                end_tree(process.pid)

    def close(self, ranks: list[ProcessId]) -> None:
        self.end(ranks)
        shutil.rmtree(self._scratch, ignore_errors=True)


def _as_json(load: dict[str, GpuLoad]) -> dict[str, str]:
    return {uuid: samples.model_dump_json() for uuid, samples in load.items()}


def _is_frozen(process: psutil.Process, heartbeat: float) -> bool:
    """A rank is frozen if its heartbeat has ceased, or if a signal has stopped it or one of its children."""
    if time.monotonic() - heartbeat > _FROZEN_AFTER_SECONDS:
        return True
    try:
        tree = process, *process.children(recursive=True)
        return any(member.status() == psutil.STATUS_STOPPED for member in tree)
    except psutil.NoSuchProcess:
        return False
