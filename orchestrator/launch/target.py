"""Chooses which Ray to use, and checks that it can be reached. It does not import Ray."""

import os
import re
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from orchestrator.executor.probes import connect_error
from orchestrator.executor.selection import default_cpu_ranks
from orchestrator.hardware.visible import visible_gpus
from orchestrator.model.cluster import Cluster
from orchestrator.model.way_in import WayIn
from orchestrator.util import hosts
from orchestrator.util.errors import bad_input
from orchestrator.util.text import plural

_MOST_LOCAL_NODES = 64
_FIRST_WITH_TOKENS = (2, 52)


@dataclass(frozen=True)
class Target:
    """A running Ray, or an embedded one that is yet to be started."""

    description: str
    address: str | None = None
    """None for an embedded Ray."""
    local_nodes: int | None = None
    is_a_last_resort: bool = False
    """It is embedded only because no other Ray was named or found."""
    way_in: WayIn | None = None
    """Set where a launcher has started this Ray for the run. `unreached` then says why hosts are not in it."""
    unreached: Mapping[str, str] = field(default_factory=dict)

    def shape(self, cluster: Cluster) -> tuple[int | None, int | None]:
        """Nodes and ranks on each, where they are known before Ray starts."""
        if not self.local_nodes:
            return None, None
        cpus, gpus = embedded_nodes(self.local_nodes)[0]
        return self.local_nodes, len(gpus) if gpus and cluster.device != "cpu" else default_cpu_ranks(cpus)


def embedded_nodes(count: int) -> list[tuple[int, list[str]]]:
    """Each node's CPUs and GPUs. Nodes share cores where there are too few, but never a GPU."""
    cores = len(os.sched_getaffinity(0))
    gpus = visible_gpus()
    each = len(gpus) // count
    if gpus and len(gpus) % count:
        remedy = "Use a divisor, or test on CPUs with an empty CUDA_VISIBLE_DEVICES."
        raise bad_input(f"--local-nodes: {plural(len(gpus), 'GPU')} cannot be shared by {count} nodes", remedy)
    return [(max(min(2, cores), cores // count), gpus[n * each : (n + 1) * each]) for n in range(count)]


def choose(address: str | None, local_nodes: int | None) -> Target:
    """The Ray at --address, else at RAY_ADDRESS, else the one last started here, else an embedded one."""
    if local_nodes is not None and (type(local_nodes) is not int or not 1 <= local_nodes <= _MOST_LOCAL_NODES):
        raise bad_input(f"--local-nodes: cannot start {local_nodes!r} nodes", f"Give 1 to {_MOST_LOCAL_NODES}.")
    if local_nodes:
        return Target(f"an embedded Ray of {plural(local_nodes, 'node')}", local_nodes=local_nodes)
    given, origin = (address, "--address") if address else (os.environ.get("RAY_ADDRESS"), "RAY_ADDRESS")
    if given and given != "auto":
        return Target(f"the Ray at {given} ({origin})", given)
    running = _last_started()
    if running and connect_error(running) is None:
        return Target(f"the Ray running on this machine at {running}", running)
    if given:
        raise bad_input(f"{origin} is auto, but no Ray is running here", "Start one with `ray start --head`.")
    stale = f" (the one last started here, at {running}, does not answer)" if running else ""
    return Target(f"an embedded Ray{stale}", local_nodes=1, is_a_last_resort=True)


def check_has_nodes(target: Target, named: Sequence[str] | None) -> None:
    """Refuses to test this machine in the place of the nodes that were named."""
    if target.is_a_last_resort and named and set(named) - {hosts.as_listed(socket.gethostname(), named), "127.0.0.1"}:
        raise bad_input(
            f"no Ray is running here, so only this machine can be reached, and not {hosts.fold(named)}",
            "Let --hosts or --slurm start Ray on the nodes, or name a running one with --address.",
        )


def check_ray_has_tokens() -> None:
    """Refuses a Ray without tokens, on which every user of its machines could run code in our user's name."""
    version = metadata.version("ray")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _FIRST_WITH_TOKENS:
        raise bad_input(
            f"Ray {version} has no token authentication, and orchestrator starts no Ray without it",
            "Upgrade with `pip install 'ray[default]>=2.52'`, or start Ray yourself and name it with --address.",
        )


def check_usable(target: Target) -> None:
    if not target.address:
        check_ray_has_tokens()
        return
    if "://" in target.address:
        remedy = "Give the head's host:port, usually port 6379; `orchestrator submit` takes the dashboard's URL."
        raise bad_input(f"cannot run on {target.description}", remedy)
    if reason := connect_error(target.address):
        raise bad_input(f"cannot reach {target.description}: {reason}", "Check the address, and that Ray is up there.")


def _last_started() -> str | None:
    temporary = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
    try:
        return Path(temporary, "ray", "ray_current_cluster").read_text().strip() or None
    except OSError:
        return None
