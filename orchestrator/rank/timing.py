"""The clocks. No workload has its own."""

import contextlib
import itertools
import math
import time
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from orchestrator.rank.stalls import Pace

if TYPE_CHECKING:
    from orchestrator.compute.device import Device

MAX_SAMPLES = 1000
_WINDOW_SECONDS = 2.0
_WINDOW_STEPS = 2000
# Where steps are too short to be timed one by one, an event after each would slow them.
_STEPS_TO_A_MILESTONE = 5


def time_steps(
    step: Callable[[], object],
    device: "Device",
    pace: Pace,
    slowest: Callable[[float], float],
    steps: int,
    duration: float | None,
    each_step: bool,
    lead_in: bool,
) -> Sequence[float]:
    """Times steps in windows, within which the host never waits for the device.

    `slowest` is a collective. Every rank derives the next window from its result, so all take
    the same number of steps, and start each window together. With `lead_in`, one untimed
    step goes first, so that the first timed one finds the device busy as the others do.
    """
    seconds = array("d")
    spent = 0.0
    while True:
        device.synchronize()
        pace.catch_up()
        elapsed = slowest(spent)
        if duration is None:
            count = min(steps - len(seconds), _WINDOW_STEPS)
        elif not seconds:
            count = 1
        else:
            wanted = min(duration - elapsed, _WINDOW_SECONDS) * len(seconds) / max(elapsed, 1e-9)
            count = min(math.ceil(wanted), _WINDOW_STEPS, 10 * len(seconds))
        if count <= 0:
            return seconds
        if lead_in and not seconds:
            step()
            pace.enqueue(device.milestone(), 1)
        marks, uncounted = [device.mark()], 0
        for remaining in reversed(range(count)):
            step()
            uncounted += 1
            if each_step or not remaining:
                marks.append(device.mark())
            if each_step or not remaining or uncounted == _STEPS_TO_A_MILESTONE:
                pace.enqueue(device.milestone(), uncounted)
                uncounted = 0
        device.synchronize()
        window = [device.seconds(start, end) for start, end in itertools.pairwise(marks)]
        seconds.extend(window if each_step else [window[0] / count] * count)
        spent += sum(window)


def thinned(seconds: Sequence[float], most: int = MAX_SAMPLES) -> list[float]:
    """For the record: a long series becomes the means of equal stretches."""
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
