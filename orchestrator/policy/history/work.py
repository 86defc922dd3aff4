"""Whether two runs did the same work, and which of their values can be set side by side."""

from typing import Any

from orchestrator.core.plan import Job


def changed_params(one: Job, other: Job) -> list[str]:
    """A parameter that only one of the jobs has came with a later release, and makes no difference."""
    own, others = _work(one), _work(other)
    return [key for key in own if key in others and _stated(own[key]) != _stated(others[key])]


def differences(one: Job, other: Job) -> list[str]:
    """The keys that make one trial of these jobs differ."""
    keys = ("workload", "scope", "group", "env")
    return changed_params(one, other) + [key for key in keys if getattr(one, key) != getattr(other, key)]


def fingerprint(job: Job) -> object:
    """The same for jobs without `differences`, unless a release between them has added a parameter that is on."""
    return job.workload, job.scope, job.group, job.env, _stated(_work(job))


def _work(job: Job) -> dict[str, Any]:
    """`half` is bf16 on every GPU on which a job in bf16 measures anything."""
    return job.params | {"dtype": "bf16"} if job.params.get("dtype") == "half" else job.params


def _stated(value: Any) -> Any:
    """Leaves out what is unset or off, as a switch from a later release is."""
    if isinstance(value, dict):
        return {key: _stated(inner) for key, inner in value.items() if inner is not None and inner is not False}
    return value
