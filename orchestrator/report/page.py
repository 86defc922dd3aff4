"""`report.html`: one file that works offline."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

from orchestrator.policy.counting import comparable, first_of_each
from orchestrator.policy.direction import median
from orchestrator.report import html, summary
from orchestrator.report.charts import charts_of
from orchestrator.report.model import NodeReport
from orchestrator.report.view import View

# Percent worse than the median at which a cell gets darker.
_SHADES = (2, 5, 10)
_FURTHEST = 9999


@dataclass(frozen=True)
class Cell:
    """One node's standing in one job, for the heat map."""

    job: str
    status: str
    metric: str
    values: list[float]
    off_median: float | None
    shade: int


def _sign(view: View, job: str) -> int:
    return 1 if view.jobs[job].metrics[view.main_metrics(job)[0]].better == "higher" else -1


def _values(view: View, node: str) -> dict[str, list[float]]:
    """By job, each device's reading with its best partner, so that a slow partner does not show as this node's."""
    readings: dict[str, dict[int | None, list[float]]] = defaultdict(lambda: defaultdict(list))
    for job, attempts in itertools.groupby((one for _, one in view.attempts[node]), lambda one: one.trial.job):
        metric = next(iter(view.main_metrics(job)), "")
        for one in first_of_each(comparable(view.jobs[job], attempts)):
            if metric in one.metrics:
                readings[job][one.device].append(one.metrics[metric])
    return {job: list(map(max if _sign(view, job) > 0 else min, by.values())) for job, by in readings.items()}


def _heat_map(view: View) -> list[tuple[NodeReport, list[Cell]]]:
    values = {name: _values(view, name) for name in view.evidence.names | view.evidence.partners}
    fleet = {job: [value for own in values.values() for value in own.get(job, ())] for job in view.jobs}
    medians = {job: median(found) for job, found in fleet.items() if found}

    def cell(node: NodeReport, job: str) -> Cell:
        off, shade, own = None, 0, values[node.name].get(job, [])
        if own and medians[job]:
            sign = _sign(view, job)
            off = 100 * (((min if sign > 0 else max)(own) - medians[job]) / abs(medians[job]))
            off = max(-_FURTHEST, min(_FURTHEST, off))
            shade = sum(-sign * off > step for step in _SHADES)
        return Cell(job, node.jobs[job], next(iter(view.main_metrics(job)), ""), own, off, shade)

    nodes = sorted(view.report.nodes, key=lambda node: (node.verdict == "pass", node.verdict))
    return [(node, [cell(node, job) for job in node.jobs]) for node in nodes]


def render(view: View) -> str:
    spreads = {job.name: {m: s for m in job.metrics if (s := view.spread(job.name, m))} for job in view.jobs.values()}
    return html.filled(
        "report.html",
        **html.verdicts_of(view),
        remarks=summary.remarks(view),
        nodes=_heat_map(view),
        spreads=spreads,
        charts={job: charts_of(view, job) for job in view.jobs},
        limit_text=summary.limit_text,
        catches_text=summary.catches_text,
    )
