"""The end of a run: its reports, in the folder and on stdout."""

import os
import sys
from pathlib import Path
from typing import TextIO

from orchestrator.cli import status
from orchestrator.cli.console import Console
from orchestrator.evidence import record
from orchestrator.evidence.run import Evidence
from orchestrator.report import folder as report_folder
from orchestrator.report import terminal
from orchestrator.report.view import View
from orchestrator.util.command_line import command
from orchestrator.util.errors import CannotRun


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def print_out(output: str) -> None:
    """In UTF-8 whatever the locale is."""
    sys.stdout.flush()
    sys.stdout.buffer.write(output.encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()


def publish(evidence: Evidence, folder: Path, console: Console) -> int:
    view = View(evidence, folder)
    console.out.write(terminal.render(view, colour=wants_colour(console.out)))
    console.out.flush()
    show = command("report", [str(folder)])
    if failure := console.outlet.failure:
        console.say(f"warning: cannot write the report to stdout: {failure.strerror}. To see it: {show}")
    try:
        report_folder.write(view, folder)
    except OSError as error:
        if evidence.is_imported or evidence.plan.submission:
            remedy = f"The record is whole, so this prints them in any --format: {show}"
            raise CannotRun(f"cannot write the reports to {folder}: {error.strerror}. {remedy}") from None
        raise record.cannot_write(folder, error) from None
    print(f"Run folder: {folder.resolve()}", file=console.err)
    return status.OF_VERDICT[view.report.verdict]
