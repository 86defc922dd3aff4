"""`events.jsonl`: appends events and replays them."""

import contextlib
import fcntl
import itertools
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from orchestrator.evidence.record_checks import Damage, RecordChecker
from orchestrator.evidence.upgrade import Upgrade
from orchestrator.model.events import FORMAT, Event, RankFinished, RunStarted
from orchestrator.util.command_line import command
from orchestrator.util.errors import CannotRun, bad_input, closest
from orchestrator.util.files import sha256_of

NAME = "events.jsonl"
_SYNC_EVERY = 5.0
_LOCK_TRIES = 10
_BATCH = 256
_KEY = re.compile(rb'"([^"]*)":')


@cache
def _events() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


def line_of(event: Event) -> bytes:
    # A rank's empty fields are most of a record; the rest states its defaults, which may change.
    is_of_a_rank = type(event) is RankFinished
    line = event.__pydantic_serializer__.to_json(event, exclude_defaults=is_of_a_rank) + b"\n"
    return b'{"event":"rank_finished",' + line[1:] if is_of_a_rank else line


def event_of(line: bytes) -> Event:
    """The inverse of `line_of`, without the checks that `replay` makes on a file."""
    return _events().validate_json(line)


class Writer:
    """Appends to a record, and locks it against other writers. The lock is released if the process dies."""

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
        """Tries several times, since `is_being_written` holds the lock for a moment."""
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
        try:
            self._write(line_of(event))
        except OSError as error:
            raise cannot_write(self.path.parent, error) from None

    def appended(self, events: Iterator[Event]) -> Iterator[Event]:
        """Appends the events in batches, and yields them. If that fails, the folder is emptied."""
        with emptied_on_failure(self.path.parent, "give the command again."):
            while batch := list(itertools.islice(events, _BATCH)):
                self._write(b"".join(map(line_of, batch)))
                yield from batch

    def _write(self, line: bytes) -> None:
        try:
            while line:
                line = line[os.write(self._descriptor, line) :]
            if time.monotonic() - self._synced > _SYNC_EVERY:
                os.fsync(self._descriptor)
                self._synced = time.monotonic()
        except OSError:
            self._drop_torn_line()
            raise

    def close(self) -> None:
        os.close(self._descriptor)


def cannot_write(folder: Path, error: OSError) -> CannotRun:
    """The error for a run whose folder cannot be written, with the command that resumes it."""
    resume = command("resume", [str(folder)])
    return CannotRun(
        f"cannot write to {folder}: {error.strerror}. What was recorded is kept. Make room, then: {resume}"
    )


@contextlib.contextmanager
def emptied_on_failure(folder: Path, then: str) -> Iterator[None]:
    """Empties the folder if writing fails or is interrupted, so that the same --out works next time.

    Only for a folder from `make_empty`, and for content that can be made again. `then` ends the error's remedy.
    """
    try:
        yield
    except OSError as error:
        _empty(folder)
        raise CannotRun(
            f"cannot write to {folder}: {error.strerror}. Nothing was kept. Make room, then {then}"
        ) from None
    except KeyboardInterrupt:
        _empty(folder)
        raise


def _empty(folder: Path) -> None:
    with contextlib.suppress(OSError):  # The failure that led here is the one to tell.
        for entry in folder.iterdir():
            if not entry.is_dir():
                entry.unlink()
            elif entry.name != "lost+found":
                shutil.rmtree(entry)


def is_being_written(folder: Path) -> bool:
    """Whether a driver holds the record's lock. Other errors are left for `replay` to report."""
    try:
        with (folder / NAME).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def has_trials(folder: Path) -> bool:
    """Whether a trial has begun, also in a record that is damaged."""
    with (folder / NAME).open("rb") as file:
        return any(line.startswith(b'{"event":"trial_started"') for line in file)


def sha256(folder: Path) -> str:
    return sha256_of(folder / NAME)


def make_empty(folder: Path) -> None:
    """Makes the folder for a new run or a sign-off. Refuses one that cannot be written or is not empty."""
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
    """The record's events, upgraded and checked. A last line that a crash left without its newline is skipped."""
    path = folder / NAME
    try:
        file = path.open("rb")
    except OSError as error:
        remedy = f"Name a run folder, which holds {NAME}."
        raise bad_input(f"cannot read {NAME}: {error.strerror}", remedy, folder) from None
    with file:
        _check_format(file.readline(), path)
        file.seek(0)
        upgrade, checker, shapes = Upgrade(), RecordChecker(), set[int]()
        for number, line in enumerate(file, 1):
            if line.endswith(b"\n") and line.strip():
                try:
                    event = _parse(upgrade.line(line))
                    _check_keys(event, line, shapes)
                    checker.add(event, has_health_lines=upgrade.has_health_lines)
                except Damage as damage:
                    otherwise = "delete this line and those after it" if number > 1 else "run again"
                    remedy = f"Restore the file from a copy, or {otherwise}."
                    raise bad_input(f"the record is damaged here: {damage}", remedy, path, number) from None
                upgrade.note(event)
                yield event


def _parse(line: bytes) -> Event:
    try:
        return _events().validate_json(line)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        field = ".".join(map(str, error["loc"][1:]))
        raise Damage(f"{field or 'the line'} cannot be read ({error['msg'][:200]})") from None


def _check_keys(event: Event, line: bytes, shapes: set[int]) -> None:
    """Raises `Damage` for a misspelt key. `shapes` caches the sequences of keys that were found sound."""
    if type(event) is RankFinished and line.count(b'":') == _keys_read(event):
        return
    if (shape := hash(tuple(_KEY.findall(line)))) not in shapes:
        _check_fields(event, json.loads(line))
        shapes.add(shape)


def _keys_read(event: RankFinished) -> int:
    """How many keys the event was read from. A line with no more than that has no unknown key."""
    result = event.result
    named = len(result.metrics) + len(result.samples) + len(result.not_applicable) + len(result.details)
    return len(event.model_fields_set) + len(result.model_fields_set) + named


def _check_fields(read: object, written: Any) -> None:
    """Raises `Damage` for an unknown key that resembles a missing field, which would silently take its default.

    Other unknown keys are another release's, and are ignored.
    """
    if isinstance(read, BaseModel):
        fields = type(read).model_fields
        for key, value in written.items():
            if key not in fields:
                if meant := closest(key, fields.keys() - written.keys()):
                    raise Damage(f"the field '{key}' is unknown, and '{meant}' is missing")
            elif isinstance(value, dict | list):
                _check_fields(getattr(read, key), value)
    elif isinstance(read, dict) and isinstance(written, dict):
        for pair in zip(read.values(), written.values(), strict=False):
            _check_fields(*pair)
    elif isinstance(read, list | tuple) and isinstance(written, list):
        for pair in zip(read, written, strict=False):
            _check_fields(*pair)


def _check_format(line: bytes, path: Path) -> None:
    """Refuses a file whose first line does not start a record, or starts one of a newer format."""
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
