"""A study's figures in one metric: each point's value and spread, and how it scales."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestrator.evidence.direction import median
from orchestrator.model.job import Job, Metric
from orchestrator.model.metric_names import quantity_of
from orchestrator.verdict.studies.points import Point, Study


@dataclass(frozen=True, eq=False)
class Figure:
    """One metric at one point."""

    point: Point
    metric: Metric
    nodes: int
    value: float
    """The median of its groups, each of which counts with the median of its repeats."""
    readings: Sequence[float]
    groups: int


@dataclass(frozen=True)
class Scaling:
    """How a point compares with its `base`: the same point on the smallest group that was measured."""

    base: Figure
    speedup: float
    efficiency_pct: float
    is_strong: bool
    """Both have the same global batch. Otherwise each rank is taken to do the same work in both."""
    improves_with_size: bool
    """Ideally the value gets better on more nodes. One rank's rate does not, and nor does a time in weak scaling."""


def metrics_of(study: Study) -> list[str]:
    """The main metrics of its jobs. If none is a rate or a time, the workload's first comes before them."""
    jobs = [point.job for point in study.points]
    main = {name: job for job in jobs for name in job.main_metrics}
    if any(is_a_speed(name, job) for name, job in main.items()):
        return list(main)
    return list(dict.fromkeys([*list(jobs[0].metrics)[:1], *main]))


def is_a_speed(name: str, job: Job) -> bool:
    """Whether it is a rate or a time. A command's own metric is taken for one, unless its name says otherwise."""
    metric, quantity = job.metrics[name], quantity_of(name)
    if quantity == "rate_or_time" or metric.peak:
        return True
    return quantity is None and (metric.better == "higher" or metric.required)


def figures_of(study: Study, metric: str) -> dict[Point, Figure]:
    figures = {}
    for point in study.points:
        by_group = defaultdict(list)
        for observation in point.observations:
            if metric in observation.metrics:
                by_group[observation.group].append(observation.metrics[metric])
        if by_group and point.nodes:
            value = median(map(median, by_group.values()))
            readings = [reading for own in by_group.values() for reading in own]
            figures[point] = Figure(point, point.job.metrics[metric], point.nodes, value, readings, len(by_group))
    return figures


def scaling_of(figures: Iterable[Figure], metric: str) -> dict[Point, Scaling]:
    """Empty unless `group` is swept, and the metric is a rate or a time."""
    series = defaultdict(list)
    for figure in figures:
        if "group" in figure.point.job.point and figure.value > 0 and is_a_speed(metric, figure.point.job):
            series[figure.point.job.series].append(figure)
    scaling: dict[Point, Scaling] = {}
    for own in series.values():
        base = min(own, key=lambda figure: figure.nodes)
        scaling |= {figure.point: _against(base, figure) for figure in own}
    return scaling


def _against(base: Figure, figure: Figure) -> Scaling:
    batch, ideal = global_batch(base.point), figure.nodes / base.nodes
    is_strong = batch is not None and batch == global_batch(figure.point)
    if figure.metric.better == "higher":
        gain, improves_with_size = figure.value / base.value, figure.metric.grows_with_the_group
    else:
        gain, improves_with_size = base.value / figure.value, is_strong
    speedup = gain if improves_with_size else gain * ideal
    return Scaling(base, speedup, round(100 * speedup / ideal, 9), is_strong, improves_with_size)


def global_batch(point: Point) -> object:
    """As its parameters state it, or as its script told `track.init`. None if neither does."""
    told = (rank.details.get("tracked") for observation in point.observations[:1] for rank in observation.results)
    tracked = next((settings for settings in told if isinstance(settings, dict)), {})
    return point.job.params.get("global_batch_size") or tracked.get("global_batch_size")
