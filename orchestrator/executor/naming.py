"""The names of Ray's nodes. Those that share a host name are numbered, and keep their numbers in a continued run."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import Any

from orchestrator.model.provenance import KnownMachine, likeness, without_shared_marks
from orchestrator.util.hosts import as_listed, natural

ORDER_LABEL = "orchestrator-order"
"""Numbers the nodes of an embedded Ray, which share a host name and an address."""
RayNode = Mapping[str, Any]
Marks = Mapping[str, list[str]]
"""Nodes' `machine_ids`, by their ids in Ray."""


def own_name(node: RayNode, expected: Container[str]) -> str:
    """The node-name label, or else the host name; its short form or its address, if that is the one expected."""
    name = as_listed(node.get("Labels", {}).get("node-name") or node["NodeManagerHostname"], expected)
    address: str = node["NodeManagerAddress"]
    return address if address in expected and name not in expected else name


class Naming:
    """Names the living nodes of a Ray cluster, given the machines that earlier runs have named."""

    def __init__(self, nodes: Sequence[RayNode], expected: Container[str], known: Sequence[KnownMachine]) -> None:
        self._by_own_name: dict[str, list[RayNode]] = defaultdict(list)
        for node in sorted(nodes, key=_usual_order):
            self._by_own_name[own_name(node, expected)].append(node)
        self._known = {machine.name: machine for machine in known}
        self._known_with_numbers: dict[str, list[KnownMachine]] = defaultdict(list)
        for machine in known:
            match = re.fullmatch(r"(.+)-\d+", machine.name)
            is_a_host_name = machine.name in (machine.host, (machine.host or "").partition(".")[0])
            if match and not is_a_host_name and machine.name not in self._by_own_name:
                self._known_with_numbers[match[1]].append(machine)

    def _is_shared(self, name: str) -> bool:
        """Whether several nodes have this name, or had it in an earlier run."""
        return len(self._by_own_name[name]) > 1 or name in self._known_with_numbers

    def _namesakes(self, name: str) -> list[KnownMachine]:
        return self._known_with_numbers.get(name, []) + ([self._known[name]] if name in self._known else [])

    def in_doubt(self) -> list[RayNode]:
        """The nodes whose marks are needed to name them."""
        return [
            node
            for name, group in self._by_own_name.items()
            if self._is_shared(name) and any(machine.machine_ids for machine in self._namesakes(name))
            for node in group
        ]

    def named(self, marks: Marks) -> dict[str, RayNode]:
        named = {name: group[0] for name, group in self._by_own_name.items() if not self._is_shared(name)}
        for name in sorted(self._by_own_name.keys() - named.keys()):
            group = self._by_own_name[name]
            # What a first run calls them.
            usual = _numbered(name, group, taken=named)
            recognised = _recognised(usual, self._namesakes(name), marks)
            named |= recognised
            ids = {node["NodeID"] for node in recognised.values()}
            strangers = [node for node in group if node["NodeID"] not in ids]
            named |= _numbered(name, strangers, taken={*named, *self._known})
        return {name: named[name] for name in sorted(named, key=natural)}


def _numbered(name: str, nodes: Sequence[RayNode], taken: Container[str]) -> dict[str, RayNode]:
    names = (f"{name}-{number}" for number in itertools.count(1))
    return dict(zip((free for free in names if free not in taken), nodes, strict=False))


def _usual_order(node: RayNode) -> tuple[object, ...]:
    return node.get("Labels", {}).get(ORDER_LABEL, ""), natural(node["NodeManagerAddress"]), node["NodeID"]


def _recognised(usual: Mapping[str, RayNode], known: Sequence[KnownMachine], marks: Marks) -> dict[str, RayNode]:
    """The nodes that are known machines, under their earlier names. `usual` has them under a first run's names."""
    present = without_shared_marks(
        [
            KnownMachine(name=name, address=node["NodeManagerAddress"], machine_ids=marks.get(node["NodeID"], []))
            for name, node in usual.items()
        ]
    )
    nodes_at = Counter(machine.address for machine in present)
    names_at = defaultdict(list)
    for machine in known:
        names_at[machine.address].append(machine)
    unnamed, recognised = dict(usual), dict[str, RayNode]()
    for earlier, now in _matches(known, present):
        if earlier.name in recognised or now.name not in unnamed:
            continue
        were = sum(bool(likeness(earlier, other)) for other in names_at[earlier.address])
        are = nodes_at[now.address]
        # Several Ray nodes of one machine differ only in their order, which says nothing once one has gone.
        if were == are == 1 or (were <= are and earlier.name == now.name):
            recognised[earlier.name] = unnamed.pop(now.name)
    return recognised


def _matches(known: Sequence[KnownMachine], present: Sequence[KnownMachine]) -> list[tuple[KnownMachine, KnownMachine]]:
    """Pairs of an earlier and a present machine that share a mark or an address, with the most alike first."""
    having = defaultdict(list)
    for now in present:
        for sign in (now.address, *now.machine_ids):
            having[sign].append(now)
    pairs = []
    for earlier in known:
        for sign in (earlier.address, *earlier.machine_ids):
            pairs += [(earlier, now) for now in having[sign] if likeness(earlier, now)]
    return sorted(pairs, key=lambda pair: -likeness(*pair))
