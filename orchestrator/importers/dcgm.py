"""What the output of `dcgmi diag -j` says of a node and of each GPU."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pydantic import ValidationError

from orchestrator.importers.dcgm_report import Error, Report, Result, Test
from orchestrator.importers.measurement import ImportedValue, Trouble, trouble_of
from orchestrator.importers.source import Source
from orchestrator.model import endings
from orchestrator.model.ending_signs import ABORTED, OUT_OF_MEMORY

_RUN_JOB = "dcgm-run"
"""Every node has it, for the troubles that belong to no GPU. They would else split a test over two scopes."""

_REPORT_KEY = re.compile(r'"DCGM (?:GPU )?Diagnostic"\s*:')
_JSON_START = re.compile(r'^[ \t]*\{\s*"', re.MULTILINE)
_TABLE_START = re.compile(r"\s*Successfully ran diagnostic")
_SAVE_AGAIN = "Save the whole output of `dcgmi diag -r 3 -j`, with no prefix on its lines."

_DEPLOYMENT_CHECKS_OF_HARDWARE = {"dcgm-page-retirement-row-remap", "dcgm-inforom"}
_FIGURES = {
    "tflops": (r"calculated at approximately", "gigaflops", 1000),
    "host_to_gpu_gb_per_sec": (r"Host to GPU bandwidth:", "GB/s", 1),
    "gpu_to_host_gb_per_sec": (r"GPU to Host bandwidth:", "GB/s", 1),
    "memory_gb_per_sec": (r"[Mm]emory [Bb]andwidth(?::| of)", "GB/s", 1),
}

# Only these skips are for hardware that the machine was built without: ECC, the L1 cache test, and a second GPU.
_LACKS_THE_HARDWARE = re.compile(
    r"ECC Memory is not turned on or is unsupported|does not support the L1 cache test|without 2 or more gpus"
)
# DCGM lists these in every long run, and runs them only where the site has installed their programs beside it.
_ADD_ONS = {"dcgm-eud", "dcgm-cpu-eud", "dcgm-nccl-tests"}

_WORST_FIRST = ("error", "setup", "unknown", "unreadable", "unmeasured", "tool_warning", "skipped")
_ALLOW_IT = (
    "DCGM skips tests that it has not enabled for a GPU model. "
    "Enable this one with `-p TEST.is_allowed=true`, or name the tests that you want with `-r`."
)
_MEND_SETUP = "Mend the software or the setting that DCGM names, and run `dcgmi diag` again."
_KEPT_FROM_RUNNING = (OUT_OF_MEMORY.cause, ABORTED.cause)
_SET_UP = endings.Ending("setup")
_RUN_AGAIN = "Run `dcgmi diag` again on idle GPUs, and let it finish."
_HEED_WARNING = "Look into DCGM's warning, and run `dcgmi diag` again."
_ASK_DCGM = "Run `dcgmi diag -v` on the node to see how the test ends."


class _Ending(NamedTuple):
    """How a job ended on one GPU or on the node, in one iteration."""

    job: str
    device: int | None
    line: int
    trouble: Trouble | None
    figures: tuple[tuple[str, float], ...] = ()


def read(source: Source) -> list[ImportedValue] | None:
    if not _REPORT_KEY.search(source.text):
        if _TABLE_START.match(source.text):
            raise source.refusal(1, "this is the table of `dcgmi diag`, not its JSON", _SAVE_AGAIN)
        return None
    line, report = _parsed(source)
    results = list(_endings(source, line, report))
    if not results:
        raise source.refusal(line, "DCGM's report holds no tests", _SAVE_AGAIN)
    results.append(_Ending(_RUN_JOB, None, line, _unexplained(report, results)))
    groups: dict[tuple[str, int | None], list[_Ending]] = defaultdict(list)
    for ending in results:
        groups[ending.job, ending.device].append(ending)
    run = report.iterations[0] if report.iterations else report
    return [_among_peers(value, run) for group in groups.values() for value in _values(source, group)]


def _parsed(source: Source) -> tuple[int, Report]:
    """Passes over the lines that a shell or dcgmi printed around the JSON."""
    keys = [found.start() for found in _REPORT_KEY.finditer(source.text)]
    if not (start := _JSON_START.search(source.text, 0, keys[0] + 1)):
        raise source.refusal(_line(source, keys[0]), "no line begins DCGM's JSON", _SAVE_AGAIN)
    line, document = next(source.documents(_SAVE_AGAIN, start.start()))
    try:
        report = Report.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        place = "/".join(map(str, first["loc"][:12]))
        problem = "Input should be an object" if first["type"] == "model_type" else first["msg"]
        raise source.refusal(line, f"DCGM's report is malformed at {place}: {problem}", _SAVE_AGAIN) from None
    # When an iteration cannot run, dcgmi prints its error first, and then the iterations that had passed.
    interrupted = report.diagnostic.runtime_error is not None and '"Overall Result"' in source.text
    if (others := keys[len(report.iterations) or 1 :]) and not interrupted:
        message = "a second report of DCGM begins here, and may be of another node"
        raise source.refusal(_line(source, others[0]), message, "Save each report in a file named after its node.")
    return line, report


def _line(source: Source, offset: int) -> int:
    return source.text.count("\n", 0, offset) + 1


def _endings(source: Source, line: int, report: Report) -> Iterator[_Ending]:
    names = re.finditer(r'"name"\s*:', source.text)
    for run in [report, *report.iterations]:
        for error in (run.runtime_error, run.diagnostic.runtime_error):
            if error is not None:
                ending = endings.classify(error)
                ending = _SET_UP if ending.kind == "unknown" else ending
                trouble = trouble_of(ending, _told("DCGM could not run its tests", [error]), _MEND_SETUP)
                yield _Ending(_RUN_JOB, None, line, trouble)
        if run.diagnostic.warning:
            trouble = Trouble("tool_warning", _told("DCGM warned", [run.diagnostic.warning]), _HEED_WARNING)
            yield _Ending(_RUN_JOB, None, line, trouble)
        tests = [(group.category, test) for group in run.diagnostic.test_categories for test in group.tests]
        gpus = {one.entity_id for one in run.gpus}
        gpus |= {gpu for _, test in tests for result in test.results for gpu in result.gpu_ids}
        for category, test in tests:
            own_line = _line(source, name.start()) if (name := next(names, None)) else line
            if category == "Deployment":
                yield from _of_node(test, own_line, tests_hardware=test.job in _DEPLOYMENT_CHECKS_OF_HARDWARE)
            elif test.job.startswith("dcgm-cpu-"):
                yield from _of_node(test, own_line, tests_hardware=True)
            else:
                yield from _of_gpus(test, own_line, gpus)


def _of_node(test: Test, line: int, tests_hardware: bool) -> Iterator[_Ending]:
    for result in test.all_results() or [Result(status="Not Run")]:
        yield _Ending(test.job, None, line, _trouble(test, result, tests_hardware, result.entity))


def _of_gpus(test: Test, line: int, gpus: set[int]) -> Iterator[_Ending]:
    general, skips = list[Trouble](), list[Trouble]()
    for result in test.all_results():
        if not result.gpu_ids and (trouble := _trouble(test, result, True, result.entity)):
            # A skip of the whole test is told for each GPU, below.
            (skips if result.is_skipped and not trouble.is_a_failure else general).append(trouble)
    yield from (_Ending(_RUN_JOB, None, line, trouble) for trouble in general)
    failed_whole = any(trouble.kind != "tool_warning" for trouble in general)
    void = Trouble("unmeasured", f"{test.title} did not pass as a whole", _RUN_AGAIN) if failed_whole else None
    for result in test.results:
        trouble = _trouble(test, result, True, "") or void
        for gpu in result.gpu_ids:
            yield _Ending(test.job, gpu, line, trouble, tuple(_figures(result, gpu)))
    if all(result.is_skipped for result in test.all_results()):
        absent = skips[0] if skips else _skip(test, f"{test.title} was not run", [])
    else:
        absent = Trouble("unmeasured", f"{test.title} has no result for this GPU", _RUN_AGAIN)
        if not gpus:
            yield _Ending(_RUN_JOB, None, line, Trouble("unreadable", f"{test.title} names no GPU", _ASK_DCGM))
    for gpu in sorted(gpus.difference(*(result.gpu_ids for result in test.results))):
        yield _Ending(test.job, gpu, line, absent)


def _trouble(test: Test, result: Result, tests_hardware: bool, entity: str) -> Trouble | None:
    subject = test.title + (f" on {entity}" if entity else "")
    # DCGM can be told to pass over an Xid, and a live run would not.
    if result.ending == "fail" or any(_has_a_fatal_xid(one) for one in result.warnings):
        return _failure(test, result, tests_hardware, subject)
    if result.ending not in ("pass", "warn", "skip", "not run"):
        return Trouble("unreadable", _told(f"{subject} has an unknown status", [result.status]), _ASK_DCGM)
    warnings = [one.warning for one in result.warnings]
    notes = [*warnings, *result.info, *(test.test_summary.info if test.test_summary else [])]
    found = {note: endings.classify(note) for note in notes}
    # A test that got no memory, or was aborted, may pass (NVIDIA/DCGM issue 284).
    if hindrances := [note for note in notes if found[note].cause in _KEPT_FROM_RUNNING]:
        return Trouble("unmeasured", _told(f"{subject} did not run", hindrances), _RUN_AGAIN)
    if result.is_skipped and any(ending.kind == "hardware" for ending in found.values()):
        return Trouble("error", _told(f"{subject} was skipped", notes))
    if result.is_skipped:
        return _skip(test, f"{subject} was skipped", notes)
    if result.ending == "warn" or warnings:
        return Trouble("tool_warning", _told(f"{subject} warned", warnings or notes), _HEED_WARNING)
    return None


def _skip(test: Test, what: str, notes: list[str]) -> Trouble:
    """A skipped test stays open, unless the machine lacks its hardware or it is no part of DCGM itself."""
    if any(map(_LACKS_THE_HARDWARE.search, notes)):
        return Trouble("skipped", _told(what, notes))
    if test.job in _ADD_ONS:
        return Trouble("skipped", _told(f"{what}, being an add-on that DCGM runs only where it is installed", notes))
    is_a_setting = any(endings.classify(note).kind == "setup" for note in notes)
    return Trouble("unmeasured", _told(what, notes), _MEND_SETUP if is_a_setting else _ALLOW_IT)


def _has_a_fatal_xid(error: Error) -> bool:
    return "XID" in error.warning and _sorted(error).kind == "hardware"


def _sorted(error: Error) -> endings.Ending:
    return endings.classify(error.warning, code=("dcgm", error.error_id))


def _failure(test: Test, result: Result, tests_hardware: bool, subject: str) -> Trouble:
    # Some plugins fail every GPU for the error of one, so a failure without a reason takes that of the others.
    others = [(other, one) for other in test.all_results() for one in other.warnings]
    reasons = result.warnings or [one for _, one in others]
    reasons = reasons or [Error(warning=text) for text in result.info if endings.classify(text).words]
    ending = endings.gravest(map(_sorted, reasons))
    if ending.kind == "unknown" and not tests_hardware:
        ending = _SET_UP
    if ending.kind != "setup" and not result.warnings and others and all(other.entity for other, _ in others):
        return Trouble("unmeasured", f"{subject} failed for an error of another device", _RUN_AGAIN)
    quoted = [one.warning for one in reasons if ending.kind != "hardware" or _sorted(one).kind == "hardware"]
    return trouble_of(ending, _told(f"{subject} failed", quoted), _MEND_SETUP)


def _unexplained(report: Report, results: list[_Ending]) -> Trouble | None:
    """Keeps the run's own job from passing a node on whose GPUs no test shows anything."""
    troubles = [one.trouble for one in results]
    if any(trouble and trouble.kind != "skipped" for trouble in troubles):
        return None
    if report.overall.lower() != "pass":
        return Trouble("unreadable", _told("no test explains DCGM's overall result", [report.overall]), _ASK_DCGM)
    of_gpus = [one.trouble for one in results if one.device is not None]
    return Trouble("unmeasured", "DCGM skipped every test of the GPUs", _ASK_DCGM) if all(of_gpus or troubles) else None


def _figures(result: Result, gpu: int) -> Iterator[tuple[str, float]]:
    for metric, (label, unit, divisor) in _FIGURES.items():
        owner = f"GPU {gpu} " if len(result.gpu_ids) > 1 else ""
        if found := re.search(rf"{owner}{label}\s*(\d{{1,12}}(?:\.\d+)?) {unit}", ", ".join(result.info)):
            yield metric, float(found[1]) / divisor


def _values(source: Source, group: list[_Ending]) -> Iterator[ImportedValue]:
    """The worst ending stands for all, since a pass beside it would read as a retest that cleared it."""
    troubled = [(one.line, one.trouble) for one in group if one.trouble]
    ended = bare = ImportedValue(group[0].job, (), group[0].device, source.file, group[0].line)
    if troubled:
        line, worst = min(troubled, key=lambda pair: _WORST_FIRST.index(pair[1].kind))
        if more := len({trouble for _, trouble in troubled if trouble.kind == worst.kind}) - 1:
            worst = worst._replace(message=f"{worst.message} (and {more} more)")
        ended = bare._replace(line=line, trouble=worst)
    yield ended
    if ended.completed:
        for metric, figure in (pair for one in group for pair in one.figures):
            yield bare._replace(metric=metric, better="higher", value=figure, only_informs=True)


def _among_peers(value: ImportedValue, run: Report) -> ImportedValue:
    """Keeps figures from being compared across GPU models, and gigaflops across releases of DCGM."""
    device_ids = [*run.device_ids, *(one.device_id for one in run.gpus)]
    # DCGM refuses to test unlike GPUs together, so the first stands for all.
    if value.device is not None and device_ids and re.fullmatch(r"[0-9a-fA-F]{4}", device_ids[0]):
        value = value._replace(gpus=(f"PCI device {device_ids[0].lower()}",))
    if value.metric == "tflops" and (release := re.match(r"(\d{1,3})\.(\d{1,3})", run.version)):
        value = value._replace(metric=f"dcgm_{release[1]}_{release[2]}_tflops")
    return value


def _told(what: str, texts: Iterable[str]) -> str:
    """Adds DCGM's own words, on one line."""
    words = "; ".join(text.strip().rstrip(".") for text in dict.fromkeys(texts))
    printable = "".join(letter if letter.isprintable() else " " for letter in words[:2000])
    shortened = textwrap.shorten(printable, 240, placeholder=" [...]")
    return f"{what}: {shortened}" if shortened else what
