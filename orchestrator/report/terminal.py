"""The report for a terminal: `screen`'s short one, or with `--verbose` all of it."""

from collections.abc import Iterable

from orchestrator.report import goodput, screen, summary
from orchestrator.report.leads import leads
from orchestrator.report.outcome import Outcome
from orchestrator.report.studies.words import Answer, answers
from orchestrator.report.tables import table, wrap
from orchestrator.report.view import View
from orchestrator.util.text import printable


def render(view: View, colour: bool = False, verbose: bool = False) -> str:
    """The studies come last, so that their answer is what stays on the screen."""
    if not verbose:
        return screen.render(view, colour)
    jobs = [table(summary.JOB_HEADERS, rows)] if (rows := list(summary.job_rows(view))) else []
    verdicts = framed(view, jobs, summary.remarks(view), colour, view.gpus_per_node)
    return "\n".join([verdicts, *forecasts(view), *map(_study, answers(view))])


def forecasts(view: Outcome) -> list[str]:
    return [headed(goodput.heading(forecast), goodput.lines(forecast)) for forecast in view.report.goodput]


def headed(heading: str, sentences: Iterable[str]) -> str:
    indented = [line for sentence in sentences for line in wrap(sentence, first="  ", rest="    ")]
    return "\n".join([*wrap(f"{heading}:"), *indented]) + "\n"


def _study(answer: Answer) -> str:
    closing = [line for sentence in answer.sentences for line in wrap(sentence, rest="    ")]
    closing += [printable(answer.export)] if answer.export else []
    return screen.joined([wrap(answer.heading), [table(answer.headers, answer.rows, wraps=False)], closing])


def framed(
    view: Outcome, tables: Iterable[str], remarks: Iterable[str], colour: bool, gpus_per_node: int | None = None
) -> str:
    """The long text that a run and a sign-off share, followed by the caller's own tables and remarks."""
    opening = screen.opening(view, gpus_per_node, colour)
    opening += [line for note in view.report.notes for line in wrap(note, first="Note: ", rest="      ")]
    findings = []
    for entry in summary.entries(view):
        lines = wrap(f"{entry.severity.upper()} {entry.who}: {entry.what}", rest="    ")
        findings += screen.painted(lines, entry.severity, colour)
        findings += [line for detail in entry.details for line in wrap(detail, first="    ", rest="      ")]
    faults, steps = screen.fault_lines(leads(view), colour), screen.step_lines(view)
    nodes = table(summary.NODE_HEADERS, summary.node_rows(view))
    closing = [line for remark in remarks for line in wrap(remark, rest="    ")]
    return screen.joined([opening, faults, steps, [nodes], findings, *([block] for block in tables), closing])
