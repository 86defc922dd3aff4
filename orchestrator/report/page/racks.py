"""The map on the page's first screen: every node in its rack, with its verdict."""

from collections import defaultdict
from dataclasses import dataclass

from orchestrator.model.topology import listed_paths
from orchestrator.report import lists
from orchestrator.report.leads import lead_of
from orchestrator.report.model import NodeReport
from orchestrator.report.shortfalls import failed_parts
from orchestrator.report.view import View
from orchestrator.report.wording.gists import with_part
from orchestrator.util import hosts

WORDS = {"pass": "usable", "held": "held back", "fail": "failed", "inconclusive": "inconclusive"}


@dataclass(frozen=True)
class Tile:
    """One node. A node is `held` if it passed and cannot be used, because of a failed link or rack."""

    name: str
    state: str
    reason: str


@dataclass(frozen=True)
class Rack:
    """The nodes under one leaf switch. The name is None for those whose place is not known."""

    name: str | None
    has_failed: bool
    tiles: list[Tile]


def tiles_of(view: View) -> dict[str, Tile]:
    held = lists.held_back(view)
    return {name: _tile(view, node, is_held=name in held) for name, node in view.nodes.items()}


def _tile(view: View, node: NodeReport, *, is_held: bool) -> Tile:
    if node.findings:
        lead = lead_of(node)
        return Tile(node.name, node.verdict, with_part(lead.part, lead.cause))
    if is_held:
        return Tile(node.name, "held", f"it passed, but {failed_parts(view, node.name)} failed")
    return Tile(node.name, node.verdict, "")


def racks_of(view: View, tiles: dict[str, Tile]) -> list[Rack]:
    # The topology holds only the nodes that were found. An absent one has its place from the cluster file.
    listed, topology = listed_paths(view.evidence.plan.cluster), view.evidence.site.topology
    members = defaultdict(list)
    for name in hosts.ordered(view.nodes):
        path = topology.above(name) or listed.get(name, ())
        is_alone = view.evidence.site.is_inferred and path == (name,)
        members[() if is_alone else path].append(tiles[name])
    failed = {fault.rack for fault in view.report.racks}
    in_order = sorted(members, key=lambda path: (not path, [hosts.natural(switch) for switch in reversed(path)]))
    return [Rack(path[0] if path else None, not failed.isdisjoint(path), members[path]) for path in in_order]
