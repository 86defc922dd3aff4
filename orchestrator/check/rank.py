"""A rank of `--active` as a child process: a run's `Worker`, called over a socket and not through Ray."""

import contextlib
import ctypes
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe
from typing import Any

from orchestrator.executor.worker import Worker

# The child gets the parent's import path before it imports anything else.
_MAIN = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as rank; rank.serve(int(sys.argv[1]))"
_PR_SET_PDEATHSIG = 1


class RankFailed(Exception):
    """A call raised, which is the set-up's fault or ours. A workload's own failure is a result."""


class RankProcess:
    """The parent's end."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            # It shares no stream with us, so nobody who reads our output waits for one that hangs in the driver.
            self._process = subprocess.Popen(
                [sys.executable, "-c", _MAIN, str(theirs.fileno()), *sys.path],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def fileno(self) -> int:
        return self._connection.fileno()

    def ask(self, method: Callable[..., object], *arguments: object) -> None:
        with contextlib.suppress(OSError):  # `answer` tells that it has died.
            self._connection.send((method.__name__, arguments))

    def answer(self) -> Any:
        """Raises EOFError if the process has died."""
        try:
            answer = self._connection.recv()
        except OSError:
            raise EOFError from None
        if isinstance(answer, RankFailed):
            raise answer
        return answer

    def kill(self) -> None:
        self._process.kill()
        self._connection.close()

    def wait(self, until: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0, until - time.monotonic()))


def serve(descriptor: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # A check that is killed must free the GPUs.
    connection, worker = Connection(descriptor), Worker()
    while True:
        method, arguments = connection.recv()
        try:
            connection.send(getattr(worker, method)(*arguments))
        except Exception as error:
            connection.send(RankFailed(f"{type(error).__name__}: {error}"))
