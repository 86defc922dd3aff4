"""Runs a user's command in bounded memory."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from orchestrator.hardware.numa import allowed_cpus
from orchestrator.model.fleet import VISIBLE_DEVICES
from orchestrator.rank.assignment import Assignment
from orchestrator.util.errors import CommandFailed, SetupError

_CHUNK = 2**16
# Enough to get past torchrun's summary. What a program printed long before it ended does not explain its ending.
_LAST_LINES = 60


@contextlib.contextmanager
def on_all_cpus() -> Iterator[None]:
    """Unpins the rank from its GPU's CPUs, so that a child process may use all that Ray was given."""
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, allowed_cpus())
    try:
        yield
    finally:
        os.sched_setaffinity(0, own)


def environment(assignment: Assignment, for_the_node: bool) -> dict[str, str]:
    """Returns a command's environment, with torchrun's variables. `for_the_node` makes it the node's only rank."""
    env = dict(os.environ)
    env.pop("TORCHELASTIC_USE_AGENT_STORE", None)
    env.setdefault("PYTHONUNBUFFERED", "1")
    if "PATH" not in assignment.job.env:
        env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", os.defpath)])
    if assignment.kind == "cuda" and assignment.job.layout.per_device:
        # LOCAL_RANK is 0 here, so that must be the rank's own GPU.
        visible = env.get("HIP_VISIBLE_DEVICES") or env.get("CUDA_VISIBLE_DEVICES")
        index = assignment.visible_index
        env |= dict.fromkeys(VISIBLE_DEVICES, visible.split(",")[index] if visible else str(index))
    place = assignment.rank, assignment.world_size, assignment.local_rank, assignment.local_world_size
    if for_the_node:
        place = assignment.nodes.index(assignment.node), len(assignment.nodes), 0, 1
        if assignment.device.threads and "OMP_NUM_THREADS" not in assignment.job.env:
            env["OMP_NUM_THREADS"] = str(assignment.device.threads * assignment.node_ranks)
    return env | {
        **dict(zip(("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"), map(str, place), strict=True)),
        "MASTER_ADDR": assignment.master_address,
        "MASTER_PORT": str(assignment.master_port),
        "ORCHESTRATOR_NODE": assignment.node,
        "ORCHESTRATOR_NODES": ",".join(assignment.nodes),
        "ORCHESTRATOR_DEVICE": str(assignment.device.index),
    }


def run(argv: Sequence[str], env: dict[str, str], read: Callable[[str], None], log: Callable[[bytes], None]) -> float:
    """Runs a command, passes its output to `read` in whole lines, and returns its seconds. Raises if it fails."""
    outcome, writer = os.pipe()
    supervisor = [sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py")), str(writer)]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with (
        open(outcome) as told,
        subprocess.Popen([*supervisor, *argv], env=env, pass_fds=[writer], **pipes) as child,
    ):
        os.close(writer)
        assert child.stdout
        tail = _forward(child.stdout.fileno(), read, log)
        what, _, detail = told.read().partition(" ")
    if what == "unstarted":
        raise SetupError(f"cannot start '{argv[0]}': {detail}. Install it on the node, or ship it with --working-dir.")
    code, _, seconds = detail.partition(" ")
    status = int(code) if what == "exited" else -signal.SIGKILL
    if status:
        ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        output = "\n".join(tail.decode(errors="replace").splitlines()[-_LAST_LINES:])
        raise CommandFailed(f"the command {ending}", status=status, output=output)
    return float(seconds)


def _forward(descriptor: int, read: Callable[[str], None], log: Callable[[bytes], None]) -> bytes:
    """Passes all output to `log` as it comes and to `read` in whole lines. Returns its last bytes."""
    pending = tail = b""
    while chunk := os.read(descriptor, _CHUNK):
        log(chunk)
        tail = (tail + chunk)[-_CHUNK:]
        pending += chunk.replace(b"\r", b"\n")
        lines, _, pending = pending.rpartition(b"\n")
        if len(pending) > _CHUNK:  # An endless line: read it in overlapping parts.
            lines, pending = lines + b"\n" + pending, pending[-1024:]
        read(lines.decode(errors="replace"))
    read(pending.decode(errors="replace"))
    return tail
