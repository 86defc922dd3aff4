"""A real `ray start --head` on loopback."""

import contextlib
import os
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

from tests.support.commands import isolated_env, wait_until

RAY = [str(Path(sys.executable).with_name("ray"))]
HAS_TOKENS = Version(metadata.version("ray")) >= Version("2.52")
needs_tokens = pytest.mark.skipif(not HAS_TOKENS, reason="tokens, and so a Ray that orchestrator starts, need Ray 2.52")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def using(env):
    """For calling the library in this process, with the environment that a command would get."""
    return mock.patch.dict(os.environ, env, clear=True)


@contextlib.contextmanager
def running_head(*options, env=None, launcher=()):
    """Yields the environment in which commands find it."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        own, dashboard = isolated_env(home) | (env or {}), free_port()
        options += "--dashboard-port", dashboard, "--num-cpus", 2, "--object-store-memory", 10**8
        for port in ("--port", "--dashboard-agent-listen-port", "--ray-client-server-port"):
            options += port, free_port()
        with open(f"{home}/log", "w") as log:
            argv = [*launcher, *RAY, "start", "--head", "--block", *map(str, options)]
            ray = subprocess.Popen(argv, env=own, stdout=log, stderr=log)
        try:
            wait_until(lambda: Path(home, "ray", "ray_current_cluster").exists() or ray.poll() is not None)
            assert ray.poll() is None, Path(home, "log").read_text()
            yield own | {"RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}"}
        finally:
            for process in [*psutil.Process(ray.pid).children(recursive=True), ray]:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            ray.wait()
