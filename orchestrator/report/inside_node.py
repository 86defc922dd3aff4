"""The values behind a node's metrics: a row for each NUMA node, and a matrix of its pairs of devices."""

from collections import defaultdict
from collections.abc import Iterator

import numpy
from matplotlib.figure import Figure

from orchestrator.core import text
from orchestrator.policy.observations import Observation
from orchestrator.report.drawing import VERMILION, new_axes
from orchestrator.report.tables import escaped, markdown_table
from orchestrator.report.view import View

_MOST_MATRICES = 4
_Matrix = dict[tuple[int, int], float]
"""By sender and receiver."""


def _matrices(one: Observation) -> dict[str, _Matrix]:
    found: dict[str, _Matrix] = defaultdict(dict)
    for result in one.results:
        for part in (part for part in result.parts if part.kind == "partner"):
            found[part.metric][part.number, result.device or 0] = part.value
    return found


def tables_of(one: Observation) -> Iterator[str]:
    """For the node's page."""
    devices = [result.device or 0 for result in one.results]
    for metric, matrix in _matrices(one).items():
        rows = [[str(a), *(text.number(matrix[a, b]) if (a, b) in matrix else "-" for b in devices)] for a in devices]
        table = markdown_table(["from", *(f"to {device}" for device in devices)], rows)
        yield f"{escaped(metric)} between devices, in trial {one.trial.id}:\n\n{table}"
    values = {(p.number, p.metric): p.value for result in one.results for p in result.parts if p.kind == "numa_node"}
    if metrics := list(dict.fromkeys(metric for _, metric in values)):
        numbers = sorted({number for number, _ in values})
        rows = [[str(n), *(text.number(values[n, m]) if (n, m) in values else "-" for m in metrics)] for n in numbers]
        yield f"Each NUMA node, in trial {one.trial.id}:\n\n" + markdown_table(["NUMA node", *metrics], rows)


def matrix_charts(view: View, job: str) -> Iterator[tuple[str, Figure]]:
    """Those of the nodes that did not pass, or else the slowest's. A slow device is a row and a column."""
    metric = next(iter(view.main_metrics(job)), "")
    firsts = [one for one in view.firsts[job] if any(p.kind == "partner" for r in one.results for p in r.parts)]
    firsts.sort(key=lambda one: one.metrics[metric])
    bad = [
        one
        for one in firsts
        if one.nodes[0] in view.nodes and view.nodes[one.nodes[0]].jobs[job] in ("fail", "inconclusive")
    ]
    for one in bad[:_MOST_MATRICES] or firsts[:1]:
        matrix, size = _matrices(one)[metric], len(one.results)
        limits = [limit for limit in view.limits[job] if (limit.metric, limit.setting) == (metric, one.setting)]
        grid = numpy.full((size, size), numpy.nan)
        figure, axes = new_axes(3.8, left=0.1, bottom=0.13, width=4.8)
        highest = max(matrix.values())
        for (sender, receiver), value in matrix.items():
            grid[sender, receiver] = value
            misses = not all(limit.holds(value) for limit in limits)
            frame = {"bbox": {"facecolor": "white", "edgecolor": VERMILION, "pad": 2}} if misses else {}
            colour = "black" if misses or value > 0.55 * highest else "white"
            axes.text(receiver, sender, text.number(value), ha="center", va="center", size=7, color=colour, **frame)
        edges = numpy.arange(size + 1) - 0.5
        axes.pcolormesh(edges, edges, grid, cmap="cividis", vmin=0, vmax=highest)
        axes.set(xticks=range(size), yticks=range(size), xlabel="to device", ylabel="from device", ylim=edges[[-1, 0]])
        which = "" if bad else ", the slowest node"
        yield f"{metric} inside {text.printable(one.nodes[0])}{which}. A framed value misses the limit", figure
