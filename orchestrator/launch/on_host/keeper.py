"""The one process that the launcher starts on a host. All else of ours is its descendant, and ends before it does."""

import contextlib
import fcntl
import json
import os
import queue
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from orchestrator.launch.on_host import inventory, lifeline, messages, pieces, ray_watch
from orchestrator.launch.private_ray import amd_devices, private_env
from orchestrator.rank import supervisor

RECORD, JOURNAL, RAY_LOG = "events.jsonl", "logs/head.jsonl", "logs/head-ray.log"
"""In a run folder. The journal has what the driver on the head has said, and how it ended."""
DRIVER_ID = ".driver"
"""In the head's run folder, and not copied from there: the driver's process id."""

# A launcher whose network has gone closes nothing. It is silent for long only while other hosts install.
_SILENCE_IN_A_RUN, _SILENCE_OTHERWISE = 120, 3600
_DRIVER_EXIT_SECONDS = 30
_CLEAN_UP_SECONDS = 30
_OPEN_FILES = 2**20


class Keeper:
    """The launcher calls its methods by name, one at a time, except `has_ended` and `wind_down`."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._ray_log = scratch / "ray.log"
        self._folder = scratch / "run"
        self._sent: dict[str, int] = {}
        self._env: dict[str, str] = {}
        self._anchor: lifeline.Anchor | None = None
        self._lifeline: threading.Thread | None = None
        self._ray: subprocess.Popen[bytes] | None = None
        self._driver: subprocess.Popen[bytes] | None = None
        self._has_lost_ray = False
        self._needs_launcher = True

    def describe(self) -> inventory.Inventory:
        return inventory.take()

    def listen(self) -> tuple[int, str]:
        self._anchor = lifeline.Anchor()
        return self._anchor.port, self._anchor.greeting

    def try_head(self, addresses: list[str], port: int, greeting: str) -> tuple[dict[str, str], dict[str, str]]:
        return lifeline.try_each(addresses, port, greeting)

    def start_ray(self, token: str, cwd: str, options: dict[str, Any]) -> str:
        """Returns the head's host:port when this node is up."""
        with contextlib.suppress(OSError):  # As under mpirun, a host that lacks the folder stays in the user's home.
            os.chdir(cwd)
        self._env = private_env(self._scratch, token) | (amd_devices(os.environ) if os.path.exists("/dev/kfd") else {})
        reading, writing = os.pipe()
        arguments = [str(writing), json.dumps(options | {"folder": str(self._scratch / "ray")})]
        with open(reading) as announcement:
            self._ray = self._spawn("keeper.zip", "launch.on_host.ray_node", arguments, self._ray_log, [writing])
            os.close(writing)
            watched = self._ray, self._scratch / "ray", self._ray_log
            threading.Thread(target=ray_watch.watch, args=watched, daemon=True).start()
            if address := announcement.readline().strip():
                return address
        raise ChildProcessError(self._ray_log.read_text(errors="replace"))

    def join(self, head: tuple[str, int, str], token: str, cwd: str, options: dict[str, Any]) -> None:
        """Starts a node that lives for as long as the head's keeper does."""
        connection = lifeline.connect(*head)
        self.start_ray(token, cwd, options)
        self._lifeline = threading.Thread(target=lifeline.wait_for_end, args=[connection], daemon=True)
        self._lifeline.start()
        self._needs_launcher = False

    def _spawn(
        self, code: str, module: str, arguments: list[str], log: Path, fds: list[int]
    ) -> subprocess.Popen[bytes]:
        main = f"import sys; sys.path[0] = {str(self._scratch / code)!r}; import orchestrator.{module} as m; m.main()"
        with log.open("ab") as output:
            return subprocess.Popen(
                [sys.executable, "-c", main, *arguments],
                env=self._env,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=fds,
                start_new_session=True,
            )

    def keep_run_as(self, name: str) -> str:
        """Makes a run folder that outlives this process and a reboot, and returns its path."""
        home = Path(os.environ.get("ORCHESTRATOR_HOME") or Path.home() / "orchestrator-runs")
        home.mkdir(parents=True, exist_ok=True)
        self._folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=home.absolute()))
        return str(self._folder)

    def open_run(self, folder: str) -> None:
        self._folder = Path(folder)
        os.stat(self._folder / RECORD)

    def remove_run(self) -> None:
        shutil.rmtree(self._folder)

    def put(self, where: str, batch: list[Any]) -> None:
        """`where` is `run`, `code` for our package, or `work` for the user's working folder."""
        for piece in batch:
            pieces.write(self._folder if where == "run" else self._scratch / where, pieces.Piece(*piece))

    def drive(self, job: dict[str, Any], env: dict[str, str], now: float) -> None:
        """Starts the driver. The job has secrets, so it goes by standard input."""
        assert self._anchor
        self._anchor.stop_listening()
        self._env |= env
        (self._folder / "logs").mkdir(exist_ok=True)
        (self._scratch / "work").mkdir(exist_ok=True)
        here = {"folder": str(self._folder), "work": str(self._scratch / "work"), "offset": now - time.monotonic()}
        self._driver = self._spawn("code", "cli.on_host", [], self._folder / "logs/driver.log", [])
        assert self._driver.stdin
        with contextlib.suppress(BrokenPipeError), self._driver.stdin as pipe:  # Its log says why it has ended.
            pipe.write(json.dumps(job | here).encode())

    def follow(self, sizes: dict[str, int]) -> None:
        """Tells `poll` how much of each of the run's files the launcher has."""
        self._sent = sizes

    def poll(self) -> tuple[bool, list[pieces.Piece]]:
        """Whether the driver still runs, and the next of what it has written. After a full batch there is more."""
        is_running = self._driver.poll() is None if self._driver else _is_locked(self._folder / RECORD)
        self._notice_loss_of_ray()
        sizes = pieces.sizes_in(self._folder)
        grown = [name for name, size in sizes.items() if size > self._sent.get(name, -1) and name != DRIVER_ID]
        batch = next(pieces.batches(pieces.read(self._folder, grown, self._sent)), [])
        self._sent |= {piece.name: piece.offset + piece.size for piece in batch}
        return is_running, batch

    def interrupt(self) -> None:
        if self._driver:
            self._driver.terminate()
        elif _is_locked(self._folder / RECORD):  # So the id is still the driver's.
            os.kill(int((self._folder / DRIVER_ID).read_text()), signal.SIGTERM)

    def detach(self) -> None:
        self._needs_launcher = False

    def _notice_loss_of_ray(self) -> None:
        if self._driver and self._ray and self._ray.poll() is not None and not self._has_lost_ray:
            with contextlib.suppress(OSError):  # A full disk may be why Ray has ended.
                shutil.copyfile(self._ray_log, self._folder / RAY_LOG)
            self._has_lost_ray = True
            self.interrupt()

    def has_ended(self, is_launcher_gone: bool, silent_for: float) -> bool:
        """Whether this host's part in the run is over."""
        self._notice_loss_of_ray()
        if self._needs_launcher:
            return is_launcher_gone or silent_for > (_SILENCE_IN_A_RUN if self._driver else _SILENCE_OTHERWISE)
        if self._lifeline and self._ray:
            return not self._lifeline.is_alive() or self._ray.poll() is not None
        return not self._driver or self._driver.poll() is not None

    def wind_down(self) -> None:
        """Lets the driver end its ranks and its record first."""
        if self._driver:
            self.interrupt()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._driver.wait(_DRIVER_EXIT_SECONDS)


def _raise_limit(kind: int, wanted: int) -> None:
    """Sets the limit to `wanted` or, for a user who may not go so high, as high as they may."""
    hard = resource.getrlimit(kind)[1]
    try:
        resource.setrlimit(kind, (wanted, wanted))
    except (OSError, ValueError):
        resource.setrlimit(kind, (hard, hard))


def _is_locked(record: Path) -> bool:
    with record.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


class _Server:
    """Reads the launcher's calls and answers them, each in a thread, so that neither delays the end."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._calls: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self.is_told_to_stop = self.is_launcher_gone = False
        self.heard_at = time.monotonic()
        for work in (self._read, self._answer):
            threading.Thread(target=work, daemon=True).start()

    def stop(self, *_: object) -> None:
        self.is_told_to_stop = True

    def _read(self) -> None:
        with contextlib.suppress(OSError):
            for call in filter(None, map(messages.decode, sys.stdin.buffer)):
                self.heard_at = time.monotonic()
                if call["method"] == "stop":
                    self.stop()
                else:
                    self._calls.put(call)
        self.is_launcher_gone = True

    def _answer(self) -> None:
        while True:
            call = self._calls.get()
            method: Callable[..., Any] = getattr(self._keeper, call["method"])
            try:
                reply = {"result": method(*call["arguments"])}
            except Exception as error:
                reply = {"error": str(error) or type(error).__name__}
            with contextlib.suppress(OSError):  # The launcher has gone, which `_read` sees too.
                sys.stdout.buffer.write(messages.encode(reply | {"number": call["number"]}))
                sys.stdout.buffer.flush()


def main(scratch: str) -> NoReturn:
    def leave(*_: object) -> NoReturn:
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)

    _raise_limit(resource.RLIMIT_NOFILE, _OPEN_FILES)
    _raise_limit(resource.RLIMIT_MEMLOCK, resource.RLIM_INFINITY)
    supervisor.adopt_orphans()
    keeper = Keeper(Path(scratch))
    server = _Server(keeper)
    signal.signal(signal.SIGHUP, lambda *_: None)
    signal.signal(signal.SIGTERM, server.stop)
    signal.signal(signal.SIGINT, server.stop)
    try:
        while not server.is_told_to_stop:
            if keeper.has_ended(server.is_launcher_gone, time.monotonic() - server.heard_at):
                break
            with contextlib.suppress(ChildProcessError):
                os.waitpid(-1, os.WNOHANG)  # An adopted orphan that has ended.
            time.sleep(0.1)
        keeper.wind_down()
    finally:
        # A process that hangs in a GPU's driver cannot be waited for.
        signal.signal(signal.SIGALRM, leave)
        signal.alarm(_CLEAN_UP_SECONDS)
        supervisor.end_descendants()
        leave()
