"""One file that is being imported, with what the command line says about it."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.util.errors import InputError, bad_input

_NOT_SPACE = re.compile(r"\S")


@dataclass(frozen=True)
class InputFile:
    """The text of one file, with the options of `import` that apply to it."""

    path: Path
    text: str
    """A byte that is not text has become U+FFFD. That is harmless in a log, and refused in a name."""
    collective: str | None = None
    hosts: Sequence[str] = ()

    @property
    def filename(self) -> str:
        return str(self.path)

    def refusal(self, line: int, message: str, remedy: str) -> InputError:
        return bad_input(message, remedy, self.path, line)

    def documents(self, remedy: str, start: int = 0) -> Iterator[tuple[int, Any]]:
        """Yields each JSON value from this offset on, with its first line. Values may span lines."""
        decoder, line, counted = json.JSONDecoder(object_pairs_hook=_without_repeats), 1, 0
        while found := _NOT_SPACE.search(self.text, start):
            line, counted = line + self.text.count("\n", counted, found.start()), found.start()
            try:
                document, start = decoder.raw_decode(self.text, counted)
            except (ValueError, RecursionError) as error:
                message = f"this is not valid JSON: {getattr(error, 'msg', error)}"
                raise self.refusal(getattr(error, "lineno", line), message, remedy) from None
            yield line, document


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuses an object with a repeated key, of which the decoder would keep only the last value."""
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError(f"the key '{Counter(key for key, _ in pairs).most_common(1)[0][0]}' is there twice")
    return found
