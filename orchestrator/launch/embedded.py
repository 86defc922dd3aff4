"""A private Ray on loopback, in a process of its own that takes it down when the driver is gone."""

import contextlib
import os
import secrets
import shutil
import site
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from orchestrator.executor.naming import ORDER_LABEL
from orchestrator.executor.settings import REAL_HOME
from orchestrator.launch.private_ray import private_env
from orchestrator.launch.target import embedded_nodes
from orchestrator.model.fleet import VISIBLE_DEVICES
from orchestrator.util.errors import CannotRun

_OBJECT_STORE_BYTES = 200 * 2**20


@dataclass(frozen=True)
class EmbeddedRay:
    """A Ray that is starting."""

    env: dict[str, str]
    """The environment that a process needs, before it imports Ray, to connect to this one."""
    _announcement: IO[str]
    _log: Path

    def wait_for_address(self) -> str:
        """Returns the head's host:port when all nodes are up. Call it once."""
        if line := self._announcement.readline().strip():
            return line
        raise CannotRun(f"the embedded Ray did not start; {self._log} says why")


@contextlib.contextmanager
def embedded_ray(nodes: int, log: Path) -> Iterator[EmbeddedRay]:
    """Starts a Ray of so many nodes without waiting for it, and ends it afterwards. Its output is appended to `log`."""
    with log.open("a") as output:
        scratch = _make_scratch()
        env = private_env(scratch, secrets.token_hex(32))
        reading, writing = os.pipe()
        main = f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); import {__name__} as m; m.serve()"
        # Its own session, so that Ctrl-C reaches the driver alone and the driver can still write a report.
        host = subprocess.Popen(
            [sys.executable, "-c", main, str(nodes), str(writing)],
            env=env | _own_home(scratch),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[writing],
            start_new_session=True,
        )
    os.close(writing)
    with open(reading) as announcement:
        try:
            yield EmbeddedRay(env, announcement, log)
        finally:
            host.communicate(b"\n")  # Closing the pipe is not enough where the caller has forked.


def _make_scratch() -> Path:
    # Not $TMPDIR: Ray's socket paths must stay under 108 bytes.
    scratch = Path(tempfile.mkdtemp(prefix="orch-", dir="/tmp"))
    # Without this file in its home folder, a head asks the cloud metadata addresses who hosts it.
    (scratch / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return scratch


def _own_home(scratch: Path) -> dict[str, str]:
    return {"HOME": str(scratch), REAL_HOME: str(Path.home()), "PYTHONUSERBASE": site.getuserbase()}


def serve() -> None:
    """The entry point of the process that holds the Ray. A line on stdin, or its end, takes the Ray down."""
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # Only after Ray: on a head that has nothing else, psutil is the copy that Ray brings.
    from orchestrator.executor.reaping import end_tree

    count, tell = map(int, sys.argv[1:])
    os.set_inheritable(tell, False)
    # Nothing here needs the dashboard's process, which takes seconds to start, and is the one that reaches out.
    Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]
    try:
        cluster = Cluster(shutdown_at_exit=False)
        for index, (cpus, gpus) in enumerate(embedded_nodes(count)):
            if gpus:
                os.environ.update(dict.fromkeys(VISIBLE_DEVICES, ",".join(gpus)))
            cluster.add_node(
                wait=False,
                num_cpus=cpus,
                num_gpus=len(gpus),
                labels={ORDER_LABEL: f"{index:04}"},
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                include_log_monitor=False,
                no_monitor=True,
                dashboard_agent_listen_port=0,
            )
        cluster.wait_for_nodes()
        os.write(tell, f"{cluster.address}\n".encode())
        sys.stdin.readline()
    except Exception:
        traceback.print_exc()
    finally:
        end_tree(os.getpid(), spare_root=True)
        shutil.rmtree(os.environ["HOME"], ignore_errors=True)
        os._exit(0)
