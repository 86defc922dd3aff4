"""What `ssh` and `srun` have in common: each runs a shell script on one host."""

import hashlib
import shlex
from typing import Protocol

from orchestrator.model.way_in import WayIn


class Transport(Protocol):
    """A way to run a script on a host, with its standard streams."""

    name: str
    way_in: WayIn
    first_answer_seconds: float
    """How long a host may take to answer until half of them have."""
    straggler_seconds: float
    """How much longer than the others a host may take to answer."""

    def argv(self, host: str, script: str) -> list[str]:
        """The script is one line, since a login shell may be csh."""

    def remedy(self, words: str) -> str:
        """One sentence on what to do for a host that could not be reached, given what the program said."""

    def is_throttled(self, words: str) -> bool:
        """Whether the connection was dropped only because many were opened at once."""


def python_variables(python: str) -> str:
    """Shell that sets `base` to the interpreter that was asked for, and `own` to the folder that --install fills.

    That folder is named after the host, since hosts may share a home.
    """
    base = f'"$HOME"/{shlex.quote(python[2:])}' if python.startswith("~/") else shlex.quote(python)
    digest = hashlib.sha256(python.encode(errors="replace")).hexdigest()[:8]
    return f'base={base}; own="${{XDG_CACHE_HOME:-$HOME/.cache}}/orchestrator/$(uname -n)-{digest}"'
