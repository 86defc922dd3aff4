"""Which switches are above each node, whichever way the network was described."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from graphlib import TopologicalSorter

from orchestrator.model.cluster import Cluster, Switch
from orchestrator.model.fleet import NodeInfo
from orchestrator.util import hosts

Paths = Mapping[str, tuple[str, ...]]

# Slurm needs a switch for every node, so Soperator and Topograph make one up for those whose place they do not know.
_CATCH_ALL = re.compile(r"(.*[._-])?unknown|no-topology", re.I)


class Topology:
    """Trees of switches, given as each node's path upwards from its rack. They may be uneven, and there may be many."""

    def __init__(self, paths: Paths) -> None:
        self._paths = {node: path for node, path in paths.items() if path}
        below = defaultdict(list)
        for node in hosts.ordered(self._paths):
            for switch in self._paths[node]:
                below[switch].append(node)
        self.members: Mapping[str, tuple[str, ...]] = {switch: tuple(below[switch]) for switch in hosts.ordered(below)}

    def __bool__(self) -> bool:
        return bool(self._paths)

    def above(self, node: str) -> tuple[str, ...]:
        """The switches above a node, innermost first. Empty for a node that the topology does not place."""
        return self._paths.get(node, ())

    def rack(self, node: str) -> str | None:
        return next(iter(self.above(node)), None)


def topology_of(cluster: Cluster, nodes: Mapping[str, NodeInfo]) -> Topology:
    """The network of these nodes. A file may describe a whole site, whose other nodes are left out."""
    paths = listed_paths(cluster) or _labelled_paths(cluster, nodes)
    return Topology({name: paths[name] for name in nodes if name in paths})


def listed_paths(cluster: Cluster) -> Paths:
    """The path of each node that `racks` or `topology.switches` names. It is empty for those of a catch-all."""
    if cluster.topology and (switches := cluster.topology.switches):
        named = {node: () for switch in switches.values() for node in switch.nodes or ()}
        return {**named, **switched_paths(switches)}
    return {node: () if is_catch_all(rack) else (rack,) for rack, members in cluster.racks.items() for node in members}


def is_catch_all(switch: str) -> bool:
    """Whether this name says only that its nodes' place is not known."""
    return bool(_CATCH_ALL.fullmatch(switch))


def topology_labels(cluster: Cluster, carried: Collection[str]) -> list[str]:
    """The labels that place a node, innermost first. Those that our launchers set count only if the file is silent."""
    if cluster.topology or cluster.racks:
        return (cluster.topology and cluster.topology.labels) or []
    return list(itertools.takewhile(carried.__contains__, map(level_label, itertools.count())))


def level_label(level: int) -> str:
    """The Ray label in which our launchers put a node's switch at this level. The rack is level 0."""
    return f"topology-{level}"


def _labelled_paths(cluster: Cluster, nodes: Mapping[str, NodeInfo]) -> Paths:
    values = {}
    for name, node in nodes.items():
        labels = topology_labels(cluster, node.labels)
        if labels and all(label in node.labels for label in labels) and not is_catch_all(node.labels[labels[0]]):
            values[name] = tuple(node.labels[label] for label in labels)
    # A switch is its value together with all that is above it, since each pod may have a leaf called 1.
    switches = {path[level:] for path in values.values() for level in range(len(path))}
    uses = Counter(switch[0] for switch in switches)
    names = {switch: switch[0] if uses[switch[0]] == 1 else "/".join(reversed(switch)) for switch in switches}
    return {node: tuple(names[path[level:]] for level in range(len(path))) for node, path in values.items()}


def switched_paths(switches: Mapping[str, Switch]) -> Paths:
    """The path upwards from each node of these switches.

    Switches of one level that share a switch below, like a fat tree's spines, are merged, since a flow may take any.
    """
    children = {name: switch.switches or [] for name, switch in switches.items()}
    height: dict[str, int] = {}
    for name in TopologicalSorter(children).static_order():
        height[name] = max((height[child] + 1 for child in children[name]), default=0)
    counts_as = {name: name for name in switches}
    parent: dict[str, str] = {}

    def upwards(name: str) -> list[str]:
        path = [counts_as[name]]
        while path[-1] in parent:
            path.append(parent[path[-1]])
        return path

    for _, level in itertools.groupby(sorted(height, key=height.__getitem__), key=height.__getitem__):
        joins = {name: {upwards(child)[-1] for child in children[name]} for name in level}
        for parallel in _overlapping(joins):
            merged = hosts.fold(parallel)
            for name in parallel:
                counts_as[name] = merged
                parent.update(dict.fromkeys(joins[name], merged))
    above = {name: tuple(upwards(name)) for name, switch in switches.items() if switch.nodes and not is_catch_all(name)}
    return {node: path for name, path in above.items() for node in switches[name].nodes or ()}


def _overlapping(sets: Mapping[str, set[str]]) -> list[list[str]]:
    """The keys, grouped so that no two groups' sets share an item."""
    holders = defaultdict(list)
    for key, items in sets.items():
        for item in items:
            holders[item].append(key)
    groups, seen = [], set()
    for first in sets:
        if first in seen:
            continue
        seen.add(first)
        group = [first]
        for key in group:  # The list grows while it is walked.
            found = {other for item in sets[key] for other in holders.pop(item, ())} - seen
            seen |= found
            group += found
        groups.append(group)
    return groups
