"""A study's part of `report.json`, which its table and its plot are made from."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from orchestrator.report.model import PointReport, StudyReport
from orchestrator.report.wording import of_detail
from orchestrator.util import hosts
from orchestrator.verdict.studies.figures import Figure, Scaling, figures_of, metrics_of, scaling_of
from orchestrator.verdict.studies.points import Point, Study
from orchestrator.verdict.studies.ranking import Noise, best_of


def reports_of(study: Study) -> Iterator[StudyReport]:
    for metric in metrics_of(study):
        figures = figures_of(study, metric)
        scaling = scaling_of(figures.values(), metric)
        places = _places(figures, scaling, by_size="group" in study.keys)
        yield StudyReport(
            job=study.name,
            metric=metric,
            better=next(point.job.metrics[metric].better for point in study.points if metric in point.job.metrics),
            points=[
                PointReport(
                    job=point.job.name,
                    point=point.job.point,
                    nodes=point.nodes,
                    left_out=list(point.spoiled_by),
                    **(_measured(figures[point]) | places[point] if point in figures else _unmeasured(point, metric)),
                    **(_scaled(scaling[point]) if point in scaling else {}),
                )
                for point in study.points
            ],
            left_out=list(hosts.ordered(study.failed_nodes | study.other_hardware)),
        )


def _measured(figure: Figure) -> dict[str, Any]:
    return {
        "state": "measured",
        "value": figure.value,
        "lowest": min(figure.readings),
        "highest": max(figure.readings),
        "groups": figure.groups,
        "readings": len(figure.readings),
    }


def _unmeasured(point: Point, metric: str) -> dict[str, Any]:
    if point.state == "measured":
        return {"state": "not_measured", "reason": f"it has no reading of {metric}"}
    spoilers = f"each of its groups had {', '.join(point.spoiled_by)}" if point.spoiled_by else None
    return {"state": point.state, "reason": of_detail(point.why) if point.why else spoilers}


def _scaled(scaling: Scaling) -> dict[str, Any]:
    return {
        "speedup": scaling.speedup,
        "efficiency_pct": scaling.efficiency_pct,
        "scaling": "strong" if scaling.is_strong else "weak",
        "base_nodes": scaling.base.nodes,
    }


def _places(
    figures: Mapping[Point, Figure], scaling: Mapping[Point, Scaling], *, by_size: bool
) -> dict[Point, dict[str, Any]]:
    """Each size has a best of its own. For a value that ideally stays level, that of the largest is the study's."""
    if not figures:
        return {}
    noise, of_size = Noise(figures.values(), rivals=len(figures) - 1), defaultdict(list)
    for figure in figures.values():
        of_size[figure.nodes if by_size else 0].append(figure)
    stays_level = bool(scaling) and not any(found.improves_with_size for found in scaling.values())
    best = best_of(of_size[max(of_size)] if stays_level else figures.values())
    places = {}
    for alike in of_size.values():
        leader = best_of(alike)
        for figure in alike:
            rivals = {leader} if stays_level else {best, leader}
            places[figure.point] = {
                "best": figure is best,
                "best_of_its_size": by_size and len(alike) > 1 and figure is leader,
                "tied": any(not noise.can_tell_apart(other, figure) for other in rivals - {figure}),
            }
    return places
