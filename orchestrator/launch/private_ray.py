"""The environment of every Ray that we start: a token of its own, and no traffic to anything but its own nodes."""

import os
from collections.abc import Mapping
from pathlib import Path

_OF_ANOTHER_RAY = (
    "RAY_ADDRESS",
    "RAY_AUTH_TOKEN",
    "RAY_REDIS_ADDRESS",
    "RAY_OVERRIDE_LABELS",
    "RAY_JOB_CONFIG_JSON_ENV_VAR",
)


def private_env(scratch: Path, token: str) -> dict[str, str]:
    """For Ray's processes, and for one that connects to them. `scratch` must be a short path that only we can read."""
    (scratch / "token").write_text(token)
    inherited = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_RAY}
    return inherited | {
        # Else Ray finds its address by opening a socket towards a public DNS server, and listens there.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        # With statistics off, a head still sends one report to say so.
        "RAY_USAGE_STATS_REPORT_URL": "nowhere:",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(scratch / "token"),
        "RAY_TMPDIR": str(scratch),
        # Pythons that differ only in their patch release read each other's pickles.
        "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor",
        # Idle workers would only compete with ours for the cores at start-up.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        # At Ray's usual 15, any other busy process would take nearly all of a rank's core.
        "RAY_worker_niceness": "0",
    }


def amd_devices(env: Mapping[str, str]) -> dict[str, str]:
    """Slurm names AMD's GPUs in ROCR_VISIBLE_DEVICES. Ray also wants HIP's variable, which counts within it."""
    if "ROCR_VISIBLE_DEVICES" not in env or "HIP_VISIBLE_DEVICES" in env:
        return {}
    count = len([gpu for gpu in env["ROCR_VISIBLE_DEVICES"].split(",") if gpu])
    return dict.fromkeys(("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"), ",".join(map(str, range(count))))
