"""What a description of the network must keep to, whichever file it came from."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from orchestrator.core import hosts
from orchestrator.core.errors import Problem, suggest
from orchestrator.core.fleet import NodeInfo
from orchestrator.core.plan import Cluster
from orchestrator.core.topology import listed_paths

Below = Mapping[str, Sequence[str]]
"""What is plugged into each switch."""


def flaws(nodes: Below, children: Below) -> Iterator[tuple[str, str, str]]:
    """The switch at fault, what is wrong, and the remedy. Both mappings have every switch."""
    leaf_of: dict[str, str] = {}
    for switch in nodes:
        if not re.fullmatch(r"[^\[\],\s]+", switch):
            yield switch, f"'{switch}' is not the name of one switch", "Leave out spaces, commas and brackets."
        twice = defaultdict(list)
        for node in nodes[switch]:
            if leaf_of.setdefault(node, switch) != switch:
                twice[leaf_of[node]].append(node)
        for other, shared in twice.items():
            remedy = "Keep each node under one. Where each rail has a leaf of its own, list only one rail's."
            yield switch, f"{hosts.fold(shared)} is under both {other} and {switch}", remedy
        if unknown := [child for child in children[switch] if child not in children]:
            remedy = suggest(unknown[0], children.keys() - {switch, *children[switch]})
            yield switch, f"{switch} has the unknown switch {hosts.fold(unknown)} below it", remedy
    try:
        TopologicalSorter(children).prepare()
    except CycleError as error:
        loop = error.args[1][::-1]
        yield loop[0], f"the switches form a loop, {' > '.join(loop)}", "List under each only those below it."


def left_out(cluster: Cluster, tested: Sequence[NodeInfo]) -> list[Problem]:
    """The tested nodes to which `topology` gives no place. `racks` may leave nodes out."""
    if not cluster.topology:
        return []
    if cluster.topology.labels:
        remedy = "Set it with `ray start --labels`, or correct topology.labels in the cluster file."
        return [
            Problem(f"{hosts.fold(lacking)} has no Ray label '{label}'", remedy)
            for label in cluster.topology.labels
            if (lacking := [node.name for node in tested if label not in node.labels])
        ]
    placed = listed_paths(cluster)
    if unplaced := [node.name for node in tested if node.name not in placed]:
        remedy = "Put each tested node under a switch, or test only those that are."
        if all(name.partition(".")[0] in placed for name in unplaced):
            remedy = "It has only the first part of each name: use one form, or for a run list those parts in `nodes`."
        return [Problem(f"the cluster file's topology leaves out {hosts.fold(unplaced)}", remedy)]
    return []
