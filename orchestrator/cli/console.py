"""The listener of the command line: the report goes to stdout, and progress to stderr."""

import contextlib
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.cli import streams
from orchestrator.cli.interrupts import Interrupts
from orchestrator.driver.listener import Listener
from orchestrator.util import hosts
from orchestrator.util.command_line import command
from orchestrator.util.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

    from orchestrator.report.view import View


class Console(Listener):
    """Prints what the driver says, with a progress bar on a terminal, and turns signals into interrupts."""

    def __init__(self, verbose: bool = False) -> None:
        self._verbose = verbose
        self._began = time.monotonic()
        self._interrupts = Interrupts()
        self._bar: Progress | None = None

    def note(self, message: str) -> None:
        print(printable(message), file=sys.stderr)

    def relayed(self, line: str) -> None:
        self.note(line)

    def progress(self, message: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        line = f"[{minutes:02}:{seconds:02}] {printable(message if self._verbose else hosts.abridged(message))}"
        if self._bar:
            self._bar.console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            print(line, file=sys.stderr)

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        with self._interrupts.allowing_one(), self._progress_bar() if self.shows_a_bar() else contextlib.nullcontext():
            yield

    def shows_a_bar(self) -> bool:
        return sys.stderr.isatty()

    def recording(self) -> AbstractContextManager[None]:
        return self._interrupts.held()

    @contextlib.contextmanager
    def _progress_bar(self) -> Iterator[None]:
        from rich import console, progress

        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TimeElapsedColumn(),
            console=console.Console(file=sys.stderr),
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as self._bar:
            self._bar.add_task("preflight", total=None)
            try:
                yield
            finally:
                self._bar = None

    def at_job(self, job: str, index: int, count: int) -> None:
        if self._bar:
            self._bar.update(self._bar.task_ids[0], total=count, completed=index, description=printable(job)[:40])

    def judged(self, view: "View") -> None:
        from orchestrator.report import terminal  # A head that runs a submitted job lacks its libraries.

        # An outlet of its own: the run folder holds the report too, so losing this copy changes no exit status.
        outlet = streams.Outlet(1)
        with outlet.as_text() as stdout:
            stdout.write(terminal.render(view, streams.wants_colour(stdout), self._verbose))
        if outlet.failure:
            show = command("report", [str(view.folder)])
            self.progress(f"warning: cannot write the report to stdout: {outlet.failure.strerror}. To see it: {show}")

    def detached(self, folder: Path, head: str) -> None:
        run = [str(folder)]
        print(printable(f"The run goes on, on {head}, and needs neither this terminal nor this machine."))
        print(f"Follow it:                          {command('status', run, '--watch')}")
        print(f"Wait for it, and bring its reports: {command('fetch', run)}")

    def reported(self, folder: Path) -> None:
        print(f"Run folder: {folder.resolve()}", file=sys.stderr)
