"""Where runs go, and reading one back from there."""

import os
from datetime import datetime, timezone
from pathlib import Path

from orchestrator.evidence import record
from orchestrator.evidence.run import Evidence
from orchestrator.executor.ray_job import job_runtime_env
from orchestrator.model.way_in import WayIn
from orchestrator.util.errors import bad_input
from orchestrator.util.spec import Fact
from orchestrator.util.text import file_name

DETACHED = "detached.json"


class Detached(Fact):
    """Where a run that was left going keeps its record. Its folder has this file until it is fetched."""

    way_in: WayIn
    head: str
    folder: str
    is_running: bool = True
    """When it was last looked at."""


def detached_run(folder: Path) -> Detached | None:
    try:
        return Detached.model_validate_json((folder / DETACHED).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError):
        remedy = "Restore it, or delete it to keep only what has been copied from the head."
        raise bad_input("cannot read where this detached run is", remedy, folder / DETACHED) from None


def has_a_driver(folder: Path) -> bool:
    elsewhere = detached_run(folder)
    return record.is_being_written(folder) or bool(elsewhere and elsewhere.is_running)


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
    is_held = has_a_driver(folder_of(run))
    evidence = Evidence.replay(record.replay(folder_of(run)))
    evidence.is_running = is_held and not evidence.complete
    return evidence
