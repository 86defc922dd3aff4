from __future__ import annotations

import contextlib
import errno
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from orchestrator.hardware import identity, mounts
from orchestrator.model.job import Subject
from orchestrator.util import text
from orchestrator.util.errors import SetupError
from orchestrator.util.units import GB, Count, Size, Text
from orchestrator.workloads.base import FullRank, TimedParams, Timing, Workload, higher

if TYPE_CHECKING:
    from orchestrator.compute.blocks import Blocks

_PASSES = 3
# Ray and the ranks' logs may need the same disk.
_MOST_OF_FREE_ROOM = 0.9
_MAKE_ROOM = "Make room, lower `size`, or choose another `folder`."
_NEW_RUN = "Such a change needs a new run, since `resume` keeps the job as it was."
# How the block layer and file systems report a bad medium, a failed device, a bad checksum and corruption.
_DISK_FAULTS = (errno.EIO, errno.ENODATA, errno.EREMOTEIO, errno.EILSEQ, errno.EBADMSG, errno.EUCLEAN)


class StorageParams(TimedParams):
    """The parameters of `storage`."""

    warmup_steps: int = Field(1, ge=0, description="Passes before the timed ones. The first allocates the file.")
    steps: Count | None = Field(None, description=f"Timed passes over the file; {_PASSES} without this or a duration.")
    folder: Text | None = Field(None, min_length=1, description="A folder on the node; its temporary one by default.")
    size: Size = Field(2**28, description="Bytes in each rank's file, rounded up to whole blocks.")
    block_size: Size = Field(2**22, le=2**30, description="Bytes in each write and read, rounded up to 4KiB.")
    direct: bool = Field(True, description="Bypass the page cache, with O_DIRECT.")


class Storage(Workload):
    """Direct writes and checked reads in a folder, by all ranks at once, each in a file that has no name."""

    Params = StorageParams
    params: StorageParams
    scopes = ("node", "cluster")
    imports = ("torch", "orchestrator.compute.blocks")
    metrics = {
        "write_gb_per_sec": higher("All ranks' bytes, until the last has flushed its own.", total=True, shared=True),
        "read_gb_per_sec": higher("All ranks' bytes, until the last has read its own.", total=True, shared=True),
    }

    @classmethod
    def subject_for(cls, params: Any) -> Subject:
        return "host"

    def run(self, rank: FullRank) -> dict[str, float]:
        from orchestrator.compute.blocks import ALIGNMENT, Blocks

        folder = Path(self.params.folder or tempfile.gettempdir()).absolute()
        block_size = -(-min(self.params.block_size, self.params.size) // ALIGNMENT) * ALIGNMENT
        count = -(-self.params.size // block_size)
        size = count * block_size
        with _telling_whose_fault(folder), tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            kind = mounts.file_system(folder)
            self._require_a_disk(folder, kind, file.fileno())
            _require_room(folder, size, rank.local_world_size if kind in mounts.LOCAL else rank.world_size)
            rank.details |= {"folder": str(folder), "file_system": kind, "size": size, "block_size": block_size}
            if disk := identity.disk_of(folder):
                rank.details["disk"] = disk
            timings = self._time_passes(rank, Blocks(file.fileno(), count, block_size), folder)
        return {f"{name}_gb_per_sec": rank.world_size * size / timing.mean / GB for name, timing in timings.items()}

    def _require_a_disk(self, folder: Path, kind: str, descriptor: int) -> None:
        if kind in mounts.IN_MEMORY and (self.params.direct or not self.params.folder):
            unfit = "is in memory"
        elif self.params.direct and not _goes_direct(descriptor):
            unfit = "has no direct I/O"
        else:
            return
        if self.params.folder:
            remedy = "Choose another `folder`, or set `direct: false` to go through the page cache."
            raise SetupError(f"{folder} ({kind}) {unfit}", f"{remedy} {_NEW_RUN}")
        remedy = "Give the job a `folder` on a disk, or name the job under `waive:` in the cluster file."
        raise SetupError(f"the node's temporary folder ({kind}) {unfit}", f"{remedy} {_NEW_RUN}")

    def _time_passes(self, rank: FullRank, blocks: Blocks, folder: Path) -> dict[str, Timing]:
        """Returns how long the group took to write and to read in each pass."""
        seconds: dict[str, list[float]] = {"write": [], "read": []}

        def until_all_end(name: str, transfer: Callable[[], None]) -> float:
            # A sum of the ranks' own rates would overstate, since the last to end has the disk to itself.
            return max(rank.gather(rank.time_on_host(transfer, name=name, together=True).total))

        def write(batch: range) -> float:
            blocks.prepare_write(batch)
            return until_all_end("write", partial(blocks.write, batch))

        def read(batch: range) -> float:
            blocks.prepare_read()
            spent = until_all_end("read", partial(blocks.read, batch))
            wrong = blocks.wrong(batch)
            rank.check(not wrong, f"{text.plural(len(wrong), 'block')} in {folder} did not read back as written")
            return spent

        def one_pass() -> None:
            blocks.renew()
            # All is written before any is read, so that a write to the wrong place shows.
            seconds["write"].append(sum(map(write, blocks.batches)))
            seconds["read"].append(sum(map(read, blocks.batches)))

        # This clock only counts the passes that fit a duration, checks included.
        length = self.params.length() | {"steps": self.params.steps or _PASSES}
        rank.time_on_host(one_pass, name="passes", together=True, **length)
        timings = {name: Timing(passes[self.params.warmup_steps :]) for name, passes in seconds.items()}
        for name, timing in timings.items():
            rank.keep(name, timing.seconds)
        return timings


def _goes_direct(descriptor: int) -> bool:
    from orchestrator.compute.blocks import bypass_cache

    try:
        bypass_cache(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
            raise
        return False
    return True


def _require_room(folder: Path, size: int, writers: int) -> None:
    free = shutil.disk_usage(folder).free
    if writers * size > _MOST_OF_FREE_ROOM * free:
        raise SetupError(
            f"no room in {folder} for {text.plural(writers, 'file')} of {text.size(size)}: "
            f"{text.size(free)} is free, and {1 - _MOST_OF_FREE_ROOM:.0%} of that must stay so",
            _MAKE_ROOM,
        )


@contextlib.contextmanager
def _telling_whose_fault(folder: Path) -> Iterator[None]:
    """Turns an OSError into a RuntimeError if the disk failed, and into a SetupError otherwise."""
    try:
        yield
    except OSError as error:
        if error.errno in _DISK_FAULTS:
            # The harness counts a RuntimeError against the node, and an OSError against the set-up.
            raise RuntimeError(f"the disk of {folder} failed: {error.strerror}") from error
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM):
            remedy = _MAKE_ROOM
        else:
            remedy = f"Set `folder` to one that is on every node, and that Ray's user may write in. {_NEW_RUN}"
        raise SetupError(f"cannot use {folder}: {error.strerror}", remedy) from error
