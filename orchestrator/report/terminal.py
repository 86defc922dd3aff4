"""The report for a terminal, and `report.txt`."""

from collections.abc import Iterable, Sequence

import click

from orchestrator.report import goodput, summary
from orchestrator.report.leads import Lead, leads
from orchestrator.report.outcome import Outcome
from orchestrator.report.studies.words import Answer, answers
from orchestrator.report.tables import WIDTH, table, wrap
from orchestrator.report.view import View
from orchestrator.util.text import printable, shortened

_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow", "warning": "cyan"}
_WIDEST_NAME, _WIDEST_PART, _NARROWEST_CAUSE = 24, 12, 30


def render(view: View, colour: bool = False, verbose: bool = False) -> str:
    """The studies come last, so that their answer is what stays on the screen."""
    jobs = [table(summary.JOB_HEADERS, rows)] if (rows := list(summary.job_rows(view))) else []
    return "\n".join([framed(view, jobs, summary.remarks(view), colour), *forecasts(view), *map(_study, answers(view))])


def forecasts(view: Outcome) -> list[str]:
    return [headed(goodput.heading(forecast), goodput.lines(forecast)) for forecast in view.report.goodput]


def headed(heading: str, sentences: Iterable[str]) -> str:
    indented = [line for sentence in sentences for line in wrap(sentence, first="  ", rest="    ")]
    return "\n".join([*wrap(f"{heading}:"), *indented]) + "\n"


def _study(answer: Answer) -> str:
    closing = [line for sentence in answer.sentences for line in wrap(sentence, rest="    ")]
    closing += [printable(answer.export)] if answer.export else []
    blocks = [wrap(answer.heading), [table(answer.headers, answer.rows, wraps=False)], closing]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def framed(view: Outcome, tables: Iterable[str], remarks: Iterable[str], colour: bool) -> str:
    """The text that a run and a sign-off share, followed by the caller's own tables and remarks."""

    def painted(lines: list[str], word: str) -> list[str]:
        if colour:
            lines[0] = lines[0].replace(word.upper(), click.style(word.upper(), fg=_COLOURS[word], bold=True), 1)
        return lines

    report, found = view.report, leads(view)
    opening = painted(wrap(f"{report.verdict.upper()}: {view.headline}"), report.verdict) + wrap(view.byline)
    opening += [line for note in report.notes for line in wrap(note, first="Note: ", rest="      ")]
    top = [line for lead, lines in zip(found, lead_lines(found), strict=True) for line in painted(lines, lead.severity)]
    findings = []
    for entry in summary.entries(view):
        findings += painted(wrap(f"{entry.severity.upper()} {entry.who}: {entry.what}", rest="    "), entry.severity)
        findings += [line for detail in entry.details for line in wrap(detail, first="    ", rest="      ")]
    nodes = table(summary.NODE_HEADERS, summary.node_rows(view))
    closing = [line for remark in remarks for line in wrap(remark, rest="    ")]
    blocks = [opening, top, _steps(view), [nodes], findings, *([block] for block in tables), closing]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def lead_lines(found: Sequence[Lead]) -> list[list[str]]:
    """The lines of each lead, in columns. A name that is too long for its column gets a line above."""
    names = [printable(f"{lead.severity.upper()} {lead.who}") for lead in found]
    name_width = max((len(name) for name in names if len(name) <= _WIDEST_NAME), default=2)
    part_width = max((len(lead.part) for lead in found if len(lead.part) <= _WIDEST_PART), default=0)
    lines = []
    for name, lead in zip(names, found, strict=True):
        above = [shortened(name, WIDTH)] if len(name) > name_width else []
        start = f"{'' if above else name:{name_width}}  {shortened(lead.part, 24):{part_width}}  "
        cause = shortened(lead.cause, max(_NARROWEST_CAUSE, WIDTH - len(start) - len(lead.action) - 4))
        lines.append([*above, f"{start}{cause} -> {lead.action}"])
    return lines


def _steps(view: Outcome) -> list[str]:
    """The lines under "Next". A command is never wrapped, so that it can be pasted."""
    lines: list[str] = []
    for step, command in view.next_steps:
        lines += wrap(step + ":" * bool(command), first="      " if lines else "Next: ", rest="        ")
        if command and len(lines[-1]) + len(command) < WIDTH:
            lines[-1] += f" {printable(command)}"
        elif command:
            lines.append(f"        {printable(command)}")
    return lines
