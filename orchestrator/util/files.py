"""Reads text files in UTF-8, UTF-16 or UTF-32, and writes files atomically."""

import errno
import hashlib
import json
import os
from pathlib import Path

from orchestrator.util.errors import bad_input
from orchestrator.util.text import size


def read_text(path: Path, max_bytes: int, errors: str = "strict") -> str:
    try:
        with path.open("rb") as file:
            # A pipe has no size, so the read has a bound too.
            is_too_large = os.fstat(file.fileno()).st_size > max_bytes
            data = b"" if is_too_large else file.read(max_bytes + 1)
    except OSError as error:
        raise bad_input(f"cannot read it: {error.strerror}", "Check the path.", path) from None
    if is_too_large or len(data) > max_bytes:
        raise bad_input(f"the file is over the limit of {size(max_bytes)}", "Is it the right file?", path)
    try:
        text = data.decode(json.detect_encoding(data), errors)  # UTF-8, UTF-16 or UTF-32, with or without a BOM.
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise bad_input("this is not UTF-8 or UTF-16 text", "Save the file as UTF-8.", path, line) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def is_a_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def write_atomically(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
        os.replace(partial, path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
