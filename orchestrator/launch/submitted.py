"""Submits and follows jobs through Ray's Jobs API, which needs only the dashboard's address and the token."""

import contextlib
import os
import shlex
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.executor.probes import connect_error
from orchestrator.launch.connection import PACKAGE, said_by_ray
from orchestrator.launch.sidecar import Sidecar
from orchestrator.util.errors import CannotRun, bad_input

_POLL_SECONDS = 0.5
_OUTAGE_SECONDS = 20
_REQUEST_SECONDS = 60
# Ray's client prefers these to the address that it is given.
_OTHER_ADDRESSES = ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")


class JobState(NamedTuple):
    """A job as the dashboard last described it."""

    is_over: bool
    exit_status: int | None
    """None while it runs, and for a job that was stopped or never started."""
    log: str
    """Its output so far or, where a job has ended without any, Ray's reason."""


@contextlib.contextmanager
def jobs_at(url: str) -> Iterator["Jobs"]:
    _check_reachable(url)
    env = {name: value for name, value in os.environ.items() if name not in _OTHER_ADDRESSES}
    scratch = Path(tempfile.mkdtemp(prefix="orchestrator-client-"))
    sidecar = Sidecar(scratch / "log", env)
    try:
        sidecar.create(_Client, url)
        yield Jobs(url, sidecar)
    finally:
        sidecar.close()
        if not sidecar.has_crashed:  # Else the error names this log.
            shutil.rmtree(scratch)


def _check_reachable(url: str) -> None:
    scheme, _, place = url.partition("://")
    if scheme not in ("http", "https"):
        raise bad_input(f"--address: '{url}' is not the dashboard's URL", "Write it like http://head:8265.")
    host = place.partition("/")[0]
    has_port = ":" in host.rpartition("]")[2]
    if reason := connect_error(host if has_port else f"{host}:{443 if scheme == 'https' else 80}"):
        raise bad_input(f"cannot reach {url}: {reason}", "Check the address, and the head's --dashboard-host.")


class Jobs:
    """The jobs of the head that has this dashboard URL."""

    def __init__(self, url: str, sidecar: Sidecar) -> None:
        self.url = url
        self._sidecar = sidecar

    def start(self, job: str | None, arguments: Sequence[str], modules: Sequence[str] = (), **runtime_env: Any) -> str:
        """Ships this package and `modules`, and runs `cli/on_head.py` on the head. Returns the job's name."""
        job = job or f"orchestrator-fetch-{uuid.uuid4().hex[:8]}"
        entrypoint = shlex.join(["exec", "python", "-m", "orchestrator.cli.on_head", *arguments])
        self._sidecar.call("submit", job, entrypoint, {"py_modules": [PACKAGE, *modules], **runtime_env})
        return job

    def check_exists(self, job: str) -> None:
        self._sidecar.call("check_exists", job)

    def stop(self, job: str) -> None:
        self._sidecar.call("stop", job)

    def follow(self, job: str, show: Callable[[str], None] | None = None) -> JobState:
        """Waits for a job's end, and meanwhile gives `show` each whole line of its log."""
        shown = 0
        while True:
            state: JobState = self._sidecar.call("state", job, show is not None)
            end = state.log.rfind("\n") + 1
            if show:
                for line in state.log[shown:end].splitlines():
                    show(line)
            shown = max(shown, end)
            if state.is_over:
                return state
            time.sleep(_POLL_SECONDS)


class _Client:
    """Ray's own client, in the sidecar."""

    def __init__(self, url: str) -> None:
        from ray.job_submission import JobSubmissionClient

        class ClientWithTimeouts(JobSubmissionClient):
            """Ray sets no timeout on its requests, so a dropped connection would hang for good."""

            def _do_request(self, method: str, *arguments: Any, **more: Any) -> Any:
                reading = None if method == "PUT" else _REQUEST_SECONDS
                more.setdefault("timeout", (5, reading))
                return super()._do_request(method, *arguments, **more)

        self._url = url
        with self._refusals():
            self._client = ClientWithTimeouts(url)

    @contextlib.contextmanager
    def _refusals(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            remedy = "Check the address, and the token in RAY_AUTH_TOKEN or ~/.ray/auth_token."
            raise bad_input(f"{self._url} refused: {said_by_ray(error)}", remedy) from None

    def submit(self, job: str, entrypoint: str, runtime_env: dict[str, Any]) -> None:
        with self._refusals():
            self._client.submit_job(entrypoint=entrypoint, submission_id=job, runtime_env=runtime_env)

    def check_exists(self, job: str) -> None:
        try:
            self._client.get_job_info(job)
        except RuntimeError:
            raise bad_input(f"{self._url} knows no job '{job}'", "Use the name that `submit` printed.") from None

    def stop(self, job: str) -> None:
        self._client.stop_job(job)

    def state(self, job: str, with_log: bool) -> JobState:
        """Retries through a short outage. A job that is over always comes with its log."""
        deadline = time.monotonic() + _OUTAGE_SECONDS
        while True:
            try:
                info = self._client.get_job_info(job)
                if info.status.is_terminal():
                    return JobState(True, info.driver_exit_code, self._client.get_job_logs(job) or str(info.message))
                return JobState(False, None, self._client.get_job_logs(job) if with_log else "")
            except (OSError, RuntimeError) as error:
                if time.monotonic() > deadline:
                    raise CannotRun(f"lost the connection to {self._url} ({type(error).__name__}).") from None
            time.sleep(_POLL_SECONDS)
