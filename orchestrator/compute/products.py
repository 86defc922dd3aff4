"""Matrix products that are repeated, and of which every one is checked."""

from contextlib import AbstractContextManager

import torch

from orchestrator.compute.device import Device
from orchestrator.compute.gemm import Gemm
from orchestrator.util import text
from orchestrator.util.errors import WrongResult


class Products:
    """Alternates two matrix products in one buffer, so that an entry which is not written shows as wrong.

    The first of each is checked entry by entry, and every later one must have its checksum. With one stream and one
    shape, cuBLAS and MKL repeat their results bit for bit.
    """

    def __init__(self, size: int, dtype: str, seed: int, device: Device) -> None:
        self._gemm = gemm = Gemm(size, dtype, seed, device)
        self._device = device
        self.flops = gemm.flops
        self._lefts = gemm.left, (-gemm.left.float().flip(1)).to(gemm.left.dtype)
        self._turn = 1
        self._wrong = torch.zeros((), dtype=torch.int64, device=device.torch)
        self._checksums = []
        for _ in self._lefts:
            with self.precision():
                self.multiply()
            self.verify_entries()
            self._checksums.append(gemm.checksum())

    @property
    def checksum(self) -> str:
        """The checksum of the first product, which is the same on like devices."""
        return f"{int(self._checksums[0]) % 2**64:016x}"

    def precision(self) -> AbstractContextManager[None]:
        """Returns a context that sets TF32. Call `multiply` inside it, and `verify_entries` outside."""
        return self._device.tf32(self._gemm.dtype == "tf32")

    def multiply(self) -> None:
        self._turn = 1 - self._turn
        self._gemm.left = self._lefts[self._turn]
        self._gemm.multiply()

    def tally(self) -> None:
        self._wrong.add_(self._gemm.checksum() != self._checksums[self._turn])

    def verify(self) -> None:
        if wrong := int(self._wrong):
            raise WrongResult(f"{text.plural(wrong, 'product')} had another checksum than the first of its kind")

    def verify_entries(self) -> None:
        """Checks each entry of the latest product. A checksum misses entries that have changed places."""
        if wrong := self._gemm.count_wrong():
            raise WrongResult(f"{wrong} entries of the product are wrong")
