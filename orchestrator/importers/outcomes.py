"""Turns the imported values of one test on one group of nodes into the fields of `RankResult`s."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, cast

from orchestrator.importers.measurement import ImportedValue, Trouble
from orchestrator.model import events


def outcomes(group: list[ImportedValue], files: Mapping[str, str], some_ran: bool) -> Iterator[dict[str, Any]]:
    """Yields a result's fields for each time that the test ran. The n-th values of all metrics form one reading.

    `files` maps paths to their names in reports, and `some_ran` says whether the test ran on any node.
    """
    # A fast path for the usual case, which is most of the work in a large file.
    if len(group) == 1 and group[0].metric and not (group[0].trouble or group[0].is_unchecked):
        yield {"status": "ok", "metrics": {group[0].metric: group[0].value}}
        return
    completed = defaultdict(list)
    for value in group:
        if value.completed:
            completed[value.metric].append(value)
    for value in _unfinished_runs(group):
        if value.trouble and not (value.trouble.kind == "skipped" and completed):
            yield _without_a_reading(value.trouble, value.nodes, _file_and_line(value, files), some_ran)
    # If a metric only ever failed, the test's other metrics do not count as a reading.
    if any(value.trouble and value.trouble.is_a_failure and value.metric not in completed for value in group):
        return
    has_repeats = len(group) > len(completed)
    for nth_values in itertools.zip_longest(*map(_middle_first, completed.values())):
        yield _with_a_reading([value for value in nth_values if value], files, has_repeats)


def _unfinished_runs(group: list[ImportedValue]) -> Iterator[ImportedValue]:
    """Yields one value for each time that the test did not complete, however many metrics it then lacks."""
    by_kind: dict[str, dict[str, list[ImportedValue]]] = defaultdict(lambda: defaultdict(list))
    for value in group:
        if value.trouble and not value.completed:
            by_kind[value.trouble.kind][value.metric].append(value)
    for by_metric in by_kind.values():
        yield from max(by_metric.values(), key=len)


def _with_a_reading(reading: list[ImportedValue], files: Mapping[str, str], has_repeats: bool) -> dict[str, Any]:
    measured = [value for value in reading if value.metric]
    outcome: dict[str, Any] = {"status": "ok", "metrics": {value.metric: value.value for value in measured}}
    if has_repeats:
        outcome["details"] = {"read_at": {value.metric: _file_and_line(value, files) for value in measured}}
    for value in reading:
        if value.is_unchecked:
            outcome.setdefault("details", {})["unchecked"] = True
        if value.trouble:
            outcome["caveat"] = _caveat(value.trouble, _file_and_line(value, files))
    return outcome


def _middle_first(repeats: list[ImportedValue]) -> list[ImportedValue]:
    """Puts the median first. The peers' median uses a group's first reading, so that must not depend on file order."""
    if len(repeats) == 1:
        return repeats
    worst_first = sorted(repeats, key=lambda value: value.value or 0, reverse=repeats[0].better == "lower")
    middle = worst_first[len(repeats) // 2]
    return [middle, *(repeat for repeat in repeats if repeat is not middle)]


def _without_a_reading(trouble: Trouble, nodes: tuple[str, ...], location: str, some_ran: bool) -> dict[str, Any]:
    if trouble.is_a_failure:
        return {
            "status": "wrong" if trouble.kind == "wrong" else "error",
            "message": f"{trouble.message} ({location})",
            "blames_hardware": trouble.kind == "error",
            "reported_by": None if trouble.reported_by is None else nodes[trouble.reported_by],
        }
    if trouble.kind == "skipped" and not some_ran:
        return {"status": "not_applicable", "message": trouble.message}
    if trouble.kind == "skipped":
        remedy = "Find out why, and run the test again."
        trouble = Trouble("unmeasured", f"{trouble.message}, although it ran elsewhere", remedy)
    return {"status": "void", "message": f"{trouble.message} ({location})", "caveat": _caveat(trouble, location)}


def _caveat(trouble: Trouble, location: str) -> events.Caveat:
    return events.Caveat(cast(events.CaveatKind, trouble.kind), f"{trouble.message} ({location})", trouble.remedy)


def _file_and_line(value: ImportedValue, files: Mapping[str, str]) -> str:
    return f"{files[value.file]}:{value.line}"
