"""`events.jsonl`: appends events and replays them."""

import contextlib
import fcntl
import hashlib
import json
import os
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from orchestrator.core.errors import CannotRun, bad_input
from orchestrator.core.events import (
    FORMAT,
    Event,
    FleetFound,
    HealthRead,
    NodeLost,
    RankFinished,
    RunStarted,
    TrialFinished,
    TrialSaved,
    TrialStarted,
)

NAME = "events.jsonl"
_SYNC_EVERY = 5.0
_LOCK_TRIES = 10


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
            self._lock()
        except OSError as error:
            os.close(self._descriptor)
            if isinstance(error, BlockingIOError):
                raise bad_input("another driver is writing this run", "Wait for it, or stop it.", folder) from None
            raise bad_input("this file system has no locks", "Use a folder on another.", folder) from None
        self._synced = time.monotonic()
        self._drop_torn_line()

    def _lock(self) -> None:
        """`is_being_written` holds the lock for a moment, so a refusal is not taken at its first word."""
        for _ in range(_LOCK_TRIES):
            with contextlib.suppress(BlockingIOError):
                return fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.05)
        return fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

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


def is_being_written(folder: Path) -> bool:
    """Whether a driver holds the record. Any other trouble with the file is for `replay` to tell."""
    try:
        with (folder / NAME).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def sha256(folder: Path) -> str:
    digest = hashlib.sha256()
    with (folder / NAME).open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def make_empty(folder: Path) -> None:
    """A folder for a new run or a sign-off. Nothing that is there is ever overwritten."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise bad_input(f"cannot write here: {error.strerror}", "Choose another --out.", folder) from None
    if (folder / NAME).exists():
        raise bad_input("a run is already here", "Choose another --out. `resume` finishes an interrupted run.", folder)
    if any(entry.name != "lost+found" for entry in folder.iterdir()):
        raise bad_input("the folder is not empty", "--out is the folder that gets the files: name a new one.", folder)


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
        reader = _Reader()
        for number, line in enumerate(file, 1):
            if line.endswith(b"\n") and line.strip():
                if (event := reader.parse(line)) is None:
                    remedy = "Restore the file from a copy, or delete this line and those after it."
                    raise bad_input("the record is damaged here", remedy, path, number)
                yield event


class _Reader:
    """Parses a record's lines, and knows the jobs, nodes and trials that those so far have brought in."""

    def __init__(self) -> None:
        self._jobs: set[str] = set()
        self._nodes: set[str] = set()
        self._running: dict[int, frozenset[str]] = {}

    def parse(self, line: bytes) -> Event | None:
        """None for a line that is no event, or that speaks of something unknown."""
        try:
            event = _events().validate_json(line)
        except ValidationError:
            return None
        return event if self._fits(event) else None

    def _fits(self, event: Event) -> bool:
        match event:
            case RankFinished():
                return event.result.node in self._running.get(event.trial, ())
            case TrialStarted(trial=trial):
                self._running[trial.id] = frozenset(trial.nodes)
                return trial.job in self._jobs and bool(trial.nodes) and self._nodes.issuperset(trial.nodes)
            case TrialSaved():
                return event.trial in self._running
            case TrialFinished():
                return self._running.pop(event.trial, None) is not None
            case HealthRead() | NodeLost():
                return event.node in self._nodes
            case FleetFound():
                self._nodes.update(node.name for node in event.nodes)
            case RunStarted():
                is_first, self._jobs = not self._jobs, {job.name for job in event.plan.jobs}
                return is_first
        return True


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
