"""Ends a process tree that we started."""

import contextlib
import time

import psutil

_PATIENCE = 5.0


def is_alive(process: psutil.Process) -> bool:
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
    while (tree := [process for process in tree if is_alive(process)]) and time.monotonic() < deadline:
        time.sleep(0.01)
