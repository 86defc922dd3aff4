"""How long a rank may go without completing any work before it counts as stalled."""

import math
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable

LEAST_PATIENCE = 45.0
"""Seconds. With the time that it takes to examine and end the ranks, a stall then costs under a minute."""
_STEPS = 10
_TO_CONNECT, _TO_CONNECT_EACH_RANK = 120.0, 0.1
# A sound GPU is waited for every two seconds, so it is not asked from another thread while it is being timed.
_LOOK_AFTER_SECONDS = 3.0
_SLOW_BY_NATURE = (
    "torch/_dynamo/convert_frame.py",
    "torch/_inductor/compile_fx.py",
    "torch/serialization.py",
    "torch/distributed/checkpoint/",
)

Milestone = Callable[[], bool] | None
"""Whether the device has come so far. None on a CPU, whose work is done when its call returns."""


def patience_for(step_seconds: float) -> float:
    return max(LEAST_PATIENCE, _STEPS * step_seconds)


def patience_to_connect(ranks: int) -> float:
    """Returns the seconds allowed for NCCL's start-up, which grows with the group."""
    return _TO_CONNECT + _TO_CONNECT_EACH_RANK * ranks


class Pace:
    """Counts the work that a device has completed, and sets the deadline by which it must complete more.

    A host runs ahead of its GPU, so only completed work tells a hung rank from those that wait for it.
    """

    def __init__(self, changed: Callable[[], None], now: Callable[[], float] = time.monotonic) -> None:
        self.completed = 0
        self.between_steps = math.inf
        """The seconds allowed without progress before the first step, and while the workload has paused its steps."""
        self._changed, self._now = changed, now
        self._lock = threading.Lock()
        self._enqueued: deque[tuple[Callable[[], bool], int]] = deque()
        self._first_step: float | None = None
        self._longest_step: float | None = None
        self._is_paused = self._was_paused = False
        self._moved = self._stepped = now()

    @property
    def deadline(self) -> float:
        """When the rank counts as stalled, by the monotonic clock.

        The first step may have compiled, so its length is used only until there is a second.
        """
        step = self._first_step if self._longest_step is None else self._longest_step
        return self._moved + (self.between_steps if step is None or self._is_paused else patience_for(step))

    def forget_steps(self) -> None:
        """Forgets how long steps take, since other work begins."""
        with self._lock:
            self._first_step = self._longest_step = None
            self._is_paused = self._was_paused = False
            self._stepped = self._now()
            self._move(0)

    def pause(self) -> None:
        """Notes that the workload does other work until its step returns, so the length of a step sets no deadline."""
        with self._lock:
            self._is_paused = self._was_paused = True
            self._move(0)

    def count(self) -> None:
        """Counts something that the host has done by itself."""
        with self._lock:
            self._move(1)

    def enqueue(self, milestone: Milestone, steps: int) -> None:
        """Notes that the host has handed the device so many more steps. Zero stands for a part of a step."""
        with self._lock:
            if steps and self._is_paused:
                self._is_paused = False
                self._move(0)
            if milestone:
                self._enqueued.append((milestone, steps))
            else:
                self._complete([steps])

    def catch_up(self) -> None:
        """Counts all enqueued work as complete. Call it after waiting for the device."""
        with self._lock:
            self._complete([steps for _, steps in self._enqueued])
            self._enqueued.clear()

    def look(self) -> None:
        """Counts the milestones that the device has reached. Another thread calls it, as the rank's may be blocked."""
        if self._now() - self._moved < _LOOK_AFTER_SECONDS:
            return
        with self._lock:
            reached = []
            while self._enqueued and self._enqueued[0][0]():
                reached.append(self._enqueued.popleft()[1])
            if reached:
                self._complete(reached)
            elif _is_compiling_or_saving():
                self._was_paused = True
                self._move(0)

    def _complete(self, reached: list[int]) -> None:
        if steps := sum(reached):
            seconds, self._stepped = (self._now() - self._stepped) / steps, self._now()
            if self._first_step is None:
                self._first_step = seconds
            elif not self._was_paused:
                self._longest_step = max(self._longest_step or 0, seconds)
            self._was_paused = self._is_paused
        self._move(len(reached))

    def _move(self, count: int) -> None:
        self.completed += count
        self._moved = self._now()
        self._changed()


def _is_compiling_or_saving() -> bool:
    """Whether any thread is in torch's compiler or in a checkpoint, either of which can make a step slow."""
    frames = (frame for innermost in sys._current_frames().values() for frame, _ in traceback.walk_stack(innermost))
    return any(part in frame.f_code.co_filename for frame in frames for part in _SLOW_BY_NATURE)
