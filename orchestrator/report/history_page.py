"""`history --format html`."""

from collections.abc import Iterator

import numpy
from matplotlib.figure import Figure

from orchestrator.history.digest import Measure
from orchestrator.history.trends import History, Trend
from orchestrator.report import html
from orchestrator.report.drawing import BLUE, GREY, VERMILION, add_legend, drawn, new_axes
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
        drifts=drawn(
            (f"{trend.place.node}, {of_drift(trend).message}", _chart(history, trend.measure, trend))
            for trend in drifts[:_MOST_CHARTS]
        ),
        fleet=drawn(
            (f"{title_of(history, measure)}: {measure.metric}", _chart(history, measure))
            for measure in history.measures
        ),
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


def _chart(history: History, measure: Measure, trend: Trend | None = None) -> Figure:
    figure, axes = new_axes()
    medians = fleet_medians(history, measure)
    runs = [number + 1 for number in medians]
    ends = numpy.array([numpy.percentile([*history.runs[n].values[measure].values()], (5, 95)) for n in medians])
    axes.fill_between(runs, ends[:, 0], ends[:, 1], color=GREY, alpha=0.3, label="90% of the fleet")
    axes.plot(runs, list(medians.values()), color=BLUE, marker=".", label="median")
    if trend:
        own = [number + 1 for number in trend.values], list(trend.values.values())
        axes.plot(*own, color=VERMILION, linestyle="--", marker="X", label=text.shortened(trend.place.node, 20))
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.set(xlabel="run", ylabel=text.unit(measure.metric))
    add_legend(axes)
    return figure
