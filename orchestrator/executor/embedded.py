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
from collections.abc import Callable, Iterator
from pathlib import Path

from orchestrator.executor.target import embedded_nodes
from orchestrator.model.fleet import VISIBLE_DEVICES
from orchestrator.util.errors import CannotRun

ORDER_LABEL = "orchestrator-order"
REAL_HOME = "ORCHESTRATOR_REAL_HOME"
_OBJECT_STORE_BYTES = 200 * 2**20


@contextlib.contextmanager
def embedded_ray(nodes: int) -> Iterator[Callable[[], str]]:
    """Starts it, and yields a function that waits for its address. Call this before importing Ray."""
    # Not $TMPDIR: Ray's socket paths must stay under 108 bytes.
    scratch = Path(tempfile.mkdtemp(prefix="orch-", dir="/tmp"))
    (scratch / "token").write_text(secrets.token_hex(32))
    # Without this file in its home folder, a head asks the cloud metadata addresses who hosts it.
    (scratch / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    for name in ("RAY_ADDRESS", "RAY_AUTH_TOKEN", "RAY_JOB_CONFIG_JSON_ENV_VAR"):
        os.environ.pop(name, None)
    os.environ.update(
        # Else Ray finds its address by opening a socket towards a public DNS server, and listens there.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        # With statistics off, a head still sends one report to say so.
        RAY_USAGE_STATS_REPORT_URL="nowhere:",
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN_PATH=str(scratch / "token"),
        RAY_TMPDIR=str(scratch),
    )
    env = os.environ | {
        "HOME": str(scratch),
        REAL_HOME: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),
        # Idle workers would only compete with ours for the cores at start-up.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        # At Ray's usual 15, any other busy process would take nearly all of a rank's core.
        "RAY_worker_niceness": "0",
    }
    told, tell = os.pipe()
    start = f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); import {__name__} as m; m.serve()"
    argv = [sys.executable, "-c", start, str(nodes), str(tell)]
    # Its own session, so that Ctrl-C reaches the driver alone and the driver can still write a report.
    host = subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, pass_fds=[tell], start_new_session=True)
    os.close(tell)
    with host, open(told) as answer:

        def address() -> str:
            if line := answer.readline().strip():
                return line
            raise CannotRun("the embedded Ray did not start; logs/driver.log in the run folder says why.")

        yield address


def serve() -> None:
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
        sys.stdin.read()
    except Exception:
        traceback.print_exc()
    finally:
        end_tree(os.getpid(), spare_root=True)
        shutil.rmtree(os.environ["HOME"], ignore_errors=True)
        os._exit(0)
