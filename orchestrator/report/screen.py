"""The default report for a terminal: one screen, and a line more for each fault."""

import math
import statistics
from collections.abc import Container, Iterable, Sequence

import click

from orchestrator.report import goodput, headline_results, small_print
from orchestrator.report.capacity import capacity
from orchestrator.report.leads import Lead, leads
from orchestrator.report.model import Saving
from orchestrator.report.outcome import Outcome
from orchestrator.report.shortfalls import shortfalls
from orchestrator.report.studies.words import Answer, answers
from orchestrator.report.tables import WIDTH, table, wrap
from orchestrator.report.view import View
from orchestrator.util import hosts, text
from orchestrator.util.command_line import command

HEIGHT = 24
_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow", "warning": "cyan"}
_LONGEST_CAUSE = 280
"""Only the error output of a user's own program is this long."""
_AROUND_A_TABLE = 3
"""Its header, the rule under that, and a blank line."""


def render(view: View, colour: bool = False) -> str:
    """The tables get the lines that the rest leaves. A study comes last, so that its answer ends the output."""
    top = opening(view, view.gpus_per_node, colour)
    faults = fault_lines(leads(view), colour)
    remarks = [*small_print.lines(view, view.with_health), *_impossible_values(view)]
    closing = [remarks, [*step_lines(view), *_where_the_rest_is(view)], *map(str.splitlines, forecasts(view))]
    studies = [answer for answer in answers(view) if answer.is_main]
    room = HEIGHT - joined([top, *closing, *(_study(answer, 0) for answer in studies)]).count("\n") - bool(faults)
    for answer in studies:
        lines = _study(answer, room // (len(studies) - studies.index(answer)))
        room -= len(lines) - len(_study(answer, 0))
        closing.append(lines)
    return joined([top, faults, _results(view, room), *closing])


def framed(
    view: Outcome, colour: bool, gpus_per_node: int | None, with_health: Container[str], remarks: Iterable[str] = ()
) -> str:
    """The short text of a sign-off, with the caller's own remarks."""
    own = [line for remark in remarks for line in wrap(hosts.abridged(remark), rest="    ")]
    top, faults = opening(view, gpus_per_node, colour), fault_lines(leads(view), colour)
    return joined([top, faults, [*small_print.lines(view, with_health), *own], step_lines(view)])


def joined(blocks: Iterable[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def painted(lines: list[str], severity: str, colour: bool) -> list[str]:
    """Colours the severity's word in the first line."""
    word = severity.upper()
    shown = click.style(word, fg=_COLOURS[severity], bold=True) if colour else word
    return [lines[0].replace(word, shown, 1), *lines[1:]]


def opening(view: Outcome, gpus_per_node: int | None, colour: bool) -> list[str]:
    verdict = painted(wrap(f"{view.report.verdict.upper()}: {view.headline}"), view.report.verdict, colour)
    usable = wrap(usable_text(view, gpus_per_node)) if view.nodes else []
    return [*verdict, *usable, *wrap(view.byline)]


def usable_text(view: Outcome, gpus_per_node: int | None) -> str:
    """How many GPUs are usable, and where the others are."""
    counted = capacity(view, gpus_per_node)
    in_nodes = "in {} nodes" if counted.noun == "GPU" else "{}"
    others = (
        (counted.failed, in_nodes.format("failed")),
        (counted.inconclusive, in_nodes.format("inconclusive")),
        (counted.held_back, "behind network faults"),
        (counted.untested, "not tested"),
    )
    rest = ", ".join(f"{count:,} {where}" for count, where in others if count)
    return f"{counted.sentence}; {rest}" if rest else counted.sentence


def fault_lines(found: Sequence[Lead], colour: bool = False) -> list[str]:
    """A line for each lead. It is never wrapped, so that `grep` finds a node's cause and action with its name."""
    names = [text.printable(f"{lead.severity.upper()} {hosts.abridged(lead.title)}") for lead in found]
    width = statistics.median_low(map(len, names)) if names else 0
    lines = []
    for name, lead in zip(names, found, strict=True):
        fault = text.shortened(hosts.abridged(lead.fault), _LONGEST_CAUSE)
        lines += painted([f"{name:{width}}  {fault} -> {text.printable(lead.action)}"], lead.severity, colour)
    return lines


def step_lines(view: Outcome) -> list[str]:
    lines: list[str] = []
    for step, to_paste in view.next_steps:
        lines += _with_a_command(step, to_paste, first="      " if lines else "Next: ")
    return lines


def _with_a_command(sentence: str, to_paste: str, first: str = "") -> list[str]:
    """A command is never wrapped, so that it can be pasted."""
    lines = wrap(sentence + ":" * bool(to_paste), first=first, rest="        ")
    if to_paste and len(lines[-1]) + len(to_paste) < WIDTH:
        lines[-1] += f" {text.printable(to_paste)}"
    elif to_paste:
        lines.append(f"        {text.printable(to_paste)}")
    return lines


def _where_the_rest_is(view: View) -> list[str]:
    """The folder's page shows the run's own rules, and may not be there before the run is complete."""
    if view.evidence.rejudged:
        return ["Details: add --verbose, or --format html"]
    in_full = command("report", [str(view.folder)], "--verbose")
    return _with_a_command(
        f"Details: {view.folder / 'report.html'}, or" if view.report.complete else "Details", in_full
    )


def _impossible_values(view: View) -> list[str]:
    void = shortfalls(view).impossible
    if not void:
        return []
    label = f"Left out {text.plural(sum(map(len, void.values())), 'impossible value')}: "
    return [label + text.first_few([f"{job} {metric}" for job, metric in void], WIDTH - len(label))]


def _results(view: View, room: int) -> list[str]:
    """Where something has failed, the screen is for the faults."""
    if view.report.verdict == "fail":
        return []
    rows = headline_results.rows(view, min(room - _AROUND_A_TABLE, headline_results.MOST_ROWS))
    if not rows:
        return []
    columns = [column for column in zip(headline_results.HEADERS, *rows, strict=True) if any(column[1:])]
    headers, *body = zip(*columns, strict=True)
    return table(headers, body, wraps=False).splitlines()


def forecasts(view: Outcome) -> list[str]:
    """The forecast for the largest job, with the failure rate that it assumes. Of several, the best."""
    if not view.report.goodput:
        return []
    forecast = max(view.report.goodput, key=lambda found: (found.nodes, found.blocking.training_pct))
    rate = text.number(forecast.failure_rate.per_1000_node_days)
    lines = wrap(f"{goodput.heading(forecast)}, assuming {rate} failures in 1,000 node-days:", rest="    ")
    for way, saving in (("blocking", forecast.blocking), ("background", forecast.background)):
        lines.append(f"  With {way} saves: {_trains(saving) if saving else 'no good reading'}.")
    if others := len(view.report.goodput) - 1:
        lines.append(f"  --verbose has {text.plural(others, 'more forecast')}.")
    return ["\n".join(lines) + "\n"]


def _trains(saving: Saving) -> str:
    # Rounded down, since no job that saves trains for 100% of the time.
    share = math.floor(10 * saving.training_pct) / 10
    return f"the job trains {share:.1f}% of the time, saving every {text.duration(saving.interval_sec)}"


def _study(answer: Answer, room: int) -> list[str]:
    """Its answer, after as many of its best points as fit into so many more lines."""
    most = room - 2
    if len(answer.rows) > most:
        most -= 1
    rows = [answer.rows[index] for index in sorted(answer.best_first[: max(0, most)])]
    lines = wrap(answer.heading)
    if rows:
        lines += table(answer.headers, rows, wraps=False).splitlines()
        if hidden := len(answer.rows) - len(rows):
            lines.append(f"and {text.plural(hidden, 'more point')}")
    lines += [line for sentence in answer.in_brief for line in wrap(hosts.abridged(sentence), rest="    ")]
    return lines + ([text.printable(answer.export)] if answer.export else [])
