"""Our own commands, written out for a user to paste."""

import shlex
from collections.abc import Iterable


def command(name: str, runs: Iterable[str], *options: str) -> str:
    """Quoted for a shell. A folder whose name starts with a dash gets `./`, so that it is not read as an option."""
    folders = (f"./{run}" if run.startswith("-") else run for run in runs)
    return shlex.join(["orchestrator", name, *folders, *options])
