"""The charts that a reader can ask for under each job: its pairs, its sweep of sizes, its steps and its phases."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy

from orchestrator.report.charts import Bar, Bars, Cell, Chart, Line, Lines, Matrix, Point, can_draw, rounded, thinned
from orchestrator.report.inside_node import matrices_of
from orchestrator.report.page.racks import Rack
from orchestrator.report.page.readings import name_of, node_of, point_of, typical_readings, worst_devices
from orchestrator.report.view import View
from orchestrator.util import hosts, text

_MOST_LINES = 6
_MOST_MATRICES = 4
_MOST_PAIRS = 2000
_MOST_STEPS = 100


def charts_of(view: View, job: str, racks: list[Rack]) -> list[Chart]:
    if not can_draw(value for observation in view.observations[job] for value in observation.metrics.values()):
        return []
    charts: list[Chart] = [*_pair_matrix(view, job, racks)]
    # An imported result has nothing that the others draw, and a large import would be searched for it in vain.
    if not view.jobs[job].is_imported:
        charts += [*_device_matrices(view, job), *_sweep(view, job), *_step_times(view, job), *_phases(view, job)]
    return charts


def _pair_matrix(view: View, job: str, racks: list[Rack]) -> Iterator[Matrix]:
    """Every pair's value, in the order of the racks: a bad node shows as a cross, and a bad uplink as a band."""
    if view.jobs[job].layout.span != "two" or not view.main_metrics(job):
        return
    metric = view.main_metrics(job)[0]
    pairs = worst_devices(typical_readings(view, job, metric))
    if not pairs:
        return
    shown = [*pairs[:_MOST_PAIRS], *thinned(pairs[_MOST_PAIRS:], _MOST_PAIRS)]
    on_the_map = [tile.name for rack in racks for tile in rack.tiles]
    names = [*on_the_map, *hosts.ordered({node for pair in shown for node in pair.nodes}.difference(on_the_map))]
    place = {name: index for index, name in enumerate(names)}
    starts = itertools.accumulate((len(rack.tiles) for rack in racks), initial=0)
    which = "each pair that was tried" if len(shown) == len(pairs) else f"{len(shown):,} of {len(pairs):,} pairs"
    yield Matrix(
        title=f"{metric} of {which}. A cross misses the limit",
        unit=text.unit(metric),
        names=[text.shortened(name, 24) for name in names],
        cells=[Cell(place[pair.nodes[0]], place[pair.nodes[1]], point_of(view, pair, metric)) for pair in shown],
        better=view.jobs[job].metrics[metric].better,
        is_symmetric=True,
        sections=[
            (start, text.shortened(rack.name or "no rack", 24)) for start, rack in zip(starts, racks, strict=False)
        ],
    )


def _device_matrices(view: View, job: str) -> Iterator[Matrix]:
    """Device-to-device values inside the nodes that miss the limit, or else inside the slowest node."""
    metric = next(iter(view.main_metrics(job)), "")
    if not any(metric in matrices_of(observation) for observation in view.firsts[job][:1]):
        return
    readings = typical_readings(view, job, metric)
    slow = [observation for observation in readings if view.misses(observation, metric)]
    for observation in slow[:_MOST_MATRICES] or readings[:1]:
        limits = [limit for limit in view.limits[job] if (limit.metric, limit.setting) == (metric, observation.setting)]
        name, node, cells = name_of(view, observation), text.printable(observation.nodes[0]), []
        for (sender, receiver), value in matrices_of(observation)[metric].items():
            label = f"{name}, from device {sender} to {receiver}: {text.quantity(metric, value)}"
            misses = not all(limit.holds(value) for limit in limits)
            cells.append(Cell(sender, receiver, Point(rounded(value), label, node, misses)))
        title = f"{metric} inside {name}{'' if slow else ', the slowest node'}, from each row to each column"
        devices = [str(index) for index in range(len(observation.results))]
        yield Matrix(
            title, text.unit(metric), devices, cells, view.jobs[job].metrics[metric].better, is_symmetric=False
        )


def _with_the_fleet(slowest_first: list[Line]) -> list[Line]:
    """The slowest lines by name. Where there are more, the range and the median of all stand for the rest."""
    named = slowest_first[:_MOST_LINES]
    if len(slowest_first) <= _MOST_LINES:
        return named
    length = min(len(line.y) for line in slowest_first)
    table, x = numpy.array([line.y[:length] for line in slowest_first]), slowest_first[0].x[:length]
    everyone = f"range of all {len(slowest_first):,}"
    return [
        Line(everyone, x, table.min(0).tolist(), "band"),
        Line(everyone, x, table.max(0).tolist(), "band"),
        Line("median", x, numpy.median(table, 0).tolist(), "guide"),
        *named,
    ]


def _sweep(view: View, job: str) -> Iterator[Lines]:
    if view.jobs[job].workload != "collective":
        return
    sweeps = [
        (observation, rows)
        for observation in view.firsts[job]
        for result in observation.results
        if len(rows := result.details.get("sweep", ())) > 1
    ]
    sweeps.sort(key=lambda sweep: sweep[1][-1]["busbw_gb_per_sec"])
    lines = [
        Line(
            name_of(view, observation),
            [row["bytes"] for row in rows],
            [rounded(row["busbw_gb_per_sec"]) for row in rows],
            node=text.printable(node_of(view, observation) or ""),
        )
        for observation, rows in sweeps
    ]
    if lines:
        ticks = [(size, text.size(size)) for size in thinned(lines[0].x, 6)]
        title = "Bus bandwidth against message size, with the slowest groups by name"
        yield Lines(title, "message size", "GB/s", _with_the_fleet(lines), ticks)


def _step_times(view: View, job: str) -> Iterator[Lines]:
    lines = [
        _steps_in_ms(f"{text.shortened(result.node, 40)}, device {result.device}", result.node, seconds)
        for observation in view.firsts[job]
        for result in observation.results
        if len(seconds := result.samples.get("step", ())) > 2
    ]
    if lines:
        lines.sort(key=lambda line: -statistics.fmean(line.y))
        yield Lines("Step times, with the slowest ranks by name", "sample", "ms", _with_the_fleet(lines))


def _steps_in_ms(name: str, node: str, seconds: Sequence[float]) -> Line:
    """Averages neighbouring samples, so that a line has at most `_MOST_STEPS` points."""
    stride = math.ceil(len(seconds) / _MOST_STEPS)
    ends = list(range(stride, len(seconds) + 1, stride))
    means = 1000 * numpy.reshape(seconds[: ends[-1]], (-1, stride)).mean(1)
    return Line(name, ends, means.round(4).tolist(), node=text.printable(node))


def _phases(view: View, job: str) -> Iterator[Bars]:
    if view.jobs[job].workload != "profile":
        return
    times = defaultdict(list)
    for observation in view.firsts[job]:
        for result in observation.results:
            for phase, ms in result.details.get("phases_ms", {}).items():
                times[phase].append(ms)
    if bars := [Bar(phase, statistics.median(own), min(own), max(own)) for phase, own in times.items()]:
        yield Bars("Time in each phase of a step: the median and the range of the ranks", "ms", bars)
