"""The agent's side of a trial: it starts the node's ranks, and gathers what they do into few answers."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent import futures
from pathlib import Path

from ray.exceptions import OutOfMemoryError, RayTaskError

from orchestrator.executor.actors import Actor, first_line
from orchestrator.executor.facts import Answer, LaunchRequest, NoResult, PollCursor, RankUpdates
from orchestrator.executor.worker import Worker
from orchestrator.rank import progress
from orchestrator.rank.nccl_log import WATCHDOG

_LOOK_EVERY_SECONDS = 0.5
_MOST_SECONDS = 20


class Relay:
    """Calls one node's ranks for a trial, so that the driver makes one call for the node and not one for each rank."""

    def __init__(self, request: LaunchRequest, ranks: Sequence[Actor[Worker]], scratch: Path) -> None:
        self.trial, self.ranks = request.trial, len(request.own)
        self._heeds_watchdog = request.heeds_watchdog
        self._files = {device: scratch / f"rank{device}" for device in request.own}
        shared = json.loads(request.shared)
        self._calls = {n: ranks[n].call(Worker.run, json.dumps(shared | own)) for n, own in request.own.items()}

    def poll(self, cursor: PollCursor) -> RankUpdates:
        """Returns what has changed since the cursor, or nothing after `_MOST_SECONDS`."""
        calls = {device: call for device, call in self._calls.items() if device not in cursor.ended}
        give_up = time.monotonic() + _MOST_SECONDS
        while True:
            _wait_briefly(calls.values())
            updates = self._look(calls, cursor.saves)
            has_changed = updates.ended or updates.saves or updates.stalled != cursor.stalled
            if has_changed or not calls or time.monotonic() > give_up:
                return updates

    def _look(self, calls: Mapping[int, futures.Future[Answer]], saves_known: int) -> RankUpdates:
        ended = {device: _outcome(call) for device, call in calls.items() if call.done()}
        stalled, saved = set(), {}
        for device in calls.keys() - ended.keys():
            files = self._files[device]
            if (last := progress.read_progress(files)).trial != self.trial:
                continue
            if time.monotonic() > last.deadline > 0:
                stalled.add(device)
            if self._heeds_watchdog and WATCHDOG.search(progress.read_tail(files.with_suffix(".log"))):
                ended[device] = NoResult("watchdog")
            saved[device] = progress.read_saved(files)[saves_known:]
        of_all = zip(*saved.values(), strict=False) if saved.keys() == self._calls.keys() else ()
        saves = [dict(zip(saved, stretches, strict=True)) for stretches in of_all]
        return RankUpdates(ended, frozenset(stalled), saves, {})


def _wait_briefly(calls: Collection[futures.Future[Answer]]) -> None:
    """Returns at the first failure, but after a good result waits a moment for those of the other ranks."""
    until = time.monotonic() + _LOOK_EVERY_SECONDS
    while (running := [call for call in calls if not call.done()]) and time.monotonic() < until:
        if not all(_is_fine(_outcome(call)) for call in calls if call not in running):
            return
        futures.wait(running, until - time.monotonic(), futures.FIRST_COMPLETED)


def _outcome(call: futures.Future[Answer]) -> Answer | NoResult:
    match error := call.exception():
        case None:
            return call.result()
        case RayTaskError():
            return NoResult("our_bug", first_line(error))
        case OutOfMemoryError():
            return NoResult("killed_for_memory")
    return NoResult("unreachable")


def _is_fine(outcome: Answer | NoResult) -> bool:
    return isinstance(outcome, Answer) and outcome.is_fine
