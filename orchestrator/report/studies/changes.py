"""Two runs of a study side by side, for `compare`."""

from collections.abc import Sequence

from orchestrator.history.compare_studies import PointChange, StudyChange
from orchestrator.model.job import short_keys
from orchestrator.report.studies.words import STATES, value_text
from orchestrator.report.tables import table, wrap
from orchestrator.util import text

_RESULTS = {"worse": "WORSE", "other_work": "other work", "not_compared": ""}


def in_short(points: Sequence[PointChange]) -> str:
    """Continues the first line of a comparison."""
    if not points:
        return ""
    worse, better = (len({point.job for point in points if point.direction == way}) for way in ("worse", "better"))
    return f"; {text.plural(worse, 'point')} of studies worse, {better:,} better"


def render(study: StudyChange) -> str:
    """Points that can exist in neither run are left out."""
    points = [point for point in study.points if not {point.old_state, point.new_state} <= {"impossible", None}]
    keys = short_keys(list(study.points[0].point))
    is_scaled = any(point.old_efficiency_pct or point.new_efficiency_pct for point in points)
    rows = [
        [
            *(value_text(point.point[key]) for key in keys),
            _value(point.old, point.old_state),
            _value(point.new, point.new_state),
            "" if point.change_pct is None else f"{point.change_pct:+.1f}%",
            *[_efficiencies(point)] * is_scaled,
            _RESULTS.get(point.direction, point.direction),
        ]
        for point in points
    ]
    headers = [*keys.values(), "old", "new", "change", *["efficiency"] * is_scaled, "result"]
    has_ties = any(point.direction == "tie" for point in points)
    legend = ["", "A tie moved by more than the tolerance, but cannot be told apart from noise."] * has_ties
    return "\n".join([*wrap(f"Study {study.job}: {study.metric}"), "", table(headers, rows, wraps=False), *legend])


def _value(value: float | None, state: str | None) -> str:
    if value is not None:
        return text.number(value, 4)
    return STATES.get(state, STATES["not_measured"]) if state else "not run"


def _efficiencies(point: PointChange) -> str:
    both = point.old_efficiency_pct, point.new_efficiency_pct
    return " -> ".join("?" if percent is None else f"{text.number(percent)}%" for percent in both) if any(both) else ""
