"""Whether runs are of one cluster."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.evidence.run import Evidence
from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import FEWEST_ALIKE
from orchestrator.util import hosts
from orchestrator.util.errors import Problem

_REMEDY = "Leave it out, or take each cluster's runs by themselves."


@dataclass(frozen=True)
class ClusterSignature:
    """What tells a run's cluster from others."""

    run: str
    cluster: str | None
    nodes: frozenset[str]
    """With those that it only saw, or that its cluster file names."""
    gpus: Mapping[str, frozenset[str]]
    """By node, where the run was of the whole fleet."""

    @classmethod
    def of(cls, run: str, evidence: Evidence) -> "ClusterSignature":
        plan = evidence.plan
        uuids = {name: frozenset(d.uuid for d in node.devices if d.uuid) for name, node in evidence.nodes.items()}
        return cls(
            run,
            plan.cluster.name,
            frozenset(evidence.names.union(evidence.seen, plan.cluster.nodes or ())),
            {} if plan.selected else {name: own for name, own in uuids.items() if own},
        )


def strangers(
    runs: Sequence[ClusterSignature], cluster: Cluster | None = None, file: str | None = None
) -> Iterator[Problem]:
    """A problem for each run that is of another cluster than the file's or, without one, than the first run's."""
    marks = (
        [ClusterSignature(str(file), cluster.name, frozenset(cluster.nodes or ()), {}), *runs]
        if cluster
        else list(runs)
    )
    named = next((one for one in marks if one.cluster), None)
    first = next((one for one in marks if one.nodes), marks[0])
    joined, size = set(first.nodes), 0
    while size != len(joined):
        size = len(joined)
        joined.update(*(one.nodes for one in marks if one.nodes & joined))
    for place, one in enumerate(runs):
        if named and one.cluster not in (None, named.cluster):
            yield Problem(
                f"this run is of cluster '{one.cluster}', and {named.run} of '{named.cluster}'", _REMEDY, one.run
            )
        elif one.nodes and not one.nodes & joined and not (named and one.cluster and not (cluster and cluster.nodes)):
            message = f"this run seems to be of another cluster: {first.run} has none of {hosts.fold(one.nodes)[:200]}"
            yield Problem(message, f"{_REMEDY} If it is one cluster, name all its nodes in a cluster file.", one.run)
        elif other := next((other for other in runs[:place] if _share_only_names(one, other)), None):
            message = (
                f"this run seems to be of another cluster: its nodes have other GPUs than all those in {other.run}"
            )
            yield Problem(message, _REMEDY, one.run)


def _share_only_names(one: ClusterSignature, other: ClusterSignature) -> bool:
    shared = one.gpus.keys() & other.gpus.keys()
    return len(shared) >= FEWEST_ALIKE and all(one.gpus[name].isdisjoint(other.gpus[name]) for name in shared)
