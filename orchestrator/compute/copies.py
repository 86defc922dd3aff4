"""Copies on a device, and to and from the host, of which every one is checked."""

from typing import Literal

import torch

from orchestrator.compute.device import Device
from orchestrator.util import text
from orchestrator.util.errors import WrongResult

CopyPath = Literal["device", "device-to-host", "host-to-device"]


class Copies:
    """Repeats a checked copy. Before each, the target differs from the origin in every bit, so a lost write shows."""

    def __init__(self, size: int, device: Device) -> None:
        self._source = torch.empty(size // 8, dtype=torch.int64, device=device.torch).random_(-(2**63), None)
        self._spare = torch.empty_like(self._source)
        self._wrong = torch.zeros((), dtype=torch.int64, device=device.torch)
        self.size = self._source.nbytes

    def pin(self) -> None:
        """Allocates the pinned host memory that copies to and from the host need."""
        self._pinned = torch.empty(self._source.shape, dtype=torch.int64, pin_memory=True)

    def begin(self, route: CopyPath) -> None:
        self._route = route
        self.origin = self._pinned.copy_(self._source) if route == "host-to-device" else self._source
        torch.bitwise_not(self._source, out=self._spare)
        self.target = self._pinned.copy_(self._spare) if route == "device-to-host" else self._spare

    def copy(self) -> None:
        self.target.copy_(self.origin, non_blocking=True)

    def tally(self) -> None:
        if self.target is not self._spare:
            # The host could not read it without waiting for the device.
            self._spare.copy_(self.target, non_blocking=True)
        self._wrong.add_((self._spare != self._source).any())
        # One end is always on the device. Writing it last leaves the cache full of writes, as a copy before would.
        (self._source if self.origin is self._source else self._spare).bitwise_not_()

    def verify(self) -> None:
        if wrong := int(self._wrong):
            raise WrongResult(f"the {self._route} copy differs from its source, {text.plural(wrong, 'time')}")
