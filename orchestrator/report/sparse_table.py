"""Markdown tables of values that may be missing."""

import itertools
from collections.abc import Sequence

from orchestrator.report.tables import markdown_table
from orchestrator.util import text

_EMPTY = {"-", ""}


def cells(*values: object) -> list[str]:
    return [
        "-" if value is None else text.number(value) if isinstance(value, float) else str(value) for value in values
    ]


def sparse_table(headers: Sequence[str], rows: list[list[str]]) -> str:
    """Leaves out the columns that have no value."""
    kept = [not _EMPTY.issuperset(column) for column in zip(*rows, strict=True)]
    return markdown_table(list(itertools.compress(headers, kept)), (itertools.compress(row, kept) for row in rows))
