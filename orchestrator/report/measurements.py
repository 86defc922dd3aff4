"""Tidy data: one row for each trial, group and metric, and for each size of a collective's sweep."""

import csv
import io
import json
from collections.abc import Iterator
from typing import Any

from orchestrator.evidence.observations import Observation
from orchestrator.evidence.possible import screened
from orchestrator.model.job import Job
from orchestrator.report.machine import no_formula
from orchestrator.report.signoff.view import SignoffView
from orchestrator.report.view import View

Row = dict[str, Any]

_COLUMNS = (
    *("job", "study", "nodes", "node_count", "ranks", "device", "trial", "round", "purpose", "status"),
    *("has_failed_node", "bytes", "metric", "value"),
)
# By metric, its key in a step of a collective's sweep.
_OF_A_SIZE = {"busbw_gb_per_sec": "busbw_gb_per_sec", "algbw_gb_per_sec": "algbw_gb_per_sec", "latency_us": "time_us"}


def rows_of(view: View) -> Iterator[Row]:
    for job in view.jobs.values():
        for observation in screened(job, view.observations[job.name]):
            trial = observation.trial
            group = {
                "job": job.name,
                "study": job.study,
                "nodes": ",".join(observation.nodes),
                "node_count": len(observation.nodes),
                "ranks": trial.ranks or len(observation.results),
                "device": observation.device,
                "trial": trial.id,
                "round": trial.round,
                "purpose": "piece" if trial.split else trial.purpose,
                "status": observation.status,
                "has_failed_node": not view.spared.isdisjoint(observation.nodes),
            }
            settings = _settings(job, trial.params)
            for size, metric, value in _values(job, observation):
                yield group | {"bytes": size, "metric": metric, "value": value} | settings


def _values(job: Job, observation: Observation) -> Iterator[tuple[int | None, str, float]]:
    """A collective's metrics are those of its largest and smallest size, so its sweep takes their place."""
    sweeps = (result.details["sweep"] for result in observation.results if "sweep" in result.details)
    if job.workload == "collective" and (sweep := next(sweeps, None)):
        for step in sweep:
            yield from (
                (step["bytes"], name, step[key]) for name, key in _OF_A_SIZE.items() if name in observation.metrics
            )
    else:
        yield from ((None, name, value) for name, value in observation.metrics.items())


def _settings(job: Job, changed: Row) -> Row:
    """The parameters, the job's own env, and any other key that its matrix sweeps. A list becomes JSON text."""
    taken = (*_COLUMNS, "run", *job.point)
    settings = {f"params.{name}" if name in taken else name: value for name, value in (job.params | changed).items()}
    settings |= {f"env.{name}": value for name, value in job.env.items()}
    for key, value in job.point.items():
        if key.removeprefix("params.") not in settings and key not in settings:
            settings[key] = value
    return {name: json.dumps(value) if isinstance(value, list | dict) else value for name, value in settings.items()}


def as_csv(view: View | SignoffView) -> str:
    """The rows are made twice, first for their columns, so that a large run's are never all in memory."""
    columns = dict.fromkeys(_COLUMNS)
    for row in _rows_to_print(view):
        if not row.keys() <= columns.keys():
            columns |= dict.fromkeys(row)
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(no_formula, columns))
    for row in _rows_to_print(view):
        writer.writerow([no_formula(cell) if isinstance(cell, str) else cell for cell in map(row.get, columns)])
    return output.getvalue()


def _rows_to_print(view: View | SignoffView) -> Iterator[Row]:
    """A sign-off has the rows of all its runs. Under `--node`, only the groups of that node are left."""
    if isinstance(view, View):
        rows = rows_of(view)
    else:
        rows = (row | {"run": run.name} for run in view.signoff.runs for row in rows_of(view.view_of(run.name)))
    return (row for row in rows if not view.narrowed_to or view.narrowed_to in row["nodes"].split(","))
