"""Checks a description of the network's switches, from a cluster file or from Slurm's."""

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from orchestrator.model.cluster import Cluster, Switch
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.topology import listed_paths, switched_paths
from orchestrator.util import hosts
from orchestrator.util.errors import Problem, suggest

MOST_FLAWS = 20
MOST_LEVELS = 32
WHEN_UNTESTED = "If it concerns no tested node, say which are tested, in `nodes` or with --nodes."

Below = Mapping[str, Sequence[str]]
"""What is plugged into each switch."""


class Flaw(NamedTuple):
    """A mistake in what a file says of one switch."""

    switch: str
    message: str
    remedy: str


class Network:
    """The switches of a file, and their flaws.

    A file may cover a whole site, so only flaws above tested nodes count.
    """

    def __init__(
        self, nodes: Below, children: Below, tested: Collection[str] | None, known: Sequence[Flaw] = ()
    ) -> None:
        """Both mappings have every switch. `tested` None means all nodes. `known` are flaws that the reader found."""
        self._nodes, self._children = nodes, children
        self._tested = None if tested is None else set(tested)
        self._in_use = set(nodes) if self._tested is None else self._above(self._tested)
        self._miswritten = [*known, *self._bad_names()]
        self._twice = self._under_two_leaves()
        self._levels = _levels_of(children)
        self.switches = self._sound_part()
        """The usable switches. Flawed ones are left out, and so are those without a node, which Slurm allows."""

    @property
    def flaws(self) -> list[Flaw]:
        """The first few flaws that touch a tested node."""
        miswritten = (flaw for flaw in self._miswritten if flaw.switch in self._in_use)
        every = itertools.chain(miswritten, self._shared_nodes(), self._unknown_children(), self._loops())
        found = list(itertools.islice(every, MOST_FLAWS))
        if self._tested is None:
            return [flaw._replace(remedy=f"{flaw.remedy} {WHEN_UNTESTED}") for flaw in found]
        return found

    def _above(self, tested: Set[str]) -> set[str]:
        """Returns every switch that has a tested node somewhere below it."""
        parents = _parents(self._children)
        waiting = [switch for switch, nodes in self._nodes.items() if not tested.isdisjoint(nodes)]
        found = set(waiting)
        while waiting:
            new = set(parents[waiting.pop()]) - found
            found |= new
            waiting += new
        return found

    def _bad_names(self) -> Iterator[Flaw]:
        for switch in self._nodes:
            if not re.fullmatch(r"[^\[\],\s]+", switch):
                yield Flaw(
                    switch, f"'{switch}' is not the name of one switch", "Leave out spaces, commas and brackets."
                )

    def _under_two_leaves(self) -> dict[tuple[str, str], list[str]]:
        leaf_of: dict[str, str] = {}
        twice = defaultdict(list)
        for switch, nodes in self._nodes.items():
            for node in nodes:
                if leaf_of.setdefault(node, switch) != switch:
                    twice[leaf_of[node], switch].append(node)
        return twice

    def _sound_part(self) -> dict[str, Switch]:
        miswritten = {flaw.switch for flaw in self._miswritten}
        unplaced = {node for shared in self._twice.values() for node in shared}
        switches: dict[str, Switch] = {}
        for name, level in self._levels.items():
            if name in miswritten or level > MOST_LEVELS:
                continue
            if nodes := [node for node in self._nodes[name] if node not in unplaced]:
                switches[name] = Switch(nodes=nodes)
            elif children := [child for child in self._children[name] if child in switches]:
                switches[name] = Switch(switches=children)
        return switches

    def _shared_nodes(self) -> Iterator[Flaw]:
        remedy = "Keep each node under one. Where each rail has a leaf of its own, list only one rail's."
        for (first, second), shared in self._twice.items():
            if touched := among(shared, self._tested):
                yield Flaw(second, f"{hosts.fold(touched)} is under both {first} and {second}", remedy)

    def _unknown_children(self) -> Iterator[Flaw]:
        """Yields a flaw for each undefined switch, unless the tested nodes are all connected without it."""
        if self._tested is not None:
            paths = switched_paths(self.switches)
            if len({paths[node][-1] for node in self._tested if node in paths}) < 2:
                return
        for switch, children in self._children.items():
            if switch in self._in_use and (unknown := [child for child in children if child not in self._children]):
                remedy = suggest(unknown[0], self._children.keys() - {switch, *children})
                yield Flaw(switch, f"{switch} has the unknown switch {hosts.fold(unknown)} below it", remedy)

    def _loops(self) -> Iterator[Flaw]:
        remedy = "List under each only those below it."
        try:
            TopologicalSorter({name: below for name, below in self._children.items() if name in self._in_use}).prepare()
        except CycleError as error:
            loop = error.args[1][::-1]
            yield Flaw(loop[0], f"the switches form a loop, {' > '.join(loop)}", remedy)
        for switch, level in self._levels.items():
            if level == MOST_LEVELS + 1 and switch in self._in_use:
                yield Flaw(switch, f"{switch} is more than {MOST_LEVELS} levels above its nodes", remedy)


def _levels_of(children: Below) -> dict[str, int]:
    """Returns each switch's level, counted from 1 at the leaves, lowest first. Switches in a loop are left out."""
    stuck = children.keys() - set(_bottom_up(children))
    # From above, the same walk reaches the switches that only have a loop below them.
    looping = stuck.difference(_bottom_up(_parents({switch: children[switch] for switch in stuck})))
    sound = {switch: below for switch, below in children.items() if switch not in looping}
    levels: dict[str, int] = {}
    for switch in filter(sound.__contains__, _bottom_up(sound)):
        levels[switch] = 1 + max((levels.get(child, 0) for child in sound[switch]), default=0)
    return levels


def _bottom_up(children: Below) -> Iterator[str]:
    """Yields each switch after those below it. Switches in or above a loop are never reached."""
    sorter = TopologicalSorter(children)
    with contextlib.suppress(CycleError):
        sorter.prepare()
    while ready := sorter.get_ready():
        yield from ready
        sorter.done(*ready)


def _parents(children: Below) -> dict[str, list[str]]:
    parents = defaultdict(list)
    for switch, below in children.items():
        for child in below:
            parents[child].append(switch)
    return parents


def among(nodes: Iterable[str], tested: Set[str] | None) -> list[str]:
    """Returns the nodes that are tested, or all of them if `tested` is None."""
    return [node for node in nodes if tested is None or node in tested]


def left_out(cluster: Cluster, tested: Sequence[NodeInfo]) -> list[Problem]:
    """Returns problems for the tested nodes that `topology` does not place. `racks` may leave nodes out."""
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
