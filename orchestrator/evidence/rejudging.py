"""What a finished run takes from a newer suite and catalogue, to be judged by their rules."""

from collections.abc import Callable

from orchestrator.model.fleet import DeviceInfo, NodeInfo
from orchestrator.model.job import Job


def identified(node: NodeInfo, identify: Callable[[DeviceInfo], DeviceInfo]) -> NodeInfo:
    return node.model_copy(update={"devices": list(map(identify, node.devices))})


def under_rules_of(given: Job, job: Job) -> Job:
    """The job with the rules of `given`, and with the peaks that it lacks if both do the same work."""
    metrics = dict(job.metrics)
    if _work(given) == _work(job):
        for name in metrics.keys() & given.metrics.keys():
            peak = given.metrics[name].model_dump(include={"peak", "collective", "gb_per_tflop"})
            if not metrics[name].peak:
                metrics[name] = metrics[name].model_copy(update=peak)
    return job.model_copy(update={"accept": given.accept, "efficiency": given.efficiency, "metrics": metrics})


def _work(job: Job) -> tuple[str, dict[str, object]]:
    return job.workload, {key: value for key, value in job.params.items() if value and key not in ("duration", "steps")}
