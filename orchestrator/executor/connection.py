"""Connects to Ray, and ships our code and the user's."""

import contextlib
import os
import textwrap
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from orchestrator.executor.embedded import embedded_ray
from orchestrator.executor.target import Target, job_runtime_env
from orchestrator.util.errors import InputError, bad_input

PACKAGE = str(Path(__file__).resolve().parents[1])
_HANDSHAKE_SECONDS = 18
_TOKEN_REMEDY = "Check that Ray's version and token (RAY_AUTH_TOKEN, or ~/.ray/auth_token) match the head's."


@contextlib.contextmanager
def connected(target: Target, working_dir: str | None, give_up: Callable[[InputError], NoReturn]) -> Iterator[None]:
    """`give_up` ends the process from another thread: Ray's own retries take minutes, and cannot be cancelled."""
    with contextlib.ExitStack() as stack:
        embedded = stack.enter_context(embedded_ray(target.local_nodes)) if target.local_nodes else None
        # Ray would end the driver with status 1 a minute after its head dies, which may be before the reports are out.
        os.environ.setdefault("RAY_gcs_rpc_server_reconnect_timeout_s", "900")
        import ray

        address = embedded() if embedded else str(target.address)
        try:
            if not embedded:
                _shake_hands(target, give_up)
            ray.init(address, runtime_env=_runtime_env(working_dir), log_to_driver=False)
        except Exception as error:
            reason = said_by_ray(error)
            remedy = "Ship a smaller --working-dir." if "exceeds the maximum" in reason else _TOKEN_REMEDY
            raise bad_input(f"cannot use {target.description}: {reason}", remedy) from None
        stack.callback(ray.shutdown)
        yield


def said_by_ray(error: Exception) -> str:
    """Ray's error on one line. Its remedy comes last, so only text as long as a proxy's error page is cut."""
    return textwrap.shorten(str(error), 2000) or type(error).__name__


def token_warning() -> str | None:
    """What to tell the user where the connected Ray lets anyone in."""
    import ray

    try:
        from ray._private.authentication.authentication_utils import is_token_auth_enabled
    except ImportError:
        why = f"Ray {ray.__version__} has no token authentication, which came with 2.52"
    else:
        if is_token_auth_enabled():
            return None
        why = "this Ray has token authentication off; RAY_AUTH_MODE=token turns it on"
    return f"warning: {why}. Whoever can reach its ports can run code on its nodes."


def _shake_hands(target: Target, give_up: Callable[[InputError], NoReturn]) -> None:
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    silence = bad_input(f"{target.description} does not answer as a Ray head", f"Check the port. {_TOKEN_REMEDY}")
    watchdog = threading.Timer(_HANDSHAKE_SECONDS, give_up, [silence])
    watchdog.daemon = True
    watchdog.start()
    try:
        GcsClient(address=target.address)
    finally:
        watchdog.cancel()


def _runtime_env(working_dir: str | None) -> dict[str, Any]:
    inherited = job_runtime_env()
    if inherited is not None:
        os.environ["RAY_OVERRIDE_JOB_RUNTIME_ENV"] = "1"  # Else a key that the job has set too is an error.
    env: dict[str, Any] = {"py_modules": [PACKAGE, *(inherited or {}).get("py_modules", [])]}
    return env | ({"working_dir": working_dir} if working_dir else {})
