"""Reads text files however they were saved, and writes them whole or not at all."""

import codecs
import os
from pathlib import Path

from orchestrator.core.errors import bad_input
from orchestrator.core.text import size

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, max_bytes: int, errors: str = "strict") -> str:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise bad_input(f"cannot read it: {error.strerror}", "Check the path.", path) from None
    if len(data) > max_bytes:
        raise bad_input(f"the file is over the limit of {size(max_bytes)}", "Is it the right file?", path)
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and data[:4].count(0) == 2:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise bad_input("this is not UTF-8 or UTF-16 text", "Save the file as UTF-8.", path, line) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_atomically(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
        os.replace(partial, path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
