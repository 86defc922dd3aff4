"""Where runs go."""

import os
from datetime import datetime, timezone
from pathlib import Path

from orchestrator.executor.target import job_runtime_env
from orchestrator.util.text import file_name


def persistent(path: Path) -> Path:
    """A Ray job runs in a temporary copy of its working folder, so there a relative path goes elsewhere."""
    if job_runtime_env() is None:
        return path
    return Path(os.environ.get("ORCHESTRATOR_HOME") or Path.home() / "orchestrator-runs") / path


def run_name(suite: str) -> str:
    return f"{datetime.now(timezone.utc):%Y%m%dT%H%M%SZ}-{file_name('-'.join(suite.split()))}"


def run_folder(out: Path | None, suite: str) -> Path:
    if out:
        return persistent(out)
    folder = first = persistent(Path("results", run_name(suite)))
    number = 1
    while folder.exists():
        folder = first.with_name(f"{first.name}-{(number := number + 1)}")
    return folder
