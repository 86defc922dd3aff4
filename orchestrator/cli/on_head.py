"""What `submit` and `fetch` run on the head. It only records, so the head needs no more than a worker does."""

import base64
import importlib.util
import io
import sys
import zipfile
from pathlib import Path

from orchestrator.cli import driver, status
from orchestrator.cli.console import Console
from orchestrator.cli.folders import persistent
from orchestrator.evidence.run import Evidence
from orchestrator.executor.target import choose
from orchestrator.model.plan import Plan
from orchestrator.util.errors import InputError
from orchestrator.verdict.judge import judge

PLAN_MODULE = "orchestrator_plan"
ARCHIVE_PREFIX = "cargo:"
_LINE = 2**16


def _folder(job: str) -> Path:
    return persistent(Path("results", job))


def _conclude(evidence: Evidence, folder: Path, console: Console) -> int:
    verdict = judge(evidence).verdict
    console.say(f"verdict: {verdict}; the record stays on the head in {folder}")
    return status.OF_VERDICT[verdict]


def _run(job: str) -> int:
    spec = importlib.util.find_spec(PLAN_MODULE)
    assert spec and spec.origin
    plan = Plan.model_validate_json(Path(spec.origin).with_name("plan.json").read_text())
    return driver.start(plan, choose(None, None), _folder(job), _conclude)


def _pack(job: str) -> int:
    """Prints the run folder: a job's log is the only way back through the Jobs API."""
    if not _folder(job).is_dir():
        print(f"the head has no {_folder(job)}")
        return status.BAD_INPUT
    archive = io.BytesIO()
    # Zip, since every Python unpacks it without leaving the folder. Tar is only safe from 3.11.4.
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as packed:
        for path in _folder(job).rglob("*"):
            packed.write(path, path.relative_to(_folder(job)))
    encoded = base64.b64encode(archive.getvalue()).decode()
    for start in range(0, len(encoded), _LINE):
        print(ARCHIVE_PREFIX + encoded[start : start + _LINE])
    return status.PASSED


if __name__ == "__main__":
    try:
        sys.exit({"run": _run, "pack": _pack}[sys.argv[1]](sys.argv[2]))
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(status.BAD_INPUT)
