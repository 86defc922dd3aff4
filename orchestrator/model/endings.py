"""Sorts the way in which a test ended badly into hardware, set-up or unknown, for live runs and imports alike.

A fault of the hardware fails its node, and one of the set-up never does. An unknown ending fails a node only where
others completed the same work, which `verdict/blame/endings.py` decides. The signs are in `ending_signs.py`.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from orchestrator.model import ending_signs as signs
from orchestrator.model import xids
from orchestrator.model.ending_signs import EndingKind, Sign, Tool


class Ending(NamedTuple):
    """Whose fault an ending is, and what shows it."""

    kind: EndingKind
    words: str = ""
    """The part of the text that decided, if any did."""
    cause: str = ""
    """The likely cause and its remedy. It continues a sentence, and ends in a full stop."""

    @property
    def explained(self) -> str:
        return f'"{self.words}"' + (f". Likely cause: {self.cause}" if self.cause else "")


UNKNOWN = Ending("unknown")


def classify(text: str, *, log: str = "", code: tuple[Tool, int] | None = None) -> Ending:
    """`text` is the error, or the last lines of a program's output. `log` is NCCL's, where that is kept apart.

    Words count before a tool's code, since tools use one code for many causes.
    """
    found = [
        _first_of(signs.HARDWARE, "hardware", text),
        *map(_of_xid, signs.XID.finditer(text)),
        _first_of(signs.DEVICE_FAULTS, "unknown", text),
        _of_nvls(text, log),
        _first_of(signs.SET_UP, "setup", text),
    ]
    return gravest(filter(None, found)) if any(found) else _of_code(code)


def gravest(endings: Iterable[Ending]) -> Ending:
    """Of a test's several errors, the one that decides how it ended."""
    return min(endings, key=_precedence, default=UNKNOWN)


def _precedence(ending: Ending) -> int:
    """Hardware first, then a device fault of unknown cause, then set-up, then errors that match nothing."""
    if ending.kind == "unknown":
        return 1 if ending.words else 3
    return 0 if ending.kind == "hardware" else 2


def missing_programs(output: str) -> dict[str, Ending]:
    """By its name, each program that a shell, the loader or Python says it could not start."""
    sign = signs.PROGRAM_DID_NOT_START
    return {
        found[found.lastindex or 0]: Ending("setup", found[0], sign.cause) for found in sign.pattern.finditer(output)
    }


def _first_of(table: Iterable[Sign], kind: EndingKind, text: str) -> Ending | None:
    for sign in table:
        if found := sign.pattern.search(text):
            return Ending(kind, found[0].strip(), sign.cause)
    return None


def _of_xid(found: re.Match[str]) -> Ending:
    if xids.is_fatal("Xid", int(found["code"])):
        return Ending("hardware", found[0])
    needs_its_line = int(found["code"]) in xids.TOLD_BY_THEIR_LINE
    return Ending("setup", found[0], signs.XID_NEEDS_ITS_LINE if needs_its_line else signs.XID_IS_NOT_FATAL)


def _of_nvls(text: str, log: str) -> Ending | None:
    """An NVLink SHARP failure from NCCL's log, if the error quotes it. One that NCCL got past does not count."""
    said = next((said for said in signs.NVLS_IN_LOG.findall(log or text) if said in text), None)
    return Ending("setup", said, signs.NVLS) if said else None


def _of_code(code: tuple[Tool, int] | None) -> Ending:
    if code is None:
        return UNKNOWN
    tool, number = code
    return next((Ending(kind) for kind, numbers in signs.CODES[tool].items() if number in numbers), UNKNOWN)
