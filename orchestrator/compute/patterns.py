"""A test of memory, which writes patterns to it and reads them back."""

import random

import torch

from orchestrator.util.errors import WrongResult

_BLOCK_WORDS = 2**23
# Alternating bits, and an odd multiplier that gives each address a word of its own.
_FIRST_PASS = ((0, 0x5555555555555555), (0x1E3779B97F4A7C15, 1))


class Patterns:
    """A pattern is `step × address + start`. Each pass writes two, and the inverse of each; no two passes are alike."""

    def __init__(self, size: int, seed: int, device: torch.device) -> None:
        words = max(1, size // 8)
        self.size = 8 * words
        self.blocks = torch.empty(words, dtype=torch.int64, device=device).split(_BLOCK_WORDS)
        self._offsets = torch.arange(len(self.blocks[0]), device=device)
        self._wrong = torch.zeros((), dtype=torch.int64, device=device)
        self._random = random.Random(seed)
        self._next_pass = _FIRST_PASS

    def run_pass(self) -> None:
        for step, start in self._next_pass:
            for pattern in ((step, start), (-step, ~start)):
                # All is written before any is read, so that a write to the wrong address shows.
                self.write(*pattern)
                self._tally(*pattern)
        bits = self._random.getrandbits
        self._next_pass = ((0, bits(64)), (bits(64) | 1, bits(64)))

    def write(self, step: int, start: int) -> None:
        ramp = self._offsets * _signed(step)
        for index, block in enumerate(self.blocks):
            torch.add(ramp[: len(block)], _signed(start + index * _BLOCK_WORDS * step), out=block)

    def _tally(self, step: int, start: int) -> None:
        ramp = self._offsets * _signed(step)
        scratch = torch.empty_like(ramp)
        for index, block in enumerate(self.blocks):
            firsts = torch.sub(block, ramp[: len(block)], out=scratch[: len(block)])
            self._wrong.add_(firsts.ne_(_signed(start + index * _BLOCK_WORDS * step)).sum())

    def verify(self) -> None:
        if wrong := int(self._wrong):
            raise WrongResult(f"{wrong} words of memory did not hold their pattern")


def _signed(number: int) -> int:
    """Its low 64 bits, as torch's int64 holds them."""
    return (number + 2**63) % 2**64 - 2**63
