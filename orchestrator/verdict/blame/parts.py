"""The parts that can be blamed, and which of them a trial touches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from orchestrator.evidence.site import OVER_NVLINK
from orchestrator.model.fleet import FEWEST_ALIKE
from orchestrator.verdict.job import JobEvidence

Nodes = tuple[str, ...]
PartKind = Literal[
    "node",  # A node, or the GPU or NIC of it that a lane is about.
    "link",  # The path between two nodes.
    "uplink",  # The way out of a switch.
    "level",  # All the paths that climb this many levels of switches.
    "switch",  # A switch or one rail of it, which carries all its nodes' traffic.
    "domain",  # The switches of an NVLink domain.
    "power",  # The power and air that a rack's nodes share.
    "group",  # Nodes that a job runs together, and that are no rack.
    "setup",  # The suite, its limits and the software, which all nodes of one hardware share.
]


class Part(NamedTuple):
    """Something that can make a reading bad."""

    kind: PartKind
    name: str
    nodes: frozenset[str] = frozenset()
    """Those that it serves. A level and the set-up have none of their own."""
    is_declared: bool = True
    """False for a part that was inferred from which nodes are slow together."""

    @property
    def is_shared(self) -> bool:
        return self.kind not in ("node", "link")


def node_part(node: str) -> Part:
    return Part("node", node, frozenset([node]))


def link_part(pair: Nodes) -> Part:
    return Part("link", " ".join(pair), frozenset(pair))


class DeclaredParts:
    """The parts that the cluster file and the inventory show, for one job."""

    def __init__(self, evidence: JobEvidence) -> None:
        self._evidence = evidence
        self._site = evidence.site
        self._members = {switch: frozenset(nodes) for switch, nodes in evidence.site.topology.members.items()}
        self._domains: dict[str | None, frozenset[str]] = {}
        self._touched: dict[Nodes, tuple[Part, ...]] = {}

    def touched_by(self, nodes: Nodes) -> tuple[Part, ...]:
        """The parts that a trial on these nodes depends on."""
        if nodes not in self._touched:
            shared = self._on_the_network(nodes) if self._evidence.uses_the_network else self._in_the_rack(nodes[0])
            # A floor may be wrong for one model only. A group has one floor, whatever its models.
            is_one_group = self._evidence.job.layout.span in ("group", "all")
            setups = dict.fromkeys(Part("setup", "" if is_one_group else self._site.kind(node)) for node in nodes)
            self._touched[nodes] = (*map(node_part, nodes), *shared, *setups)
        return self._touched[nodes]

    def _in_the_rack(self, node: str) -> Iterator[Part]:
        rack = self._site.topology.rack(node)
        if rack and len(self._members[rack]) >= FEWEST_ALIKE:
            yield Part("power", rack, self._members[rack])

    def _on_the_network(self, nodes: Nodes) -> Iterator[Part]:
        if len(nodes) == 2:
            yield link_part(nodes)
        distance = self._site.distance(self._evidence.job, nodes) if len(nodes) > 1 else 0
        if distance == OVER_NVLINK:
            yield self._domain_of(nodes[0])
            return
        for level in range(1, distance + 1):
            yield Part("level", str(level))
        # Two switches above the same nodes cannot be told apart, so the higher stands for both.
        uplinks = {self._members[s]: s for s in self._site.uplinks(nodes) if s not in self._site.blameless}
        for members, switch in uplinks.items():
            yield Part("uplink", switch, members, not self._site.is_inferred)
        switches = {self._members[s]: s for node in nodes for s in self._site.topology.above(node)}
        for members, switch in switches.items():
            if FEWEST_ALIKE <= len(members) < len(self._evidence.nodes):
                yield Part("switch", switch, members, not self._site.is_inferred)

    def _domain_of(self, node: str) -> Part:
        nodes = self._evidence.nodes
        domain = nodes[node].nvlink_domain
        if domain not in self._domains:
            self._domains[domain] = frozenset(name for name in nodes if nodes[name].nvlink_domain == domain)
        return Part("domain", str(domain), self._domains[domain])


class PartMap:
    """The declared parts, and further ones that were inferred for one lane or blamed in an earlier job."""

    def __init__(self, declared: DeclaredParts, further: Iterable[Part], side_of: Mapping[str, str]) -> None:
        """`side_of` places each node behind an undeclared level of the network. It is empty where there is none."""
        self._declared = declared
        self._side_of = side_of
        self._further: dict[str, list[Part]] = {}
        for part in dict.fromkeys(further):
            for node in part.nodes:
                self._further.setdefault(node, []).append(part)

    def touched_by(self, nodes: Nodes) -> Sequence[Part]:
        parts = self._declared.touched_by(nodes)
        if not self._further and not self._side_of:
            return parts
        further = [part for node in nodes for part in self._further.get(node, ()) if _is_on_the_way(part, nodes)]
        if self._side_of and len({self._side_of.get(node) for node in nodes}) > 1:
            further.append(Part("level", "1", is_declared=False))
        return tuple(dict.fromkeys((*parts, *further)))


def _is_on_the_way(part: Part, nodes: Nodes) -> bool:
    """Whether a part that serves some of these nodes takes part in their trial."""
    match part.kind:
        case "link":
            return part.nodes.issubset(nodes)
        case "uplink":
            # One node's loopback goes from rail to rail, which may take it through the switches above its own.
            return len(nodes) == 1 or not part.nodes.issuperset(nodes)
        case "group":
            return len(nodes) > 2
    return True
