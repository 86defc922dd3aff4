"""Reads logs of nccl-tests and rccl-tests, of any version, with any number of runs."""

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable
from enum import IntEnum

from orchestrator.importers import log_lines
from orchestrator.importers.input_file import InputFile
from orchestrator.importers.measurement import ImportedValue
from orchestrator.importers.nccl_run import ListedRank, NcclRun, Remark, Row, short_name, values_of
from orchestrator.importers.nccl_table import Table
from orchestrator.util.errors import InputError

_NAMED = re.compile(r"# Collective test starting: (\w+)")
_SETTINGS = re.compile(r"# +nThread")
_NO_VALIDATION = re.compile(r"validation: 0\b")
_RANK = re.compile(
    r"#\s+Rank\s+(\d{1,9})(?:\s+Group\s+(-?\d{1,18}))?(?:\s+Pid\s+\d+)?"
    r"\s+on\s+(\S+)\s+device\s+(\d{1,9})\s+\[[^\]]*\](.*)"
)
_BOUNDS = re.compile(r"Out of bounds values\s*:\s*(\d+)\s+(OK|FAILED)")
_OWN_CHECK = re.compile(r"#\s+(\w[\w ]*?)\s+:\s+(\S+)\s+FAILED")
_AFTER_BOUNDS = re.compile("Avg bus bandwidth|Collective test concluded")
_FAILURE = re.compile(r"Test (\w+ )?failure|Test timeout|Segmentation fault|Invalid number of GPUs")
_FAILED_ON = re.compile(r"([\w.-]+): Test \w+ failure")
_WARNING = re.compile(r"([\w-]{1,253}):\d+:\d+ \[-?\d+\] (\S+ NCCL WARN .*)")
_FIGURES = re.compile(r"\d\.\d+\s+\d+\.\d")
_ONE_FILE_EACH = "Give each run a file of its own. If they ran at the same time, run them again with separate logs."


def read(input_file: InputFile) -> list[ImportedValue] | None:
    runs = parse(input_file)
    return values_of(runs, input_file) if runs else None


def parse(input_file: InputFile) -> list[NcclRun]:
    runs = [
        run
        for lines in log_lines.streams(input_file.text, input_file.hosts)
        for run in _Stream(input_file).runs_in(lines)
    ]
    # A run without a footer counts as cut off only if every footer in the file was matched to a run.
    if input_file.text.count("Out of bounds values") > sum(run.finished for run in runs):
        for run in (run for run in runs if run.is_open):
            run.cannot_read(run.line, "the file has a footer that may be this run's, but not in its place")
    _place_early_failures(runs)
    runs.sort(key=lambda run: run.line)
    if not all(run.finished for run in runs):
        _add_warnings(runs, input_file.text)
    return runs


def _place_early_failures(runs: list[NcclRun]) -> None:
    """In a log of one-node runs, gives a run that failed before it listed its ranks the host that reports the error.

    It is taken to be of the same program as the other runs, if they agree on one.
    """
    placed = [run for run in runs if run.ranks]
    if not placed or any(len(run.hosts) != 1 for run in placed):
        return
    programs = {run.program for run in placed}
    common_program = programs.pop() if len(programs) == 1 else None
    for run in runs:
        if not run.ranks and run.error and (host := _FAILED_ON.search(run.error[1])):
            run.failed_on = host[1]
            run.program = run.program or common_program


def _add_warnings(runs: list[NcclRun], text: str) -> None:
    """Gives each NCCL warning to the latest run on its host. Warnings hold the cause of an "unhandled error"."""
    by_host: dict[str | None, list[NcclRun]] = defaultdict(list)
    for run in runs:
        for host in {short_name(host) for host in run.hosts} or {short_name(run.failed_on or "")}:
            by_host[host].append(run)
    for number, line in enumerate(text.split("\n"), 1):
        if "NCCL WARN" in line and (warning := _WARNING.search(line)):
            on_host = runs if len(runs) == 1 else by_host[warning[1]]
            if begun := bisect.bisect(on_host, number, key=lambda run: run.line):
                on_host[begun - 1].remarks.append(Remark(number, warning[2], warning[1]))


class _HeaderPart(IntEnum):
    """The parts of a run's header, in the order in which they are printed."""

    NONE = 0
    PROGRAM = 1
    SETTINGS = 2
    COLUMNS = 3


class _Stream:
    """Parses the lines of runs that came one after another."""

    def __init__(self, input_file: InputFile) -> None:
        self._input_file = input_file
        self._runs: list[NcclRun] = []
        self._commands: set[str] = set()
        self._last_part = _HeaderPart.NONE
        self._table: Table | None = None
        self._row_began = 0

    def runs_in(self, lines: Iterable[log_lines.Line]) -> list[NcclRun]:
        early = None
        for number, line in lines:
            if self._takes_header(number, line):
                continue
            if self._runs:
                self._read(self._runs[-1], number, line)
            elif not early and "Test " in line and _FAILED_ON.search(line):
                early = NcclRun(number)
                early.take_error(number, line)
        if early and not self._runs:
            return [early]
        for run, following in itertools.pairwise(self._runs):
            if _may_have_overlapped(run, following):
                doubt = f"the run on line {run.line} has not ended where the next begins, so their rows may be mixed"
                run.cannot_read(following.line, doubt, _ONE_FILE_EACH)
                following.cannot_read(following.line, doubt, _ONE_FILE_EACH)
        return self._runs

    def _takes_header(self, number: int, line: str) -> bool:
        """Reads the line if it is part of a header, and returns whether it was."""
        named, table = _NAMED.search(line), Table.headed_by(line)
        if named:
            part = _HeaderPart.PROGRAM
        elif _SETTINGS.search(line):
            part = _HeaderPart.SETTINGS
        elif table:
            part = _HeaderPart.COLUMNS
        else:
            self._commands.update(log_lines.COMMAND.findall(line) if "_perf" in line else ())
            return False
        if self._starts_a_run(part):
            echoed = self._commands.pop() if len(self._commands) == 1 else None
            program = named[1] if named else echoed
            self._runs.append(NcclRun(number, program, lacks_its_start=part == _HeaderPart.COLUMNS))
            self._commands = set()
        if part == _HeaderPart.SETTINGS and _NO_VALIDATION.search(line):
            self._runs[-1].is_unchecked = True
        self._last_part, self._table = part, table
        return True

    def _starts_a_run(self, part: _HeaderPart) -> bool:
        """A part that is out of order starts the next run. Only the column titles may repeat within a run."""
        if not self._runs:
            return True
        if part == self._last_part == _HeaderPart.COLUMNS:
            return not (self._runs[-1].ranks and self._runs[-1].is_open)
        return part <= self._last_part

    def _read(self, run: NcclRun, number: int, line: str) -> None:
        """Reads a line after a header: a row of the table, a rank, the count of wrong values, or something else."""
        row = self._table and self._table.whole_row(line)
        rank, bounds = _RANK.search(line), _BOUNDS.search(line)
        if ((row or bounds) and run.finished) or (rank and int(rank[1]) in run.ranks):
            raise self._mixed(run, number)
        if row:
            self._drop_unfinished_row(run)
            run.rows.append(row)
        elif rank:
            run.ranks[int(rank[1])] = ListedRank(rank[3], int(rank[4]), rank[5].strip(), int(rank[2] or 0))
        elif bounds:
            self._drop_unfinished_row(run)
            run.finished = True
            run.wrong |= bounds[1].strip("0") != "" or bounds[2] == "FAILED"
        else:
            self._read_other(run, number, line)

    def _read_other(self, run: NcclRun, number: int, line: str) -> None:
        """Reads an error, another line of the header or footer, a piece of a row, or another program's output."""
        if _FAILURE.search(line):
            host = _FAILED_ON.search(line)
            run.take_error(number, line, host[1] if host else None)
        elif not run.finished and _AFTER_BOUNDS.search(line):
            run.cannot_read(number, "the line that counts the wrong values is missing")
        elif check := _OWN_CHECK.search(line):
            run.failed_checks.append((number, f"{check[1]} {check[2]}"))
        elif "in-place" in line and not self._table:
            run.is_in_place = "out-of-place" not in line
        elif re.search(r"#\s+Rank\b", line):
            run.cannot_read(number, "this rank's host cannot be read")
        elif not run.finished:
            run.remarks.append(Remark(number, line))
            self._read_piece(run, number, line)

    def _read_piece(self, run: NcclRun, number: int, line: str) -> None:
        piece: Row | bool = False
        if self._table:
            self._row_began = self._row_began if self._table.unfinished else number
            piece = self._table.take_piece(line)
        if isinstance(piece, Row):
            run.rows.append(piece)
        elif not piece and _FIGURES.search(line) and (self._table or (run.ranks and line.split()[0].isdigit())):
            run.cannot_read(number, f"this row {'does not fit the' if self._table else 'has no'} header")

    def _drop_unfinished_row(self, run: NcclRun) -> None:
        """Marks the run as unreadable if a row was begun and other output follows, since its rest is lost."""
        if self._table and self._table.unfinished:
            run.cannot_read(self._row_began, "this row does not fit the header")
            self._table.unfinished = []

    def _mixed(self, run: NcclRun, number: int) -> InputError:
        message = f"two runs are mixed: this line is not of the run that begins on line {run.line}"
        return self._input_file.refusal(number, message, _ONE_FILE_EACH)


def _may_have_overlapped(run: NcclRun, following: NcclRun) -> bool:
    """Whether the rows after the second header may be those of the first run, which never says how it ended."""
    if not run.is_open or not following.rows or not run.hosts.isdisjoint(following.hosts):
        return False
    rows = [(row.kind, row.size) for row in following.rows]
    return not run.rows or rows.count(rows[-1]) > 1 or run.rows[0].size != following.rows[0].size
