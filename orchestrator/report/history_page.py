"""`history --format html`."""

from collections.abc import Iterator

import numpy

from orchestrator.history.digest import Measure
from orchestrator.history.trends import History, Trend
from orchestrator.report import html
from orchestrator.report.charts import Line, Lines
from orchestrator.report.history import (
    FLEET_HEADERS,
    HistoryReport,
    NodeHistory,
    PartTrend,
    fleet_medians,
    fleet_rows,
    of_drift,
    title_of,
)
from orchestrator.report.outcome import minute
from orchestrator.util import text

_MOST_CHARTS = 24


def render(history: History, report: HistoryReport) -> str:
    drifts = sorted((trend for name in history.names for trend in history.drifts(name)), key=lambda trend: trend.change)
    return html.filled(
        "history.html",
        history=report,
        drifts=[
            _chart(f"{trend.place.node}, {of_drift(trend).message}", history, trend.measure, trend)
            for trend in drifts[:_MOST_CHARTS]
        ],
        fleet=[
            _chart(f"{title_of(history, measure)}: {measure.metric}", history, measure) for measure in history.measures
        ],
        fleet_headers=FLEET_HEADERS,
        fleet_rows=list(fleet_rows(history)),
        nodes=sorted(report.nodes, key=lambda node: (not node.findings, {"pass", None}.issuperset(node.verdicts))),
        worst_of_each=_worst_of_each,
        minute=minute,
    )


def _worst_of_each(node: NodeHistory) -> Iterator[tuple[str, PartTrend]]:
    worst: dict[str, PartTrend] = {}
    for trend in node.trends:
        worst.setdefault(trend.part, trend)
    yield from sorted(worst.items())


def _chart(title: str, history: History, measure: Measure, trend: Trend | None = None) -> Lines:
    medians = fleet_medians(history, measure)
    runs = [number + 1 for number in medians]
    ends = numpy.array([numpy.percentile([*history.runs[n].values[measure].values()], (5, 95)) for n in medians])
    lines = [Line("90% of the fleet", runs, edge.tolist(), "band") for edge in ends.T]
    lines.append(Line("median", runs, list(medians.values()), "guide" if trend else "plain"))
    if trend:
        own = [number + 1 for number in trend.values]
        lines.append(Line(text.shortened(trend.place.node, 40), own, list(trend.values.values()), "bold"))
    return Lines(title, "run", text.unit(measure.metric), lines)
