"""The process that holds one node of a Ray on hosts.

It does what `ray start --block` does, without the dashboard, the fixed ports, and the file by which other programs
would take this Ray for the machine's own.
"""

import json
import os
import sys
import traceback
from typing import NoReturn

# Results are small, and Ray's default would be 30% of the host's memory.
_OBJECT_STORE_BYTES = 500 * 2**20


def main() -> NoReturn:
    """Its arguments are a descriptor for Ray's address, and the options as JSON."""
    tell, options = int(sys.argv[1]), json.loads(sys.argv[2])
    os.set_inheritable(tell, False)
    try:
        os.write(tell, f"{_start(**options)}\n".encode())
        sys.stdin.read()  # Until the keeper has gone.
    except Exception:
        traceback.print_exc()
    # The kernel ends Ray's processes with this one.
    os._exit(0)


def _start(folder: str, address: str, head: str | None, labels: dict[str, str]) -> str:
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    # The dashboard's process takes seconds to start, and is the one that asks cloud metadata addresses who hosts it.
    Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]
    params = RayParams(
        node_ip_address=address,
        node_name=address,
        gcs_address=head,
        labels=labels,
        temp_dir=folder,
        object_store_memory=_OBJECT_STORE_BYTES,
        include_dashboard=False,
        include_log_monitor=False,  # type: ignore[arg-type]
        no_monitor=True,
        # Zero lets the kernel pick a free port.
        node_manager_port=0,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
    )
    return str(Node(params, head=head is None, shutdown_at_exit=False, spawn_reaper=True).gcs_address)
