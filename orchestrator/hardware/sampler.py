"""Watches GPUs while a trial loads them, from outside the ranks' processes."""

import contextlib
import threading
import time
from collections.abc import Sequence

from orchestrator.hardware import Unreadable
from orchestrator.hardware.amdgpu import Amdgpu
from orchestrator.hardware.nvml import Nvml
from orchestrator.model.health import GpuLoad

GpuLibrary = Nvml | Amdgpu


def gpu_library() -> GpuLibrary | None:
    """Returns the library of the maker with the most GPUs in this machine, or None if there is none."""
    found: list[GpuLibrary] = []
    for library in (Nvml, Amdgpu):
        with contextlib.suppress(Unreadable):
            found.append(library())
    return max(found, key=lambda candidate: candidate.count, default=None)


class Sampler:
    """Samples some GPUs at an interval, from its creation until `stop`."""

    def __init__(
        self, library: GpuLibrary, uuids: Sequence[str], interval: float = 1.0, series_from: int | None = None
    ) -> None:
        """With `series_from`, it also keeps each GPU's series, whose time begins at that second."""
        self._origin = None if series_from is None else time.monotonic() - series_from
        self._library = library
        self._interval = interval
        self._load = dict.fromkeys(uuids, GpuLoad())
        self._done = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while not self._done.wait(self._interval):
            seconds = None if self._origin is None else time.monotonic() - self._origin
            self._load = {uuid: self._library.sample(uuid, load, seconds) for uuid, load in self._load.items()}

    @property
    def so_far(self) -> dict[str, GpuLoad]:
        return {uuid: load for uuid, load in self._load.items() if load.samples}

    def stop(self) -> dict[str, GpuLoad]:
        # No join: a library can block for good on a sick GPU.
        self._done.set()
        return self.so_far
