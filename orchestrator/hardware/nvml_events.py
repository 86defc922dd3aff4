"""Xids from NVML's events, which need neither root nor /dev/kmsg."""

import ctypes
from collections import Counter
from collections.abc import Sequence
from typing import Any

from orchestrator.model.health import GpuHealth, Health, KernelError

_WAIT_MS = 20
# A GPU may raise Xids as fast as they are taken.
_MOST_EVENTS = 100_000


class XidEvents:
    """Collects each GPU's Xids from the first `read` that lists the GPU. NVML must have been started."""

    def __init__(self) -> None:
        import pynvml

        self._api: Any = pynvml
        self._set: Any = None
        self._addresses: dict[int | None, str] = {}
        self._counts: Counter[tuple[str, int]] = Counter()

    def read(self, gpus: Sequence[GpuHealth]) -> Health:
        """All Xids so far, and the first reason why some may be missing."""
        problems = [self._register(gpu.index, gpu.pci) for gpu in gpus if gpu.pci] + [self._drain()]
        events = [
            KernelError(kind="Xid", code=code, pci=pci, count=count, last_line=f"NVML reported Xid {code} at {pci}")
            for (pci, code), count in self._counts.items()
        ]
        return Health(xid_events=events, xid_events_error=next(filter(None, problems), None))

    def _register(self, index: int, address: str) -> str | None:
        api = self._api
        if address in self._addresses.values():
            return None
        try:
            if self._set is None:
                self._set = api.nvmlEventSetCreate()
            gpu = api.nvmlDeviceGetHandleByIndex(index)
            api.nvmlDeviceRegisterEvents(gpu, api.nvmlEventTypeXidCriticalError, self._set)
        except api.NVMLError as error:
            return str(error)
        # Kept from now, since a GPU that has left the bus no longer tells its address.
        self._addresses[_pointer(gpu)] = address
        return None

    def _drain(self) -> str | None:
        api = self._api
        for _ in range(_MOST_EVENTS if self._addresses else 0):
            try:
                event = api.nvmlEventSetWait_v2(self._set, _WAIT_MS)
            except api.NVMLError as error:
                return None if error.value == api.NVML_ERROR_TIMEOUT else str(error)
            self._counts[self._addresses.get(_pointer(event.device), "an unknown address"), event.eventData] += 1
        return None


def _pointer(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value
