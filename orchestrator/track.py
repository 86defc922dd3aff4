"""Five calls that let a `command` job measure your own training script.

Anywhere else they return at once. See docs/how-to/own-code.md.
"""

import json
import os
import time

__all__ = ["checkpoint_persisted", "checkpoint_started", "epoch", "init", "step"]

_path = os.environ.get("ORCHESTRATOR_TRACK_FILE")
_descriptor: int | None = None
_owner = 0


def _note(call: str) -> None:
    global _descriptor, _owner
    if _path is None:
        return
    if _descriptor is None:
        _descriptor, _owner = os.open(_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), os.getpid()
    # One unbuffered write, so a fork has nothing to flush twice; and a forked child stays silent.
    if os.getpid() == _owner:
        os.write(_descriptor, f"{_owner} {time.monotonic():.6f} {call}\n".encode())


def init(
    *,
    total_steps: int | None = None,
    total_epochs: int | None = None,
    global_batch_size: int | None = None,
    seq_len: int | None = None,
    precision: str | None = None,
    framework: str | None = None,
    param_count: int | None = None,
    flops_per_token: float | None = None,
) -> None:
    """Describes the training job. Call it once, before the first step."""
    given = dict(locals())
    if _path is not None:
        _note("init " + json.dumps(given, default=_plain))


def _plain(value: object) -> object:
    return value.item() if hasattr(value, "item") else str(value)


def step() -> None:
    """Call it after each optimizer step."""
    _note("step")


def epoch() -> None:
    """Call it after each epoch."""
    _note("epoch")


def checkpoint_started() -> None:
    """Call it before saving."""
    _note("checkpoint_started")


def checkpoint_persisted() -> None:
    """Call it once the checkpoint is on the disk."""
    _note("checkpoint_persisted")
