"""Reads the JSON that nccl-tests writes with -J."""

import re
from pathlib import PurePosixPath
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from orchestrator.importers.input_file import InputFile
from orchestrator.importers.measurement import ImportedValue
from orchestrator.importers.nccl_run import ListedRank, NcclRun, Row, values_of

_START = re.compile(r'\s*\{.*?"(?:nccl_version|out_of_place)"\s*:', re.DOTALL)
_USE_THE_LOG = "Import this run's log instead. A run that crashes or is killed leaves its JSON unfinished."
_MOST_RANKS_EACH = 64


class _Device(BaseModel):
    """The first rank of one process."""

    rank: int
    group: int = 0
    hostname: str = Field(min_length=1)
    device: int = 0
    device_info: str = ""


class _Config(BaseModel):
    """How the run was started."""

    nthreads: int = Field(1, ge=1, le=_MOST_RANKS_EACH)
    ngpus: int = Field(1, ge=1, le=_MOST_RANKS_EACH)
    validation: int | None = None
    devices: list[_Device] = []


class _Figures(BaseModel):
    """The figures of one size, in place or out of place."""

    time: float = 0
    alg_bw: float = 0
    bus_bw: float
    nwrong: float | None = None


class _Result(BaseModel):
    """One row of the table. The row in which a run failed has no figures."""

    size: int = Field(ge=0, lt=2**64)
    type: str = ""
    redop: str = ""
    root: int = -1
    out_of_place: _Figures | None = None
    in_place: _Figures | None = None


class _FooterLine(BaseModel):
    """One line of the footer. The first version misspells "bandwidth"."""

    figure: float = Field(0, validation_alias=AliasChoices("count", "bandwidth", "bandwidith"))
    okay: bool | str = ""

    @property
    def failed(self) -> bool:
        return self.okay in (False, "false")


class _Report(BaseModel):
    """The whole file."""

    args: list[str] = []
    config: _Config = _Config()
    results: list[_Result] = []
    out_of_bounds: _FooterLine | None = None
    bitwise_mismatches: _FooterLine | None = None
    average: _FooterLine | None = Field(
        None, validation_alias=AliasChoices("average_bus_bandwidth", "average_bus_bandwidith")
    )
    errors: list[str] = []


def read(input_file: InputFile) -> list[ImportedValue] | None:
    if not _START.match(input_file.text):
        return None
    runs = [_run(document, line, input_file) for line, document in input_file.documents(_USE_THE_LOG)]
    return values_of(runs, input_file)


def _run(document: Any, line: int, input_file: InputFile) -> NcclRun:
    try:
        report = _Report.model_validate(document)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        message = f"{'.'.join(map(str, error['loc'])) or 'this'} is not as nccl-tests writes it: {error['msg']}"
        raise input_file.refusal(line, message, "Import this run's log instead.") from None
    program = PurePosixPath(report.args[0]).name if report.args else ""
    run = NcclRun(line, program if "_perf" in program else None, finished=report.out_of_bounds is not None)
    for device in report.config.devices:
        for n in range(report.config.nthreads * report.config.ngpus):
            run.ranks[device.rank + n] = ListedRank(
                device.hostname, device.device + n, device.device_info.strip(), device.group
            )
    _add_rows(run, report)
    _add_ending(run, report)
    return run


def _add_rows(run: NcclRun, report: _Report) -> None:
    for result in report.results:
        if sides := [side for side in (result.out_of_place, result.in_place) if side]:
            is_wrong = any(side.nwrong for side in sides)
            figures = sides[0].time, sides[0].alg_bw, sides[0].bus_bw
            run.rows.append(Row(result.size, result.type, result.redop, result.root, *figures, is_wrong))
            run.is_unchecked = report.config.validation == 0 or all(side.nwrong is None for side in sides)
            run.is_in_place = result.out_of_place is None
        elif run.finished:
            run.cannot_read(
                run.line, f"the result for {result.size} bytes has no figures", "Import this run's log instead."
            )


def _add_ending(run: NcclRun, report: _Report) -> None:
    run.wrong = bool(report.out_of_bounds and (report.out_of_bounds.failed or report.out_of_bounds.figure))
    checks = {"Bitwise mismatches": report.bitwise_mismatches, "Avg bus bandwidth": report.average}
    run.failed_checks = [
        (run.line, f"{name} {check.figure:g}") for name, check in checks.items() if check and check.failed
    ]
    if not run.finished:
        # The program closes its JSON on the way out of an error too, but only with a footer if it got that far.
        for said in list(filter(None, report.errors)) or ["the run ended before its last size"]:
            run.take_error(run.line, said)
