"""Runs memory and CPU tests on one NUMA node's cores. They touch their memory first, so the kernel puts it there."""

import contextlib
import hashlib
import itertools
import mmap
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy
from numpy.typing import NDArray

from orchestrator.util.errors import SetupError

T = TypeVar("T")
Words = NDArray[numpy.uint64]

LOADS = 100_000
"""In one walk along a chain."""
_LINE_WORDS = 8
_CHUNK_WORDS = 2**17
# A thread's share of a step must be long beside the time that it takes to wake a hundred threads.
_COPIED_BYTES, _MOST_ROUND_TRIPS, _HASHED_BYTES = 2**28, 16, 2**25
# It is odd, so each address gets a word of its own. It is 1 modulo 4, so a chain visits every line before it repeats.
_MULTIPLIER = 0x1E3779B97F4A7C15


class Cores:
    """A thread pinned to each core. The caller's own thread keeps its CPUs."""

    def __init__(self, threads: Sequence[ThreadPoolExecutor]) -> None:
        self._threads = threads
        self.count = len(threads)

    def on_each(self, work: Callable[[int], T]) -> list[T]:
        """Runs `work` on all cores at once, and gives it each core's index."""
        running = [thread.submit(work, index) for index, thread in enumerate(self._threads)]
        return [future.result() for future in running]

    def on_one(self, work: Callable[[], T]) -> T:
        """Runs `work` on the last core, since the first serves most interrupts."""
        return self._threads[-1].submit(work).result()


@contextlib.contextmanager
def pinned(cores: Sequence[Collection[int]]) -> Iterator[Cores]:
    with contextlib.ExitStack() as stack:
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in cores]
        try:
            for thread, cpus in zip(threads, cores, strict=True):
                thread.submit(os.sched_setaffinity, 0, cpus).result()
        except (OSError, RuntimeError) as error:
            remedy = "Check the limits on CPUs and on processes where Ray starts."
            raise SetupError(f"cannot pin a thread to each of {len(cores)} cores: {error}", remedy) from error
        yield Cores(threads)


class LocalMemory:
    """Two buffers of `size` bytes, rounded up so that each core has whole pages of both."""

    def __init__(self, cores: Cores, size: int, seed: int) -> None:
        self._cores, self._seed = cores, seed
        share = -(-size // (cores.count * mmap.PAGESIZE)) * mmap.PAGESIZE
        self.size = share * cores.count
        # A new mapping, since the allocator could hand out pages that were first touched elsewhere.
        mapping = mmap.mmap(-1, 2 * self.size, flags=mmap.MAP_PRIVATE)
        # This keeps the kernel from merging it with its neighbours, so that it has its own line in numa_maps.
        mapping.madvise(mmap.MADV_DONTFORK)
        with contextlib.suppress(OSError):  # A kernel may be built without huge pages.
            mapping.madvise(mmap.MADV_HUGEPAGE)
        self.words: Words = numpy.frombuffer(mapping, numpy.uint64)
        self._pairs = self.words.reshape(cores.count, 2, -1)
        self._round_trips = min(_MOST_ROUND_TRIPS, -(-_COPIED_BYTES // (2 * share)))
        self.moved_bytes = 4 * self._round_trips * self.size
        """Read plus written by one call of `copy`."""
        self.hashed_bytes = min(_HASHED_BYTES, self.words.nbytes)
        cores.on_each(self._fill)

    def copy(self) -> None:
        """Copies one buffer to the other and back, so that an error in any copy is still there after the last."""

        def there_and_back(index: int) -> None:
            first, second = self._pairs[index]
            for _ in range(self._round_trips):
                numpy.copyto(second, first)
                numpy.copyto(first, second)

        self._cores.on_each(there_and_back)

    def wrong_words(self) -> int:
        def count(index: int) -> int:
            return sum(int(numpy.count_nonzero(self._pairs[index, 0, part] != due)) for part, due in self._due(index))

        return sum(self._cores.on_each(count))

    def hash(self) -> list[bytes]:
        """Each core's digest of the same bytes. BLAKE2 is integer arithmetic, so its speed follows the clock."""
        data = self.words[: self.hashed_bytes // 8].data
        return self._cores.on_each(lambda _: hashlib.blake2b(data).digest())

    def _fill(self, index: int) -> None:
        self._pairs[index, 1] = 0
        for part, due in self._due(index):
            self._pairs[index, 0, part] = due

    def _due(self, index: int) -> Iterator[tuple[slice, Words]]:
        length = self._pairs.shape[-1]
        for start, indices in _indices(length):
            yield slice(start, start + len(indices)), (indices + (index * length + self._seed + 1)) * _MULTIPLIER


class Chain:
    """A pointer chase: each cache line holds the index of the next, in an order that no prefetcher can predict."""

    def __init__(self, words: Words) -> None:
        lines = 1 << (len(words) // _LINE_WORDS).bit_length() - 1
        for start, indices in _indices(lines):
            following = (indices * _MULTIPLIER + 1) % lines
            words[::_LINE_WORDS][start : start + len(indices)] = following * _LINE_WORDS
        self._links, self._index = words.data, 0

    def walk(self) -> None:
        """Follows `LOADS` links from where the last walk ended, so that it meets no line which that walk cached."""
        links, index = self._links, self._index
        for _ in itertools.repeat(None, LOADS // 5):
            index = links[links[links[links[links[index]]]]]
        self._index = index


def _indices(count: int) -> Iterator[tuple[int, Words]]:
    """Yields the indices below `count` in chunks, so that no temporary array is as large as the buffers."""
    for start in range(0, count, _CHUNK_WORDS):
        yield start, numpy.arange(start, min(count, start + _CHUNK_WORDS), dtype=numpy.uint64)
