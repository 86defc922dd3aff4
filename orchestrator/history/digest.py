"""The summary that `history` keeps of each run, so that it never holds more than one record in memory."""

import json
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.evidence.counting import comparable
from orchestrator.evidence.direction import LARGEST, best, upper_median
from orchestrator.evidence.observations import Observation
from orchestrator.history.belonging import ClusterSignature
from orchestrator.history.judged import JudgedRun
from orchestrator.history.work import work_key
from orchestrator.model.job import Better, Job
from orchestrator.model.severity import Verdict
from orchestrator.verdict.judge import NodeVerdict


class Measure(NamedTuple):
    """One metric of one piece of work, on one kind of hardware. Only such values make a series."""

    suite: str
    job: str
    metric: str
    better: Better
    hardware: str
    work: str
    across_nodes: bool
    """Whether it is of a job of pairs, whose device indices mean rails and not GPUs."""


class Location(NamedTuple):
    """A node, or one of its devices or rails."""

    node: str
    device: int | None


class Gpu(NamedTuple):
    """Identifies a GPU, whichever slot it is in."""

    uuid: str
    serial: str | None


class Lapse(NamedTuple):
    """A bad reading that did not fail its node."""

    job: str
    device: int | None
    partner: str | None


@dataclass(frozen=True)
class Digest:
    """One run's verdicts and values."""

    signature: ClusterSignature
    suite: str
    started: float
    complete: bool
    is_retest: bool
    """It repeats what an earlier run found, on a few nodes, so it adds to no series and to no count."""
    verdicts: dict[str, Verdict]
    failed: set[str]
    """The nodes that failed for a fault that not every node had."""
    lapses: dict[str, set[Lapse]]
    gpus: dict[Location, Gpu]
    values: dict[Measure, dict[Location, float]]
    partners: dict[tuple[str, str], frozenset[str]]
    """By job and node, its partners in the planned pairs. Paths differ, so only values over the same ones compare."""


def digest_of(run: JudgedRun) -> Digest:
    evidence, nodes = run.evidence, run.reported.nodes
    followed = {job.name: job for job in run.jobs.values() if job.layout.span in ("one", "two")}
    values: dict[Measure, dict[Location, float]] = {}
    partners: dict[tuple[str, str], frozenset[str]] = {}
    if not evidence.plan.retest:
        for job in followed.values():
            planned = _planned(job, evidence.observations[job.name])
            values |= _measures(run, job, planned)
            partners |= {(job.name, node): frozenset(met) for node, met in _partners(job, planned).items()}
    return Digest(
        signature=ClusterSignature.of(run.name, evidence),
        suite=run.suite,
        started=evidence.started.time,
        complete=evidence.complete,
        is_retest=bool(evidence.plan.retest),
        verdicts={name: node.verdict for name, node in nodes.items()},
        failed={name for name, node in nodes.items() if node.has_own_failure},
        lapses={name: _lapses(node, followed) for name, node in nodes.items()},
        gpus={
            Location(name, device.index): Gpu(device.uuid, device.serial)
            for name, node in evidence.nodes.items()
            for device in node.devices
            if device.uuid
        },
        values=values,
        partners=partners,
    )


def _planned(job: Job, observations: Iterable[Observation]) -> list[Observation]:
    """Without the extra pairs that were tried for a suspect, which differ from run to run."""
    is_paired = job.layout.span == "two"
    return [
        observation
        for observation in comparable(job, observations)
        if not is_paired or observation.trial.purpose == "first"
    ]


def _partners(job: Job, observations: Iterable[Observation]) -> dict[str, set[str]]:
    partners = defaultdict(set)
    if job.layout.span == "two":
        for left, right in {observation.nodes for observation in observations}:
            partners[left].add(right)
            partners[right].add(left)
    return partners


def _measures(run: JudgedRun, job: Job, observations: list[Observation]) -> dict[Measure, dict[Location, float]]:
    if job.only_reads_health:
        return {}
    work, is_paired = json.dumps(work_key(job), sort_keys=True), job.layout.span == "two"
    values: dict[Measure, dict[Location, float]] = defaultdict(dict)
    for metric in job.main_metrics:
        better = job.metrics[metric].better
        for place, value in _values(observations, job, metric):
            if place.node in run.reported.nodes:
                hardware = run.evidence.site.kind(*place)
                values[Measure(run.suite, job.name, metric, better, hardware, work, is_paired)][place] = value
    return values


def _lapses(node: NodeVerdict, jobs: Container[str | None]) -> set[Lapse]:
    return {Lapse(*place) for place in node.forgiven if place.job in jobs} | {
        Lapse(str(finding.job), finding.device, finding.partner)
        for finding in node.findings
        if finding.severity != "fail"
        and finding.job in jobs
        and finding.kind in ("limit", "crash", "hang")
        and not finding.fleet_wide
    }


def _values(observations: Iterable[Observation], job: Job, metric: str) -> Iterator[tuple[Location, float]]:
    """Each part's usual reading. In pairs it is the best with two or more partners, so that a slow one is ignored."""
    readings, partners = defaultdict(list), defaultdict(set)
    is_paired, about = job.layout.span == "two", job.metrics[metric]
    by_rank = about.points_at_a_device and not is_paired
    for observation in observations:
        if by_rank:
            found = [(result.node, result.device, result.metrics.get(metric)) for result in observation.results]
        else:
            found = [(node, observation.device, observation.metrics.get(metric)) for node in observation.nodes]
        for node, device, value in found:
            if value is not None and abs(value) < LARGEST:
                readings[node, device].append(value)
                partners[node, device].add(observation.nodes)
    for place, own in readings.items():
        if not is_paired or len(partners[place]) > 1:
            yield Location(*place), (best if is_paired else upper_median)(own, about.better)
