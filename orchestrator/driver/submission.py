"""`submit` and `fetch`: a run whose driver is a Ray job on the head, and whose reports are made here."""

import shlex
import signal
import tempfile
import uuid
from pathlib import Path

from orchestrator.driver.folders import read_evidence, run_name
from orchestrator.driver.listener import Listener
from orchestrator.driver.reports import publish
from orchestrator.driver.results import Run
from orchestrator.evidence import record
from orchestrator.launch import transfer
from orchestrator.launch.submitted import Jobs, JobState, jobs_at
from orchestrator.model.plan import Plan, Submission
from orchestrator.util.errors import CannotRun, InputError, JobStopped

_STATUSES_OF_A_STOPPED_JOB = (None, 128 + signal.SIGINT)


def submit(plan: Plan, url: str, folder: Path, listener: Listener) -> Run:
    job = f"{run_name(plan.suite)}-{uuid.uuid4().hex[:4]}"
    runtime_env = {"working_dir": plan.working_dir} if plan.working_dir else {}
    submission = Submission(dashboard=url, working_dir=plan.working_dir)
    sent = plan.model_copy(update={"working_dir": None, "submission": submission})
    with jobs_at(url) as jobs:
        record.make_empty(folder)
        with tempfile.TemporaryDirectory() as staging:
            jobs.start(job, ["run", job], [str(transfer.plan_as_module(sent, Path(staging)))], **runtime_env)
        listener.progress(f"submitted; if the connection drops: {_fetch_command(job, url, folder)}")
        return _bring_back(jobs, job, folder, listener)


def fetch(job: str, url: str, folder: Path, listener: Listener) -> Run:
    with jobs_at(url) as jobs:
        jobs.check_exists(job)
        record.make_empty(folder)
        return _bring_back(jobs, job, folder, listener)


def _fetch_command(job: str, url: str, folder: Path) -> str:
    return shlex.join(["orchestrator", "fetch", job, "--address", url, "--out", str(folder)])


def _bring_back(jobs: Jobs, job: str, folder: Path, listener: Listener) -> Run:
    """Waits for the job, copies its run folder and writes the reports. If the job was stopped, it then raises."""
    again = _fetch_command(job, jobs.url, folder)
    try:
        ended, was_interrupted = _wait_for(jobs, job, listener)
        if problems := transfer.problems_in(ended.log):
            raise InputError(*problems)
        packed = jobs.follow(jobs.start(None, ["pack", job]))
    except CannotRun as error:
        raise CannotRun(f"{error} The job goes on. Get its results with: {again}") from None
    if packed.exit_status != 0:
        raise CannotRun(f"the job left no record. Its log ends: {ended.log[-500:]} {packed.log[-300:]}")
    with record.emptied_on_failure(folder, f"get it from the head: {again}"):
        transfer.unpack(packed.log, folder)
    run = publish(read_evidence(folder), folder, listener)
    if was_interrupted:
        raise KeyboardInterrupt
    if ended.exit_status in _STATUSES_OF_A_STOPPED_JOB and run.verdict != "pass":
        raise JobStopped(f"the job {job} was stopped. What it had measured is in {folder}")
    return run


def _wait_for(jobs: Jobs, job: str, listener: Listener) -> tuple[JobState, bool]:
    """Returns how the job ended, and whether we stopped it on a KeyboardInterrupt."""

    def show(line: str) -> None:
        if not line.startswith(transfer.PROBLEM_PREFIX):
            listener.relayed(line)

    try:
        return jobs.follow(job, show), False
    except KeyboardInterrupt:
        listener.progress("interrupted: stopping the job, and fetching what it has")
        jobs.stop(job)
        return jobs.follow(job), True
