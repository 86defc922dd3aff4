"""Promised against measured: each metric that has a rule, with its peak, its limit and the fleet's spread."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.evidence.direction import median
from orchestrator.evidence.observations import Observation
from orchestrator.evidence.peaks import NVLINK, Peak
from orchestrator.evidence.site import OVER_NVLINK
from orchestrator.model.job import Job
from orchestrator.report.charts import Point, Strip, can_draw, rounded, thinned
from orchestrator.report.page.readings import name_of, node_of, point_of, typical_readings, worst_devices
from orchestrator.report.view import View
from orchestrator.util import text

PROMISED = ("Compute", "Memory", "NVLink", "Network", "Storage", "Training")
"""What a buyer expects to find. The page says which of these were not measured."""
_WITHOUT_NVLINK = "Inside a node"
_AREAS = (*PROMISED[:3], _WITHOUT_NVLINK, *PROMISED[3:], "Host", "Other")
_AREA_OF_WORKLOAD = {
    "matmul": "Compute",
    "burn": "Compute",
    "memory": "Memory",
    "storage": "Storage",
    "checkpoint": "Storage",
    "train": "Training",
    "overlap": "Training",
    "profile": "Training",
    "host": "Host",
}
_COMMON = 0.1
_MOST_LEADING = 6
_MOST_POINTS = 1024


@dataclass(frozen=True)
class Row:
    """One metric of one job, on one kind of hardware."""

    area: str
    job: str
    metric: str
    hardware: str
    """Empty where nearly all the job's readings are of this kind."""
    share: float
    """Of the job's readings."""
    peak: float | None
    limit: str
    median: float
    worst: float
    worst_name: str
    worst_node: str | None
    best: float
    count: int
    noun: str
    """What was measured and counted: GPUs, nodes, pairs or groups."""
    missing: int
    """How many of those miss the limit."""
    unmeasured: int
    """How many of the nodes that owe the job have no reading of the metric, on any hardware."""
    chart: Strip | None


@dataclass(frozen=True)
class Area:
    """The rows that a buyer reads under one heading. Those under `more` are shown on request."""

    name: str
    leading: list[Row]
    more: list[Row]


def areas_of(view: View) -> list[Area]:
    """A study is left out, since it has a table of its own."""
    rows = defaultdict(list)
    for job in (job for job in view.jobs.values() if not job.study):
        for metric in job.main_metrics:
            for row in _rows(view, job, metric):
                # A test of results, such as `parity`, promises no figure.
                if row.area != "Other" or job.accept or job.runs_own_code or job.is_imported:
                    rows[row.area].append(row)
    return [_area(name, rows[name]) for name in _AREAS if name in rows]


def _area(name: str, rows: list[Row]) -> Area:
    """The first metric with a known peak leads, on each kind of hardware that is more than an exception."""
    first = next((row for row in rows if row.peak), rows[0])
    leading: list[Row] = []
    more: list[Row] = []
    for row in rows:
        # The user's own jobs measure different things, so none can stand for the others.
        is_main = name == "Other" or (row.job, row.metric) == (first.job, first.metric)
        is_shown = is_main and row.share >= _COMMON and len(leading) < _MOST_LEADING
        (leading if is_shown or row is first else more).append(row)
    return Area(name, leading, more)


def _rows(view: View, job: Job, metric: str) -> Iterator[Row]:
    """A row for each kind of hardware and each peak, the commonest first."""
    alike, readings = defaultdict(list), typical_readings(view, job.name, metric)
    for observation in readings:
        alike[_area_of(job, metric, observation), observation.setting.hardware, _peak(metric, observation)].append(
            observation
        )
    owing = {name for name, node in view.nodes.items() if node.jobs.get(job.name) not in (None, "not_applicable")}
    unmeasured = owing.difference(node for observation in readings for node in observation.nodes)
    for own in sorted(alike.values(), key=len, reverse=True):
        yield _row(view, job, metric, own, share=len(own) / len(readings), unmeasured=len(unmeasured))


def _peak(metric: str, observation: Observation) -> float | None:
    peak = observation.peaks.of.get(metric)
    return rounded(peak.value) if isinstance(peak, Peak) else None


def _area_of(job: Job, metric: str, observation: Observation) -> str:
    if job.workload in _AREA_OF_WORKLOAD:
        return _AREA_OF_WORKLOAD[job.workload]
    if job.workload not in ("collective", "gpu_pairs") and not metric.startswith(("busbw", "algbw")):
        return "Other"
    if len(observation.nodes) > 1 or job.is_loopback:
        return "NVLink" if observation.setting.distance == OVER_NVLINK else "Network"
    peak = observation.peaks.of.get(metric)
    return "NVLink" if isinstance(peak, Peak) and peak.figure == NVLINK else _WITHOUT_NVLINK


def _row(view: View, job: Job, metric: str, worst_first: list[Observation], share: float, unmeasured: int) -> Row:
    worst = worst_first[0]
    peak = _peak(metric, worst)
    settings = {observation.setting._replace(rail=None).label for observation in worst_first}
    hardware = settings.pop() if len(settings) == 1 else worst.setting.hardware
    values = [observation.metrics[metric] for observation in worst_first]
    floors, ceilings = (_bounds(view, metric, side, worst_first) for side in ("min", "max"))
    limits = [f"{sign} {_range(bounds)}" for sign, bounds in (("≥", floors), ("≤", ceilings)) if bounds]
    chart = None
    if can_draw([*values, *floors, *ceilings]):
        title = f"The spread of {metric} in {job.name}"
        chart = Strip(title, _points(view, metric, worst_first), [*floors, *ceilings], job.metrics[metric].better, peak)
    return Row(
        area=_area_of(job, metric, worst),
        job=job.name,
        metric=metric,
        hardware=hardware if share < 1 - _COMMON else "",
        share=share,
        peak=peak,
        limit=", ".join(limits),
        median=median(values),
        worst=values[0],
        worst_name=name_of(view, worst),
        worst_node=node_of(view, worst),
        best=values[-1],
        count=len(worst_first),
        noun=_noun(view, worst),
        missing=sum(view.misses(observation, metric) for observation in worst_first),
        unmeasured=unmeasured,
        chart=chart,
    )


def _bounds(view: View, metric: str, side: str, readings: list[Observation]) -> list[float]:
    """Each rail and distance has its own tightest limit. Returns the lowest and the highest of those."""
    settings = {observation.setting for observation in readings}
    by_setting = defaultdict(list)
    for limit in view.limits[readings[0].trial.job]:
        # A `min` of 0 is how a suite says that a metric has no floor.
        if (
            (limit.metric, limit.side) == (metric, side)
            and limit.setting in settings
            and (limit.bound or side == "max")
        ):
            by_setting[limit.setting].append(limit.bound)
    tightest = sorted(map(max if side == "min" else min, by_setting.values()))
    return sorted({*tightest[:1], *tightest[-1:]})


def _range(bounds: list[float]) -> str:
    return " to ".join(dict.fromkeys(map(text.number, bounds)))


def _noun(view: View, observation: Observation) -> str:
    if len(observation.nodes) > 1:
        if view.jobs[observation.trial.job].layout.span != "two":
            return "group"
        return "pair" if observation.device is None else "rail pair"
    if observation.device is None:
        return "node"
    return "GPU" if view.evidence.nodes[observation.nodes[0]].gpus else "device"


def _points(view: View, metric: str, worst_first: list[Observation]) -> list[Point]:
    """A large fleet's points are thinned. Those that miss the limit are thinned apart, so that a few are not lost."""
    bad = [observation for observation in worst_first if view.misses(observation, metric)]
    good = [observation for observation in worst_first if not view.misses(observation, metric)]
    if len(bad) > _MOST_POINTS:
        bad = worst_devices(bad)
    shown = [*thinned(bad, _MOST_POINTS), *thinned(good, _MOST_POINTS)]
    return [point_of(view, observation, metric) for observation in shown]
