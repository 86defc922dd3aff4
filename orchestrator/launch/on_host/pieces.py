"""Copies folders whose files only grow, such as a run's, by sending what the other side does not have yet."""

import base64
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

BATCH_BYTES = 4 * 2**20


class Piece(NamedTuple):
    """A part of a file."""

    name: str
    """The file's path inside its folder."""
    offset: int
    size: int
    data: str
    is_executable: bool


def sizes_in(folder: Path) -> dict[str, int]:
    return {str(path.relative_to(folder)): path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def read(folder: Path, names: Iterable[str], have: Mapping[str, int]) -> Iterator[Piece]:
    """The pieces of these files that lie past the sizes in `have`."""
    for name in names:
        path = folder / name
        offset, is_executable = have.get(name, 0), bool(path.stat().st_mode & 0o100)
        with path.open("rb") as file:
            file.seek(offset)
            while data := file.read(BATCH_BYTES):
                yield Piece(name, offset, len(data), base64.b64encode(zlib.compress(data, 1)).decode(), is_executable)
                offset += len(data)
        if not offset and name not in have:
            yield Piece(name, 0, 0, base64.b64encode(zlib.compress(b"")).decode(), is_executable)


def batches(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    size = 0
    for piece in pieces:
        batch.append(piece)
        size += piece.size
        if size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def write(folder: Path, piece: Piece) -> None:
    """Writing a piece twice does no harm."""
    if Path(piece.name).is_absolute() or ".." in Path(piece.name).parts:
        raise ValueError(f"{piece.name} lies outside the folder")
    path = folder / piece.name
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o777 if piece.is_executable else 0o666), "wb") as file:
        file.seek(piece.offset)
        file.write(zlib.decompress(base64.b64decode(piece.data)))
