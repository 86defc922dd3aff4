"""Sets aside the points of a study that cannot run here, so that they count against no node."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Set

from orchestrator.evidence.observations import Observation
from orchestrator.evidence.reasons import Detail, Reason, TooFewNodes
from orchestrator.evidence.run import Evidence
from orchestrator.model.job import Job
from orchestrator.verdict.findings import Assessment
from orchestrator.verdict.job import JobEvidence


def assess_point(
    run: Evidence, evidence: JobEvidence, failed: Set[str], assess: Callable[[JobEvidence], Assessment]
) -> Assessment:
    """`assess` judges the point as it would any job, on the nodes that it fits."""
    if why := _why_it_cannot_exist(run, evidence):
        return Assessment(not_applicable=dict.fromkeys(run.names, why))
    if why := _why_it_is_not_run(run, evidence, len(evidence.available - failed)):
        return Assessment(not_applicable=dict.fromkeys(evidence.available - failed, why))
    if not (too_small := _hardware_that_is_too_small(evidence)):
        return assess(evidence)
    whole = [one for one in evidence.observations if not one.trial.split]
    nodes = {node for one in whole if one.setting.hardware in too_small for node in one.nodes}
    nodes.difference_update(*(one.nodes for one in whole if one.setting.hardware not in too_small))
    others = [
        one for one in evidence.observations if one.setting.hardware not in too_small and nodes.isdisjoint(one.nodes)
    ]
    result = assess(dataclasses.replace(evidence, observations=others, available=evidence.available - nodes))
    result.not_applicable |= dict.fromkeys(nodes, Reason.OUT_OF_MEMORY_EVERYWHERE)
    return result


def has_a_smaller_point(run: Evidence, job: Job) -> bool:
    """Whether the same point has been completed on smaller groups that use the network too."""
    size = job.group if isinstance(job.group, int) else len(run.nodes)
    return "group" in job.point and any(
        1 < nodes < size and any(observation.status == "ok" for observation in run.observations[other.name])
        for other, nodes in _at_each_size(run, job)
    )


def _at_each_size(run: Evidence, job: Job) -> Iterator[tuple[Job, int]]:
    """The same point on each group that is given as a number of nodes, with that number."""
    series = job.series
    for other in run.plan.jobs:
        if other.study == job.study and isinstance(other.group, int) and other.series == series:
            yield other, other.group


def _why_it_cannot_exist(run: Evidence, evidence: JobEvidence) -> Detail | None:
    """A retest has only some of the fleet's nodes, and runs a point on as many as it has."""
    nodes = run.fleet_size if run.plan.retest else len(run.names)
    if run.fleet and evidence.job.needs_more_nodes(nodes):
        return TooFewNodes(nodes, would_be_enough=False)
    return evidence.job.conflict


def _why_it_is_not_run(run: Evidence, evidence: JobEvidence, usable: int) -> Detail | None:
    """Failures can leave too few nodes for a point, or just as many as another point has.

    Once the run is over, the lack of a trial shows that too, since some nodes have failed only in later jobs.
    """
    job = evidence.job
    if evidence.observations or evidence.pending or run.plan.retest or job.layout.span == "one":
        return None
    if isinstance(job.group, int) and (job.needs_more_nodes(usable) or evidence.is_over):
        return TooFewNodes(len(run.names), would_be_enough=True)
    if job.group == "all" and any(nodes == usable or evidence.is_over for _, nodes in _at_each_size(run, job)):
        return Reason.SAME_AS_ANOTHER_POINT
    return None


def _hardware_that_is_too_small(evidence: JobEvidence) -> set[str]:
    """The kinds of hardware on which the point is out of memory everywhere, unless an earlier run shows it to fit."""
    by_hardware = defaultdict(list)
    for observation in evidence.observations:
        if observation.status != "void":
            by_hardware[observation.setting.hardware].append(observation)
    pieces = [one for one in evidence.observations if one.trial.split]
    too_small = (hardware for hardware, own in by_hardware.items() if _is_out_of_memory_everywhere(own, pieces))
    return set() if evidence.completed_earlier else set(too_small)


def _is_out_of_memory_everywhere(observations: list[Observation], pieces: list[Observation]) -> bool:
    """One node that lacks memory ends its whole group, so half of the nodes must have run out themselves.

    Where fewer have, the group is split as after any crash, and its pieces show whether the others do.
    """
    whole = [one for one in observations if not one.trial.split]
    if not whole or not all(one.ran_out_of_memory for one in whole):
        return False
    nodes = {node for one in whole for node in one.nodes}
    ran_out = nodes.intersection(
        node for one in (*whole, *pieces) if one.ran_out_of_memory for node in one.culprit_nodes
    )
    return len(ran_out) >= max(len(nodes) / 2, min(2, len(nodes)))
