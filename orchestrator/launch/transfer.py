"""How a submitted job gets its plan, and how its run folder and its errors come back.

The Jobs API ships Python modules to the head and returns only a job's log, so everything travels as one of those.
"""

import base64
import dataclasses
import importlib.util
import io
import json
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from orchestrator.model.plan import Plan
from orchestrator.util.errors import CannotRun, Problem

ARCHIVE_PREFIX = "cargo:"
PROBLEM_PREFIX = "bad input:"
_PLAN_MODULE = "orchestrator_plan"
_LINE_LENGTH = 2**16


def plan_as_module(plan: Plan, staging: Path) -> Path:
    module = staging / _PLAN_MODULE
    module.mkdir()
    (module / "__init__.py").touch()
    (module / "plan.json").write_text(plan.model_dump_json())
    return module


def shipped_plan() -> Plan:
    """On the head, the plan that came with this job."""
    spec = importlib.util.find_spec(_PLAN_MODULE)
    assert spec and spec.origin
    return Plan.model_validate_json(Path(spec.origin).with_name("plan.json").read_text())


def problem_as_line(problem: Problem) -> str:
    return PROBLEM_PREFIX + json.dumps(dataclasses.asdict(problem))


def problems_in(log: str) -> list[Problem]:
    return [Problem(**json.loads(line)) for line in _after(PROBLEM_PREFIX, log)]


def folder_as_lines(folder: Path) -> Iterator[str]:
    archive = io.BytesIO()
    # Zip, since every Python unpacks it without leaving the folder. Tar is only safe from 3.11.4.
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as packed:
        for path in folder.rglob("*"):
            packed.write(path, path.relative_to(folder))
    encoded = base64.b64encode(archive.getvalue()).decode()
    for start in range(0, len(encoded), _LINE_LENGTH):
        yield ARCHIVE_PREFIX + encoded[start : start + _LINE_LENGTH]


def unpack(log: str, folder: Path) -> None:
    """Writes the files that `folder_as_lines` put in a log."""
    try:
        with zipfile.ZipFile(io.BytesIO(base64.b64decode("".join(_after(ARCHIVE_PREFIX, log))))) as archive:
            # Before anything is written, so that `fetch` finds the folder empty and can be tried again.
            if damaged := archive.testzip():
                raise ValueError(f"{damaged} is damaged")
            archive.extractall(folder)
    except (EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise CannotRun(f"cannot unpack the run folder: {error}. It is still on the head.") from None


def _after(prefix: str, log: str) -> list[str]:
    return [line.removeprefix(prefix) for line in log.splitlines() if line.startswith(prefix)]
