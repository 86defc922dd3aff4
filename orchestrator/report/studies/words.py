"""A study as a heading, a table and sentences, for the terminal, Markdown and HTML."""

import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.evidence.direction import is_worse
from orchestrator.model.job import Better, short_keys
from orchestrator.report.model import PointReport, StudyReport
from orchestrator.report.outcome import in_short
from orchestrator.report.view import View
from orchestrator.util import hosts, text
from orchestrator.verdict.studies.figures import global_batch
from orchestrator.verdict.studies.points import Study

_WIDEST_VALUE = 40
_MOST_NAMED = 3
_MOST_OF_THE_GAIN = 0.75
STATES = {
    "impossible": "cannot exist",
    "out_of_memory": "out of memory",
    "spoiled": "spoiled",
    "not_measured": "not measured",
}


@dataclass(frozen=True)
class Answer:
    """One study, in one metric."""

    report: StudyReport
    heading: str
    headers: list[str]
    rows: list[list[str]]
    sentences: list[str]
    export: str | None
    """The shell command that sets the best point's variables."""
    is_main: bool
    """It is in the study's first metric."""
    best_first: list[int]
    """The indices of the rows."""
    in_brief: list[str]
    """The sentences that say what the figures leave out, and what is best."""


def answers(view: View) -> Iterator[Answer]:
    for study in view.studies:
        reports = [report for report in view.report.studies if report.job == study.name]
        # The first metric comes last, so that the output ends with the study's answer.
        for report in (*reports[1:], reports[0]):
            shown = _with_a_row(report.points)
            headers, rows = _table(study, report, shown)
            advice, export = _to_export(view, report) if report is reports[0] else ([], None)
            left_out, verdict = list(_left_out(study, report)), list(_verdict(report))
            sentences = [*left_out, *_without_a_value(view, report), *_scaling(study, report), *verdict, *advice]
            in_brief = [*left_out, *_count_without_a_value(report), *verdict[-1:], *advice]
            heading = f"Study {study.name}: {report.metric}; {report.better} is better"
            order = _best_first(shown, report.better)
            yield Answer(report, heading, headers, rows, sentences, export, report is reports[0], order, in_brief)


def _best_first(points: Sequence[PointReport], better: Better) -> list[int]:
    def rank(index: int) -> tuple[bool, bool, float]:
        point = points[index]
        return not point.best, point.value is None, (point.value or 0) * (-1 if better == "higher" else 1)

    return sorted(range(len(points)), key=rank)


def _count_without_a_value(report: StudyReport) -> Iterator[str]:
    counts = Counter(STATES[point.state] for point in report.points if point.state != "measured")
    if counts:
        why = ", ".join(f"{count:,} {state}" for state, count in counts.items())
        yield f"No figure for {counts.total():,} of {text.plural(len(report.points), 'point')}: {why}."


def value_text(value: Any) -> str:
    if value is None:
        return "default"
    return text.shortened(value if isinstance(value, str) else json.dumps(value), _WIDEST_VALUE)


def values_text(point: dict[str, Any], without: str = "") -> str:
    short = short_keys(list(point))
    return ", ".join(f"{short[key]}={value_text(value)}" for key, value in point.items() if key != without)


def _with_a_row(points: Sequence[PointReport]) -> list[PointReport]:
    """A size on which no point can exist has no rows. A sentence names it."""
    sizes = [point.point.get("group") for point in points if point.state != "impossible"]
    return [point for point in points if point.point.get("group") in sizes or not sizes]


def _table(study: Study, report: StudyReport, points: Sequence[PointReport]) -> tuple[list[str], list[list[str]]]:
    short = short_keys(study.keys)
    columns = {short[key]: [value_text(point.point[key]) for point in points] for key in study.keys if key != "group"}
    cells = list(columns.items())
    if "group" in study.keys:
        cells.append(("nodes", list(map(_size, points))))
    cells += [
        ("median", ["-" if point.value is None else text.number(point.value, 4) for point in points]),
        ("spread", list(map(_spread, points))),
        ("runs", [str(point.readings or "") for point in points]),
        ("speed-up", [f"{text.number(point.speedup)}x" if point.speedup else "" for point in points]),
        ("efficiency", [f"{text.number(p.efficiency_pct)}%" if p.efficiency_pct else "" for p in points]),
        ("result", list(map(_result, points))),
    ]
    kept = [(header, column) for header, column in cells if any(column)]
    return [header for header, _ in kept], [list(row) for row in zip(*(column for _, column in kept), strict=True)]


def _size(point: PointReport) -> str:
    group = point.point["group"]
    return f"{point.nodes:,} ({group})" if point.nodes and isinstance(group, str) else value_text(group)


def _spread(point: PointReport) -> str:
    if point.readings < 2 or point.lowest is None or point.highest is None:
        return ""
    if not point.value:
        return f"{text.number(point.lowest)} to {text.number(point.highest)}"
    below, above = (100 * abs(end / point.value - 1) for end in (point.lowest, point.highest))
    return f"-{text.percent(below)} to +{text.percent(above)}" if below or above else "0%"


def _result(point: PointReport) -> str:
    if point.state != "measured":
        return STATES[point.state]
    if point.best:
        return "BEST"
    return "tie" if point.tied else "leads" * point.best_of_its_size


def _left_out(study: Study, report: StudyReport) -> Iterator[str]:
    parts = sorted({part for point in report.points for part in point.left_out} - study.failed_nodes)
    if failed := ([hosts.fold(study.failed_nodes)] if study.failed_nodes else []) + parts:
        yield f"Failed, and left out of these figures: {', '.join(failed)}."
    if study.other_hardware:
        yield f"Of other hardware than most, and left out of these figures: {hosts.fold(study.other_hardware)}."


def _without_a_value(view: View, report: StudyReport) -> Iterator[str]:
    by_reason = defaultdict(list)
    for point in report.points:
        if point.reason and point.state != "out_of_memory":
            by_reason[point.state, point.reason].append(point)
    for (state, reason), points in by_reason.items():
        groups = list(dict.fromkeys(value_text(point.point.get("group")) for point in points))
        is_of_sizes = len(points) == sum(value_text(point.point.get("group")) in groups for point in report.points)
        if is_of_sizes and "group" in points[0].point:
            which = f"group {', '.join(groups)}"
        else:
            which = _named(points) if len(points) <= _MOST_NAMED else in_short(view.jobs[p.job] for p in points)
        yield f"{STATES[state].capitalize()} ({which}): {reason}."


def _named(points: Sequence[PointReport]) -> str:
    more = [f"and {len(points) - _MOST_NAMED:,} more"] * (len(points) > _MOST_NAMED)
    return "; ".join([*(values_text(point.point) for point in points[:_MOST_NAMED]), *more])


def _scaling(study: Study, report: StudyReport) -> Iterator[str]:
    scaled = {point.job: point for point in report.points if point.base_nodes and point.nodes != point.base_nodes}
    if not scaled:
        return
    bases = " or ".join(map(str, sorted({point.base_nodes or 0 for point in scaled.values()})))
    against = f"Speed-up is against the same point on {bases} node{'s' * (bases != '1')}."
    own = [point for point in study.points if point.job.name in scaled]
    knows_the_batch = all("batch_size" in point.job.params or global_batch(point) for point in own)
    weak = "the batch grows with the group" if knows_the_batch else "each rank is taken to do the same work"
    kinds = {"weak": f"Weak scaling: {weak}.", "strong": "Strong scaling: the global batch stays the same."}
    used = dict.fromkeys(kinds[str(point.scaling)] for point in scaled.values())
    yield " ".join([against, *used])
    metric = own[0].job.metrics[report.metric]
    if metric.better == "lower" and not knows_the_batch and own[0].job.is_a_command:
        yield "If the ranks share one piece of work, give `track.init` its global_batch_size, for strong scaling."
    if metric.required and metric.better == "higher" and not metric.grows_with_the_group:
        yield f"{report.metric} is taken for one rank's rate. If it is the whole group's, give it `total: true`."


def _verdict(report: StudyReport) -> Iterator[str]:
    best = next((point for point in report.points if point.best), None)
    if not best or best.value is None:
        return
    has_leaders = any(point.best_of_its_size and not point.best for point in report.points)
    if has_leaders:
        yield "A point that leads is ahead of the others of its size."
    if any(point.tied for point in report.points):
        rival = "the best" + ", or from the first of its size" * has_leaders
        yield f"A tie cannot be told apart from {rival}. More `repeats` may decide it."
    elif sum(point.readings > 0 for point in report.points) > 1 and max(p.readings for p in report.points) == 1:
        yield "Each point ran once, so nothing shows the noise. Give the job `repeats` for that."
    is_beaten = any(is_worse(best.value, point.value, report.better) for point in report.points if point.value)
    where = " on the largest group" * is_beaten
    yield f"Best{where}: {values_text(best.point)}, at {text.quantity(report.metric, best.value, 4)}."


def _keeps_the_gain(point: PointReport, best: PointReport, defaults: PointReport | None) -> bool:
    """A tie with the best may be a tie with the defaults too, so it must have most of what the best gains."""
    if not defaults or defaults.value is None or point.value is None or best.value is None:
        return True
    return abs(point.value - defaults.value) >= _MOST_OF_THE_GAIN * abs(best.value - defaults.value)


def _to_export(view: View, report: StudyReport) -> tuple[list[str], str | None]:
    """Of the best point and those that tie with it, the one that sets the fewest variables."""
    best = next((point for point in report.points if point.best), None)
    swept = [key for key in (best.point if best else ()) if key.startswith("env.")]
    if not best or not swept:
        return [], None

    def variables(point: PointReport) -> dict[str, Any]:
        return {key.removeprefix("env."): point.point[key] for key in swept if point.point[key] is not None}

    is_ignored = view.evidence.on_cpu and all(key.startswith("env.NCCL_") for key in swept)
    said = ["CPU ranks do not use NCCL, so any difference here is noise."] * is_ignored
    unset = dict.fromkeys(swept)
    alike = [point for point in report.points if point.point | unset == best.point | unset]
    defaults = next((point for point in alike if not variables(point)), None)
    as_good = (point for point in alike if point.tied and (point is defaults or _keeps_the_gain(point, best, defaults)))
    chosen = min([best, *as_good], key=lambda point: len(variables(point)))
    if defaults and defaults.state in ("spoiled", "not_measured"):
        return [*said, "Nothing to export: the defaults have no figure to compare with. Run the study again."], None
    if chosen is defaults:
        return [*said, "Nothing to export: no setting is clearly better than the defaults."], None
    gain = ""
    if defaults and defaults.value and chosen.value:
        gain = f", for {100 * (chosen.value / defaults.value - 1):+.3g}% against the defaults"
    fewer = "" if chosen is best else " (they tie with the best, and are fewer)"
    words = (f"{name}={shlex.quote(str(value))}" for name, value in variables(chosen).items())
    return [*said, f"Settings to export{fewer}{gain}:"], f"export {' '.join(words)}"
