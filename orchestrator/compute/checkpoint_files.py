"""The files of a distributed checkpoint: their checksums, and their place in the page cache."""

import re
import zlib
from collections.abc import Iterable
from pathlib import Path

from orchestrator.compute.blocks import drop_cache

_CHUNK = 2**24


def written_by(rank: int, folder: Path) -> list[Path]:
    """torch names a file after the rank that wrote it. Rank 0 also writes the index, which has no number."""
    return sorted(file for file in folder.iterdir() if int((re.findall(r"\d+", file.name) or [0])[0]) == rank)


def checksum(files: Iterable[Path]) -> int:
    """A CRC-32, which any one damaged byte changes."""
    value = 0
    for path in files:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK):
                value = zlib.crc32(chunk, value)
    return value


def drop_from_cache(files: Iterable[Path]) -> None:
    """Needs no root, and works since the files have been flushed. A file server's own cache is out of reach."""
    for path in files:
        with path.open("rb") as file:
            drop_cache(file.fileno())
