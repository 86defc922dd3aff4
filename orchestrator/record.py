"""`events.jsonl`: appends events and replays them."""

import fcntl
import json
import os
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from orchestrator.core.errors import CannotRun, bad_input
from orchestrator.core.events import FORMAT, Event, RankFinished, RunStarted, TrialFinished, TrialStarted

NAME = "events.jsonl"
_SYNC_EVERY = 5.0


@cache
def _events() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


class Writer:
    """The one writer of a record. The lock dies with its process."""

    def __init__(self, folder: Path, *, resume: bool = False) -> None:
        self.path = folder / NAME
        if not resume:
            make_empty(folder)
        try:
            flags = os.O_RDWR | os.O_APPEND | (0 if resume else os.O_CREAT | os.O_EXCL)
            self._descriptor = os.open(self.path, flags, 0o666)
        except OSError as error:
            remedy = "Name a run folder that you can write." if resume else "Choose another --out."
            raise bad_input(f"cannot write a record here: {error.strerror}", remedy, folder) from None
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(self._descriptor)
            if isinstance(error, BlockingIOError):
                raise bad_input("another driver is writing this run", "Wait for it, or stop it.", folder) from None
            raise bad_input("this file system has no locks", "Use a folder on another.", folder) from None
        self._synced = time.monotonic()
        self._drop_torn_line()

    def _drop_torn_line(self) -> None:
        end = size = os.fstat(self._descriptor).st_size
        while end:
            start = max(0, end - 2**16)
            end = start + os.pread(self._descriptor, end - start, start).rfind(b"\n") + 1
            if end > start:
                break
        if end < size:
            os.ftruncate(self._descriptor, end)

    def append(self, event: Event) -> None:
        # A rank's empty fields are most of a record; the rest states its defaults, which may change.
        line = event.model_dump_json(exclude_defaults=isinstance(event, RankFinished)).encode() + b"\n"
        if isinstance(event, RankFinished):
            line = b'{"event":"rank_finished",' + line[1:]
        try:
            while line:
                line = line[os.write(self._descriptor, line) :]
            if time.monotonic() - self._synced > _SYNC_EVERY:
                os.fsync(self._descriptor)
                self._synced = time.monotonic()
        except OSError as error:
            self._drop_torn_line()
            raise CannotRun.writing(self.path.parent, error) from None

    def close(self) -> None:
        os.close(self._descriptor)


def make_empty(folder: Path) -> None:
    """A folder for a new run. Nothing that is there is ever overwritten."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise bad_input(f"cannot write here: {error.strerror}", "Choose another --out.", folder) from None
    if (folder / NAME).exists():
        raise bad_input("a run is already here", "Choose another --out, or `resume` it.", folder)
    if any(entry.name != "lost+found" for entry in folder.iterdir()):
        raise bad_input("the folder is not empty", "--out is the run folder itself: name a new one.", folder)


def replay(folder: Path) -> Iterator[Event]:
    """Every whole line. A last line without its newline was torn by a crash, and is left out."""
    path = folder / NAME
    try:
        file = path.open("rb")
    except OSError as error:
        remedy = f"Name a run folder, which holds {NAME}."
        raise bad_input(f"cannot read {NAME}: {error.strerror}", remedy, folder) from None
    with file:
        _check_format(file.readline(), path)
        file.seek(0)
        running: set[int] = set()
        for number, line in enumerate(file, 1):
            if line.endswith(b"\n") and line.strip():
                if (event := _parse(line, running)) is None:
                    remedy = "Restore the file from a copy, or delete this line and those after it."
                    raise bad_input("the record is damaged here", remedy, path, number)
                yield event


def _parse(line: bytes, running: set[int]) -> Event | None:
    """None for a line that is no event, or that speaks of a trial which is not running."""
    try:
        event = _events().validate_json(line)
    except ValidationError:
        return None
    if isinstance(event, TrialStarted):
        running.add(event.trial.id)
    elif isinstance(event, RankFinished | TrialFinished) and event.trial not in running:
        return None
    elif isinstance(event, TrialFinished):
        running.remove(event.trial)
    return event


def _check_format(line: bytes, path: Path) -> None:
    try:
        first = json.loads(line)
        starts = first["event"] == RunStarted.model_fields["event"].default and line.endswith(b"\n")
        newer = first["format"] > FORMAT
    except (ValueError, KeyError, TypeError):
        starts = newer = False
    if not starts:
        raise bad_input("this is not the start of a record", "Nothing was measured: run again.", path, 1)
    if newer:
        raise bad_input(f"the record has format {first['format']}", "Upgrade orchestrator to read it.", path, 1)
