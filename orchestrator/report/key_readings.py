"""The few readings that show on one screen what a passing node can do."""

from collections import Counter

from orchestrator.evidence.counting import measured
from orchestrator.evidence.direction import median
from orchestrator.evidence.observations import Observation
from orchestrator.model.job import Job
from orchestrator.report.shortfalls import job_status_text
from orchestrator.report.sparse_table import sparse_table
from orchestrator.report.view import View
from orchestrator.util import text

_MOST_ROWS = 10


def key_readings(view: View, name: str, every_job: bool = False) -> str:
    """A Markdown table. Of many jobs it has the first of each workload within the node, and the first across nodes."""
    own: dict[str, list[Observation]] = {job: [] for job in view.jobs}
    for measurement, observation in view.attempts[name]:
        own[measurement.job].append(observation)
    rows = {job.name: row for job in view.jobs.values() if (row := _row(view, name, job, own[job.name], every_job))}
    if len(rows) > _MOST_ROWS and not every_job:
        firsts: dict[tuple[str, bool], str] = {}
        for job in (view.jobs[job] for job in rows):
            if job.accept:
                firsts.setdefault((job.workload, job.layout.span == "one"), job.name)
        rows = {job: rows[job] for job in list(firsts.values() or rows)[:_MOST_ROWS]}
    headers = "job", "status", "metric", "median", "limit"
    return sparse_table(headers, list(rows.values())) if rows else ""


def _row(view: View, name: str, job: Job, observations: list[Observation], in_full: bool) -> list[str] | None:
    """Each rail and distance has a limit of its own, so the row is of the one with the most readings."""
    node, metric = view.nodes[name], next(iter(job.main_metrics), "")
    readings = [one for one in measured(job, observations) if metric in one.metrics and not one.trial.series]
    if not readings:
        return None
    ((setting, _),) = Counter(one.setting for one in readings).most_common(1)
    value = median([one.metrics[metric] for one in readings if one.setting == setting])
    limits = [limit for limit in view.limits[job.name] if (limit.metric, limit.setting) == (metric, setting)]
    # The status says why a passing node's median misses the limit, where it does.
    explains = in_full or not all(limit.holds(value) for limit in limits)
    if any((warning.job, warning.metric) == (job.name, metric) and warning.limit for warning in node.warnings):
        limits = []  # The warning gives its own.
    tightest = {
        side: pick(bounds)
        for side, pick in (("min", max), ("max", min))
        if (bounds := [limit.bound for limit in limits if limit.side == side])
    }
    return [
        job.name + f" ({setting.path})" * bool(setting.path),
        job_status_text(view, name, job.name) if explains else node.jobs[job.name].replace("_", " "),
        metric,
        text.quantity(metric, value),
        ", ".join(f"{side} {text.number(bound)}" for side, bound in tightest.items()),
    ]
