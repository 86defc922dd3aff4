"""One rank's checkpoint file."""

import os
import zlib
from pathlib import Path

import torch
from torch import Tensor

from orchestrator.compute.blocks import drop_cache


def write(state: dict[str, Tensor], path: Path) -> None:
    """Saves the state and flushes it to the disk. The file gets its name only once it is complete."""
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
            drop_cache(file.fileno())
    except (RuntimeError, OSError) as error:
        # torch's writer reports a full disk as a RuntimeError of its own, and a failed write names no file.
        if isinstance(cause := error if isinstance(error, OSError) else error.__context__, OSError):
            raise OSError(cause.errno, cause.strerror, str(path)) from None
        raise
    os.replace(partial, path)


def matches(state: dict[str, Tensor], path: Path) -> bool:
    stored = torch.load(path, map_location="cpu", mmap=True, weights_only=True)
    return stored.keys() == state.keys() and all(
        torch.equal(_bytes(stored[name]), _bytes(tensor)) for name, tensor in state.items()
    )


def checksum(tensor: Tensor) -> int:
    return zlib.crc32(_bytes(tensor).numpy().data) if tensor.numel() else 0


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.cpu().flatten().view(torch.uint8)
