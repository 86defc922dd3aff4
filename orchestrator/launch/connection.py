"""Connects this process to Ray, and ships our code and the user's. The driver runs these functions in its sidecar."""

import gc
import importlib
import os
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.executor.ray_job import job_runtime_env
from orchestrator.launch.target import Target
from orchestrator.model.plan import Plan
from orchestrator.util.errors import InputError, bad_input

if TYPE_CHECKING:
    from orchestrator.executor.pool import Pool

PACKAGE = str(Path(__file__).resolve().parents[1])
TOKEN_REMEDY = "Check that Ray's version and token (RAY_AUTH_TOKEN, or ~/.ray/auth_token) match the head's."


def import_ray() -> None:
    """Does the slow imports, so that they overlap an embedded Ray's start and do not count against a timeout."""
    # Ray would end this process with status 1 a minute after its head dies, before we have ended the ranks.
    os.environ.setdefault("RAY_gcs_rpc_server_reconnect_timeout_s", "900")
    gc.set_threshold(100_000, 20, 100)  # A full collection in a large run would block the event loop.
    importlib.import_module("orchestrator.executor.pool")


def shake_hands(target: Target) -> None:
    """Returns if a Ray head answers at the target's address. At any other open port, Ray retries for minutes."""
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    try:
        GcsClient(address=target.address)
    except Exception as error:
        raise _cannot_use(target, error) from None


def connect(target: Target, address: str, working_dir: str | None) -> None:
    import ray

    try:
        ray.init(address, runtime_env=_runtime_env(working_dir), log_to_driver=False)
    except Exception as error:
        raise _cannot_use(target, error) from None


def open_pool(plan: Plan, folder: Path, holder: str, clock_offset: float) -> "Pool":
    from orchestrator.executor.pool import Pool

    return Pool(plan, folder, holder, clock_offset)


def _cannot_use(target: Target, error: Exception) -> InputError:
    reason = said_by_ray(error)
    remedy = "Ship a smaller --working-dir." if "exceeds the maximum" in reason else TOKEN_REMEDY
    return bad_input(f"cannot use {target.description}: {reason}", remedy)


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


def _runtime_env(working_dir: str | None) -> dict[str, Any]:
    inherited = job_runtime_env()
    if inherited is not None:
        os.environ["RAY_OVERRIDE_JOB_RUNTIME_ENV"] = "1"  # Else a key that the job has set too is an error.
    env: dict[str, Any] = {"py_modules": [PACKAGE, *(inherited or {}).get("py_modules", [])]}
    return env | ({"working_dir": working_dir} if working_dir else {})
