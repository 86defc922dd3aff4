"""The launcher's end of one host's keeper: the `ssh` or `srun` process, and calls over its standard streams."""

import base64
import contextlib
import io
import itertools
import os
import queue
import signal
import subprocess
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

from orchestrator.launch.connection import PACKAGE
from orchestrator.launch.hosts.transport import Transport, python_variables
from orchestrator.launch.on_host import messages
from orchestrator.launch.on_host.keeper import Keeper

Arguments = ParamSpec("Arguments")

_KEEPERS_FILES = (
    "__init__.py",
    "launch/__init__.py",
    "launch/private_ray.py",
    "launch/on_host/*.py",
    "rank/__init__.py",
    "rank/supervisor.py",
)
_REACHED = "orchestrator-has-logged-in"
# Any Python 3 can run this. Not $TMPDIR: the paths of Ray's sockets must stay under 108 bytes.
_BOOTSTRAP = """
import base64, platform, tempfile
if sys.version_info < (3, 10):
    sys.exit("it is Python %s, and 3.10 or later is needed" % platform.python_version())
scratch = tempfile.mkdtemp(prefix="orch-", dir="/tmp")
sys.path[0] = scratch + "/keeper.zip"
with open(sys.path[0], "wb") as file:
    file.write(base64.b64decode({archive!r}))
from orchestrator.launch.on_host import keeper
keeper.main(scratch)
"""
_STOP_SECONDS = 40
_UNANSWERED_STOP_SECONDS = 2


class HostError(Exception):
    """A call failed on the host."""


class Disconnected(HostError):
    """The host did not answer. The message is what ssh, srun or the host's shell said last."""


@cache
def _first_line() -> bytes:
    """Python that unpacks the keeper and runs it."""
    archive, package = io.BytesIO(), Path(PACKAGE)
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as packed:
        for path in itertools.chain.from_iterable(map(package.glob, _KEEPERS_FILES)):
            packed.write(path, "orchestrator" / path.relative_to(package))
    return f"exec({_BOOTSTRAP.format(archive=base64.b64encode(archive.getvalue()))!r})\n".encode()


def _script(python: str) -> str:
    # Without the current folder on its path, where a file of the user's could stand in for one of Python's.
    program = "import sys; sys.path[0] = sys.executable; exec(sys.stdin.buffer.readline())"
    choose = '[ -x "$own/bin/python" ] && base="$own/bin/python"'
    return f'echo; echo {_REACHED}; {python_variables(python)}; {choose}; exec "$base" -c "{program}"'


class Channel:
    """One host's keeper. Threads do the reading and writing, so that a silent host blocks nobody."""

    def __init__(self, transport: Transport, host: str) -> None:
        self.host = host
        self.is_reached = False
        """The host has run our script, whatever came of it."""
        self.has_answered = False
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] | None = {}
        self._lock = threading.Lock()
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        # Its own session, so that Ctrl-C reaches only the launcher, which then ends the run in order.
        self._process = subprocess.Popen(
            transport.argv(host, _script(transport.way_in.python)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,
        )
        self._outbox.put(_first_line())
        for work in (self._read, self._write):
            threading.Thread(target=work, daemon=True, name=f"host {host}").start()

    def ask(
        self,
        method: Callable[Concatenate[Keeper, Arguments], object],
        *arguments: Arguments.args,
        **_: Arguments.kwargs,
    ) -> Future[Any]:
        """Calls a method of the keeper, whose arguments and result travel as JSON. The future may raise HostError."""
        number, future = next(self._numbers), Future[Any]()
        with self._lock:
            if self._waiting is None:
                future.set_exception(Disconnected(self.said))
                return future
            self._waiting[number] = future
        self._outbox.put(messages.encode({"number": number, "method": method.__name__, "arguments": arguments}))
        return future

    @property
    def said(self) -> str:
        """What has been written to standard error."""
        descriptor = self._errors.fileno()
        return os.pread(descriptor, 4096, max(0, os.fstat(descriptor).st_size - 4096)).decode(errors="replace")

    def _write(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:
            while (line := self._outbox.get()) is not None:
                pipe.write(line)
                pipe.flush()

    def _read(self) -> None:
        assert self._process.stdout
        try:
            with self._process.stdout as pipe:
                for line in pipe:
                    self._take(line)
        finally:
            self._process.wait()
            with self._lock:
                waiting, self._waiting = self._waiting or {}, None
            for future in waiting.values():
                future.set_exception(Disconnected(self.said or f"it ended with status {self._process.returncode}"))

    def _take(self, line: bytes) -> None:
        self.is_reached |= line.strip() == _REACHED.encode()
        if (reply := messages.decode(line)) and self._waiting:
            self.has_answered = True
            future = self._waiting.pop(reply["number"])
            if "error" in reply:
                future.set_exception(HostError(reply["error"]))
            else:
                future.set_result(reply["result"])

    def stop(self) -> None:
        """Tells the keeper to end all that it has started, and does not wait."""
        self._outbox.put(messages.encode({"method": "stop"}))
        self._outbox.put(None)

    def wait_until(self, deadline: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0, deadline - time.monotonic()))

    def hang_up(self) -> None:
        """Ends ssh or srun, with any ProxyCommand. What has joined a run goes on."""
        self._outbox.put(None)
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self._process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._process.pid, number)
                self.wait_until(time.monotonic() + _UNANSWERED_STOP_SECONDS)


def stop_all(channels: Collection[Channel], silent: Collection[str] = ()) -> None:
    """Stops the keepers, and waits until they have ended. Those that have gone silent get only a moment."""
    now = time.monotonic()
    for channel in channels:
        channel.stop()
    for channel in channels:
        if channel.has_answered:
            channel.wait_until(now + (_UNANSWERED_STOP_SECONDS if channel.host in silent else _STOP_SECONDS))
        channel.hang_up()
