"""The file in which one check leaves its reading, and the failures that still stand, for the next."""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from orchestrator.check.standing import Standing
from orchestrator.model.health import Health
from orchestrator.util.files import write_atomically
from orchestrator.util.spec import Fact
from orchestrator.util.text import file_name

_SECONDS_TO_LOCK = 2


class Memory(Fact):
    """The file's content."""

    format: Literal[1] = 1
    saved_at: float
    """By the monotonic clock."""
    reference: Health
    standing: list[Standing]


class Unusable(Exception):
    """The file cannot be read or written. The check goes on without it, and warns."""


class MemoryFile:
    """Several checks may use it at once."""

    def __init__(self, path: Path | None, host: str, root: Path) -> None:
        self.path = path or _default_path(host, root)
        self._loaded: list[Standing] = []

    def load(self) -> Memory | None:
        memory = self._read()
        self._loaded = memory.standing if memory else []
        return memory

    def save(self, reference: Health, standing: list[Standing]) -> None:
        """Keeps the failures that other checks have saved since `load`. Their readings may be lost, at no cost."""
        if not self.path.is_absolute() and self.path.parts[:1] == ("~",):
            raise Unusable("this user has no home folder to keep this check's reading in")
        try:
            if self.path.exists() and not self.path.is_file():
                raise Unusable(f"cannot keep this check's reading in {self.path}: it is not a regular file")
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._lock():
                known = {one.key for one in (*self._loaded, *standing)}
                others = [one for one in self._standing_now() if one.key not in known]
                memory = Memory(saved_at=time.monotonic(), reference=reference, standing=standing + others)
                write_atomically(self.path, memory.model_dump_json(exclude_none=True))
        except OSError as error:
            raise Unusable(f"cannot keep this check's reading in {self.path}: {error.strerror}") from None

    def _read(self) -> Memory | None:
        try:
            return Memory.model_validate_json(self.path.read_bytes()) if self.path.is_file() else None
        except OSError as error:
            raise Unusable(f"cannot read the last check's reading in {self.path}: {error.strerror}") from None
        except ValidationError:
            raise Unusable(f"the last check's reading in {self.path} is damaged, so this one starts afresh") from None

    def _standing_now(self) -> list[Standing]:
        try:
            memory = self._read()
        except Unusable:
            return []  # `load` has told of it.
        return memory.standing if memory else []

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
        deadline = time.monotonic() + _SECONDS_TO_LOCK
        with self.path.with_name(f".{self.path.name}.lock").open("a") as file:
            while True:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise Unusable(f"cannot keep this check's reading: another check holds {file.name}") from None
                    time.sleep(0.01)
            yield


def _default_path(host: str, root: Path) -> Path:
    """Named by host, since homes are often shared. Without HOME, as in a Prolog, the user's entry gives the home."""
    stated = os.environ.get("XDG_STATE_HOME", "")
    folder = stated if os.path.isabs(stated) else os.path.expanduser("~/.local/state")
    digest = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:8]
    return Path(folder, "orchestrator", f"check-{file_name(host)}-{digest}.json")
