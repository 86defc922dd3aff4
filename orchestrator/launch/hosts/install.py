"""`--install`: runs `install.sh` on the hosts that need it, all at once."""

import contextlib
import os
import platform
import shlex
import signal
import subprocess
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from orchestrator.launch.hosts import software
from orchestrator.launch.hosts.logins import Setback, last_words
from orchestrator.launch.hosts.transport import Transport, python_variables
from orchestrator.launch.on_host.inventory import Inventory
from orchestrator.util import text

_HAS_NO_UV = 99
_SECONDS = 1800
_AT_ONCE = 64
_LOGINS_A_SECOND = 5  # A jump host drops connections that come all at once.


def install(
    transport: Transport, hosts: Mapping[str, Inventory | None], standard: software.Standard
) -> dict[str, Setback]:
    """Returns the hosts on which it failed. A host without an inventory has no Python that can be used."""
    installer = _Installer(transport)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        try:
            setbacks = pool.map(lambda name: installer.run(name, hosts[name], standard), hosts)
            return {name: setback for name, setback in zip(hosts, setbacks, strict=True) if setback}
        finally:
            installer.abandon()


class _Installer:
    """Keeps its processes, so that an interrupt can end them."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._variables = python_variables(transport.way_in.python)
        self._running: set[subprocess.Popen[bytes]] = set()
        self._turn = threading.Lock()
        self._is_abandoned = threading.Event()

    def run(self, name: str, host: Inventory | None, standard: software.Standard) -> Setback | None:
        python = standard.python if software.has_other_python(host, standard) else "keep"
        arguments = shlex.join([python, *software.requirements(host, standard)])
        command = f"{self._variables}; export base own; exec sh -s -- {arguments}"
        script = Path(__file__).with_name("install.sh").read_bytes()
        status, output = self._on(name, command, script, keep_open=True)
        if status == _HAS_NO_UV and f"{platform.system()} {platform.machine()}" in output.splitlines():
            status, output = self._send_uv(name)
            if not status:
                status, output = self._on(name, command, script, keep_open=True)
        if status == _HAS_NO_UV:
            return Setback("--install found no uv on it, and pip could not install one", "Install uv there.")
        remedy = "Check that uv reaches a package index from there, or install the packages yourself."
        return Setback(f"--install failed: {last_words(output, 4)}", remedy) if status else None

    def _send_uv(self, name: str) -> tuple[int, str]:
        from uv import find_uv_bin

        copy = 'mkdir -p "$own-uv/bin" && cd "$own-uv/bin" && cat >part && chmod +x part && ./part -V && mv part uv'
        return self._on(name, f"{self._variables}; {copy}", Path(find_uv_bin()).read_bytes())

    def _on(self, name: str, command: str, given: bytes, keep_open: bool = False) -> tuple[int, str]:
        """Runs a command with `given` as its input. Returns its status and its output."""
        with self._turn:
            if self._is_abandoned.wait(1 / _LOGINS_A_SECOND):
                return 1, "interrupted"
            process = subprocess.Popen(
                self._transport.argv(name, command),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            self._running.add(process)
        assert process.stdin
        held = [os.dup(process.stdin.fileno())] if keep_open else []
        try:
            output, _ = process.communicate(given, _SECONDS)
        except subprocess.TimeoutExpired:
            _end(process)
            return 1, f"it took over {text.duration(_SECONDS)}"
        finally:
            for descriptor in held:
                os.close(descriptor)
        return process.returncode, output.decode(errors="replace")

    def abandon(self) -> None:
        self._is_abandoned.set()
        with self._turn:
            for process in self._running:
                _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
