"""A few results that stand for a whole run, each against its limit and its peak."""

from collections import Counter

from orchestrator.model.job import Job
from orchestrator.report import summary
from orchestrator.report.view import View
from orchestrator.util import text

HEADERS = ("job", "metric", "median", "of peak", "limit")
MOST_ROWS = 6
_PREFERRED = ("matmul", "memory", "collective", "storage", "train")


def rows(view: View, most: int = MOST_ROWS) -> list[tuple[str, ...]]:
    """In the suite's order. Each kind of work gets a row before any gets a second."""
    found = {job.name: row for job in view.jobs.values() if not job.study and (row := _row(view, job))}
    seen = Counter[tuple[str, bool]]()
    ranks = {}
    for name in found:
        job = view.jobs[name]
        kind = job.workload, job.layout.span == "one"
        place = _PREFERRED.index(job.workload) if job.workload in _PREFERRED else len(_PREFERRED)
        ranks[name] = seen[kind], place
        seen[kind] += 1
    chosen = sorted(ranks, key=ranks.__getitem__)[: max(0, most)]
    return [row for name, row in found.items() if name in chosen]


def _row(view: View, job: Job) -> tuple[str, ...] | None:
    """The job's first metric that has a rule and a reading."""
    for metric in job.main_metrics:
        if spread := view.spread(job.name, metric):
            return (
                text.shortened(job.name, 20),
                text.shortened(metric, 20),
                text.quantity(metric, spread.median),
                text.percent(spread.of_peak.median) if spread.of_peak else "",
                summary.job_limit_text(view, job.name, metric) or "none",
            )
    return None
