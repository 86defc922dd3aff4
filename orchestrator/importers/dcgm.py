"""Reads the output of `dcgmi diag -j` into results for a node and for each of its GPUs."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pydantic import ValidationError

from orchestrator.importers.dcgm_report import Error, Report, Result, Test
from orchestrator.importers.input_file import InputFile
from orchestrator.importers.measurement import ImportedValue, Trouble, trouble_of
from orchestrator.model import endings
from orchestrator.model.ending_signs import ABORTED, OUT_OF_MEMORY

_RUN_JOB = "dcgm-run"
"""The job for errors that belong to no GPU. Left with their test, they would split it over two scopes."""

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


class _JobResult(NamedTuple):
    """How a job ended on one GPU or on the node, in one iteration."""

    job: str
    device: int | None
    line: int
    trouble: Trouble | None
    figures: tuple[tuple[str, float], ...] = ()


def read(input_file: InputFile) -> list[ImportedValue] | None:
    if not _REPORT_KEY.search(input_file.text):
        if _TABLE_START.match(input_file.text):
            raise input_file.refusal(1, "this is the table of `dcgmi diag`, not its JSON", _SAVE_AGAIN)
        return None
    line, report = _parsed(input_file)
    results = list(_job_results(input_file, line, report))
    if not results:
        raise input_file.refusal(line, "DCGM's report holds no tests", _SAVE_AGAIN)
    results.append(_JobResult(_RUN_JOB, None, line, _trouble_without_a_test(report, results)))
    groups: dict[tuple[str, int | None], list[_JobResult]] = defaultdict(list)
    for result in results:
        groups[result.job, result.device].append(result)
    run = report.iterations[0] if report.iterations else report
    return [_among_peers(value, run) for group in groups.values() for value in _values(input_file, group)]


def _parsed(input_file: InputFile) -> tuple[int, Report]:
    """Returns the report and its first line, ignoring what a shell or dcgmi printed around the JSON."""
    keys = [found.start() for found in _REPORT_KEY.finditer(input_file.text)]
    if not (start := _JSON_START.search(input_file.text, 0, keys[0] + 1)):
        raise input_file.refusal(_line(input_file, keys[0]), "no line begins DCGM's JSON", _SAVE_AGAIN)
    line, document = next(input_file.documents(_SAVE_AGAIN, start.start()))
    try:
        report = Report.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        place = "/".join(map(str, first["loc"][:12]))
        problem = "Input should be an object" if first["type"] == "model_type" else first["msg"]
        raise input_file.refusal(line, f"DCGM's report is malformed at {place}: {problem}", _SAVE_AGAIN) from None
    # When an iteration cannot run, dcgmi prints its error first, and then the iterations that had passed.
    interrupted = report.diagnostic.runtime_error is not None and '"Overall Result"' in input_file.text
    if (others := keys[len(report.iterations) or 1 :]) and not interrupted:
        message = "a second report of DCGM begins here, and may be of another node"
        raise input_file.refusal(
            _line(input_file, others[0]), message, "Save each report in a file named after its node."
        )
    return line, report


def _line(input_file: InputFile, offset: int) -> int:
    return input_file.text.count("\n", 0, offset) + 1


def _job_results(input_file: InputFile, line: int, report: Report) -> Iterator[_JobResult]:
    names = re.finditer(r'"name"\s*:', input_file.text)
    for run in [report, *report.iterations]:
        yield from (_JobResult(_RUN_JOB, None, line, trouble) for trouble in _troubles_of_the_run(run))
        tests = [(group.category, test) for group in run.diagnostic.test_categories for test in group.tests]
        gpus = {entity.entity_id for entity in run.gpus}
        gpus |= {gpu for _, test in tests for result in test.results for gpu in result.gpu_ids}
        for category, test in tests:
            own_line = _line(input_file, name.start()) if (name := next(names, None)) else line
            if category == "Deployment":
                yield from _of_node(test, own_line, tests_hardware=test.job in _DEPLOYMENT_CHECKS_OF_HARDWARE)
            elif test.job.startswith("dcgm-cpu-"):
                yield from _of_node(test, own_line, tests_hardware=True)
            else:
                yield from _of_gpus(test, own_line, gpus)


def _troubles_of_the_run(run: Report) -> Iterator[Trouble]:
    """Yields the errors and the warning that belong to no test."""
    for error in (run.runtime_error, run.diagnostic.runtime_error):
        if error is not None:
            ending = endings.classify(error)
            ending = _SET_UP if ending.kind == "unknown" else ending
            yield trouble_of(ending, _quoting("DCGM could not run its tests", [error]), _MEND_SETUP)
    if run.diagnostic.warning:
        yield Trouble("tool_warning", _quoting("DCGM warned", [run.diagnostic.warning]), _HEED_WARNING)


def _of_node(test: Test, line: int, tests_hardware: bool) -> Iterator[_JobResult]:
    for result in test.all_results() or [Result(status="Not Run")]:
        yield _JobResult(test.job, None, line, _trouble(test, result, tests_hardware, result.entity))


def _of_gpus(test: Test, line: int, gpus: set[int]) -> Iterator[_JobResult]:
    general, skips = list[Trouble](), list[Trouble]()
    for result in test.all_results():
        if not result.gpu_ids and (trouble := _trouble(test, result, True, result.entity)):
            # A skip of the whole test is told for each GPU, below.
            (skips if result.is_skipped and not trouble.is_a_failure else general).append(trouble)
    yield from (_JobResult(_RUN_JOB, None, line, trouble) for trouble in general)
    failed_whole = any(trouble.kind != "tool_warning" for trouble in general)
    void = Trouble("unmeasured", f"{test.title} did not pass as a whole", _RUN_AGAIN) if failed_whole else None
    for result in test.results:
        trouble = _trouble(test, result, True, "") or void
        for gpu in result.gpu_ids:
            yield _JobResult(test.job, gpu, line, trouble, tuple(_figures(result, gpu)))
    if all(result.is_skipped for result in test.all_results()):
        absent = skips[0] if skips else _skip(test, f"{test.title} was not run", [])
    else:
        absent = Trouble("unmeasured", f"{test.title} has no result for this GPU", _RUN_AGAIN)
        if not gpus:
            yield _JobResult(_RUN_JOB, None, line, Trouble("unreadable", f"{test.title} names no GPU", _ASK_DCGM))
    for gpu in sorted(gpus.difference(*(result.gpu_ids for result in test.results))):
        yield _JobResult(test.job, gpu, line, absent)


def _trouble(test: Test, result: Result, tests_hardware: bool, entity: str) -> Trouble | None:
    subject = test.title + (f" on {entity}" if entity else "")
    # DCGM can be told to pass over an Xid, and a live run would not.
    if result.ending == "fail" or any(_has_a_fatal_xid(error) for error in result.warnings):
        return _failure(test, result, tests_hardware, subject)
    if result.ending not in ("pass", "warn", "skip", "not run"):
        return Trouble("unreadable", _quoting(f"{subject} has an unknown status", [result.status]), _ASK_DCGM)
    warnings = [error.warning for error in result.warnings]
    notes = [*warnings, *result.info, *(test.test_summary.info if test.test_summary else [])]
    found = {note: endings.classify(note) for note in notes}
    # A test that got no memory, or was aborted, may pass (NVIDIA/DCGM issue 284).
    if hindrances := [note for note in notes if found[note].cause in _KEPT_FROM_RUNNING]:
        return Trouble("unmeasured", _quoting(f"{subject} did not run", hindrances), _RUN_AGAIN)
    if result.is_skipped and any(ending.kind == "hardware" for ending in found.values()):
        return Trouble("error", _quoting(f"{subject} was skipped", notes))
    if result.is_skipped:
        return _skip(test, f"{subject} was skipped", notes)
    if result.ending == "warn" or warnings:
        return Trouble("tool_warning", _quoting(f"{subject} warned", warnings or notes), _HEED_WARNING)
    return None


def _skip(test: Test, what: str, notes: list[str]) -> Trouble:
    """Returns the trouble for a skipped test.

    It is `unmeasured`, unless the machine lacks the hardware or the add-on.
    """
    if any(map(_LACKS_THE_HARDWARE.search, notes)):
        return Trouble("skipped", _quoting(what, notes))
    if test.job in _ADD_ONS:
        return Trouble("skipped", _quoting(f"{what}, being an add-on that DCGM runs only where it is installed", notes))
    is_a_setting = any(endings.classify(note).kind == "setup" for note in notes)
    return Trouble("unmeasured", _quoting(what, notes), _MEND_SETUP if is_a_setting else _ALLOW_IT)


def _has_a_fatal_xid(error: Error) -> bool:
    return "XID" in error.warning and _classified(error).kind == "hardware"


def _classified(error: Error) -> endings.Ending:
    return endings.classify(error.warning, code=("dcgm", error.error_id))


def _failure(test: Test, result: Result, tests_hardware: bool, subject: str) -> Trouble:
    # Some plugins fail every GPU for the error of one, so a failure without a reason takes that of the others.
    warned = [other for other in test.all_results() if other.warnings]
    reasons = result.warnings or [error for other in warned for error in other.warnings]
    reasons = reasons or [Error(warning=text) for text in result.info if endings.classify(text).words]
    ending = endings.gravest(map(_classified, reasons))
    if ending.kind == "unknown" and not tests_hardware:
        ending = _SET_UP
    if ending.kind != "setup" and not result.warnings and warned and all(other.entity for other in warned):
        return Trouble("unmeasured", f"{subject} failed for an error of another device", _RUN_AGAIN)
    quoted = [error.warning for error in reasons if ending.kind != "hardware" or _classified(error).kind == "hardware"]
    return trouble_of(ending, _quoting(f"{subject} failed", quoted), _MEND_SETUP)


def _trouble_without_a_test(report: Report, results: list[_JobResult]) -> Trouble | None:
    """Returns a trouble if no test has one, and yet DCGM's overall result is no pass or no GPU was tested."""
    troubles = [result.trouble for result in results]
    if any(trouble and trouble.kind != "skipped" for trouble in troubles):
        return None
    if report.overall.lower() != "pass":
        return Trouble("unreadable", _quoting("no test explains DCGM's overall result", [report.overall]), _ASK_DCGM)
    of_gpus = [result.trouble for result in results if result.device is not None]
    return Trouble("unmeasured", "DCGM skipped every test of the GPUs", _ASK_DCGM) if all(of_gpus or troubles) else None


def _figures(result: Result, gpu: int) -> Iterator[tuple[str, float]]:
    for metric, (label, unit, divisor) in _FIGURES.items():
        owner = f"GPU {gpu} " if len(result.gpu_ids) > 1 else ""
        if found := re.search(rf"{owner}{label}\s*(\d{{1,12}}(?:\.\d+)?) {unit}", ", ".join(result.info)):
            yield metric, float(found[1]) / divisor


def _values(input_file: InputFile, group: list[_JobResult]) -> Iterator[ImportedValue]:
    """Yields the worst result of all iterations, and their figures. A pass beside a failure would read as a retest."""
    troubled = [(result.line, result.trouble) for result in group if result.trouble]
    ended = bare = ImportedValue(group[0].job, (), group[0].device, input_file.filename, group[0].line)
    if troubled:
        line, worst = min(troubled, key=lambda pair: _WORST_FIRST.index(pair[1].kind))
        if more := len({trouble for _, trouble in troubled if trouble.kind == worst.kind}) - 1:
            worst = worst._replace(message=f"{worst.message} (and {more} more)")
        ended = bare._replace(line=line, trouble=worst)
    yield ended
    if ended.completed:
        for metric, figure in (pair for result in group for pair in result.figures):
            yield bare._replace(metric=metric, better="higher", value=figure, only_informs=True)


def _among_peers(value: ImportedValue, run: Report) -> ImportedValue:
    """Labels a value with its GPU model and, for TFLOP/s, DCGM's release, so that only like figures are compared."""
    device_ids = [*run.device_ids, *(gpu.device_id for gpu in run.gpus)]
    # DCGM refuses to test unlike GPUs together, so the first stands for all.
    if value.device is not None and device_ids and re.fullmatch(r"[0-9a-fA-F]{4}", device_ids[0]):
        value = value._replace(gpus=(f"PCI device {device_ids[0].lower()}",))
    if value.metric == "tflops" and (release := re.match(r"(\d{1,3})\.(\d{1,3})", run.version)):
        value = value._replace(metric=f"dcgm_{release[1]}_{release[2]}_tflops")
    return value


def _quoting(what: str, texts: Iterable[str]) -> str:
    """Appends DCGM's own words to a message, shortened to one line."""
    words = "; ".join(text.strip().rstrip(".") for text in dict.fromkeys(texts))
    printable = "".join(letter if letter.isprintable() else " " for letter in words[:2000])
    shortened = textwrap.shorten(printable, 240, placeholder=" [...]")
    return f"{what}: {shortened}" if shortened else what
