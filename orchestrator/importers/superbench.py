"""SuperBench's `results-summary.jsonl`: an object for each node, whose keys are `test[/run]/metric[:rank]`."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from orchestrator.importers import superbench_metrics as names
from orchestrator.importers.input_file import InputFile
from orchestrator.importers.measurement import ImportedValue, Trouble

_OPENS_AS_JSON = re.compile(r"\s*(\[\s*)?\{")
_TYPICAL_KEY = re.compile(r'[{,]\s*"[\w-]+(:[^"/]*)?/[^"\\]+"\s*:')
_KEY = re.compile(r"([^/]+(?:/[a-z]+-[^/]+(?=/))?)(?:/\d+)?/(.+?)(?::(\d+))?")
_BURNT_GPU = re.compile(r"gpu_(\d{1,4})_pass")
_LARGEST_VALUE = 1e100
_GRAVEST_FIRST = ("wrong", "error", "setup", "unknown", "tool_failure", "unmeasured")
_AS_WRITTEN = "Give results-summary.jsonl as SuperBench wrote it."


class _Entry(NamedTuple):
    """One number of a summary."""

    metric: str
    rank: int | None
    value: float


_ByDevice = dict[int | None, list[_Entry]]


class _Result(NamedTuple):
    """All that one test left on one node."""

    test: str
    node: str
    line: int
    entries: list[_Entry]


def read(input_file: InputFile) -> list[ImportedValue] | None:
    if not (_OPENS_AS_JSON.match(input_file.text) and _TYPICAL_KEY.search(input_file.text, 0, 100_000)):
        return None
    by_test: dict[str, list[_Result]] = defaultdict(list)
    silent = []
    for line, summary in input_file.documents(_AS_WRITTEN):
        if not isinstance(summary, dict):
            raise input_file.refusal(line, "this is not the object of one node", _AS_WRITTEN)
        node, tests = _node(input_file, line, summary), _tests(input_file, line, summary)
        for test, entries in tests.items():
            by_test[test].append(_Result(test, node, line, entries))
        if not tests:
            silent.append((node, line))
    # A node without any result must still appear in the report.
    for test in list(by_test)[:1]:
        by_test[test] += [_Result(test, node, line, []) for node, line in silent]
    return [value for results in by_test.values() for value in _values(results, input_file.filename)]


def _node(input_file: InputFile, line: int, summary: dict[str, Any]) -> str:
    if "node" not in summary:
        # SuperBench keeps a summary in each node's folder too, and takes the node's name from that folder.
        if input_file.path.absolute().match("nodes/*/results-summary.json"):
            return input_file.path.absolute().parent.name
        raise input_file.refusal(line, "this object has no 'node'", 'Add the name, as in "node": "gpu-01".')
    name = summary["node"]
    if not (isinstance(name, str) and name.isprintable() and re.fullmatch(r"[^\s,]+", name)):
        raise input_file.refusal(line, f"the node cannot be {json.dumps(name):.60}", "Give one host's name, in quotes.")
    return name


@cache
def _split(key: str) -> tuple[str, str, int | None] | None:
    found = _KEY.fullmatch(key)
    if not found or len(found[3] or "") > 4 or not key.isprintable():
        return None
    return found[1], found[2], int(found[3]) if found[3] else None


def _tests(input_file: InputFile, line: int, summary: dict[str, Any]) -> dict[str, list[_Entry]]:
    tests = defaultdict(list)
    for key, value in summary.items():
        if key == "node":
            continue
        if not (parts := _split(key)):
            raise input_file.refusal(line, f"the key {key!a:.80} is not of the form test/metric:rank", _AS_WRITTEN)
        # NaN fails the comparison too.
        if type(value) not in (int, float) or not abs(value) < _LARGEST_VALUE:
            remedy = "Write the number that was measured, or remove the key."
            raise input_file.refusal(line, f"'{key}' cannot be {json.dumps(value):.40}", remedy)
        tests[parts[0]].append(_Entry(parts[1], parts[2], float(value)))
    return tests


def _values(results: list[_Result], file: str) -> Iterator[ImportedValue]:
    """Yields the values of one test, on all the nodes of the file."""
    test = results[0].test
    per_gpu = bool(names.PER_GPU.fullmatch(test))
    spans = _spans_nodes(results)
    sizes = _largest_sizes(results)
    placed: list[_ByDevice] = [_by_gpu(result.entries) if per_gpu else {None: result.entries} for result in results]
    usual: list[int | None] = [*sorted({gpu for of_node in placed for gpu in of_node if gpu is not None} or {0})]
    is_reported_for_all = spans and any(_has_figures(result.entries) for result in results)
    for result, by_device in zip(results, placed, strict=True):
        # A return code or another sign that names no GPU holds for each of them.
        common = by_device.pop(None, []) if per_gpu else []
        for device in by_device or usual:
            blank = ImportedValue(test, (result.node,), device, file, result.line)
            entries = by_device.get(device, []) + common
            trouble = _gravest_trouble(test, entries, spans)
            if not (trouble or _has_figures(entries) or (entries and is_reported_for_all)):
                trouble = Trouble("unmeasured", "SuperBench has no result of it", names.READ_THE_LOG)
            yield blank._replace(trouble=trouble)
            # What a broken test leaves is partial, and its names may be those of no other node.
            if trouble and trouble.kind != "unmeasured" and not spans:
                continue
            for metric, rank, value in entries:
                if _is_kept(test, metric, sizes) and not _is_void(test, metric, value):
                    name = metric if per_gpu or rank is None else f"{metric}:{rank}"
                    better = names.direction(test, metric)
                    yield blank._replace(metric=name, better=better, value=value, has_unnamed_partners=spans)


def _has_figures(entries: list[_Entry]) -> bool:
    return any(entry.metric != "return_code" for entry in entries)


def _spans_nodes(results: list[_Result]) -> bool:
    """Whether several nodes ran the test together. The first of them then reports for all, and does not name them."""
    test = results[0].test
    if not names.MAY_SPAN_NODES.match(test):
        return bool(names.ALWAYS_SPANS_NODES.match(test))
    if any(names.GROUP_OF_A_PATTERN.match(entry.metric) for result in results for entry in result.entries):
        return True
    reporting = sum(_has_figures(result.entries) for result in results)
    mute = sum({(entry.metric, entry.value) for entry in result.entries} == {("return_code", 0)} for result in results)
    return 0 < reporting <= mute


def _largest_sizes(results: list[_Result]) -> dict[str, int]:
    """Returns the size at which each sweep ends on most nodes. Only that size is compared."""
    ends: dict[str, Counter[int]] = defaultdict(Counter)
    for result in results:
        steps = sorted(filter(None, (names.sweep(result.test, entry.metric) for entry in result.entries)))
        for sweep, size in dict(steps).items():
            ends[sweep][size] += 1
    return {sweep: max(nodes, key=lambda size: (nodes[size], size)) for sweep, nodes in ends.items()}


def _is_kept(test: str, metric: str, sizes: dict[str, int]) -> bool:
    step = names.sweep(test, metric)
    return not (names.is_sign(metric) or names.is_left_out(test, metric) or (step and step[1] != sizes[step[0]]))


def _is_void(test: str, metric: str, value: float) -> bool:
    """Whether a value stands for no measurement: SuperBench's -1, a negative rate, or a time of zero or less."""
    if value > 0 or names.is_left_out(test, metric):
        return False
    better = names.direction(test, metric)
    return value == -1 or better == "lower" or (better == "higher" and value < 0)


def _by_gpu(entries: list[_Entry]) -> _ByDevice:
    """Groups entries by GPU. SuperBench numbers a metric over the ranks that gave it, so failed ranks are skipped."""
    codes = {rank: value for metric, rank, value in entries if metric == "return_code" and rank is not None}
    sound = sorted(rank for rank, code in codes.items() if code == 0)
    ranks = defaultdict(set)
    for metric, rank, _ in entries:
        ranks[metric].add(rank or 0)
    placed = defaultdict(list)
    for entry in entries:
        gpu, count = entry.rank, len(ranks[entry.metric])
        if len(sound) < len(codes) and count < len(codes) and max(ranks[entry.metric]) < count:
            if count != len(sound):
                continue  # Nothing shows whose value this is, and the failed ranks keep the node from passing.
            gpu = sound[gpu or 0]
        if burnt := _BURNT_GPU.fullmatch(entry.metric):
            gpu = int(burnt[1]) or gpu
        placed[gpu if entry.metric in ("return_code", "abort") else gpu or 0].append(entry)
    return dict(placed)


def _gravest_trouble(test: str, entries: list[_Entry], spans_nodes: bool) -> Trouble | None:
    troubles = []
    for metric, rank, value in entries:
        if names.is_sign(metric):
            if trouble := names.trouble_in(metric, value):
                whole = rank is None and metric in ("return_code", "abort") and names.PER_GPU.fullmatch(test)
                troubles.append(trouble._replace(message=trouble.message + (", and it names no GPU" if whole else "")))
        elif _is_void(test, metric, value):
            troubles.append(Trouble("unmeasured", f"{metric} is {value:g}, so it was not measured", names.READ_THE_LOG))
    gravest = min(troubles, key=lambda found: _GRAVEST_FIRST.index(found.kind), default=None)
    if gravest and gravest.kind == "unknown" and spans_nodes:
        message = f"{gravest.message}, but other nodes took part, and the file does not show which is at fault"
        return Trouble("unreadable", message, names.READ_THE_LOG)
    return gravest
