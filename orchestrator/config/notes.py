"""Reads the file of `--notes`."""

from collections.abc import Collection
from pathlib import Path

from orchestrator.config.document import Document
from orchestrator.config.validation import validate
from orchestrator.model.notes import Notes
from orchestrator.util import hosts
from orchestrator.util.errors import InputError, suggest


class NotesFile:
    """A validated notes file. Call `check_names` once the runs have been read."""

    def __init__(self, path: Path) -> None:
        self._document = Document(path)
        notes = validate(Notes, self._document.data, self._document, ())
        if self._document.problems or not notes:
            raise InputError(*self._document.problems)
        self.notes = notes

    def check_names(self, nodes: Collection[str], checks: Collection[str]) -> None:
        """Raises InputError if a repair or a waiver names a node or a check that is not among these."""
        document = self._document
        named = {("repairs", index): repair.node for index, repair in enumerate(self.notes.repairs)}
        named |= {("waivers", index): waiver.node for index, waiver in enumerate(self.notes.waivers)}
        for key_path, names in named.items():
            if strangers := [name for name in names if name not in nodes]:
                message = f"no run and no cluster file has {hosts.fold(strangers)}"
                document.complain((*key_path, "node"), message, suggest(strangers[0], nodes))
        for index, waiver in enumerate(self.notes.waivers):
            if waiver.check not in checks:
                message = f"there is no check '{waiver.check}'"
                document.complain(("waivers", index, "check"), message, suggest(waiver.check, checks))
        if document.problems:
            raise InputError(*document.problems)
