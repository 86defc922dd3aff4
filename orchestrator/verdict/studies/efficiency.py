"""Holds the points of a study to their rule on `efficiency_pct`. A miss fails the run, and no node."""

from collections.abc import Iterator

from orchestrator.evidence.run import Evidence
from orchestrator.model.job import EFFICIENCY, Job
from orchestrator.verdict.causes import LowEfficiency, NoEfficiency
from orchestrator.verdict.findings import Finding
from orchestrator.verdict.studies.figures import Scaling, figures_of, is_a_speed, metrics_of, scaling_of
from orchestrator.verdict.studies.points import Point, Study


def ruled_metric(study: Study) -> str | None:
    """The metric whose efficiency a rule is about: the study's first rate or time."""
    job = study.points[0].job
    return next((name for name in metrics_of(study) if name in job.metrics and is_a_speed(name, job)), None)


def ruled_scaling(study: Study) -> dict[Point, Scaling]:
    metric = ruled_metric(study)
    return scaling_of(figures_of(study, metric).values(), metric) if metric else {}


def efficiency_findings(evidence: Evidence, study: Study) -> Iterator[Finding]:
    """There are none until the run is complete, since a later failure takes its node out of the figures."""
    ruled = [point for point in study.points if point.job.efficiency]
    if not ruled or not evidence.complete:
        return
    scaling = ruled_scaling(study)
    findings = list(_of_each_point(evidence, study, [point for point in ruled if point.can_exist], scaling))
    yield from findings
    has_compared_sizes = any(found.base.point is not point for point, found in scaling.items())
    is_partial = evidence.plan.retest or any(job.study == study.name for job in evidence.plan.skipped)
    if not (findings or has_compared_sizes or is_partial or evidence.is_one_node_cluster):
        # A point that is its own base has an efficiency of 100%, which shows nothing.
        by_size = sorted(
            (point for point in ruled if point.job.series == ruled[0].job.series), key=lambda p: p.nodes or 0
        )
        cause = NoEfficiency(by_size[0].job.name, by_size[0].nodes)
        yield Finding("inconclusive", cause, by_size[-1].job.name, EFFICIENCY)


def _of_each_point(
    evidence: Evidence, study: Study, points: list[Point], scaling: dict[Point, Scaling]
) -> Iterator[Finding]:
    smallest = _smallest_of_each_series(evidence, study)
    for point in points:
        job, found, base = point.job, scaling.get(point), smallest.get(point.job.series, point.job)
        assert job.efficiency
        # Against a larger group than the suite's smallest, a point looks more efficient than it is.
        is_against_the_smallest = found and (not isinstance(base.group, int) or found.base.nodes <= base.group)
        if found and job.efficiency.min is not None and found.efficiency_pct < job.efficiency.min:
            cause = LowEfficiency(
                base=found.base.point.job.name,
                base_nodes=found.base.nodes,
                metric=str(ruled_metric(study)),
                value=found.efficiency_pct,
                limit=job.efficiency.min,
                source=job.efficiency.source,
            )
            yield Finding("fail", cause, job.name, EFFICIENCY)
        elif not is_against_the_smallest and not evidence.plan.retest:
            base_nodes = base.group if isinstance(base.group, int) else None
            yield Finding("inconclusive", NoEfficiency(base.name, base_nodes), job.name, EFFICIENCY)


def _smallest_of_each_series(evidence: Evidence, study: Study) -> dict[str, Job]:
    """Among the points that can exist, also those that `--only` left out."""
    jobs = [*(point.job for point in study.points if point.can_exist), *evidence.plan.skipped]
    sized = [job for job in jobs if job.study == study.name and isinstance(job.group, int) and not job.conflict]
    return {job.series: job for job in sorted(sized, key=lambda job: int(job.group or 0), reverse=True)}
