"""`status`: where a run stands."""

from typing import Literal

from orchestrator.model.length import Length
from orchestrator.report.leads import lead_of, leads
from orchestrator.report.screen import fault_lines
from orchestrator.report.tables import wrap
from orchestrator.report.view import View
from orchestrator.util import hosts, text
from orchestrator.util.command_line import command
from orchestrator.util.spec import Fact
from orchestrator.verdict.progress import Progress


class Status(Fact):
    """What `status --format json` prints."""

    state: Literal["running", "interrupted", "complete"]
    suite: str
    jobs_done: int
    jobs_total: int
    job: str | None
    seconds_spent: float
    seconds_left: float
    """An estimate, without retests."""
    failed: list[str]
    reasons: dict[str, str]
    notes: list[str]


def status_of(view: View, progress: Progress, is_held: bool) -> Status:
    """`is_held` says that a driver holds the record, which it does until the reports are written."""
    failed = view.named("fail")
    return Status(
        state="running" if is_held else "complete" if view.report.complete else "interrupted",
        suite=view.report.suite,
        jobs_done=progress.jobs_done,
        jobs_total=len(view.jobs),
        job=progress.current.name if progress.current else None,
        seconds_spent=round(progress.spent, 1),
        seconds_left=round(progress.left.seconds, 1),
        failed=failed,
        reasons={name: lead_of(view.nodes[name]).reason for name in failed},
        notes=view.caveats,
    )


def render(view: View, progress: Progress, status: Status) -> str:
    where = f"{status.jobs_done} of {text.plural(status.jobs_total, 'job')} done"
    if status.job:
        doing = "retests of " * progress.is_retesting + status.job
        where = f"job {list(view.jobs).index(status.job) + 1} of {status.jobs_total}, {doing}"
    spent = f"{text.duration(progress.spent)} spent"
    if status.state == "complete":
        spent = f"{view.report.verdict.upper()} after {text.duration(progress.spent)}: {view.headline}"
    elif status.job:
        spent += f"; expected in all: {Length(progress.spent + progress.left.seconds, progress.left.unknown)}"
    lines = [*wrap(f"{status.state.upper()}: {status.suite}, {where}"), *wrap(spent)]
    lines += [line for note in status.notes for line in wrap(note, first="Note: ", rest="      ")]
    so_far = "" if status.state == "complete" else " so far"
    lines += ["", *wrap(f"failed{so_far}: {hosts.in_brief(status.failed, 80) or 'no node'}", rest="    ")]
    lines += fault_lines([lead for lead in leads(view) if lead.severity == "fail"])
    if status.state == "interrupted":
        lines += ["", text.printable(f"Finish it with: {command('resume', [str(view.folder)])}")]
    return "\n".join(lines) + "\n"
