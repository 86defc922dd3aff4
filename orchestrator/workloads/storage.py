"""The `storage` workload. With its defaults it gives the figures of these fio jobs, run in this order:

    fio $EVERY_JOB --rw=write --bs=4m --overwrite=1 --end_fsync=1
    fio $EVERY_JOB --rw=read --bs=4m
    fio $EVERY_JOB --rw=randread --bs=4k --ioengine=libaio --iodepth=32

EVERY_JOB is `--name=storage --size=256m --direct=1 --loops=3 --group_reporting`, with `--directory` and with
`--numjobs` set to the ranks on the node. `size`, `block_size`, `direct`, `steps` and `queue_depth` stand for `--size`,
`--bs`, `--direct`, `--loops` and `--iodepth`. Making and checking data is never timed.
"""

from __future__ import annotations

import errno
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import Field

from orchestrator.hardware import identity, mounts
from orchestrator.model.job import Metric, Subject
from orchestrator.util import text
from orchestrator.util.errors import SetupError
from orchestrator.util.units import GB, Count, Size, Text
from orchestrator.workloads.base import FullRank, TimedParams, Timing, Workload, higher, lower
from orchestrator.workloads.folders import NEW_RUN, Scratch, require_room, scratch_folder, telling_whose_fault
from orchestrator.workloads.visibility import Visibility

if TYPE_CHECKING:
    from orchestrator.compute.blocks import Blocks
    from orchestrator.compute.random_reads import RandomReads
    from orchestrator.compute.small_files import SmallFiles

T = TypeVar("T")

_STEPS = 3
# A round of random reads or of small files ends by the clock, since disks differ ten thousandfold in these.
_ROUND_SECONDS = 0.5
_MAKE_ROOM = "Make room, lower `size`, or choose another `folder`."


class StorageParams(TimedParams):
    """The parameters of `storage`."""

    warmup_steps: int = Field(1, ge=0, description="Untimed passes. The first allocates the file.")
    steps: Count | None = Field(None, description=f"Timed passes of each test. Default: {_STEPS}.")
    folder: Text | None = Field(None, min_length=1, description="Default: the node's temporary folder.")
    size: Size = Field(2**28, description="Bytes in each rank's file. Raise it to get past a server's cache.")
    block_size: Size = Field(2**22, le=2**30, description="Bytes in each write and read.")
    direct: bool = Field(True, description="Bypass the page cache.")
    random_reads: bool = Field(True, description="Also test random reads.")
    queue_depth: Count = Field(32, le=1024, description="Random reads in flight on each rank.")


class Storage(Workload):
    """Writes and reads files in a folder, with all ranks at once, and checks the data.

    A rate is all ranks' work over the slowest rank's time. Use scope `cluster` for a shared file system. The
    defaults match fio with `--direct=1 --size=256m`, and `--bs=4m` or, for random reads, `--bs=4k --iodepth=32`.
    """

    Params = StorageParams
    params: StorageParams
    scopes = ("node", "cluster")
    measuring_method = 2
    imports = ("torch", "orchestrator.compute.random_reads", "orchestrator.compute.small_files")
    metrics = {
        "write_gb_per_sec": higher("Sequential, one request at a time, including fsync.", total=True, shared=True),
        "read_gb_per_sec": higher("Sequential, one request at a time.", total=True, shared=True),
        "random_read_iops": higher("Reads of 4KiB.", total=True, shared=True),
        "files_per_sec": higher("Files of 4KiB written, flushed, read and deleted.", total=True, shared=True),
        "write_visible_ms": lower("From closing a file until another node has read it.", shared=True),
    }

    @classmethod
    def metrics_for(cls, params: Any) -> dict[str, Metric]:
        return {name: one for name, one in cls.metrics.items() if params.random_reads or name != "random_read_iops"}

    @classmethod
    def subject_for(cls, params: Any) -> Subject:
        return "host"

    def run(self, rank: FullRank) -> dict[str, float]:
        folder = Path(self.params.folder or tempfile.gettempdir()).absolute()
        # The large file stays to the end, since freeing its room would slow the small ones.
        with telling_whose_fault(folder), tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            metrics = self._in_a_large_file(rank, folder, file.fileno())
            with scratch_folder(rank, folder) as scratch:
                return metrics | self._small_files(rank, scratch) | self._visibility(rank, scratch)

    def _in_a_large_file(self, rank: FullRank, folder: Path, descriptor: int) -> dict[str, float]:
        from orchestrator.compute.blocks import ALIGNMENT, Blocks

        block_size = -(-min(self.params.block_size, self.params.size) // ALIGNMENT) * ALIGNMENT
        count = -(-self.params.size // block_size)
        size = count * block_size
        kind = mounts.file_system(folder)
        self._require_a_disk(folder, kind, descriptor)
        writers = rank.local_world_size if kind in mounts.LOCAL else rank.world_size
        require_room(folder, writers * size, f"{text.plural(writers, 'file')} of {text.size(size)}", _MAKE_ROOM)
        rank.details |= {"folder": str(folder), "file_system": kind, "size": size, "block_size": block_size}
        if disk := identity.disk_of(folder):
            rank.details["disk"] = disk
        blocks = Blocks(descriptor, count, block_size)
        timings = self._time_passes(rank, blocks, folder)
        metrics = {f"{name}_gb_per_sec": rank.world_size * size / timing.mean / GB for name, timing in timings.items()}
        if self.params.random_reads:
            metrics["random_read_iops"] = self._random_reads(rank, blocks, folder)
        return metrics

    def _require_a_disk(self, folder: Path, kind: str, descriptor: int) -> None:
        if kind in mounts.IN_MEMORY and (self.params.direct or not self.params.folder):
            unfit = "is in memory"
        elif self.params.direct and not _goes_direct(descriptor):
            unfit = "has no direct I/O"
        else:
            return
        if self.params.folder:
            remedy = "Choose another `folder`, or set `direct: false` to go through the page cache."
            raise SetupError(f"{folder} ({kind}) {unfit}", f"{remedy} {NEW_RUN}")
        remedy = "Give the job a `folder` on a disk, or name the job under `waive:` in the cluster file."
        raise SetupError(f"the node's temporary folder ({kind}) {unfit}", f"{remedy} {NEW_RUN}")

    def _time_passes(self, rank: FullRank, blocks: Blocks, folder: Path) -> dict[str, Timing]:
        """Returns how long the group took to write and to read in each pass."""

        def one_pass() -> tuple[float, float]:
            blocks.prepare_write()
            writing = _until_all_end(rank, "write", blocks.write)
            # All is written before any is read, so that a write to the wrong place shows.
            blocks.prepare_read()
            reading = _until_all_end(rank, "read", blocks.read)
            wrong = blocks.wrong()
            rank.check(not wrong, f"{text.plural(len(wrong), 'block')} in {folder} did not read back as written")
            return writing, reading

        half = self.params.duration and self.params.duration / 2
        writes, reads = zip(*self._repeat(rank, "passes", one_pass, half, self.params.warmup_steps), strict=True)
        rank.keep("write", writes)
        rank.keep("read", reads)
        return {"write": Timing(writes), "read": Timing(reads)}

    def _random_reads(self, rank: FullRank, blocks: Blocks, folder: Path) -> float:
        from orchestrator.compute.random_reads import RandomReads
        from orchestrator.compute.read_queue import read_queue

        with read_queue(self.params.queue_depth) as queue:
            return self._rate(rank, "random read", RandomReads(blocks, queue), folder)

    def _small_files(self, rank: FullRank, scratch: Scratch) -> dict[str, float]:
        from orchestrator.compute.small_files import SmallFiles

        # Ranks that shared a folder would wait for its lock.
        files = SmallFiles(scratch.path / f"files-of-rank-{rank.rank}")
        return {"files_per_sec": self._rate(rank, "small file", files, scratch.path.parent)}

    def _visibility(self, rank: FullRank, scratch: Scratch) -> dict[str, float]:
        if not _spans_nodes(rank):
            rank.not_applicable("write_visible_ms", "it needs two nodes, in scope `cluster`")
            return {}
        if not scratch.is_shared:
            rank.not_applicable("write_visible_ms", f"the nodes do not share {scratch.path.parent}")
            return {}
        one_round = Visibility(rank, scratch.path).one_round
        waits = self._repeat(rank, "writes for other nodes", one_round, self._seconds_for_a_small_test(rank))
        rank.keep("write visible", waits)
        return {"write_visible_ms": 1000 * Timing(waits).mean}

    def _rate(self, rank: FullRank, unit: str, work: RandomReads | SmallFiles, folder: Path) -> float:
        """Returns how many of its `unit` the group does in a second."""
        duration = self._seconds_for_a_small_test(rank)
        run = partial(work.run, min(_ROUND_SECONDS, duration or _ROUND_SECONDS))

        def one_round() -> tuple[float, float]:
            work.prepare()
            seconds = _until_all_end(rank, f"{unit}s", run)
            wrong = work.wrong()
            rank.check(not wrong, f"{text.plural(wrong, unit)} in {folder} did not give what was written")
            return sum(rank.gather(work.done)), seconds

        rounds = self._repeat(rank, f"rounds of {unit}s", one_round, duration)
        rank.keep(unit, [seconds / count for count, seconds in rounds])
        return sum(count for count, _ in rounds) / sum(seconds for _, seconds in rounds)

    def _seconds_for_a_small_test(self, rank: FullRank) -> float | None:
        """The passes get half of a duration, and the other tests share the rest."""
        tests = 1 + self.params.random_reads + _spans_nodes(rank)
        return self.params.duration and self.params.duration / 2 / tests

    def _repeat(
        self, rank: FullRank, name: str, step: Callable[[], T], duration: float | None, warmup_steps: int = 0
    ) -> list[T]:
        """Returns what each step after the warm-up gave. The clock only counts those that fit, checks included."""
        results: list[T] = []
        length: dict[str, Any] = {"steps": self.params.steps or _STEPS, "duration": duration}
        rank.time_on_host(lambda: results.append(step()), name=name, together=True, warmup_steps=warmup_steps, **length)
        return results[warmup_steps:]


def _spans_nodes(rank: FullRank) -> bool:
    return rank.world_size > rank.local_world_size


def _until_all_end(rank: FullRank, name: str, work: Callable[[], None]) -> float:
    """The slowest rank's seconds. A sum of the ranks' own rates would overstate: the last has the disk to itself."""
    return max(rank.gather(rank.time_on_host(work, name=name, together=True).total))


def _goes_direct(descriptor: int) -> bool:
    from orchestrator.compute.blocks import bypass_cache

    try:
        bypass_cache(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
            raise
        return False
    return True
