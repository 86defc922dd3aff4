"""A real `ray start --head` on loopback."""

import contextlib
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from unittest import mock

import psutil
import pytest
from packaging.version import Version

from orchestrator.executor.probes import connect_error
from tests.support.commands import isolated_env, wait_until

RAY = [str(Path(sys.executable).with_name("ray"))]
HAS_TOKENS = Version(metadata.version("ray")) >= Version("2.52")
needs_tokens = pytest.mark.skipif(not HAS_TOKENS, reason="tokens, and so a Ray that orchestrator starts, need Ray 2.52")

# These only spend processor time: our drivers use no worker without their runtime environment, and get no logs.
NO_IDLE_WORKERS = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
WITHOUT_LOG_MONITOR = ("--include-log-monitor", "false")
# Below the ports that the kernel hands out by itself, and above those of Ray's workers.
_QUIET_PORTS = range(20000, 32768)
_given_out = set()


def free_port():
    """A port that stays free. Ray would take one that the kernel picks for a socket of its own, now and then."""
    while True:
        port = secrets.choice(_QUIET_PORTS)
        if port not in _given_out:
            with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
                _given_out.add(port)
                return port


def using(env):
    """For calling the library in this process, with the environment that a command would get."""
    return mock.patch.dict(os.environ, env, clear=True)


@contextlib.contextmanager
def running_head(*options, env=None, launcher=()):
    """Yields the environment in which commands find it."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        own, dashboard, agent = isolated_env(home) | NO_IDLE_WORKERS | (env or {}), free_port(), free_port()
        options += "--dashboard-port", dashboard, "--num-cpus", 2, "--object-store-memory", 10**8
        options += "--port", free_port(), "--ray-client-server-port", free_port()
        options += "--dashboard-agent-listen-port", agent, *WITHOUT_LOG_MONITOR
        with open(f"{home}/log", "w") as log:
            argv = [*launcher, *RAY, "start", "--head", "--block", *map(str, options)]
            ray = subprocess.Popen(argv, env=own, stdout=log, stderr=log)
        try:
            wait_until(lambda: Path(home, "ray", "ray_current_cluster").exists() or ray.poll() is not None)
            assert ray.poll() is None, Path(home, "log").read_text()
            # The dashboard refuses a job with "No available agent" until this one listens.
            wait_until(lambda: connect_error(f"127.0.0.1:{agent}") is None)
            yield own | {"RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}"}
        finally:
            for process in [*psutil.Process(ray.pid).children(recursive=True), ray]:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            ray.wait()
