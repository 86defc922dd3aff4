"""The agent's side of a trial: it starts the node's ranks, and gathers what they do into few answers."""

import json
import time
from collections.abc import Mapping, Sequence
from concurrent import futures
from pathlib import Path

from ray.exceptions import OutOfMemoryError, RayTaskError

from orchestrator.executor.actors import Actor, first_line
from orchestrator.executor.facts import Answer, Heard, News, Order, Silence
from orchestrator.executor.worker import Worker
from orchestrator.rank import progress
from orchestrator.rank.nccl_log import WATCHDOG

_LOOK_EVERY_SECONDS = 0.5
_MOST_SECONDS = 20


class Relay:
    """A call for each rank would cost the driver of a large fleet more than all its other work."""

    def __init__(self, order: Order, ranks: Sequence[Actor[Worker]], scratch: Path) -> None:
        self.trial, self.ranks = order.trial, len(order.own)
        self._heeds_watchdog = order.heeds_watchdog
        self._files = {device: scratch / f"rank{device}" for device in order.own}
        shared = json.loads(order.shared)
        self._calls = {n: ranks[n].call(Worker.run, json.dumps(shared | own)) for n, own in order.own.items()}

    def news(self, heard: Heard) -> News:
        """A failure is told at once. A good result waits a moment for those of the node's other ranks."""
        calls = {device: call for device, call in self._calls.items() if device not in heard.ended}
        give_up = time.monotonic() + _MOST_SECONDS
        while True:
            look = time.monotonic() + _LOOK_EVERY_SECONDS
            while (running := [call for call in calls.values() if not call.done()]) and time.monotonic() < look:
                if not all(_is_fine(_outcome(call)) for call in calls.values() if call not in running):
                    break
                futures.wait(running, look - time.monotonic(), futures.FIRST_COMPLETED)
            news = self._look(calls, heard.saves)
            if news.ended or news.saves or news.stalled != heard.stalled or not calls or time.monotonic() > give_up:
                return news

    def _look(self, calls: Mapping[int, futures.Future[Answer]], saves_heard: int) -> News:
        ended = {device: _outcome(call) for device, call in calls.items() if call.done()}
        stalled, saved = set(), {}
        for device in calls.keys() - ended.keys():
            files = self._files[device]
            if (last := progress.read_progress(files)).trial != self.trial:
                continue
            if time.monotonic() > last.deadline > 0:
                stalled.add(device)
            if self._heeds_watchdog and WATCHDOG.search(progress.read_tail(files.with_suffix(".log"))):
                ended[device] = Silence("watchdog")
            saved[device] = progress.read_saved(files)[saves_heard:]
        of_all = zip(*saved.values(), strict=False) if saved.keys() == self._calls.keys() else ()
        return News(ended, frozenset(stalled), [dict(zip(saved, stretches, strict=True)) for stretches in of_all], {})


def _outcome(call: futures.Future[Answer]) -> Answer | Silence:
    match error := call.exception():
        case None:
            return call.result()
        case RayTaskError():
            return Silence("our_bug", first_line(error))
        case OutOfMemoryError():
            return Silence("killed_for_memory")
    return Silence("unreachable")


def _is_fine(outcome: Answer | Silence) -> bool:
    return isinstance(outcome, Answer) and outcome.is_fine
