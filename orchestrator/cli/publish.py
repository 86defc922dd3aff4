"""The end of a run: its reports, in the folder and on stdout."""

import contextlib
import os
import sys
from pathlib import Path
from typing import TextIO

from orchestrator.cli import status
from orchestrator.cli.console import Console
from orchestrator.core.errors import CannotRun
from orchestrator.policy.evidence import Evidence
from orchestrator.report import folder as report_folder
from orchestrator.report import terminal
from orchestrator.report.view import View


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def print_out(output: str) -> None:
    """In UTF-8 whatever the locale is, and quietly where the reader has gone."""
    with contextlib.suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as stdout:
        stdout.write(output.encode(errors="backslashreplace"))


def publish(evidence: Evidence, folder: Path, console: Console) -> int:
    view = View(evidence, folder)
    with contextlib.suppress(OSError):
        console.out.write(terminal.render(view, colour=wants_colour(console.out)))
        console.out.flush()
    try:
        report_folder.write(view, folder)
    except OSError as error:
        raise CannotRun.writing(folder, error) from None
    with contextlib.suppress(OSError):
        print(f"Run folder: {folder.resolve()}", file=console.err)
    return status.OF_VERDICT[view.report.verdict]
