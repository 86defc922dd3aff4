"""Calls a function in a child process, which can be left behind. A thread that hangs in a driver blocks our exit."""

import contextlib
import math
import os
import pickle
import select
import signal
import time
from collections.abc import Callable
from typing import Generic, NoReturn, TypeVar

T = TypeVar("T")
_SECONDS_TO_EXIT = 0.2


class NoAnswer(Exception):
    """The call hung, crashed or raised. The message says which, as in "gave no answer in 20 s"."""


class Forked(Generic[T]):
    """A call that begins at once, and has `patience` seconds to return."""

    def __init__(self, call: Callable[[], T], patience: float) -> None:
        self._patience = patience
        self._is_closed = False
        self._deadline = time.monotonic() + patience
        self._pipe, writer = os.pipe()
        self._pid = os.fork()
        if not self._pid:
            _answer(call, writer, patience)
        os.close(writer)

    def result(self) -> T:
        try:
            data = self._read()
        finally:
            self.close()
        try:
            outcome: T | NoAnswer = pickle.loads(data)
        except (EOFError, pickle.UnpicklingError):
            raise NoAnswer("crashed") from None
        if isinstance(outcome, NoAnswer):
            raise outcome
        return outcome

    def _read(self) -> bytes:
        data, waiting = b"", select.poll()
        waiting.register(self._pipe, select.POLLIN)
        while waiting.poll(1000 * max(0, self._deadline - time.monotonic())):
            if not (chunk := os.read(self._pipe, 2**16)):
                return data
            data += chunk
        raise NoAnswer(f"gave no answer in {self._patience:.0f} s")

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        os.close(self._pipe)
        # Where our own parent ignores SIGCHLD, so do we, and the kernel has already reaped the child.
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._pid, signal.SIGKILL)
            given_up = time.monotonic() + _SECONDS_TO_EXIT
            while not os.waitpid(self._pid, os.WNOHANG)[0] and time.monotonic() < given_up:
                time.sleep(0.001)


def _answer(call: Callable[[], object], writer: int, patience: float) -> NoReturn:
    try:
        # Whoever reads our parent's output must not have to wait for this process.
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(nowhere, stream)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(math.ceil(patience) + 5)  # In case the parent is killed first.
        try:
            outcome = call()
        except Exception as error:
            outcome = NoAnswer(f"raised {error!r}")
        with open(writer, "wb") as pipe:
            pickle.dump(outcome, pipe)
    finally:
        os._exit(0)
