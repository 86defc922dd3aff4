"""For clusters/slurm.sbatch: reads `scontrol show topology`, and prints each node's name and its Ray labels."""

import hashlib
import os
import re
import sys

from orchestrator.config.slurm_topology import parse_switches
from orchestrator.model.topology import level_label, switched_paths
from orchestrator.util import hosts
from orchestrator.util.errors import InputError


def _label_value(switch: str) -> str:
    """Respells a name that Ray refuses as a label's value, and adds a digest to keep respelled names apart."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", switch)[:54].strip("_.-")
    return switch if plain == switch else f"{plain}-{hashlib.sha256(switch.encode()).hexdigest()[:8]}".lstrip("-")


def main() -> None:
    """Only warns of a bad topology, since the user may be unable to mend it, or may have stated their own."""
    if not (shown := sys.stdin.read()).strip():
        print("Slurm gives no topology. If the network has one, state it in a cluster file.", file=sys.stderr)
        return
    allocated = hosts.expand(os.environ.get("SLURM_JOB_NODELIST", "")) or None
    try:
        paths = switched_paths(parse_switches(shown, "scontrol show topology", allocated))
    except InputError as error:
        print(f"warning: Slurm's topology is not used. State one in a cluster file.\n{error}", file=sys.stderr)
        return
    for node, path in paths.items():
        print(node, ",".join(f"{level_label(level)}={_label_value(switch)}" for level, switch in enumerate(path)))


if __name__ == "__main__":
    main()
