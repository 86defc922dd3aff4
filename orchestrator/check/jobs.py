"""The jobs of `--active`: those of the `quick` suite that take one node, made short."""

from typing import Any

from orchestrator.config.extension import bundled_suites
from orchestrator.config.load import load_plan
from orchestrator.model.job import Job
from orchestrator.workloads import registry

# By job, the parameters that change. On GPUs the sizes stay, since the floors were set for them.
ON_GPUS: dict[str, dict[str, Any]] = {
    "gemm": {"duration": 1},
    "memory": {"duration": 2, "share": "5%"},
    "all-reduce": {},
}
ON_CPUS: dict[str, dict[str, Any]] = {
    "gemm": {"duration": 0.2, "size": 256, "dtype": "fp32"},
    "memory": {"duration": 0.2, "size": "4MiB", "share": "0.01%"},
    "all-reduce": {"sizes": ["1KiB", "1MiB"]},
}
_OF_A_GPU_ALONE = ("tflops", "copy_gb_per_sec")


def short_jobs(*, on_gpus: bool) -> list[Job]:
    """CPUs have no floors, so only their results are checked."""
    changes = ON_GPUS if on_gpus else ON_CPUS
    jobs = load_plan(str(bundled_suites()["quick"]), only=list(changes)).jobs
    return [_shortened(job, changes[job.name], on_gpus) for job in jobs]


def beside_other_work(job: Job) -> Job:
    """The job without the floors of the links, which another GPU's work may share."""
    return job.model_copy(update={"accept": {key: rule for key, rule in job.accept.items() if key in _OF_A_GPU_ALONE}})


def _shortened(job: Job, changes: dict[str, Any], has_floors: bool) -> Job:
    workload = registry.find(job.workload)
    params = workload.Params.model_validate(job.params | changes)
    # One node has no peers, and readings this short are too rough to hold its GPUs to each other.
    floors = {metric: rule.model_copy(update={"peers": None}) for metric, rule in job.accept.items() if has_floors}
    own = {"params": params.model_dump(mode="json"), "metrics": workload.metrics_for(params), "accept": floors}
    return job.model_copy(update=own)
