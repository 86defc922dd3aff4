"""Times the steps and phases of every workload."""

import contextlib
import math
import time
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from orchestrator.rank.stalls import Pace
from orchestrator.workloads.base import StepCheck

if TYPE_CHECKING:
    from orchestrator.compute.device import Device

MAX_SAMPLES = 1000
_WINDOW_SECONDS = 2.0
_WINDOW_STEPS = 2000
# Where steps are too short to be timed one by one, an event after each would slow them.
_STEPS_TO_A_MILESTONE = 5


def untimed_step(step: Callable[[], object], device: "Device", pace: Pace, check: StepCheck | None) -> None:
    step()
    if check and check.tally:
        check.tally()
    pace.enqueue(device.milestone(), 1)


def time_steps(
    step: Callable[[], object],
    device: "Device",
    pace: Pace,
    slowest: Callable[[float], float],
    steps: int,
    duration: float | None,
    each_step: bool,
    lead_in: bool,
    check: StepCheck | None = None,
) -> Sequence[float]:
    """Times steps in windows, within which the host never waits for the device.

    `slowest` is a collective. Every rank derives the next window from its result, so all take
    the same number of steps, and start each window together. With `lead_in`, one untimed
    step goes first, so that the first timed one finds the device busy as the others do.
    """
    seconds = array("d")
    spent = 0.0
    burst = check.every if check else 1 if each_step else _WINDOW_STEPS
    while True:
        device.synchronize()
        pace.catch_up()
        if check:
            check.verify()
        count = _steps_in_next_window(len(seconds), slowest(spent), steps, duration)
        if count <= 0:
            return seconds
        if lead_in and not seconds:
            untimed_step(step, device, pace, check)
        bursts = [min(burst, count - done) for done in range(0, count, burst)]
        times, whole = _time_window(step, device, pace, bursts, check.tally if check else None)
        for length, taken in zip(bursts, times, strict=True):
            seconds.extend([taken / length] * length)
        spent += whole


def _steps_in_next_window(done: int, elapsed: float, steps: int, duration: float | None) -> int:
    """With a duration it goes by the rate so far, and starts small while that is uncertain."""
    if duration is None:
        return min(steps - done, _WINDOW_STEPS)
    if not done:
        return 1
    wanted = min(duration - elapsed, _WINDOW_SECONDS) * done / max(elapsed, 1e-9)
    return min(math.ceil(wanted), _WINDOW_STEPS, 10 * done)


def _time_window(
    step: Callable[[], object], device: "Device", pace: Pace, bursts: list[int], tally: Callable[[], object] | None
) -> tuple[list[float], float]:
    """The seconds of each burst of steps, and those of the whole window with the tally that follows each."""
    spans = []
    first = start = device.mark()
    for length in bursts:
        uncounted = 0
        for remaining in reversed(range(length)):
            step()
            uncounted += 1
            if remaining and uncounted == _STEPS_TO_A_MILESTONE:
                pace.enqueue(device.milestone(), uncounted)
                uncounted = 0
        end = device.mark()
        spans.append((start, end))
        pace.enqueue(device.milestone(), uncounted)
        if tally:
            tally()
        start = device.mark() if tally else end
    device.synchronize()
    return [device.seconds(*span) for span in spans], device.seconds(first, start)


def thinned(seconds: Sequence[float], most: int = MAX_SAMPLES) -> list[float]:
    """Shortens a series to at most `most` values for the record, each the mean of an equal stretch."""
    stride = math.ceil(len(seconds) / most) or 1
    stretches = (seconds[start : start + stride] for start in range(0, len(seconds), stride))
    return [float(f"{sum(stretch) / len(stretch):.6g}") for stretch in stretches]


class PhaseTimer:
    """Nested phases, each charged only for the time in which it is the innermost."""

    def __init__(self, synchronize: Callable[[], None]) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._synchronize = synchronize
        self._open: list[str] = []
        self._since = 0.0

    def _charge(self) -> None:
        self._synchronize()
        now = time.perf_counter()
        if self._open:
            self.seconds[self._open[-1]] += now - self._since
        self._since = now

    def enter(self, name: str) -> None:
        self._charge()
        self._open.append(name)

    def leave(self) -> None:
        self._charge()
        self._open.pop()

    @contextlib.contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        self.enter(name)
        try:
            yield
        finally:
            self.leave()
