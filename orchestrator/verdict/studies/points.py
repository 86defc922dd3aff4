"""Which readings speak for each point of a study, or why none does."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Literal

from orchestrator.evidence.counting import comparable
from orchestrator.evidence.observations import Observation
from orchestrator.evidence.reasons import Detail, Reason, TooFewNodes
from orchestrator.evidence.run import Evidence
from orchestrator.model.job import Job
from orchestrator.verdict.findings import Assessment, FabricFinding

State = Literal[
    "measured",
    "impossible",  # It cannot exist with these parameters, or on this many nodes.
    "out_of_memory",
    "spoiled",  # A failed node or a failed part of the network was in each of its groups, or left too few nodes.
    "not_measured",  # It broke, or has not run yet.
]


@dataclass(frozen=True, eq=False)
class Point:
    """One job of a study, with the observations that count for it. They are all of groups of one size."""

    job: Job
    state: State
    nodes: int | None
    observations: Sequence[Observation] = ()
    why: Detail | None = None
    """For a point without observations."""
    spoiled_by: tuple[str, ...] = ()
    """The failed nodes, links and racks of its groups that were left out."""

    @property
    def can_exist(self) -> bool:
        return self.state not in ("impossible", "out_of_memory")


@dataclass(frozen=True)
class Study:
    """The points of one entry with a `matrix`, in the order in which they ran."""

    name: str
    points: Sequence[Point]
    failed_nodes: Set[str]
    other_hardware: Set[str]
    """The nodes that are left out of the figures, since most are of another kind."""

    @property
    def keys(self) -> list[str]:
        return list(self.points[0].job.point)


def studies_of(evidence: Evidence, results: Mapping[str, Assessment], failed: Set[str]) -> list[Study]:
    jobs = defaultdict(list)
    for job in evidence.plan.jobs:
        if job.study:
            jobs[job.study].append(job)
    faults = [fault for result in results.values() for fault in (*result.links, *result.racks)]
    unlike = _unlike_most(evidence, evidence.nodes.keys() - failed) if jobs else set()
    studies = []
    for name, own in jobs.items():
        # A job on the whole cluster has no group without them.
        apart = set() if all(job.scope == "cluster" for job in own) else unlike
        points = [_point(evidence, job, results[job.name], failed, faults, apart) for job in own]
        if distinct := [point for point in points if point.why is not Reason.SAME_AS_ANOTHER_POINT]:
            studies.append(Study(name, distinct, failed, apart))
    return studies


def _unlike_most(evidence: Evidence, nodes: Set[str]) -> set[str]:
    kinds = {node: evidence.site.kind(node) for node in sorted(nodes) if evidence.nodes[node].devices}
    usual = [kind for kind, _ in Counter(kinds.values()).most_common(1)]
    return {node for node, kind in kinds.items() if kind not in usual}


def _point(
    evidence: Evidence,
    job: Job,
    result: Assessment,
    failed: Set[str],
    faults: Sequence[FabricFinding],
    unlike: Set[str],
) -> Point:
    tried = [one for one in evidence.observations[job.name] if unlike.isdisjoint(one.nodes)]
    spoilers = {
        nodes: _spoilers(nodes, failed, faults) for nodes in {one.nodes for one in tried if not one.trial.split}
    }
    spoiled_by = tuple(sorted(set[str]().union(*spoilers.values())))
    sound = [one for one in comparable(job, tried) if not spoilers[one.nodes]]
    nodes = job.group if isinstance(job.group, int) else _usual_size(sound)
    if counted := [one for one in sound if len(one.nodes) == nodes]:
        return Point(job, "measured", nodes, counted, spoiled_by=spoiled_by)
    why = next((why for node, why in result.not_applicable.items() if node not in unlike), None)
    if why is None and unlike and (job.layout.span == "all" or job.needs_more_nodes(len(evidence.nodes) - len(unlike))):
        why = Reason.TOO_FEW_ALIKE
    if why is None:
        return Point(job, "spoiled" if spoiled_by else "not_measured", nodes, spoiled_by=spoiled_by)
    if isinstance(why, TooFewNodes) and why.would_be_enough:
        return Point(job, "spoiled", nodes, why=why)
    return Point(job, "out_of_memory" if why is Reason.OUT_OF_MEMORY_EVERYWHERE else "impossible", nodes, why=why)


def _spoilers(group: Sequence[str], failed: Set[str], faults: Sequence[FabricFinding]) -> set[str]:
    """A failed link spoils a group that has both its ends, and a failed rack any that has one of its nodes."""
    members = set(group)
    racks = {fault.rack for fault in faults if fault.rack and not members.isdisjoint(fault.nodes)}
    links = {" - ".join(fault.nodes) for fault in faults if not fault.rack and members.issuperset(fault.nodes)}
    return members.intersection(failed) | {f"rack {rack}" for rack in racks} | {f"link {link}" for link in links}


def _usual_size(observations: Sequence[Observation]) -> int | None:
    """The commonest number of nodes, or the larger of two that are as common."""
    sizes = Counter(len(observation.nodes) for observation in observations)
    return max(sizes, key=lambda size: (sizes[size], size), default=None)
