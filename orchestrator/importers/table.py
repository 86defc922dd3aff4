"""Reads measurements from CSV, in the forms in which spreadsheets save it."""

import csv
import io
import itertools
import math
import operator
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache

from orchestrator.importers.input_file import InputFile
from orchestrator.importers.measurement import ImportedValue, Trouble
from orchestrator.importers.name_limit import NameLimit
from orchestrator.model.job import Better
from orchestrator.util import hosts
from orchestrator.util.errors import InputError, Problem, bad_input, message_and_remedy

COLUMNS = ("nodes", "device", "job", "metric", "value", "better")
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50
_BLANKS = " \t\n\xa0\u2009\u202f\u3000\u200b\ufeff\0"
_FILL_IT_IN = "Fill it in on every row."
_FAILED = Trouble("error", "the file marks the test as failed")
_MEASURE_IT = "Measure it again. If the test failed, write `failed` as its value."
# A range, or half of one. Other brackets are part of a name.
_RANGE = re.compile(r"\[\d[\d,\s-]*(\]|$)|^[^\[]*\d\]")
_THOUSANDS = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(\D|$))")
_COMMA_DECIMAL = re.compile(r"[-+]?(\d*|\d{1,3}(\.\d{3})+),\d+(e[-+]?\d+)?|[-+]?\d{1,3}(\.\d{3}){2,}", re.I)
_POINT_DECIMAL = re.compile(r"[-+]?(\d*|\d{1,3}(,\d{3})+)\.\d+(e[-+]?\d+)?|[-+]?\d{1,3}(,\d{3}){2,}", re.I)
_USUAL_NUMBER = re.compile(r"[0-9]{1,99}(?:\.(?![0-9]{3}$)[0-9]+)?")
_DEVICE = re.compile(r"\d{1,4}([.,]\d+)?(e\+?\d\d?)?")
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def _rows(text: str, delimiter: str, file: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, [cell.strip(_BLANKS) for cell in row]
    except csv.Error as error:
        raise bad_input(f"not valid CSV: {error}", "Look for an unclosed quote.", file, reader.line_num) from None


def _plain(cell: str) -> str:
    """Lowers the case, and normalises full-width letters and digits. Names of nodes and jobs are left as they are."""
    return unicodedata.normalize("NFKC", cell).lower()


def _find_header(text: str, file: str) -> tuple[str, int, list[str]] | None:
    """Returns the delimiter, line and cells of the row that is most like the header."""
    start = "\n".join(text.split("\n", _TITLE_ROWS)[:_TITLE_ROWS])[:100_000]
    candidates = [(d, line, list(map(_plain, row))) for d in _DELIMITERS for line, row in _rows(start, d, file)]
    best = max(candidates, key=lambda candidate: len(set(COLUMNS) & set(candidate[2])), default=None)
    return best if best and len(set(COLUMNS) & set(best[2])) >= 3 else None


def read(input_file: InputFile) -> list[ImportedValue] | None:
    text, file = input_file.text, input_file.filename
    if not (found := _find_header(text, file)):
        return None
    delimiter, header_line, header = found
    position = _positions_in(header, file, header_line)
    below = itertools.dropwhile(lambda row: row[0] <= header_line, _rows(text, delimiter, file))
    rows = [(line, row) for line, row in below if any(row) and not _is_header(row, header)]
    if not rows:
        raise bad_input("there is no row below the header", "Export the measurements too.", file, header_line)
    decimal = _decimal_mark([cell for _, cell in _column(rows, position["value"])], delimiter)
    _check_ranges(_column(rows, position["nodes"]), input_file)
    return _measurements(rows, list(position.values()), len(header), decimal, file)


def _positions_in(header: list[str], file: str, line: int) -> dict[str, int]:
    for column in COLUMNS:
        if header.count(column) != 1:
            message = f"the header has {'no' if column not in header else 'more than one'} column '{column}'"
            raise bad_input(message, f"The columns are {','.join(COLUMNS)}.", file, line)
    return {column: header.index(column) for column in COLUMNS}


def _column(rows: list[tuple[int, list[str]]], position: int) -> Iterator[tuple[int, str]]:
    return ((line, row[position]) for line, row in rows if len(row) > position)


def _measurements(
    rows: list[tuple[int, list[str]]], positions: list[int], width: int, decimal: str | None, file: str
) -> list[ImportedValue]:
    """Reads each row's cells at the `positions` of `COLUMNS`. Raises InputError with the problems of all rows."""
    measurements, problems = [], []
    last, pick = max(positions), operator.itemgetter(*positions)
    for line, row in rows:
        try:
            if len(row) <= last or any(row[width:]):
                remedy = "Give each column a cell, and quote a value that holds the delimiter."
                raise bad_input(f"the row has {len(row)} cells, and the header {width}", remedy)
            measurements.append(_measurement(pick(row), decimal, file, line))
        except InputError as error:
            problems += [Problem(problem.message, problem.remedy, file, line) for problem in error.problems]
    if problems:
        raise InputError(*problems)
    return measurements


def _check_ranges(cells: Iterable[tuple[int, str]], input_file: InputFile) -> None:
    """Refuses a file whose ranges name too many nodes, before any is expanded."""
    limit = NameLimit()
    limit.allow_for(input_file.text)
    for line, names in cells:
        if "[" in names:
            limit.count(_size_of_range(names), input_file.filename, line)


@lru_cache(maxsize=2**14)
def _size_of_range(names: str) -> int:
    """Returns how many names a range has, or 0 for a bad one, which `_where` reports."""
    try:
        return hosts.count(names)
    except ValueError:
        return 0


def _is_header(row: list[str], header: list[str]) -> bool:
    return _plain(row[0]) == header[0] and list(map(_plain, row)) == header


def _measurement(cells: tuple[str, ...], decimal: str | None, file: str, line: int) -> ImportedValue:
    """Parses one row, whose cells are in the order of `COLUMNS`."""
    nodes, device = _where(cells[0], cells[1])
    job, metric, better = _what(cells[2], cells[3], cells[5])
    value = _value(cells[4], metric, decimal)
    if isinstance(value, Trouble):
        return ImportedValue(job, nodes, device, file, line, metric, better, trouble=value)
    return ImportedValue(job, nodes, device, file, line, metric, better, value)


def _value(cell: str, metric: str, decimal: str | None) -> float | Trouble:
    if _USUAL_NUMBER.fullmatch(cell):
        return float(cell)
    if not cell:
        return Trouble("unmeasured", f"the cell for {metric} is empty", _MEASURE_IT)
    if _plain(cell) == "failed":
        return _FAILED
    number = _number(cell, decimal)
    if not math.isfinite(number):
        return Trouble("unmeasured", f"{metric} is {number}, which is no reading", _MEASURE_IT)
    return number


@lru_cache(maxsize=2**14)
def _where(names: str, device: str) -> tuple[tuple[str, ...], int | None]:
    try:
        nodes = tuple(map(sys.intern, hosts.expand(names) if _RANGE.search(names) else names.replace(",", " ").split()))
    except ValueError as error:
        message, remedy = message_and_remedy(str(error))
        raise bad_input(f"nodes: {message}", remedy) from None
    if not nodes:
        raise bad_input("'nodes' is empty", _FILL_IT_IN)
    index = _index(device) if device else None
    if device and len(nodes) > 2:
        raise bad_input(f"a device is given for {len(nodes)} nodes", "Leave it empty for more than two.")
    return nodes, index


def _index(device: str) -> int:
    """Parses a device's index, which a spreadsheet may format like any number: 3.00, or 3.00E+00."""
    if _DEVICE.fullmatch(plain := _plain(device)):
        number = float(plain.replace(",", "."))
        if number.is_integer() and number < 10_000:
            return int(number)
    raise bad_input(f"device cannot be '{device}'", "Write a GPU's index, or nothing.")


@lru_cache(maxsize=2**14)
def _what(job: str, metric: str, better: str) -> tuple[str, str, Better]:
    if not job or not metric:
        raise bad_input(f"'{'metric' if job else 'job'}' is empty", _FILL_IT_IN)
    if _plain(better) not in ("higher", "lower"):
        raise bad_input(f"better cannot be '{better}'", "Write higher or lower.")
    return " ".join(job.split()), _plain(metric), "higher" if _plain(better) == "higher" else "lower"


def _bare(cell: str) -> str:
    return _THOUSANDS.sub("", _plain(cell)).replace("\u2212", "-")


def _decimal_mark(values: list[str], delimiter: str) -> str | None:
    """Infers the decimal mark from the values that can be read only one way. None if they do not settle it."""
    telling = [value for value in map(_bare, set(values)) if not _AMBIGUOUS.fullmatch(value)]
    marks = {mark for mark, form in ((",", _COMMA_DECIMAL), (".", _POINT_DECIMAL)) if any(map(form.fullmatch, telling))}
    if not marks and delimiter == "," and not any("," in value for value in values):
        return "."
    return marks.pop() if len(marks) == 1 else None


def _number(cell: str, decimal: str | None) -> float:
    bare = _bare(cell)
    is_ambiguous = _AMBIGUOUS.fullmatch(bare)
    if is_ambiguous and decimal is None:
        raise bad_input(
            f"the value '{cell}' can be read in two ways",
            "Save the values without thousands separators, with 1, 2 or 4 decimals.",
        )
    has_decimal_comma = decimal == "," if is_ambiguous else _COMMA_DECIMAL.fullmatch(bare)
    if has_decimal_comma:
        bare = bare.replace(".", "").replace(",", ".")
    elif is_ambiguous or _POINT_DECIMAL.fullmatch(bare):
        bare = bare.replace(",", "")
    try:
        return float(bare)
    except ValueError:
        remedy = "Write the number alone, `failed` for a test that failed, or nothing for one that did not run."
        raise bad_input(f"the value '{cell}' is not a number", remedy) from None
