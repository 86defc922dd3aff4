"""What the driver tells its caller while it works. The driver itself prints nothing."""

import contextlib
import logging
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.util.text import printable

if TYPE_CHECKING:
    from orchestrator.report.view import View

_LOG = logging.getLogger("orchestrator")
# Without a handler, Python would print warnings to stderr.
_LOG.addHandler(logging.NullHandler())


class Listener:
    """Sends messages to the logger `orchestrator`, and ignores the rest. `cli.console.Console` prints them all.

    Every method is called on the thread that called the driver.
    """

    can_go_to_the_background = False
    """Whether `begun` lets the user go, while this process finishes the run."""

    def note(self, message: str) -> None:
        """A remark on the input, such as a changed file that makes a baseline unusable."""
        _LOG.warning("%s", printable(message))

    def progress(self, message: str) -> None:
        """A step of the run, such as a job's start or a node's failure."""
        _LOG.info("%s", printable(message))

    def relayed(self, line: str) -> None:
        """A line of a table, or of a log from another machine."""
        _LOG.info("%s", printable(line))

    def measuring(self) -> AbstractContextManager[None]:
        """Surrounds the time from connecting to Ray to the last result. A KeyboardInterrupt in it ends the run."""
        return contextlib.nullcontext()

    def recording(self) -> AbstractContextManager[None]:
        """Surrounds the recording of each event. Delaying interrupts here saves a replay of the record."""
        return contextlib.nullcontext()

    def begun(self, folder: Path) -> None:
        """The nodes are found and checked, and the first job starts next."""

    def detached(self, folder: Path, head: str) -> None:
        """The run goes on without us, on that host."""

    def at_job(self, job: str, index: int, count: int) -> None:
        """The job that most running trials belong to, and its place among the run's jobs, from 0."""

    def judged(self, view: "View") -> None:
        """The run's verdicts, also of a run that ended early. Its reports are written next."""

    def reported(self, folder: Path) -> None:
        """The reports are in the run folder."""


LOGGING = Listener()
