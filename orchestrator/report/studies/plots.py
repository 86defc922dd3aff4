"""A study's plot: speed-up against the ideal where sizes are swept, and otherwise each point with its spread."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from markupsafe import Markup
from matplotlib.figure import Figure

from orchestrator.evidence.direction import LARGEST
from orchestrator.report.drawing import BLUE, GREY, PALETTE, VERMILION, drawn, new_axes
from orchestrator.report.model import PointReport, StudyReport
from orchestrator.report.studies.words import values_text
from orchestrator.util import text

_MOST_LINES = 12
_MOST_BARS = 24
_WIDEST_LABEL = 60


def plots_of(report: StudyReport) -> list[tuple[str, Markup]]:
    points = [point for point in report.points if point.value is not None]
    if any(abs(number or 0) > LARGEST for point in points for number in (point.lowest, point.highest, point.speedup)):
        return [("This study's values are too large to draw.", Markup())]
    points.sort(key=lambda point: point.value or 0, reverse=report.better == "higher")
    is_scaled = any(point.base_nodes and point.nodes != point.base_nodes for point in points)
    return drawn(_scaling(report.metric, points) if is_scaled else _ranking(report.metric, points))


def _scaling(metric: str, best_first: list[PointReport]) -> Iterator[tuple[str, Figure]]:
    series = defaultdict(list)
    for point in best_first:
        if point.speedup:
            series[values_text(point.point, without="group") or "measured"].append(point)
    lines = {name: sorted(own, key=lambda point: point.nodes or 0) for name, own in series.items()}
    shown = dict(sorted(itertools.islice(lines.items(), _MOST_LINES)))
    which = f"; the {_MOST_LINES} best of {len(lines):,} lines" * (len(lines) > _MOST_LINES)
    yield f"Speed-up in {metric} against the ideal{which}", _against_the_ideal(shown, as_a_share=False)
    yield f"Scaling efficiency in {metric}: speed-up over the ideal{which}", _against_the_ideal(shown, as_a_share=True)


def _against_the_ideal(lines: dict[str, list[PointReport]], *, as_a_share: bool) -> Figure:
    below = 0.55 + 0.17 * (len(lines) + 1)  # Inches, for the axis and the legend.
    height = 2.9 + below
    figure, axes = new_axes(height, bottom=below / height)
    sizes = sorted({point.nodes or 0 for own in lines.values() for point in own})
    for index, base in enumerate(sorted({own[0].nodes or 1 for own in lines.values()})):
        reached = [size for size in sizes if size >= base]
        ideal = [100 if as_a_share else size / base for size in reached]
        axes.plot(reached, ideal, color=GREY, linestyle="--", label=None if index else "ideal")
    styles = zip(itertools.cycle(PALETTE), itertools.cycle("os^Dv"))
    for (name, own), (colour, marker) in zip(lines.items(), styles, strict=False):
        heights = [point.efficiency_pct if as_a_share else point.speedup for point in own]
        label = text.shortened(name, _WIDEST_LABEL)
        axes.plot([point.nodes for point in own], heights, color=colour, marker=marker, ms=4, label=label)
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, map(str, sizes))
    if as_a_share:
        axes.set(xlabel="nodes", ylabel="efficiency, %", ylim=(0, None))
    else:
        axes.set_yscale("log", base=2)
        axes.yaxis.set_major_formatter(lambda times, _: f"{text.number(times)}x")
        axes.set(xlabel="nodes", ylabel="speed-up")
    axes.minorticks_off()
    figure.legend(loc="lower left", bbox_to_anchor=(0.12, 0), borderaxespad=0.1, labelspacing=0.3)
    return figure


def _ranking(metric: str, best_first: list[PointReport]) -> Iterator[tuple[str, Figure]]:
    shown = best_first[:_MOST_BARS][::-1]
    if len(shown) < 2:
        return
    labels = [text.shortened(values_text(point.point), _WIDEST_LABEL * 2) for point in shown]
    beside = 0.3 + 0.075 * max(map(len, labels))  # Inches.
    height = 0.9 + 0.24 * len(shown)
    figure, axes = new_axes(height, left=beside / (beside + 4), bottom=0.5 / height, width=beside + 4)
    rows = range(len(shown))
    axes.barh(rows, [point.value for point in shown], color=[VERMILION if point.best else BLUE for point in shown])
    axes.hlines(rows, [point.lowest for point in shown], [point.highest for point in shown], color="black")
    axes.set_yticks(rows, labels)
    axes.set(xlabel=text.unit(metric))
    which = f"the {_MOST_BARS} best of {len(best_first):,} points" if len(best_first) > _MOST_BARS else "each point"
    yield f"{metric} of {which}, the best first. A line spans its readings", figure
