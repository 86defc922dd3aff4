"""Times how soon one node can read a file that another has written, for `storage`."""

import os
import random
import secrets
import time
from pathlib import Path

from orchestrator.util.errors import SetupError
from orchestrator.workloads.base import FullRank

_FILE_BYTES = 4096
# By default NFS trusts what it has cached of a folder for up to 60 s.
_PATIENCE_SECONDS = 90.0
_LEAST_NAP_SECONDS, _NAP_SHARE = 0.001, 0.05


class Visibility:
    """In each round the first rank of every node writes a file in a shared folder, and that of another reads it.

    Two nodes' clocks cannot be compared, so each reader counts from a collective that says the files are closed.
    Nobody looks for a file before that: NFS remembers that a name was absent, which would lengthen the wait.
    """

    def __init__(self, rank: FullRank, folder: Path) -> None:
        self._rank, self._folder = rank, folder
        self._firsts = [number for number, is_first in enumerate(rank.gather(rank.local_rank == 0)) if is_first]
        self._rounds = 0

    def one_round(self) -> float:
        """Returns the longest wait of any reader, in seconds. Every rank must call it."""
        from orchestrator.compute.small_files import write_and_flush

        rank, seed = self._rank, secrets.randbits(48)
        self._rounds += 1
        if rank.local_rank == 0:
            write_and_flush(self._path(rank.rank), _content(seed))
        # This tells the readers that the files are closed. Each counts from here, since two clocks cannot be compared.
        seeds = rank.gather(seed)
        waited = 0.0
        if rank.local_rank == 0:
            writer = self._writer()
            waited = self._wait_for(writer, _content(int(seeds[writer])))
        longest = max(rank.gather(waited))
        if rank.local_rank == 0:
            self._path(rank.rank).unlink()
        return longest

    def _path(self, writer: int) -> Path:
        """A name that no node has looked for yet, since NFS would remember that it was absent."""
        return self._folder / f"round-{self._rounds}-of-rank-{writer}"

    def _writer(self) -> int:
        """The rank whose file this one reads. It is on each of the other nodes in turn."""
        nodes = len(self._firsts)
        distance = 1 + self._rounds % (nodes - 1)
        return self._firsts[(self._firsts.index(self._rank.rank) + distance) % nodes]

    def _wait_for(self, writer: int, due: bytes) -> float:
        self._rank.phase(f"waiting for the file of rank {writer}")
        path, began = self._path(writer), time.perf_counter()
        while True:
            found = _what_shows_of(path)
            waited = time.perf_counter() - began
            if found == due:
                return waited
            # A file that is still empty or short is only late.
            self._rank.check(
                due.startswith(found), f"a file of rank {writer} in {self._folder.parent} held other data on this node"
            )
            if waited > _PATIENCE_SECONDS:
                # The writer, the reader or the server may be the cause, so this counts against no node.
                raise SetupError(
                    f"a file of rank {writer} in {self._folder.parent} did not show on this node in {waited:.0f} s",
                    "Check the file server, and the options for caching with which the nodes mount it.",
                )
            time.sleep(max(_LEAST_NAP_SECONDS, _NAP_SHARE * waited))
            self._rank.phase(f"waiting for the file of rank {writer}")


def _content(seed: int) -> bytes:
    return random.Random(seed).randbytes(_FILE_BYTES)


def _what_shows_of(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        os.listdir(path.parent)  # This makes NFS ask its server again, where it would answer from the miss just now.
        return b""
