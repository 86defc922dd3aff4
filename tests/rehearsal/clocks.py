"""The rules of timing on a GPU. Breaking one changes nothing on a CPU, and gives wrong figures on a GPU."""

import sys
import time

from orchestrator.rank import context
from tests.rehearsal.tensors import BrokenRule, gpu

# These sections are there to measure what the host waits for.
_WAIT_BY_DESIGN = ("checkpoint", "profiled step")
_read_host_clock = time.perf_counter


class Event:
    """Stands in for torch.cuda.Event."""

    latest_timed = 0

    def __init__(self, enable_timing=False, **_):
        self._has_timing = enable_timing
        self._place = self._time = None

    def record(self, stream=None):
        self._place, self._time = gpu.enqueue(), _read_host_clock()
        if self._has_timing:
            Event.latest_timed = self._place

    def elapsed_time(self, end):
        if not (self._has_timing and end._has_timing):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if not (self.query() and end.query()):
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        return 1000 * (end._time - self._time)

    def query(self):
        return self._place is None or self._place <= gpu.finished

    def synchronize(self):
        gpu.wait("an event")

    def wait(self, stream=None):
        """Only a stream waits, and the host goes on."""


class _HostClock:
    def __init__(self):
        self._is_meant = False

    def __call__(self):
        reader = sys._getframe(1).f_globals.get("__name__", "")
        is_meant, self._is_meant = self._is_meant, False
        if reader.startswith(("orchestrator.", "tests.")) and gpu.finished < gpu.enqueued and not is_meant:
            raise BrokenRule(f"{reader} reads the host's clock without a synchronise, while the GPU is still at work")
        return _read_host_clock()

    def excuse_next_reading(self):
        self._is_meant = True


def enforce():
    time.perf_counter = host_clock = _HostClock()
    time_section, phases = context.Context.time, context.Context.phases

    def watched(work):
        def watched_work():
            # Warm-up steps come before any event, and so may wait.
            gpu.in_timed_step = Event.latest_timed > gpu.finished
            try:
                work()
            finally:
                gpu.in_timed_step = False

        return watched_work

    def watched_section(rank, step, check=None, **options):
        # After a wait in a tally, the next step would find the GPU idle, and be timed with its own launch.
        if check and check.tally:
            check = check._replace(tally=watched(check.tally))
        step = step if options.get("name") in _WAIT_BY_DESIGN else watched(step)
        return time_section(rank, step, check=check, **options)

    def watched_phases(rank, *, synchronize):
        """A workload that asks for no synchronise wants the host's own time, such as its wait for data."""
        timer = phases(rank, synchronize=synchronize)
        if not synchronize:
            before = timer._synchronize
            timer._synchronize = lambda: (before(), host_clock.excuse_next_reading())
        return timer

    context.Context.time, context.Context.phases = watched_section, watched_phases
