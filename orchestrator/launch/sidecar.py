"""A child process that makes calls to Ray on the driver's behalf.

Ray takes over the process that uses it. It allows one connection, reads its settings on import, installs signal
handlers, writes to the standard streams, and ends the process when its head dies. So the driver never imports it.
"""

import contextlib
import itertools
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, NoReturn

from orchestrator.util.errors import CannotRun, InputError

_CLOSE_SECONDS = 10
# The child gets the parent's import path before it imports anything else.
_MAIN = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as sidecar; sidecar.serve(int(sys.argv[1]))"


class _Request(NamedTuple):
    """A call of a function, or by name of a method of the object that the child keeps."""

    number: int | None
    """None if nobody waits for the result."""
    function: Callable[..., Any] | str
    arguments: tuple[Any, ...]
    callback: bool = False
    """The call gets one more argument: a function whose values are sent to the parent."""
    keep: bool = False
    """The child keeps the result, and at its end calls the result's `close`, if it has one."""


class _Reply(NamedTuple):
    """What the child sends back for a request."""

    number: int | None
    kind: Literal["callback", "result", "error"]
    value: Any


class NoReply(Exception):
    """A call took longer than its timeout."""


class Sidecar:
    """The parent's end. The child runs one call at a time, and ends when this is closed or the parent dies."""

    def __init__(self, log: Path, env: Mapping[str, str]) -> None:
        """The child's output is appended to `log`."""
        self._log = log
        self.has_crashed = False
        self._numbers = itertools.count()
        self._replies: queue.SimpleQueue[_Reply | None] = queue.SimpleQueue()
        with log.open("a") as output:
            reading, writing = os.pipe()
            # Its own session, so that Ctrl-C reaches only the parent.
            self._process = subprocess.Popen(
                [sys.executable, "-c", _MAIN, str(writing), *map(str, sys.path)],
                env=env,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[writing],
                start_new_session=True,
            )
        os.close(writing)
        assert self._process.stdin
        self._requests = self._process.stdin
        # In a thread, so that a KeyboardInterrupt never leaves half of a reply in the pipe.
        threading.Thread(target=self._read_replies, args=[reading], daemon=True, name="sidecar").start()

    def _read_replies(self, descriptor: int) -> None:
        try:
            with open(descriptor, "rb") as pipe:
                _read_into(self._replies, pipe)
        finally:
            self._replies.put(None)

    def call(
        self,
        function: Callable[..., Any] | str,
        *arguments: Any,
        callback: Callable[[Any], None] | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Runs a module's function in the child, or the kept object's method of this name. Returns its result."""
        request = _Request(next(self._numbers), function, arguments, callback=callback is not None)
        return self._complete(request, callback, timeout)

    def create(self, factory: Callable[..., Any], *arguments: Any) -> None:
        """Makes the object whose methods `call` and `send` name."""
        self._complete(_Request(next(self._numbers), factory, arguments, keep=True), None, None)

    def send(self, method: str, *arguments: Any) -> None:
        """Calls a method without waiting. If it raises, the next `call` does."""
        self._write(_Request(None, method, arguments))

    def _write(self, request: _Request | None) -> None:
        with contextlib.suppress(BrokenPipeError):  # The child has died, which `_complete` reports.
            self._requests.write(pickle.dumps(request))
            self._requests.flush()

    def _complete(self, request: _Request, callback: Callable[[Any], None] | None, timeout: float | None) -> Any:
        self._write(request)
        while True:
            reply = self._next_reply(timeout)
            if reply.number not in (request.number, None):
                continue  # It answers a call that was interrupted.
            if reply.kind == "error":
                raise reply.value
            if reply.kind == "result":
                return reply.value
            assert callback
            callback(reply.value)

    def _next_reply(self, timeout: float | None) -> _Reply:
        try:
            reply = self._replies.get(timeout=timeout)
        except queue.Empty:
            raise NoReply from None
        if reply is None:
            self._replies.put(None)
            self._wait_for_exit()
            self.has_crashed = True
            status = self._process.returncode
            raise CannotRun(f"the process that talks to Ray ended with status {status}. Its output is in {self._log}")
        return reply

    def close(self) -> None:
        """Ends the child, also in the middle of a call."""
        if self._requests.closed:
            return
        self._write(None)
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()
        self._wait_for_exit()

    def _wait_for_exit(self) -> None:
        try:
            self._process.wait(_CLOSE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def _read_into(messages: queue.SimpleQueue[Any], pipe: IO[bytes]) -> None:
    """Returns when the other end sends None, closes the pipe, or dies in the middle of a message."""
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while (message := pickle.load(pipe)) is not None:
            messages.put(message)


class _Server:
    """The child's end."""

    def __init__(self, replies: IO[bytes]) -> None:
        self._replies = replies
        self._lock = threading.Lock()
        self._kept: Any = None

    def run(self, request: _Request) -> None:
        number, function = request.number, request.function
        try:
            call = getattr(self._kept, function) if isinstance(function, str) else function
            callbacks = [partial(self._reply, number, "callback")] if request.callback else []
            result = call(*request.arguments, *callbacks)
        except Exception as error:
            self._reply(number, "error", _portable(error))
            return
        if request.keep:
            self._kept, result = result, None
            _ignore_signals()  # Connecting to Ray has installed Ray's handlers.
        if number is not None:
            self._reply(number, "result", result)

    def _reply(self, number: int | None, kind: Literal["callback", "result", "error"], value: Any) -> None:
        message = pickle.dumps(_Reply(number, kind, value))
        # A broken pipe means that the parent has died, and `end_after` is then closing down.
        with self._lock, contextlib.suppress(BrokenPipeError):
            self._replies.write(message)
            self._replies.flush()

    def end_after(self, read_requests: Callable[[], None]) -> NoReturn:
        try:
            read_requests()
            if hasattr(self._kept, "close"):
                self._kept.close()
        except Exception:
            traceback.print_exc()
        finally:
            # A call to Ray cannot be cancelled, and Ray's own shutdown would wait for a head that may be dead.
            os._exit(0)


def _portable(error: Exception) -> Exception:
    """An error that the parent can unpickle without importing Ray."""
    is_plain_os_error = isinstance(error, OSError) and type(error).__module__ == "builtins"
    if is_plain_os_error or isinstance(error, InputError | CannotRun):
        return error
    return RuntimeError("".join(["in the process that talks to Ray:\n", *traceback.format_exception(error)]))


def _ignore_signals() -> None:
    """`ray job stop` and Slurm signal every process of a job. The parent ends the run, and then closes this process."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)


def serve(descriptor: int) -> NoReturn:
    """The child's entry point. Requests come on stdin, and replies go to `descriptor`."""
    _ignore_signals()
    os.set_inheritable(descriptor, False)
    requests: queue.SimpleQueue[_Request] = queue.SimpleQueue()
    with open(descriptor, "wb") as replies:
        server = _Server(replies)
        read_requests = partial(_read_into, requests, sys.stdin.buffer)
        threading.Thread(target=server.end_after, args=[read_requests], daemon=True).start()
        while True:
            server.run(requests.get())
