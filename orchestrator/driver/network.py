"""Lines that describe the network, for `validate` and for the start of a run."""

from collections.abc import Iterator, Mapping

from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.plan import Plan
from orchestrator.model.topology import listed_paths, topology_of
from orchestrator.util import hosts, text


def as_stated(plan: Plan) -> Iterator[str]:
    """Lines for `validate`, which has only the files."""
    cluster = plan.cluster
    if listed := listed_paths(cluster):
        yield f"topology: {_switches(cluster, {name: NodeInfo(name=name) for name in plan.expected or listed})}"
    elif cluster.topology and cluster.topology.labels:
        yield f"topology: from the Ray labels {', '.join(cluster.topology.labels)}"
    elif plan.crosses_nodes:
        yield "topology: none is stated; a launcher's labels give it, or else the order of the nodes' names"
    if cluster.oversubscription:
        yield f"oversubscription: {cluster.oversubscription:g}:1"
    if cluster.network_gbps:
        yield f"network: {cluster.network_gbps:g} Gb/s a node"
    for name, members in cluster.batches.items():
        yield f"batch {name}: {hosts.fold(members)}"


def as_found(plan: Plan, nodes: Mapping[str, NodeInfo]) -> Iterator[str]:
    """Lines for the start of a run, when labels and NVLink domains are known."""
    if len(nodes) > 1 and plan.crosses_nodes:
        source = " from Ray's labels" if any(node.labels for node in nodes.values()) else ""
        yield f"topology{source}: {_switches(plan.cluster, nodes)}"
    if domains := {node.nvlink_domain for node in nodes.values()} - {None}:
        outside = [name for name, node in nodes.items() if not node.nvlink_domain]
        yield f"NVLink: {text.plural(len(domains), 'domain')}" + (f"; {hosts.fold(outside)} in none" if outside else "")
    for name, members in plan.cluster.batches.items():
        if nodes.keys().isdisjoint(members):
            yield f"batch {name}: none of its nodes is in this run"


def _switches(cluster: Cluster, nodes: Mapping[str, NodeInfo]) -> str:
    topology = topology_of(cluster, nodes)
    if not topology:
        return "none is known for these nodes, so neighbours in name order stand in for racks"
    racks = {topology.rack(name) for name in nodes} - {None}
    levels = max(len(topology.above(name)) for name in nodes)
    unplaced = [name for name in nodes if not topology.rack(name)]
    summary = f"{text.plural(len(racks), 'rack')}, {text.plural(levels, 'level')} of switches"
    return summary + (f"; {hosts.fold(unplaced)} in no rack" if unplaced else "")
