"""The whole run in Markdown."""

from collections.abc import Iterable

from orchestrator.report import goodput, summary
from orchestrator.report.leads import leads
from orchestrator.report.outcome import Outcome
from orchestrator.report.screen import usable_text
from orchestrator.report.studies.words import answers
from orchestrator.report.tables import code, escaped, fenced, markdown_table
from orchestrator.report.view import View

LEAD_HEADERS = ("verdict", "who", "part", "cause", "action")


def render(view: View) -> str:
    blocks = [
        *opening(view, f"**{usable_text(view, view.gpus_per_node)}.**"),
        markdown_table(LEAD_HEADERS, found) if (found := leads(view)) else "",
        next_steps(view),
    ]
    for forecast in view.report.goodput:
        blocks += [f"## {escaped(goodput.heading(forecast))}", bullets(goodput.lines(forecast))]
    for answer in answers(view):
        blocks += [f"## {escaped(answer.heading)}", markdown_table(answer.headers, answer.rows)]
        blocks += [bullets(answer.sentences), fenced(answer.export, "sh") if answer.export else ""]
    if rows := list(summary.job_rows(view)):
        blocks += ["## Results", markdown_table(summary.JOB_HEADERS, rows)]
    if remarks := summary.remarks(view):
        blocks += ["## Coverage", bullets(remarks)]
    blocks += ["## Nodes", markdown_table(summary.NODE_HEADERS, summary.node_rows(view)), *findings(view)]
    return joined(blocks)


def joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(line)}" for line in lines)


def opening(view: Outcome, *under_the_title: str) -> list[str]:
    title = f"# {view.report.verdict.upper()}: {escaped(view.headline)}"
    return [title, *under_the_title, escaped(view.byline) + ".", bullets(view.report.notes)]


def next_steps(view: Outcome) -> str:
    steps = view.next_steps
    return "\n".join(f"- Next: {escaped(step)}{f': {code(command)}' if command else ''}" for step, command in steps)


def findings(view: Outcome) -> list[str]:
    listed = [
        f"- **{entry.severity}** {escaped(f'{entry.who}: {entry.what}')}"
        + "".join(f"\n  - {escaped(detail)}" for detail in entry.details)
        for entry in summary.entries(view)
    ]
    return ["## Findings", "\n".join(listed)] if listed else []
