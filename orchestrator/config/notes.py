"""Reads the file of `--notes`."""

from collections.abc import Collection
from pathlib import Path

from orchestrator.config.source import Source
from orchestrator.config.validation import validate
from orchestrator.model.notes import Notes
from orchestrator.util import hosts
from orchestrator.util.errors import InputError, suggest


class NotesFile:
    """Its names can be checked only once the runs have been read."""

    def __init__(self, path: Path) -> None:
        self._source = Source(path)
        notes = validate(Notes, self._source.data, self._source, ())
        if self._source.problems or not notes:
            raise InputError(*self._source.problems)
        self.notes = notes

    def check_names(self, nodes: Collection[str], checks: Collection[str]) -> None:
        source = self._source
        named = {("repairs", index): one.node for index, one in enumerate(self.notes.repairs)}
        named |= {("waivers", index): one.node for index, one in enumerate(self.notes.waivers)}
        for place, names in named.items():
            if strangers := [name for name in names if name not in nodes]:
                message = f"no run and no cluster file has {hosts.fold(strangers)}"
                source.complain((*place, "node"), message, suggest(strangers[0], nodes))
        for index, waiver in enumerate(self.notes.waivers):
            if waiver.check not in checks:
                message = f"there is no check '{waiver.check}'"
                source.complain(("waivers", index, "check"), message, suggest(waiver.check, checks))
        if source.problems:
            raise InputError(*source.problems)
