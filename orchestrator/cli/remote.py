"""`submit` and `fetch`."""

import base64
import io
import shlex
import tempfile
import uuid
import zipfile
import zlib
from pathlib import Path

from orchestrator.cli import status
from orchestrator.cli.console import Console
from orchestrator.cli.folders import run_name
from orchestrator.cli.on_head import ARCHIVE_PREFIX, PLAN_MODULE
from orchestrator.cli.planning import open_run
from orchestrator.cli.publish import publish
from orchestrator.evidence import record
from orchestrator.executor.jobs import Jobs
from orchestrator.model.plan import Plan, Submission
from orchestrator.util import text
from orchestrator.util.errors import CannotRun


def submit(plan: Plan, url: str, folder: Path) -> int:
    jobs, console = Jobs(url), Console()
    record.make_empty(folder)
    job = f"{run_name(plan.suite)}-{uuid.uuid4().hex[:4]}"
    env = {"working_dir": plan.working_dir} if plan.working_dir else {}
    sent = Submission(dashboard=url, working_dir=plan.working_dir)
    with tempfile.TemporaryDirectory() as staging:
        module = Path(staging, PLAN_MODULE)
        module.mkdir()
        (module / "__init__.py").touch()
        (module / "plan.json").write_text(
            plan.model_copy(update={"working_dir": None, "submission": sent}).model_dump_json()
        )
        jobs.start(job, ["run", job], [str(module)], **env)
    console.say(f"submitted; if the connection drops: {_fetch_command(job, url, folder)}")
    return _bring_back(jobs, job, folder, console)


def fetch(job: str, url: str, folder: Path) -> int:
    jobs = Jobs(url)
    jobs.check_exists(job)
    record.make_empty(folder)
    return _bring_back(jobs, job, folder, Console())


def _fetch_command(job: str, url: str, folder: Path) -> str:
    return shlex.join(["orchestrator", "fetch", job, "--address", url, "--out", str(folder)])


def _bring_back(jobs: Jobs, job: str, folder: Path, console: Console) -> int:
    try:
        try:
            code, log = jobs.follow(job, lambda line: print(text.printable(line), file=console.err))
        except KeyboardInterrupt:
            console.say("interrupted: stopping the job, and fetching what it has")
            jobs.stop(job)
            code, log = status.INTERRUPTED, jobs.follow(job)[1]
        if code == status.BAD_INPUT:
            return code
        packed, archive_log = jobs.follow(jobs.start(None, ["pack", job]))
    except CannotRun as error:
        raise CannotRun(
            f"{error} The job goes on. Get its results with: {_fetch_command(job, jobs.url, folder)}"
        ) from None
    if packed != status.PASSED:
        raise CannotRun(f"the job left no record. Its log ends: {log[-500:]} {archive_log[-300:]}")
    with record.emptied_on_failure(folder, f"get it from the head: {_fetch_command(job, jobs.url, folder)}"):
        _unpack(archive_log, folder)
    own = publish(open_run(folder), folder, console)
    return status.INTERRUPTED if code in (status.INTERRUPTED, None) and own != status.PASSED else own


def _unpack(log: str, folder: Path) -> None:
    encoded = "".join(line.removeprefix(ARCHIVE_PREFIX) for line in log.splitlines() if line.startswith(ARCHIVE_PREFIX))
    try:
        with zipfile.ZipFile(io.BytesIO(base64.b64decode(encoded))) as archive:
            # Before anything is written, so that `fetch` finds the folder empty and can be tried again.
            if damaged := archive.testzip():
                raise ValueError(f"{damaged} is damaged")
            archive.extractall(folder)
    except (EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise CannotRun(f"cannot unpack the run folder: {error}. It is still on the head.") from None
