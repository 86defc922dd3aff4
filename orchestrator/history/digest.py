"""The little that `history` keeps of each run, so that it never holds more than one record."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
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


class Measure(NamedTuple):
    """One metric of one piece of work, on one kind of hardware. Only such values make a series."""

    suite: str
    job: str
    metric: str
    better: Better
    hardware: str
    work: str
    across_nodes: bool
    """Its devices are rails, and not GPUs."""


class Location(NamedTuple):
    """A node, or one of its devices or rails."""

    node: str
    device: int | None


class Gpu(NamedTuple):
    """What tells one GPU from the next in its slot."""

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

    marks: ClusterSignature
    suite: str
    started: float
    complete: bool
    is_retest: bool
    """It repeats what an earlier run found, on a few nodes, so it adds to no series and to no count."""
    verdicts: dict[str, Verdict]
    failed: set[str]
    """For a fault that not every node had."""
    lapses: dict[str, set[Lapse]]
    gpus: dict[Location, Gpu]
    values: dict[Measure, dict[Location, float]]
    partners: dict[tuple[str, str], frozenset[str]]
    """By job and node, those of its planned pairs. Paths differ, so only values over the same ones compare."""


def digest_of(run: JudgedRun) -> Digest:
    evidence, nodes = run.evidence, run.reported.nodes
    values: dict[Measure, dict[Location, float]] = defaultdict(dict)
    partners: dict[tuple[str, str], set[str]] = defaultdict(set)
    followed = {job.name: job for job in run.jobs.values() if job.layout.span in ("one", "two")}
    for job in () if evidence.plan.retest else followed.values():
        work, is_paired = json.dumps(work_key(job), sort_keys=True), job.layout.span == "two"
        planned = [
            o for o in comparable(job, evidence.observations[job.name]) if not is_paired or o.trial.purpose == "first"
        ]
        for pair in {one.nodes for one in planned} if is_paired else ():
            for node, partner in (pair, pair[::-1]):
                partners[job.name, node].add(partner)
        for metric in () if job.only_reads_health else job.main_metrics:
            better = job.metrics[metric].better
            for place, value in _values(planned, job, metric):
                if place.node in nodes:
                    hardware = evidence.site.kind(*place)
                    values[Measure(run.suite, job.name, metric, better, hardware, work, is_paired)][place] = value
    return Digest(
        marks=ClusterSignature.of(run.name, evidence),
        suite=run.suite,
        started=evidence.started.time,
        complete=evidence.complete,
        is_retest=bool(evidence.plan.retest),
        verdicts={name: node.verdict for name, node in nodes.items()},
        failed={name for name, node in nodes.items() if node.has_own_failure},
        lapses={
            name: {
                Lapse(str(f.job), f.device, f.partner)
                for f in node.findings
                if f.severity != "fail"
                and f.job in followed
                and f.kind in ("limit", "crash", "hang")
                and not f.fleet_wide
            }
            for name, node in nodes.items()
        },
        gpus={
            Location(name, device.index): Gpu(device.uuid, device.serial)
            for name, node in evidence.nodes.items()
            for device in node.devices
            if device.uuid
        },
        values=dict(values),
        partners={key: frozenset(met) for key, met in partners.items()},
    )


def _values(observations: Iterable[Observation], job: Job, metric: str) -> Iterator[tuple[Location, float]]:
    """A part's usual reading. In pairs it is the best with two or more partners, so that it is not a partner's."""
    readings, partners = defaultdict(list), defaultdict(set)
    is_paired, about = job.layout.span == "two", job.metrics[metric]
    by_rank = about.points_at_a_device and not is_paired
    for one in observations:
        if by_rank:
            found = [(r.node, r.device, r.metrics.get(metric)) for r in one.results]
        else:
            found = [(node, one.device, one.metrics.get(metric)) for node in one.nodes]
        for node, device, value in found:
            if value is not None and abs(value) < LARGEST:
                readings[node, device].append(value)
                partners[node, device].add(one.nodes)
    for place, own in readings.items():
        if not is_paired or len(partners[place]) > 1:
            yield Location(*place), (best if is_paired else upper_median)(own, about.better)
