"""Where runs go, and reading one back from there."""

import os
from datetime import datetime, timezone
from pathlib import Path

from orchestrator.evidence import record
from orchestrator.evidence.run import Evidence
from orchestrator.executor.ray_job import job_runtime_env
from orchestrator.util.text import file_name


def persistent(path: Path) -> Path:
    """The path itself, except in a Ray job, whose current folder is temporary: there it is under a home folder."""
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
        number += 1
        folder = first.with_name(f"{first.name}-{number}")
    return folder


def folder_of(run: Path) -> Path:
    """A run may be named by its folder or by its record."""
    return run.parent if run.name == record.NAME else run


def read_evidence(run: Path) -> Evidence:
    # The lock is tried first, so that a run which ends meanwhile is not taken for one that was interrupted.
    is_held = record.is_being_written(folder_of(run))
    evidence = Evidence.replay(record.replay(folder_of(run)))
    evidence.is_running = is_held and not evidence.complete
    return evidence
