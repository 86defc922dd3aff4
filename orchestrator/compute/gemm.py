"""A square product of random matrices, and its check."""

import math

import torch
from torch import Tensor

from orchestrator.compute.device import DTYPES, Device

# Of an entry's size plus four standard deviations of the product's entries.
_TOLERANCE = {"fp32": 1e-4, "tf32": 4e-3, "fp16": 4e-3, "bf16": 1e-2, "fp8": 2e-2}
_ROWS_AT_ONCE = 1024


class Gemm:
    """Two seeded square matrices and their product, which can be repeated and checked."""

    def __init__(self, size: int, dtype: str, seed: int, device: Device) -> None:
        operands = device.dtype(dtype)
        self.dtype = dtype
        self.flops = 2 * size**3
        # Drawn on the CPU, so that every device gets the same numbers. Zeros would draw less power and run faster.
        generator = torch.Generator().manual_seed(seed)
        self.left, self.right = (
            torch.randn(size, size, generator=generator).to(device.torch).to(operands) for _ in range(2)
        )
        self.product = torch.zeros(size, size, device=device.torch, dtype=DTYPES["bf16" if dtype == "fp8" else dtype])
        self._one = torch.ones((), device=device.torch)
        if dtype == "fp8":
            self.right = self.right.t()  # cuBLAS and hipBLASLt take fp8's second operand column-major.

    def multiply(self) -> None:
        if self.dtype == "fp8":
            torch._scaled_mm(self.left, self.right, self._one, self._one, out_dtype=torch.bfloat16, out=self.product)
        else:
            torch.mm(self.left, self.right, out=self.product)

    def checksum(self) -> Tensor:
        """Returns a sum, on the device, that changes with any one bit of the product."""
        bits = self.product.flatten().view(torch.uint8)
        return (bits if len(bits) % 8 else bits.view(torch.int64)).sum()

    def count_wrong(self) -> int:
        """Counts the entries that are too far from a product in higher precision."""
        precise = torch.float64 if self.dtype == "fp32" else torch.float32
        right = self.right.to(precise)
        spread = 4 * math.sqrt(len(right))
        wrong = 0
        for rows, got in zip(self.left.split(_ROWS_AT_ONCE), self.product.split(_ROWS_AT_ONCE), strict=True):
            expected = rows.to(precise) @ right
            close = (got.to(precise) - expected).abs() <= _TOLERANCE[self.dtype] * (expected.abs() + spread)
            wrong += int(torch.count_nonzero(~close))
        return wrong
