"""What a driver on a head says, and how it ends. It writes that into the run folder, from where the launcher reads it.

A file and not a pipe, so that the driver never waits for a launcher, and a detached run loses nothing.
"""

import dataclasses
import json
from pathlib import Path
from typing import Any

from orchestrator.driver.listener import Listener
from orchestrator.launch.hosts.mirror import Mirror
from orchestrator.launch.on_host.keeper import JOURNAL, RAY_LOG
from orchestrator.util.command_line import command
from orchestrator.util.errors import CannotRun, InputError, JobStopped, Problem

_LOG_LINES = 20


def write(folder: Path, kind: str, value: object) -> None:
    with (folder / JOURNAL).open("a") as journal:
        journal.write(json.dumps({"kind": kind, "value": value}) + "\n")


def write_ending(folder: Path, error: BaseException | None) -> None:
    if isinstance(error, InputError):
        write(folder, "bad_input", [dataclasses.asdict(problem) for problem in error.problems])
    elif isinstance(error, CannotRun):
        write(folder, "cannot_run", str(error))
    else:
        write(folder, "interrupted" if error else "finished", None)


class Reader:
    """Passes the driver's words on to a listener here."""

    def __init__(self, mirror: Mirror, folder: Path, listener: Listener) -> None:
        self._mirror = mirror
        self._folder = folder
        self._listener = listener
        self._ending: dict[str, Any] = {"kind": "vanished"}

    def read_to_the_first_job(self) -> bool:
        """False if the driver ends before it."""
        return any(self._take(entry) == "begun" for entry in self._mirror.follow())

    def read_to_the_end(self) -> None:
        for entry in self._mirror.follow():
            self._take(entry)

    def _take(self, entry: dict[str, Any]) -> str:
        kind: str = entry["kind"]
        if kind == "progress":
            self._listener.progress(entry["value"])
        elif kind == "note":
            self._listener.note(entry["value"])
        elif kind == "at_job":
            self._listener.at_job(*entry["value"])
        elif kind != "begun":
            self._ending = entry
        return kind

    def raise_if_it_ended_early(self, head: str) -> None:
        kind, resume = self._ending["kind"], command("resume", [str(self._folder)])
        if kind == "finished":
            return
        if kind == "bad_input":
            raise InputError(*(Problem(**problem) for problem in self._ending["value"]))
        if (self._folder / RAY_LOG).exists():
            last = self._show(RAY_LOG, f"Ray's head has died on {head}")
            raise CannotRun(f"Ray's head has died on {head}: {last}. No node is blamed for that. To go on: {resume}")
        if kind == "cannot_run":
            raise CannotRun(f"on {head}, Ray's head: {self._ending['value']}")
        if kind == "interrupted":
            raise JobStopped(f"the driver on {head} was stopped. To go on: {resume}")
        self._show("logs/driver.log", f"the driver on {head} has gone")
        raise CannotRun(f"the driver on {head} ended in the middle of the run, as after a reboot. To go on: {resume}")

    def _show(self, log: str, title: str) -> str:
        """Shows the end of a log, and returns its last line."""
        path = self._folder / log
        lines = path.read_text(errors="replace").splitlines()[-_LOG_LINES:] if path.exists() else []
        if lines:
            self._listener.progress(f"{title}. {path} ends:")
        for line in lines:
            self._listener.relayed(f"    {line}")
        return lines[-1] if lines else "it left no log"
