"""A study's charts: speed-up against the ideal where sizes are swept, and otherwise each point with its spread."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from orchestrator.report.charts import Bar, Bars, Chart, Line, Lines, can_draw
from orchestrator.report.model import PointReport, StudyReport
from orchestrator.report.studies.words import values_text
from orchestrator.util import text

_MOST_LINES = 12
_MOST_BARS = 24
_WIDEST_LABEL = 60


def plots_of(report: StudyReport) -> list[Chart]:
    points = [point for point in report.points if point.value is not None]
    if not can_draw(number or 0 for point in points for number in (point.lowest, point.highest, point.speedup)):
        return []
    points.sort(key=lambda point: point.value or 0, reverse=report.better == "higher")
    is_scaled = any(point.base_nodes and point.nodes != point.base_nodes for point in points)
    return [*(_scaling(report.metric, points) if is_scaled else _ranking(report.metric, points))]


def _scaling(metric: str, best_first: list[PointReport]) -> Iterator[Chart]:
    series = defaultdict(list)
    for point in best_first:
        if point.speedup:
            series[values_text(point.point, without="group") or "measured"].append(point)
    sizes = sorted({point.nodes or 0 for own in series.values() for point in own})
    speedups, efficiencies, bases = [], [], set()
    for name, own in sorted(itertools.islice(series.items(), _MOST_LINES)):
        own.sort(key=lambda point: point.nodes or 0)
        label, nodes = text.shortened(name, _WIDEST_LABEL), [point.nodes or 0 for point in own]
        speedups.append(Line(label, nodes, [point.speedup or 0 for point in own]))
        efficiencies.append(Line(label, nodes, [point.efficiency_pct or 0 for point in own]))
        bases.add(nodes[0] or 1)
    for base in sorted(bases):
        reached = [size for size in sizes if size >= base]
        speedups.append(Line("ideal", reached, [size / base for size in reached], "guide"))
    efficiencies.append(Line("ideal", sizes, [100] * len(sizes), "guide"))
    ticks = [(float(size), str(size)) for size in sizes]
    which = f"; the {_MOST_LINES} best of {len(series):,} lines" * (len(series) > _MOST_LINES)
    yield Lines(f"Speed-up in {metric} against the ideal{which}", "nodes", "speed-up", speedups, ticks, log_y=True)
    yield Lines(f"Scaling efficiency in {metric}: speed-up over the ideal{which}", "nodes", "%", efficiencies, ticks)


def _ranking(metric: str, best_first: list[PointReport]) -> Iterator[Chart]:
    bars = [
        Bar(text.shortened(values_text(point.point), 2 * _WIDEST_LABEL), value, point.lowest or 0, point.highest or 0)
        for point in best_first[:_MOST_BARS]
        if (value := point.value) is not None
    ]
    if len(bars) > 1:
        which = f"the {_MOST_BARS} best of {len(best_first):,} points" if len(best_first) > _MOST_BARS else "each point"
        yield Bars(f"{metric} of {which}, the best first. A line spans its readings", text.unit(metric), bars)
