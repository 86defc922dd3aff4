"""Finds and ends the process trees that we started."""

import contextlib
import time
from pathlib import Path

import psutil

from orchestrator.executor.facts import ProcessId

_PATIENCE = 5.0


def identify(pid: int) -> ProcessId:
    """Reads the start time in the kernel's ticks. psutil's is a time of day, which moves when the clock is set."""
    after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2]
    return ProcessId(pid, int(after_name.split()[19]))


def find(identity: ProcessId) -> psutil.Process | None:
    """The process, if it is still alive."""
    with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
        if identify(identity.pid) == identity and _is_alive(process := psutil.Process(identity.pid)):
            return process
    return None


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def end_tree(pid: int, *, spare_root: bool = False) -> None:
    try:
        root = psutil.Process(pid)
        tree = [*([] if spare_root else [root]), *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        return
    for process in tree:
        with contextlib.suppress(psutil.Error):
            # A command's supervisor ends by itself, once it has caught what forks faster than we kill.
            if any(part.endswith("rank/supervisor.py") for part in process.cmdline()):
                process.resume()
            else:
                process.kill()
    deadline = time.monotonic() + _PATIENCE
    while (tree := [process for process in tree if _is_alive(process)]) and time.monotonic() < deadline:
        time.sleep(0.01)
