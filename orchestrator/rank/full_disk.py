"""Recognises a full disk in a rank's error. It is the set-up's fault, and the user needs to know which disk."""

import os
import shutil
import tempfile

from orchestrator.model.ending_signs import FULL_DISK
from orchestrator.util.errors import CommandFailed

_FULL_BYTES = 2**20


def no_room(path: object) -> str:
    return f"no room on the disk of {path}. Make room there, then `orchestrator resume` the run."


def explained(error: BaseException, log: str) -> str | None:
    """Returns a message that names the full disk, or None for another error.

    torch and commands give the reason only as text, so the disk may have to be found by its free space.
    """
    said = log if isinstance(error, CommandFailed) else f"{error}\n{error.__context__ or ''}"
    if not (line := next(filter(FULL_DISK.pattern.search, said.splitlines()), None)):
        return None
    named = (cause.filename for cause in (error, error.__context__) if isinstance(cause, OSError) and cause.filename)
    usual = (path for path in (tempfile.gettempdir(), os.getcwd(), "/dev/shm") if os.path.isdir(path))
    full = (path for path in usual if shutil.disk_usage(path).free < _FULL_BYTES)
    return no_room(next(named, None) or next(full, f"a file that the job writes ({line.strip()[:200]})"))
