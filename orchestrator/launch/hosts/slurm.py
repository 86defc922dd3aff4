"""Reaches the nodes of the Slurm allocation that we run in, with a step of `srun` for each."""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Collection

from orchestrator.config.slurm_topology import parse_switches
from orchestrator.model.topology import level_label, switched_paths
from orchestrator.model.way_in import WayIn
from orchestrator.util import hosts
from orchestrator.util.errors import InputError, bad_input

_OPTIONS = (
    "--nodes=1",  # A step for each node, so that one node's death ends no other's Ray.
    "--ntasks=1",
    "--ntasks-per-node=1",
    "--whole",
    "--overlap",  # The command itself may run in a step, as under `srun --pty`.
    "--cpu-bind=none",
    "--export=ALL",
    "--input=all",
)
# srun takes these for options. They size the user's own tasks, and would give our one task only a share of its node.
_OF_THE_USERS_TASKS = re.compile(r"S(LURM|RUN)_(GPUS.*|TRES_.*|GPU_BIND|CPUS_PER_(TASK|GPU)|NTASKS_PER_GPU|LABELIO)")


def allocation() -> dict[str, str]:
    """The allocated nodes, as a `WayIn` holds them."""
    if not (listed := os.environ.get("SLURM_JOB_NODELIST")):
        remedy = "Give the command under salloc or sbatch, as `orchestrator template slurm.sbatch` does."
        raise bad_input("--slurm: there is no allocation here, since SLURM_JOB_NODELIST is not set", remedy)
    return {name: name for name in hosts.expand(listed)}


def devices_in(shown: str) -> dict[str, str]:
    """By node, the devices that a job holds, like `gpu:h100:8`, from the lines of `scontrol --details show job`."""
    held: dict[str, str] = {}
    for nodes, listed in re.findall(r"^\s+Nodes=(\S+) .* GRES=(\S*)", shown, re.M):
        if devices := re.findall(r"([\w:.+-]+:\d+)\(IDX:", listed):
            held |= dict.fromkeys(hosts.expand(nodes), ",".join(devices))
    return held


def _own_job() -> str:
    asking = ["scontrol", "--details", "show", "job", os.environ.get("SLURM_JOB_ID", "unknown")]
    shown = subprocess.run(asking, capture_output=True, text=True, errors="replace")
    if shown.returncode:
        words = " ".join((shown.stderr or shown.stdout).split())
        raise bad_input(f"--slurm: scontrol does not show the job: {words}", "Check that its allocation still lasts.")
    return shown.stdout


class Srun:
    """The `Transport` of --slurm."""

    name = "srun"

    def __init__(self, way_in: WayIn) -> None:
        if not (shutil.which("srun") and shutil.which("scontrol")):
            raise bad_input("--slurm: there is no srun or no scontrol on the PATH", "Add Slurm's commands to it.")
        self.way_in = way_in
        for_pyxis = {"--container-image": way_in.container_image, "--container-mounts": way_in.container_mounts}
        unset = [f"-u{name}" for name in os.environ if _OF_THE_USERS_TASKS.fullmatch(name)]
        self._command = ["env", *unset, "srun", *_OPTIONS]
        self._command += [f"{option}={value}" for option, value in for_pyxis.items() if value]
        self._devices = devices_in(_own_job())
        # A step waits for the node's Prolog, and for its image to be pulled.
        self.first_answer_seconds = 1800.0 if way_in.container_image else 300.0
        self.straggler_seconds = 300.0 if way_in.container_image else 60.0

    def argv(self, host: str, script: str) -> list[str]:
        node = self.way_in.hosts[host]
        # Left to itself, a step repeats the job's request, which may be for one task or for all nodes together.
        devices = [f"--gres={self._devices[node]}"] if node in self._devices else []
        return [*self._command, f"--nodelist={node}", *devices, "sh", "-c", script]

    def remedy(self, words: str) -> str:
        if "unrecognized option" in words and "--container" in words:
            return "Have Pyxis installed, or leave --container-image out."
        return "Look at the node with `scontrol show node`, and at its slurmd's log."

    def is_throttled(self, words: str) -> bool:
        return False


def topology_labels(allocated: Collection[str], say: Callable[[str], None]) -> dict[str, dict[str, str]]:
    """By node, its switches as Ray labels. SLURM_TOPOLOGY_ADDR would not do: its dots may be part of a name."""
    shown = subprocess.run(["scontrol", "show", "topology"], capture_output=True, text=True, errors="replace")
    return labels_in("" if shown.returncode else shown.stdout, allocated, say)


def labels_in(shown: str, allocated: Collection[str], say: Callable[[str], None]) -> dict[str, dict[str, str]]:
    """Only warns of a bad topology, since the user may be unable to mend it, or may have stated their own."""
    if not shown.strip():
        say("Slurm gives no topology. If the network has one, state it in a cluster file.")
        return {}
    try:
        paths = switched_paths(parse_switches(shown, "scontrol show topology", allocated))
    except InputError as error:
        say(f"warning: Slurm's topology is not used. State one in a cluster file. {error.problems[0]}")
        return {}
    return {
        node: {level_label(level): _label_value(switch) for level, switch in enumerate(path)}
        for node, path in paths.items()
    }


def _label_value(switch: str) -> str:
    """Respells a name that Ray refuses as a label's value, and adds a digest to keep respelled names apart."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", switch)[:54].strip("_.-")
    return switch if plain == switch else f"{plain}-{hashlib.sha256(switch.encode()).hexdigest()[:8]}".lstrip("-")
