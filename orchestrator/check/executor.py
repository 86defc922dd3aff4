"""Runs the engine's trials on ranks of this machine, until one deadline."""

import os
import select
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.check.rank import RankFailed, RankProcess
from orchestrator.evidence.run import Evidence, with_env
from orchestrator.executor.facts import Folders, RankFacts
from orchestrator.executor.matching import mismatch, showing
from orchestrator.executor.settings import default_settings
from orchestrator.executor.worker import Worker, start_arguments
from orchestrator.model.cluster import DeviceKind
from orchestrator.model.events import (
    Emit,
    RankFinished,
    RankResult,
    RankStatus,
    Trial,
    TrialFinished,
    TrialSaved,
    groups_of,
)
from orchestrator.rank.assignment import Assignment, positions

# After one rank of a group fails, the others get this long to show their own fate.
_GRACE_SECONDS = 1.0
_SECONDS_TO_EXIT = 0.5
_ON_THIS_MACHINE = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "=lo", "NCCL_MNNVL_ENABLE": "0"}


class CutShort(Exception):
    """The trials cannot go on, which shows nothing against the node."""


class OutOfTime(CutShort):
    """The deadline has passed."""


class InUse(CutShort):
    """Somebody else has begun to use the GPUs."""


class LocalExecutor:
    """An `Executor` for one node, whose trials therefore come one at a time."""

    def __init__(
        self, evidence: Evidence, visible: Sequence[str], scratch: Path, deadline: float, guard: Callable[[int], None]
    ) -> None:
        """`guard` raises InUse if a GPU has more than so many processes."""
        (self._node,) = evidence.nodes.values()
        self._evidence, self._scratch, self._deadline, self._guard = evidence, scratch, deadline, guard
        self._kind: DeviceKind = "cpu" if evidence.on_cpu else "cuda"
        self._env = environment(evidence.plan.cluster.env, visible)
        self._ranks: dict[int, RankProcess] = {}
        self._trials: list[Trial] = []
        self.versions: dict[str, str] = {}

    def wait_for(self, names: set[str], say: Callable[[str], None]) -> None:
        """The node is this machine."""

    def survey(self, emit: Emit) -> None:
        """The check has done that."""

    def read_health(self, emit: Emit) -> None:
        """The check does that, once the ranks are gone."""

    def now(self) -> float:
        return time.time()

    def start(self, trial: Trial, saved: Sequence[TrialSaved]) -> None:
        self._trials.append(trial)

    def wait(self, emit: Emit, until: float | None) -> None:
        if not self._trials:
            raise OutOfTime  # The engine wants to wait out a slow spell, which takes minutes.
        trial = self._trials.pop(0)
        # A retest's `fresh` is not heeded, since new processes would take the time that it needs.
        if not self._ranks:
            self._start_ranks()
        is_clean = True
        for result in self._run(trial):
            emit(RankFinished(trial=trial.id, result=result))
            is_clean &= result.is_fine
        self._guard(1)
        emit(TrialFinished(trial=trial.id, time=self.now()))
        if not is_clean:
            self.close()

    def close(self) -> None:
        end(list(self._ranks.values()))
        self._ranks = {}

    def _start_ranks(self) -> None:
        node, kind = self._node, self._kind
        for device in node.devices:
            self._ranks[device.index] = RankProcess(os.environ | self._env)
        scratch, defaults = str(self._scratch), default_settings(node, kind)
        self._ask_each(Worker.start, start_arguments(node, scratch, self._env, defaults, Folders(work=scratch)))
        places = {device.index: (kind, place) for place, device in enumerate(node.devices)}
        seen: dict[int, RankFacts] = self._ask_each(Worker.describe, places)
        for device in node.devices:
            if problem := seen[device.index].problem or mismatch(device, seen[device.index]):
                raise CutShort(problem)
            self.versions = seen[device.index].versions
        for job in self._evidence.plan.jobs:
            problems = self._ask_each(Worker.load, dict.fromkeys(self._ranks, (job.workload,)))
            if problem := next(filter(None, problems.values()), None):
                raise CutShort(problem)
        # Looked at again while we hold no context, since importing torch has taken seconds.
        if not self._evidence.timeline.ended:
            self._guard(0)

    def _ask_each(self, method: Callable[..., object], arguments: Mapping[int, tuple[object, ...]]) -> dict[int, Any]:
        for index, own in arguments.items():
            self._ranks[index].ask(method, *own)
        return {index: awaited(self._ranks[index], self._deadline) for index in arguments}

    def _run(self, trial: Trial) -> Iterator[RankResult]:
        groups = self._launch(trial)
        waiting, until = {self._ranks[index]: index for group in groups for index in group}, self._deadline
        while waiting and (ready := _ready(list(waiting), until)):
            for rank in ready:
                result = self._result_of(rank, waiting.pop(rank))
                if not result.is_fine and len(groups) == 1:
                    until = min(until, time.monotonic() + _GRACE_SECONDS)
                yield result
        if waiting and until == self._deadline:
            raise OutOfTime
        for index in waiting.values():
            yield self._ending(index, "stopped", "stopped, since another rank had failed")

    def _launch(self, trial: Trial) -> list[list[int]]:
        """Returns the devices of each process group."""
        node, job = self._node, with_env(self._evidence.job(trial.job), self._evidence.plan)
        job = job.model_copy(update={"params": job.params | trial.params})
        places = {device.index: place for place, device in enumerate(node.devices)}
        groups = groups_of(trial, job, self._evidence.nodes)
        for group in groups:
            for slot, position in zip(group, positions(group), strict=True):
                assignment = Assignment(
                    trial=trial.id,
                    job=job,
                    node=node.name,
                    nodes=(),
                    device=node.devices[places[slot.device]],
                    kind=self._kind,
                    visible_index=places[slot.device],
                    node_gpus=node.gpus,
                    node_ranks=len(node.devices),
                    rendezvous_file=str(self._scratch / f"rendezvous-{trial.id}-{group[0].device}"),
                    **position,
                )
                self._ranks[slot.device].ask(Worker.run, assignment.model_dump_json())
        return [[slot.device for slot in group] for group in groups]

    def _result_of(self, rank: RankProcess, index: int) -> RankResult:
        try:
            return RankResult.model_validate_json(rank.answer().result)
        except EOFError:
            return self._ending(index, "died", "the rank's process died")
        except RankFailed as error:
            return self._ending(index, "setup", str(error))

    def _ending(self, index: int, status: RankStatus, message: str) -> RankResult:
        return RankResult(node=self._node.name, device=index, status=status, message=message)


def environment(stated: Mapping[str, str], visible: Sequence[str]) -> dict[str, str]:
    """What ranks get besides our own variables."""
    return {**stated, **_ON_THIS_MACHINE, **showing(visible)}


def awaited(rank: RankProcess, deadline: float) -> Any:
    """The answer to a call that is no trial."""
    if not _ready([rank], deadline):
        raise OutOfTime
    try:
        return rank.answer()
    except EOFError:
        raise CutShort("a rank's process died as it started") from None
    except RankFailed as error:
        raise CutShort(str(error)) from None


def end(ranks: Sequence[RankProcess]) -> None:
    for rank in ranks:
        rank.kill()
    until = time.monotonic() + _SECONDS_TO_EXIT
    for rank in ranks:
        rank.wait(until)


def _ready(ranks: list[RankProcess], until: float) -> list[RankProcess]:
    if (seconds := until - time.monotonic()) <= 0:
        return []
    ready: list[RankProcess] = select.select(ranks, [], [], seconds)[0]
    return ready
