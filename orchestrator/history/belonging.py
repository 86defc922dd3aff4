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
    """The facts by which a run's cluster is told from others."""

    run: str
    cluster: str | None
    nodes: frozenset[str]
    """Those that it tested, those that it only saw, and those that its cluster file names."""
    gpus: Mapping[str, frozenset[str]]
    """By node, the UUIDs. Empty unless the run was of the whole fleet."""

    @classmethod
    def of(cls, run: str, evidence: Evidence) -> "ClusterSignature":
        plan = evidence.plan
        uuids = {name: frozenset(node.uuids) for name, node in evidence.nodes.items()}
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
    signatures = list(runs)
    if cluster:
        signatures.insert(0, ClusterSignature(str(file), cluster.name, frozenset(cluster.nodes or ()), {}))
    named = next((signature for signature in signatures if signature.cluster), None)
    first = next((signature for signature in signatures if signature.nodes), signatures[0])
    connected = _connected_nodes(first, signatures)
    for position, run in enumerate(runs):
        # The cluster's name is enough, unless the cluster file lists the nodes.
        belongs_by_name = named and run.cluster and not (cluster and cluster.nodes)
        if named and run.cluster not in (None, named.cluster):
            message = f"this run is of cluster '{run.cluster}', and {named.run} of '{named.cluster}'"
            yield Problem(message, _REMEDY, run.run)
        elif run.nodes and run.nodes.isdisjoint(connected) and not belongs_by_name:
            message = f"this run seems to be of another cluster: {first.run} has none of {hosts.fold(run.nodes)[:200]}"
            yield Problem(message, f"{_REMEDY} If it is one cluster, name all its nodes in a cluster file.", run.run)
        elif other := next((other for other in runs[:position] if _share_only_names(run, other)), None):
            message = (
                f"this run seems to be of another cluster: its nodes have other GPUs than all those in {other.run}"
            )
            yield Problem(message, _REMEDY, run.run)


def _connected_nodes(first: ClusterSignature, signatures: Sequence[ClusterSignature]) -> set[str]:
    """The nodes of `first`, and of every run that a chain of shared nodes joins to it."""
    connected, size = set(first.nodes), 0
    while size != len(connected):
        size = len(connected)
        connected.update(*(signature.nodes for signature in signatures if signature.nodes & connected))
    return connected


def _share_only_names(run: ClusterSignature, other: ClusterSignature) -> bool:
    """Whether several nodes have the same name in both runs, and none of them has a GPU in common."""
    shared = run.gpus.keys() & other.gpus.keys()
    return len(shared) >= FEWEST_ALIKE and all(run.gpus[name].isdisjoint(other.gpus[name]) for name in shared)
