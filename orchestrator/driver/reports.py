"""The end of a run: judges it, and writes its reports to the run folder."""

from pathlib import Path

from orchestrator.driver.folders import detached_run
from orchestrator.driver.listener import Listener
from orchestrator.driver.results import Run
from orchestrator.evidence import record
from orchestrator.evidence.run import Evidence
from orchestrator.report import folder as report_folder
from orchestrator.report.view import View
from orchestrator.util.command_line import command
from orchestrator.util.errors import CannotRun


def publish(evidence: Evidence, folder: Path, listener: Listener) -> Run:
    """A detached run gets its reports when it is fetched."""
    if elsewhere := detached_run(folder):
        listener.detached(folder, elsewhere.head)
        evidence.is_running = not evidence.complete
        return Run(View(evidence, folder))
    view = View(evidence, folder)
    listener.judged(view)
    try:
        report_folder.write(view, folder)
    except OSError as error:
        if evidence.is_imported or evidence.plan.submission:
            remedy = f"The record is whole, so this prints them in any --format: {command('report', [str(folder)])}"
            raise CannotRun(f"cannot write the reports to {folder}: {error.strerror}. {remedy}") from None
        raise record.cannot_write(folder, error) from None
    listener.reported(folder)
    return Run(view)
