"""Floats for collectives to carry, which use all 32 bits and yet add up exactly, in any order.

The word at each place is a whole number times that place's unit, which is a power of two with a random sign and
exponent. A complete word's number is between 2²³ and 2²⁴, so its lowest bit is one unit. Where words are summed, one
rank owns the place and sends that number, and all add noise that cancels over the group. No sum over any of the ranks
reaches 2²⁴, so none is rounded. That leaves the other ranks' words 22 − log₂(ranks) bits of noise, so a flip
of their lowest bits can be rounded away.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

TAGS = 2_097_143
"""Tags are below this prime, which is under 2²¹."""
# The noise of any of the ranks together is within 2²¹ of zero, and a tag adds less than 2²¹.
_LEAST, _MOST, _NOISE = 2**23 + 2**21, 2**24 - 2**22, 2**22
# No sum is infinite, and no word is a denormal, which hardware may flush to zero.
_EXPONENTS = range(-120, 100)
# Primes, so that a misplaced power-of-two slice does not line up with the pattern.
_PERIOD, _SHIFTS = 262_139, 1021


class Payload:
    """Fills and checks rows of words. A row's tag is added to each of its numbers, and tells it from other rows."""

    def __init__(self, words: int, seed: int, device: torch.device, part: int = 0, parts: int = 1) -> None:
        """`fill` will write part number `part` of a sum of `parts`, and `count_wrong` will check the whole sum."""
        self._period = min(words, _PERIOD)
        self._shift = 0
        shape = (self._period + _SHIFTS,)
        shared = torch.Generator().manual_seed(seed)
        choices = torch.tensor([sign * 2.0**exponent for sign in (1, -1) for exponent in _EXPONENTS])
        units = choices[torch.randint(len(choices), shape, generator=shared)]
        numbers = torch.randint(_LEAST, _MOST, shape, generator=shared)
        is_own = torch.randint(parts, shape, generator=shared) == part
        added, taken = (
            torch.randint(_NOISE // parts, shape, generator=torch.Generator().manual_seed(seed + 1 + whose % parts))
            for whose in (part, part + 1)
        )
        self._whole = torch.stack([numbers * units, units]).to(device)
        self._part = torch.stack([(numbers * is_own + added - taken) * units, is_own * units]).to(device)

    def change(self) -> None:
        """Shifts the pattern, so that the next `fill` writes other words."""
        self._shift = (self._shift + 1) % _SHIFTS

    def fill(self, rows: Tensor, tags: Tensor) -> None:
        for piece, words, units in self._pieces(rows, self._part):
            torch.addcmul(words, tags[..., None, None].expand(piece.shape), units, out=piece)

    def count_wrong(self, rows: Tensor, tags: Tensor) -> Tensor:
        """Counts the wrong words. It overwrites the rows, and so needs no further memory."""
        for piece, words, units in self._pieces(rows, self._whole):
            piece.addcmul_(tags[..., None, None], units, value=-1).ne_(words)
        return rows.sum()

    def _pieces(self, rows: Tensor, table: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yields the whole periods and then the rest, so that a few kernels cover rows of any number and length."""
        rest = rows.shape[-1] % self._period
        for piece, width in zip(rows.split([rows.shape[-1] - rest, rest], -1), (self._period, rest), strict=True):
            if width:
                words, units = table[:, self._shift : self._shift + width]
                yield piece.unflatten(-1, (-1, width)), words, units
