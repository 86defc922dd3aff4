"""What changed between two runs' studies, point by point."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from orchestrator.evidence.direction import is_worse
from orchestrator.history.work import can_be_compared
from orchestrator.util.spec import Fact
from orchestrator.verdict.studies.figures import Figure, figures_of, metrics_of, scaling_of
from orchestrator.verdict.studies.points import Point, State, Study
from orchestrator.verdict.studies.ranking import Noise

Direction = Literal[
    "worse",
    "better",
    "same",  # It moved by no more than the tolerance.
    "tie",  # It moved by more, and by no more than its readings' noise.
    "other_work",
    "not_compared",  # A run has no value for it.
]


class PointChange(Fact):
    """One point in both runs. A state is None where that run lacks the point."""

    job: str
    point: dict[str, Any]
    direction: Direction
    old: float | None
    new: float | None
    change_pct: float | None
    old_state: State | None
    new_state: State | None
    old_efficiency_pct: float | None
    new_efficiency_pct: float | None


class StudyChange(Fact):
    """One study in one metric, as `compare --format json` gives it."""

    job: str
    metric: str
    points: list[PointChange]


class _Side:
    """One run's study in one metric. Points are matched by their values, whatever the order of the keys."""

    def __init__(self, study: Study, metric: str) -> None:
        self.points = {repr(sorted(point.job.point.items())): point for point in study.points}
        self.figures = figures_of(study, metric)
        self._scaling = scaling_of(self.figures.values(), metric)

    def facts(self, point: Point | None, side: str) -> dict[str, Any]:
        figure, scaling = (self.figures.get(point), self._scaling.get(point)) if point else (None, None)
        return {
            side: figure.value if figure else None,
            f"{side}_state": point.state if point else None,
            f"{side}_efficiency_pct": scaling.efficiency_pct if scaling else None,
        }


def compare_studies(old: Sequence[Study], new: Sequence[Study], tolerance: float) -> Iterator[StudyChange]:
    earlier = {study.name: study for study in old}
    for study in new:
        if (was := earlier.get(study.name)) and set(was.keys) == set(study.keys):
            for metric in metrics_of(study):
                points = _changes(_Side(was, metric), _Side(study, metric), tolerance)
                yield StudyChange(job=study.name, metric=metric, points=list(points))


def _changes(old: _Side, new: _Side, tolerance: float) -> Iterator[PointChange]:
    noise = Noise([*old.figures.values(), *new.figures.values()])
    for key, point in (old.points | new.points).items():
        was, now = old.points.get(key), new.points.get(key)
        direction, change = _of_states(was, now), None
        if was in old.figures and now in new.figures and direction != "other_work":
            direction, change = _of_figures(old.figures[was], new.figures[now], noise, tolerance)
        facts = old.facts(was, "old") | new.facts(now, "new")
        yield PointChange(job=point.job.name, point=point.job.point, direction=direction, change_pct=change, **facts)


def _of_states(was: Point | None, now: Point | None) -> Direction:
    if not was or not now:
        return "not_compared"
    has_other_size = was.nodes and now.nodes and was.nodes != now.nodes
    if has_other_size or not can_be_compared(was.job, now.job):
        return "other_work"
    if {was.state, now.state} == {"measured", "out_of_memory"}:
        return "better" if now.state == "measured" else "worse"
    return "not_compared"


def _of_figures(was: Figure, now: Figure, noise: Noise, tolerance: float) -> tuple[Direction, float | None]:
    change = 100 * (now.value - was.value) / abs(was.value) if was.value else None
    if was.value == now.value or (change is not None and abs(change) <= tolerance):
        return "same", change
    if not noise.can_tell_apart(was, now):
        return "tie", change
    return "worse" if is_worse(now.value, was.value, now.metric.better) else "better", change
