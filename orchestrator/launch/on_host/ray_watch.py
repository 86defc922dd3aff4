"""Notices at once that one of Ray's own processes has died. Ray waits for it for half a minute, and says little."""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path

_VITAL = ("gcs_server", "raylet")
_LOG_LINES = 6
_STACK_FRAME = re.compile(r"\[0x[0-9a-f]+\]|StackTrace Information|^\s*$")


def watch(node: subprocess.Popen[bytes], ray_folder: Path, log: Path) -> None:
    """Returns when the process of `ray_node.py` has ended. It ends that process, and adds why to its log."""
    vital: dict[int, str] = {}
    while node.poll() is None:
        # The raylet is started last, and until then any process of the host may be a new one.
        pids = vital if "raylet" in vital.values() else map(int, filter(str.isdigit, os.listdir("/proc")))
        for pid, name, status in list(_children(node.pid, pids)):
            vital[pid] = name
            if status is not None:
                with contextlib.suppress(OSError), log.open("a") as file:  # A full disk may be why it died.
                    print(
                        *_last_lines(ray_folder, name), f"Ray's {name} ended with status {status}", sep="\n", file=file
                    )
                node.kill()
                return
        time.sleep(0.3)


def _children(parent: int, pids: Iterable[int]) -> Iterable[tuple[int, str, int | None]]:
    """Those of the processes that are vital children of `parent`, each with its name and any exit status."""
    for pid in pids:
        with contextlib.suppress(OSError):
            start, _, rest = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")
            name, fields = start.partition("(")[2], rest.split()
            if name in _VITAL and int(fields[1]) == parent:
                yield pid, name, os.waitstatus_to_exitcode(int(fields[-1])) if fields[0] == "Z" else None


def _last_lines(ray_folder: Path, name: str) -> list[str]:
    """The end of a process's output, and then of its errors, without the frames of stack traces."""
    lines: list[str] = []
    for log in sorted(ray_folder.glob(f"session_latest/logs/{name}.*"), reverse=True):
        said = [line for line in log.read_text(errors="replace").splitlines() if not _STACK_FRAME.search(line)]
        lines += [line for line in said[-_LOG_LINES:] if line not in lines]
    return lines
