"""From the imported values of one test on one group to the fields of its ranks' results."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, cast

from orchestrator.importers.measurement import ImportedValue, Trouble
from orchestrator.model import events


def outcomes(group: list[ImportedValue], files: Mapping[str, str], some_ran: bool) -> Iterator[dict[str, Any]]:
    """One for each time that the test ran. The n-th values of all its metrics are one reading."""
    # The usual case, and most of a large file's work.
    if len(group) == 1 and group[0].metric and not (group[0].trouble or group[0].is_unchecked):
        yield {"status": "ok", "metrics": {group[0].metric: group[0].value}}
        return
    completed, troubled = defaultdict(list), defaultdict(list)
    for one in group:
        if one.completed:
            completed[one.metric].append(one)
        elif one.trouble:
            troubled[one.trouble.kind, one.metric].append(one)
    for kind in dict.fromkeys(kind for kind, _ in troubled):
        # A test that gave none of its three metrics has failed once.
        for one in max((own for (its, _), own in troubled.items() if its == kind), key=len):
            if one.trouble and not (kind == "skipped" and completed):
                yield _without_a_reading(one.trouble, one.nodes, _place(one, files), some_ran)
    # The other metrics do not redeem a test that never gave one of them.
    if any(one.trouble and one.trouble.is_a_failure and one.metric not in completed for one in group):
        return
    has_repeats = len(group) > len(completed)
    for every in itertools.zip_longest(*map(_middle_first, completed.values())):
        reading = [one for one in every if one]
        outcome: dict[str, Any] = {"status": "ok", "metrics": {one.metric: one.value for one in reading if one.metric}}
        if has_repeats:
            outcome["details"] = {"read_at": {one.metric: _place(one, files) for one in reading if one.metric}}
        if any(one.is_unchecked for one in reading):
            outcome.setdefault("details", {})["unchecked"] = True
        for one in reading:
            outcome |= {"caveat": _caveat(one.trouble, _place(one, files))} if one.trouble else {}
        yield outcome


def _middle_first(repeats: list[ImportedValue]) -> list[ImportedValue]:
    """A group's first reading is the one that its peers are held to, and must not depend on the order of the files."""
    if len(repeats) == 1:
        return repeats
    middle = sorted(repeats, key=lambda one: one.value or 0, reverse=repeats[0].better == "lower")[len(repeats) // 2]
    return [middle, *(one for one in repeats if one is not middle)]


def _without_a_reading(trouble: Trouble, nodes: tuple[str, ...], place: str, some_ran: bool) -> dict[str, Any]:
    if trouble.is_a_failure:
        return {
            "status": "wrong" if trouble.kind == "wrong" else "error",
            "message": f"{trouble.message} ({place})",
            "blames_hardware": trouble.kind == "error",
            "reported_by": None if trouble.reported_by is None else nodes[trouble.reported_by],
        }
    if trouble.kind == "skipped" and not some_ran:
        return {"status": "not_applicable", "message": trouble.message}
    if trouble.kind == "skipped":
        remedy = "Find out why, and run the test again."
        trouble = Trouble("unmeasured", f"{trouble.message}, although it ran elsewhere", remedy)
    return {"status": "void", "message": f"{trouble.message} ({place})", "caveat": _caveat(trouble, place)}


def _caveat(trouble: Trouble, place: str) -> events.Caveat:
    return events.Caveat(cast(events.CaveatKind, trouble.kind), f"{trouble.message} ({place})", trouble.remedy)


def _place(one: ImportedValue, files: Mapping[str, str]) -> str:
    return f"{files[one.file]}:{one.line}"
