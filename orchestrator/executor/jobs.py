"""Ray's Jobs API, which needs only the dashboard's address and the token."""

import contextlib
import logging
import os
import shlex
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from orchestrator.executor.connection import PACKAGE, said_by_ray
from orchestrator.executor.target import refusal
from orchestrator.util.errors import CannotRun, bad_input

_POLL_SECONDS = 0.5
_OUTAGE_SECONDS = 20
_REQUEST_SECONDS = 60


class Jobs:
    """Submits and follows jobs on the head that has this dashboard URL."""

    def __init__(self, url: str) -> None:
        scheme, _, place = url.partition("://")
        if scheme not in ("http", "https"):
            raise bad_input(f"--address: '{url}' is not the dashboard's URL", "Write it like http://head:8265.")
        host = place.partition("/")[0]
        if reason := refusal(host if ":" in host.rpartition("]")[2] else f"{host}:{443 if scheme == 'https' else 80}"):
            raise bad_input(f"cannot reach {url}: {reason}", "Check the address, and the head's --dashboard-host.")
        # Ray's client prefers these to the address that it is given.
        for name in ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS"):
            os.environ.pop(name, None)
        from ray.job_submission import JobSubmissionClient

        class Client(JobSubmissionClient):
            """Ray's client, with a timeout on each request."""

            def _do_request(self, method: str, *arguments: Any, **more: Any) -> Any:
                # Ray sets no timeout, so a dropped connection would hang for good.
                reading = None if method == "PUT" else _REQUEST_SECONDS
                more.setdefault("timeout", (5, reading))
                return super()._do_request(method, *arguments, **more)

        logging.getLogger("ray").setLevel(logging.ERROR)
        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
        self.url = url
        with self._refusals():
            self._client = Client(url)

    @contextlib.contextmanager
    def _refusals(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            remedy = "Check the address, and the token in RAY_AUTH_TOKEN or ~/.ray/auth_token."
            raise bad_input(f"{self.url} refused: {said_by_ray(error)}", remedy) from None

    def start(self, job: str | None, arguments: Sequence[str], modules: Sequence[str] = (), **runtime_env: Any) -> str:
        """Runs our own code, shipped with the job, on the head."""
        entrypoint = shlex.join(["exec", "python", "-m", "orchestrator.cli.on_head", *arguments])
        with self._refusals():
            return self._client.submit_job(
                entrypoint=entrypoint,
                submission_id=job or f"orchestrator-fetch-{uuid.uuid4().hex[:8]}",
                runtime_env={"py_modules": [PACKAGE, *modules], **runtime_env},
            )

    def check_exists(self, job: str) -> None:
        try:
            self._client.get_job_info(job)
        except RuntimeError:
            raise bad_input(f"{self.url} knows no job '{job}'", "Use the name that `submit` printed.") from None

    def stop(self, job: str) -> None:
        self._client.stop_job(job)

    def follow(self, job: str, show: Callable[[str], None] | None = None) -> tuple[int | None, str]:
        """Waits for a job's end, passing on its log. Returns its exit status, if it had one, and the log."""
        shown, heard = 0, time.monotonic()
        while True:
            try:
                info = self._client.get_job_info(job)
                over = info.status.is_terminal()
                log = self._client.get_job_logs(job) if show or over else ""
            except (OSError, RuntimeError) as error:
                if time.monotonic() - heard > _OUTAGE_SECONDS:
                    raise CannotRun(f"lost the connection to {self.url} ({type(error).__name__}).") from None
            else:
                heard, end = time.monotonic(), log.rfind("\n") + 1
                if show:
                    for line in log[shown:end].splitlines():
                        show(line)
                shown = max(shown, end)
                if over:
                    return info.driver_exit_code, log or str(info.message)
            time.sleep(_POLL_SECONDS)
