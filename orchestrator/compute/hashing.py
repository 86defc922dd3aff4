"""Hashes and random numbers in integer arithmetic, which every device does alike and in any order."""

import itertools
import math

import torch
from torch import Tensor

_ODD = 0x5851F42D4C957F2D, 0x2545F4914F6CDD1D
_LONGEST_ROW = 4096


def _mixed(words: Tensor) -> Tensor:
    """Scrambles each word reversibly, so that each bit depends on all the others."""
    for factor in _ODD:
        words = (words ^ ((words >> 32) & 0xFFFFFFFF)) * factor
    return words


def random_bits(words: int, stream: int, device: torch.device) -> Tensor:
    """Returns random 64-bit words, which `stream` seeds."""
    return _mixed(torch.arange(words, device=device) + ((stream + 1) * _ODD[0]) % 2**62)


def whole_numbers(count: int, stream: int, device: torch.device) -> Tensor:
    """Returns random whole numbers below 2**31."""
    return (random_bits(count, stream, device) >> 33) & 0x7FFFFFFF


def uniform(*shape: int, stream: int, device: torch.device) -> Tensor:
    """Returns random fp32 numbers between -1 and 1."""
    return (whole_numbers(math.prod(shape), stream, device).float() * 2.0**-30 - 1).view(shape)


class Hashes:
    """The hashes of a series of tensors. The host never waits for the device.

    A tensor is read as a table of words. Its rows and columns are summed, which costs two reads and no copy:
    a changed bit changes a sum, and so do two words that change places.
    """

    def __init__(self) -> None:
        self.names: list[str] = []
        self._sums: list[Tensor] = []

    def add(self, name: str, tensor: Tensor) -> None:
        by_stride = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
        in_memory = tensor.detach().permute(by_stride).reshape(-1)
        # A word must not be one number, since an even count of changed signs would then cancel in its top bit.
        is_packed = in_memory.itemsize < 8 and not in_memory.nbytes % 8
        words = in_memory.view(torch.int64 if is_packed else torch.uint8 if in_memory.nbytes % 4 else torch.int32)
        table = words.view(-1, math.gcd(len(words), _LONGEST_ROW, 1 << len(words).bit_length() // 2))
        self.names.append(name)
        self._sums += [table.sum(0), table.sum(1)]

    def running(self) -> Tensor:
        """For each tensor, a hash of it and of all those before it."""
        sums = torch.cat(self._sums)
        totals = _mixed(sums + torch.arange(len(sums), device=sums.device) * _ODD[1]).cumsum(0)
        ends = list(itertools.accumulate(map(len, self._sums)))[1::2]
        return torch.stack([totals[end - 1] for end in ends])
