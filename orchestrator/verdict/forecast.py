"""Before any job has run: what will keep nodes from passing, such as a floor without a peak."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.evidence.peaks import NoPeak, Peaks
from orchestrator.evidence.run import Evidence, with_env
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.job import Job
from orchestrator.verdict.health.health import not_checked, required_sources

_NOT_ON_EVERY_GPU = ("tf32", "bf16", "fp8")


class Unjudgeable(NamedTuple):
    """A peak that is not known, with the jobs and the nodes that need it."""

    lacking: NoPeak
    jobs: list[str]
    nodes: set[str]


def unjudgeable(evidence: Evidence) -> list[Unjudgeable]:
    peaks = Peaks(evidence.plan.cluster, evidence.nodes, evidence.health, evidence.on_cpu)
    jobs: dict[NoPeak, dict[str, None]] = defaultdict(dict)
    nodes: dict[NoPeak, set[str]] = defaultdict(set)
    for job in (with_env(job, evidence.plan) for job in evidence.plan.jobs):
        for name in sorted(evidence.available):
            for lacking in _lacking(evidence, peaks, job, evidence.nodes[name]):
                jobs[lacking][job.name] = None
                nodes[lacking].add(name)
    return [Unjudgeable(lacking, list(jobs[lacking]), nodes[lacking]) for lacking in jobs]


def unreadable_sources(evidence: Evidence) -> dict[str, list[str]]:
    """By each health source that is required and not waived, the nodes on which the first snapshot lacks it."""
    found = defaultdict(list)
    for name in evidence.available:
        for source in sorted(required_sources(evidence, name).intersection(not_checked(evidence, name))):
            if source not in evidence.plan.cluster.waive:
                found[str(source)].append(name)
    return found


def _lacking(evidence: Evidence, peaks: Peaks, job: Job, node: NodeInfo) -> Iterator[NoPeak]:
    floors = [metric for metric, rule in job.accept.items() if rule.of_peak]
    if not floors or not _applies(evidence, job, node):
        return
    # A partner like the node itself stands in for those that it will get.
    group = [node.name] * (1 if _is_alone(evidence, job) else 2)
    found = peaks.of(job, group, node.devices[0].index if job.layout.per_device else None, evidence.site).of
    for metric in floors:
        peak = found.get(metric, NoPeak(metric))
        # A model whose rates are known, but not in some type, has no units for that type.
        if isinstance(peak, NoPeak) and not (peak.figure in _NOT_ON_EVERY_GPU and "fp16" in node.devices[0].peaks):
            yield peak


def _is_alone(evidence: Evidence, job: Job) -> bool:
    return job.layout.span == "one" or (job.layout.span == "all" and len(evidence.nodes) == 1)


def _applies(evidence: Evidence, job: Job, node: NodeInfo) -> bool:
    if not _is_alone(evidence, job):
        return len(evidence.nodes) > 1 and (job.group != "nvlink-domain" or bool(node.nvlink_domain))
    if job.is_loopback and not node.rdma_ports:
        return False
    is_collective = any(metric.collective for metric in job.metrics.values())
    return len(node.devices) >= (2 if is_collective else 1)
