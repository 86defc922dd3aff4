"""Messages between the launcher and a host's keeper: a line of JSON each, on the keeper's standard streams."""

import json
from typing import Any

PREFIX = "orchestrator-message:"
"""Tells our lines from what a login script prints."""


def encode(message: dict[str, Any]) -> bytes:
    return f"{PREFIX}{json.dumps(message)}\n".encode()


def decode(line: bytes) -> dict[str, Any] | None:
    """None for a line that is not ours, or that a lost connection has cut short."""
    if not (line.startswith(PREFIX.encode()) and line.endswith(b"\n")):
        return None
    message: dict[str, Any] = json.loads(line[len(PREFIX) :])
    return message
