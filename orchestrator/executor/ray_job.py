"""Whether this process runs as a Ray job. It reads the environment, and does not import Ray."""

import json
import os
from typing import Any

JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def job_runtime_env() -> dict[str, Any] | None:
    """The runtime environment of the Ray job that this process belongs to, or None outside a job."""
    config = os.environ.get(JOB_CONFIG)
    return (json.loads(config).get("runtime_env") or {}) if config else None


def job_has_working_dir() -> bool:
    """Whether this process runs in the working folder of a Ray job, which its ranks then get too."""
    return bool((job_runtime_env() or {}).get("working_dir"))
