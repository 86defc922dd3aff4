"""Whether two runs did the same work, and which of their values can be set side by side."""

from typing import Any

from orchestrator.core.plan import Job


def changed_params(one: Job, other: Job) -> list[str]:
    """A parameter that only one of the jobs has came with a later release, and makes no difference."""
    return [key for key in one.params if key in other.params and _stated(one.params[key]) != _stated(other.params[key])]


def differences(one: Job, other: Job) -> list[str]:
    """The keys that make one trial of these jobs differ."""
    keys = ("workload", "scope", "group", "env")
    return changed_params(one, other) + [key for key in keys if getattr(one, key) != getattr(other, key)]


def fingerprint(job: Job) -> object:
    """The same for jobs without `differences`, unless a release between them has added a parameter that is on."""
    return job.workload, job.scope, job.group, job.env, _stated(job.params)


def _stated(value: Any) -> Any:
    """Leaves out what is unset or off, as a switch from a later release is."""
    if isinstance(value, dict):
        return {key: _stated(inner) for key, inner in value.items() if inner is not None and inner is not False}
    return value
