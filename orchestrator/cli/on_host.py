"""The driver of a run over SSH or under Slurm, which the keeper starts on the head. The launcher makes the reports."""

import contextlib
import json
import os
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from orchestrator.cli.interrupts import Interrupts
from orchestrator.cli.process import collect_garbage_rarely
from orchestrator.driver import journal, replanning, user_modules
from orchestrator.driver.listener import Listener
from orchestrator.driver.session import Session
from orchestrator.evidence import record
from orchestrator.evidence.run import Evidence
from orchestrator.launch.on_host.keeper import DRIVER_ID
from orchestrator.launch.target import Target
from orchestrator.model.plan import Plan
from orchestrator.model.way_in import WayIn
from orchestrator.util import clock
from orchestrator.util.errors import CannotRun, InputError


class _JournalWriter(Listener):
    """Writes what the driver says into the run folder, and turns signals into interrupts."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._interrupts = Interrupts()
        self._job: object = None

    def note(self, message: str) -> None:
        journal.write(self._folder, "note", message)

    def progress(self, message: str) -> None:
        journal.write(self._folder, "progress", message)

    def begun(self, folder: Path) -> None:
        journal.write(self._folder, "begun", None)

    def at_job(self, job: str, index: int, count: int) -> None:
        if self._job != (job, index, count):
            self._job = job, index, count
            journal.write(self._folder, "at_job", self._job)

    def measuring(self) -> AbstractContextManager[None]:
        return self._interrupts.allowing_one()

    def recording(self) -> AbstractContextManager[None]:
        return self._interrupts.held()


def _drive(job: dict[str, Any], writer: record.Writer) -> None:
    folder, plan = writer.path.parent, Plan.model_validate_json(job["plan"])
    if plan.working_dir:
        plan = plan.model_copy(update={"working_dir": job["work"]})
    with user_modules.importable(user_modules.folder_of(plan)):
        replanning.check_workloads(plan)
    way_in = WayIn.model_validate_json(job["way_in"])
    target = Target(job["description"], job["address"], way_in=way_in, unreached=job["unreached"])
    evidence = Evidence.replay(record.replay(folder))
    Session(plan, evidence, writer, _JournalWriter(folder), lambda *_: None, Path(job["shown_as"])).run(target)


def main() -> None:
    job = json.load(sys.stdin)
    # The launcher's clock, with which the record began.
    clock.OFFSET = job["offset"]
    collect_garbage_rarely()
    folder = Path(job["folder"])
    with contextlib.closing(record.Writer(folder, resume=True)) as writer:
        (folder / DRIVER_ID).write_text(str(os.getpid()))
        try:
            _drive(job, writer)
        except (InputError, CannotRun, KeyboardInterrupt) as error:
            journal.write_ending(folder, error)
        else:
            journal.write_ending(folder, None)
