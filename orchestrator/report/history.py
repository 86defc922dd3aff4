"""`history`, for a terminal and as JSON."""

import statistics
from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from orchestrator.evidence.direction import is_worse, median, worse_by
from orchestrator.history.digest import Measure
from orchestrator.history.drift import FEWEST_RUNS
from orchestrator.history.offenders import Offence
from orchestrator.history.trends import History, Trend
from orchestrator.model.severity import Verdict
from orchestrator.report.outcome import minute, moment
from orchestrator.report.summary import MOST_ROWS
from orchestrator.report.tables import table, wrap
from orchestrator.util import hosts, text
from orchestrator.util.spec import Fact

_MARKS = {"pass": ".", "fail": "F", "inconclusive": "?", None: "_"}
_LEGEND = "verdicts, oldest first: . pass, F fail, ? inconclusive, _ not in the run"
_MOST_MARKS = 40
_NOTED = 5
"""The percentage that the fleet's median must lose to get a note."""
FLEET_HEADERS = ("job", "metric", "runs", "first median", "last median", "change")


class PartTrend(Fact):
    """How one metric of a node, a GPU or a rail has moved."""

    suite: str
    job: str
    metric: str
    part: str
    device: int | None
    serial: str | None
    uuid: str | None
    change_pct: float = Field(description="Against the fleet, along a fitted line. Below zero is worse.")
    values: list[float | None] = Field(description="One for each run.")


class HistoryFinding(Fact):
    """A drift or a repeated offence, which no single run shows."""

    kind: Literal["drift", "repeat_offender"]
    message: str
    job: str | None = None
    metric: str | None = None
    device: int | None = None
    serial: str | None = None
    uuid: str | None = None


class NodeHistory(Fact):
    """One node over all the runs."""

    name: str
    findings: list[HistoryFinding]
    verdicts: list[Verdict | None] = Field(description="One for each run.")
    trends: list[PartTrend] = Field(description="The worst first.")


class RunInHistory(Fact):
    """One of the runs."""

    run: str
    suite: str
    started: str
    complete: bool


class HistoryReport(Fact):
    """What `history --format json` prints."""

    runs: list[RunInHistory]
    notes: list[str]
    nodes: list[NodeHistory]

    @property
    def flagged(self) -> list[NodeHistory]:
        return [node for node in self.nodes if node.findings]

    @property
    def headline(self) -> str:
        kinds = [{finding.kind for finding in node.findings} for node in self.nodes]
        drifting, offending = sum("drift" in own for own in kinds), sum("repeat_offender" in own for own in kinds)
        what = f"{drifting:,} drifting, {text.plural(offending, 'repeat offender')}" if any(kinds) else "no finding"
        when = " to ".join(dict.fromkeys(minute(run.started) for run in (self.runs[0], self.runs[-1])))
        return f"{text.plural(len(self.nodes), 'node')} in {text.plural(len(self.runs), 'run')}, {when} UTC: {what}"


def report_of(history: History) -> HistoryReport:
    runs = [
        RunInHistory(run=run.signature.run, suite=run.suite, started=moment(run.started), complete=run.complete)
        for run in history.runs
    ]
    return HistoryReport(runs=runs, notes=list(_notes(history)), nodes=[_node(history, name) for name in history.names])


def _notes(history: History) -> Iterator[str]:
    longest = max((sum(measure in run.values for run in history.runs) for measure in history.measures), default=0)
    if longest < FEWEST_RUNS:
        yield f"drift shows only in {FEWEST_RUNS} or more runs of the same work"
    for measure in history.measures:
        medians = list(fleet_medians(history, measure).values())
        first, last = medians[0], medians[-1]
        if len(medians) >= FEWEST_RUNS and is_worse(last, worse_by(first, _NOTED, measure.better), measure.better):
            what = f"{title_of(history, measure)} {measure.metric}"
            yield f"the whole fleet got worse in {what}, from {text.number(first)} to {text.number(last)}"
    yield from (f"{run.signature.run} is incomplete" for run in history.runs if not run.complete)


def _node(history: History, name: str) -> NodeHistory:
    worst_first = sorted(history.trends[name], key=lambda trend: trend.change)
    return NodeHistory(
        name=name,
        findings=[*map(of_drift, history.drifts(name)), *_of_offence(history.offences.get(name))],
        verdicts=[run.verdicts.get(name) for run in history.runs],
        trends=[_part_trend(trend, len(history.runs)) for trend in worst_first],
    )


def _part_trend(trend: Trend, runs: int) -> PartTrend:
    return PartTrend(
        suite=trend.measure.suite,
        job=trend.measure.job,
        metric=trend.measure.metric,
        part=_part_of(trend),
        device=trend.place.device,
        serial=trend.gpu and trend.gpu.serial,
        uuid=trend.gpu and trend.gpu.uuid,
        change_pct=round(100 * trend.change, 2),
        values=list(map(trend.values.get, range(runs))),
    )


def _part_of(trend: Trend) -> str:
    device = trend.place.device
    if trend.gpu:
        return f"GPU {device} ({trend.gpu.serial or trend.gpu.uuid})"
    if trend.measure.across_nodes:
        return "network" if device is None else f"NIC {device}"
    return "node" if device is None else f"device {device}"


def of_drift(trend: Trend) -> HistoryFinding:
    shown, values = _part_trend(trend, 0), list(trend.values.values())[-trend.runs :]
    first, last = (text.quantity(shown.metric, value) for value in (values[0], values[-1]))
    return HistoryFinding(
        kind="drift",
        message=f"{shown.part}: {shown.job} {shown.metric} got {text.percent(-shown.change_pct)} worse than "
        f"the fleet over {trend.runs} runs, from {first} to {last}",
        **shown.model_dump(include={"job", "metric", "device", "serial", "uuid"}),
    )


def _of_offence(offence: Offence | None) -> Iterator[HistoryFinding]:
    if offence:
        where = f" in {offence.job}" * bool(offence.job) + f" on device {offence.device}" * (offence.device is not None)
        what = "failed" if offence.failed else f"had a bad reading{where}, without failing,"
        message = f"{what} in {offence.times} of its {offence.runs} runs, far more often than the fleet"
        yield HistoryFinding(kind="repeat_offender", message=message, job=offence.job, device=offence.device)


def fleet_medians(history: History, measure: Measure) -> dict[int, float]:
    """The fleet's median by the number of the run, for the runs that measured most of the parts."""
    found = {n: run.values[measure] for n, run in enumerate(history.runs) if measure in run.values}
    width = statistics.median_high(map(len, found.values()))
    return {number: median(values.values()) for number, values in found.items() if 2 * len(values) > width}


def title_of(history: History, measure: Measure) -> str:
    """The job's name, with its suite or hardware where another job has the same name."""
    same = [other for other in history.measures if (other.job, other.metric) == (measure.job, measure.metric)]
    suite = f"{measure.suite}/" * any(other.suite != measure.suite for other in same)
    return suite + measure.job + f", {measure.hardware}" * any(other.hardware != measure.hardware for other in same)


def fleet_rows(history: History) -> Iterator[tuple[str, ...]]:
    """How the fleet's median of each measure has moved. Drift is measured against the fleet, and leaves that out."""
    for measure in history.measures:
        first, *_ = medians = list(fleet_medians(history, measure).values())
        change = f"{medians[-1] / first - 1:+.1%}" if first > 0 else ""
        yield (
            title_of(history, measure),
            measure.metric,
            str(len(medians)),
            *map(text.number, (first, medians[-1])),
            change,
        )


def as_text(history: History, report: HistoryReport) -> str:
    def row(node: NodeHistory) -> tuple[str, ...]:
        worst = next((f"{trend.change_pct:+.1f}% in {trend.job}, {trend.part}" for trend in node.trends), "")
        return node.name, "".join(_MARKS[verdict] for verdict in node.verdicts[-_MOST_MARKS:]), worst

    def is_notable(node: NodeHistory) -> bool:
        return len(report.nodes) <= MOST_ROWS or bool(node.findings) or not {"pass", None}.issuperset(node.verdicts)

    opening = wrap(f"History of {report.headline}") + [line for n in report.notes for line in wrap(n, first="Note: ")]
    findings = [
        line
        for node in report.flagged
        for finding in node.findings
        for line in wrap(f"{finding.kind.replace('_', ' ').upper()} {node.name}: {finding.message}", rest="    ")
    ]
    rows = [row(node) for node in report.nodes if is_notable(node)]
    nodes = [table(("node", "verdicts", "worst trend against the fleet"), rows), _LEGEND] if rows else []
    if quiet := [node.name for node in report.nodes if not is_notable(node)]:
        nodes += wrap(f"passed every run, without a finding: {hosts.fold(quiet)}", rest="    ")
    blocks = opening, findings, nodes, [table(FLEET_HEADERS, fleet_rows(history))]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"
