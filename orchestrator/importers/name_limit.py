"""Limits how many nodes an import may name, since a few rows of ranges can stand for millions of results."""

from collections.abc import Iterable

from orchestrator.importers.measurement import ImportedValue
from orchestrator.util import hosts
from orchestrator.util.errors import bad_input

MOST_FROM_RANGES = 500_000
"""How many more names the rows may hold than their files could spell out."""


class NameLimit:
    """Counts the names in the rows that were read so far, and raises at the row that has too many."""

    def __init__(self) -> None:
        self._left = MOST_FROM_RANGES
        self._nodes: set[str] = set()

    def allow_for(self, text: str) -> None:
        """Raises the limit by as many names as this text could spell out, at two characters each."""
        self._left += len(text) // 2

    def count(self, names: int, file: str, line: int) -> None:
        self._left -= names
        if self._left < 0:
            message = f"the rows up to here name more than {MOST_FROM_RANGES:,} nodes by ranges"
            remedy = "Check the ranges. A row names the nodes that ran one test together."
            raise bad_input(message, remedy, file, line)

    def add(self, values: Iterable[ImportedValue]) -> None:
        for value in values:
            if len(value.nodes) > 2:
                self.count(len(value.nodes), value.file, value.line)
            self._nodes.update(value.nodes)
            if len(self._nodes) > hosts.MAX_HOSTS:
                message = f"the files name more than {hosts.MAX_HOSTS:,} hosts"
                raise bad_input(message, "Check the names and ranges here and above.", value.file, value.line)
