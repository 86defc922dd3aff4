"""The rows of an nccl-tests table, read by its header."""

import re
from collections.abc import Sequence

from orchestrator.importers.nccl_run import Row

_HEADER = re.compile(r"#\s+((?:\S+\s+)*?(?:size|bytes)\s.*\salgbw\s(?:.*\s)?busbw(?!\S).*)")
_TIMESTAMP = re.compile(r"(?<=\d{4}-\d\d-\d\d) (?=\d\d:)")
_NUMBER = r"(?:(?:0|[1-9]\d{0,30})(?:\.\d*)?(?:e[-+]?\d+)?|-?nan|inf)"
_IS_NUMBER = re.compile(_NUMBER)
_OLD_NAMES = {"bytes": "size", "N": "count", "op": "redop", "cputime": "time"}
_FORMS = {
    "size": r"\d{1,20}",
    "count": _NUMBER,
    "type": r"[A-Za-z_]\w*",
    "redop": "[A-Za-z]+",
    "root": r"-?\d+",
    "time": _NUMBER,
    "algbw": _NUMBER,
    "busbw": _NUMBER,
    "#wrong": r"N/A|0|[1-9]\d{0,30}|\d(?:\.\d+)?e\+\d{1,2}",
}


class Table:
    """Collects rows, each of which may come in several pieces."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = [_OLD_NAMES.get(column, column) for column in columns]
        self._forms = [re.compile(_FORMS.get(column, ".*")) for column in self._columns]
        self._begins_after = 2 + self._columns.index("size")
        self.unfinished: list[str] = []
        """The cells of a row whose rest is still to come."""
        self._is_spoilt = False

    @classmethod
    def headed_by(cls, line: str) -> "Table | None":
        header = "busbw" in line and _HEADER.search(line)
        return cls(header[1].split()) if header else None

    def whole_row(self, line: str) -> Row | None:
        """Returns the row in this line, behind any prefix, or None if it holds no whole row."""
        cells = _cells(line)
        for start in range(min(len(cells), 2 + len(cells) - len(self._columns))):
            if row := self._row(*self._fitted([], cells[start:])):
                return row
        return None

    def take_piece(self, line: str) -> Row | bool:
        """Adds a line to the unfinished row. Returns the row if it is now whole, and else whether the line fitted."""
        row, rest = self._fitted(self.unfinished, _cells(line))
        if not self.unfinished:
            if is_first := self._begins_after <= len(row) < len(self._columns):
                # Someone else's message behind this piece may have run into its last figure.
                self.unfinished, self._is_spoilt = row, bool(rest)
            return is_first
        if rest or self._is_spoilt:
            return False
        whole = self._row(row, rest)
        self.unfinished = [] if whole else row
        return whole or True

    def _fitted(self, begun: list[str], cells: list[str]) -> tuple[list[str], list[str]]:
        """Extends a row by the cells that fit the next columns. Returns the row, and the cells that are left over."""
        row = list(begun)
        for index, cell in enumerate(cells):
            if self._columns[len(row) : len(row) + 1] == ["redop"] and not cell.isalpha():
                row.append("")  # Older versions leave it blank for a collective that reduces nothing.
            if len(row) == len(self._forms) or not self._forms[len(row)].fullmatch(cell):
                return row, cells[index:]
            row.append(cell)
        return row, []

    def _row(self, row: list[str], rest: list[str]) -> Row | None:
        """Parses a full row. Returns None if the words in `rest` may mean that its cells were shifted by a column."""
        if len(row) < len(self._columns):
            return None
        cells = list(zip(self._columns, row, strict=True))
        # The old `error` column is a rounding error, which only the footer judges.
        is_wrong = any(column == "#wrong" and cell not in ("0", "N/A") for column, cell in cells)
        if rest and (is_wrong or _IS_NUMBER.fullmatch(rest[0]) or self._columns[-1] not in _FORMS):
            return None
        first = dict(reversed(cells))
        return Row(
            size=int(first["size"]),
            type=first.get("type", ""),
            redop=first.get("redop", ""),
            root=int(first.get("root", "-1")[:20]),
            time_us=float(first.get("time", 0)),
            algbw=float(first["algbw"]),
            busbw=float(first["busbw"]),
            is_wrong=is_wrong,
            is_unchecked={cell for column, cell in cells if column in ("#wrong", "error")} == {"N/A"},
        )


def _cells(line: str) -> list[str]:
    return (_TIMESTAMP.sub("T", line) if ":" in line else line).split()
