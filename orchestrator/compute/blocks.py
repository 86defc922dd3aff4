"""A file of blocks that each hold data of their own, written and read through one aligned buffer."""

import fcntl
import mmap
import os

import numpy

ALIGNMENT = 4096
"""Direct I/O needs multiples of the disk's sector, and this is a multiple of both usual sizes."""
_BUFFER_BYTES = 2**29


def bypass_cache(descriptor: int) -> None:
    """Switches a file to direct I/O, and tries a write and a read. Raises OSError if the file system has none."""
    fcntl.fcntl(descriptor, fcntl.F_SETFL, fcntl.fcntl(descriptor, fcntl.F_GETFL) | os.O_DIRECT)
    page = mmap.mmap(-1, ALIGNMENT)
    os.pwrite(descriptor, page, 0)
    os.preadv(descriptor, [page], 0)


class Blocks:
    """Writes and reads a file in `batches` of blocks. Making and checking data are separate, untimed calls."""

    def __init__(self, descriptor: int, count: int, block_size: int) -> None:
        self._descriptor, self._count, self._block_size = descriptor, count, block_size
        held = min(count, max(1, _BUFFER_BYTES // block_size))
        self.batches = [range(start, min(count, start + held)) for start in range(0, count, held)]
        mapping = mmap.mmap(-1, held * block_size, flags=mmap.MAP_PRIVATE)
        self._buffer = numpy.frombuffer(mapping, numpy.uint64).reshape(held, -1)
        # It has no seed: a retest may get the same sectors, where the last trial's data would hide a lost write.
        self._random = numpy.random.default_rng().bit_generator
        self.renew()

    def renew(self) -> None:
        """Chooses other data for every block: random words, with each block's own random key."""
        self._pattern = self._random.random_raw(self._block_size // 8)
        self._keys = self._random.random_raw(self._count)

    def prepare_write(self, batch: range) -> None:
        numpy.bitwise_xor(self._pattern, self._keys[batch.start : batch.stop, None], out=self._buffer[: len(batch)])

    def write(self, batch: range) -> None:
        for block, words in zip(batch, self._buffer, strict=False):
            data, done = words.data.cast("B"), 0
            while done < self._block_size:
                done += os.pwrite(self._descriptor, data[done:], block * self._block_size + done)
        os.fsync(self._descriptor)

    def prepare_read(self) -> None:
        """Clears the buffer and the page cache, so that the read must reach the disk."""
        self._buffer.fill(0)
        os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def read(self, batch: range) -> None:
        """Reads a batch into the buffer. If the file is too short the rest stays zero, which `wrong` then reports."""
        for block, words in zip(batch, self._buffer, strict=False):
            data, done = words.data.cast("B"), 0
            while done < self._block_size and (
                more := os.preadv(self._descriptor, [data[done:]], block * self._block_size + done)
            ):
                done += more

    def wrong(self, batch: range) -> list[int]:
        """The blocks that were read back with other data."""
        held = zip(batch, self._buffer, strict=False)
        return [block for block, words in held if not numpy.array_equal(words, self._pattern ^ self._keys[block])]
