"""The page of a failed link or rack: what the network's vendor is sent."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from orchestrator.report.fault_section import by_limit, fault_blocks
from orchestrator.report.identity import UNREAD, guids
from orchestrator.report.markdown import bullets, joined
from orchestrator.report.model import LinkFinding, RackFinding
from orchestrator.report.outcome import Outcome
from orchestrator.report.sparse_table import cells, sparse_table
from orchestrator.report.tables import escaped
from orchestrator.report.view import View
from orchestrator.util import text

_MEMBER_HEADERS = ("node", "chassis serial", "address", "switches above it", "interface", "NIC GUIDs")


def path_of(fault: LinkFinding) -> PurePath:
    """Where its page is in a run folder."""
    if isinstance(fault, RackFinding):
        return PurePath("racks", f"{text.file_name(fault.name)}.md")
    return PurePath("links", f"{text.file_name('--'.join(fault.nodes))}.md")


def pages(view: Outcome) -> dict[PurePath, list[LinkFinding]]:
    """By the path of each page in a run folder, its findings."""
    found = defaultdict(list)
    for fault in (*view.report.links, *view.report.racks):
        found[path_of(fault)].append(fault)
    return found


def render(faults: Sequence[tuple[LinkFinding, View]]) -> str:
    """The page of one link or rack, from its findings, each with the run that made it."""
    first, view = faults[0]
    blocks = [
        f"# {first.noun.capitalize()} {escaped(first.name)}: FAIL" + (f" ({view.partial})" if view.partial else ""),
        f"**{escaped(first.gist.cause)}.** Action: {escaped(first.gist.action)}.",
        "The fault lies in what these nodes share, and not in one of them.",
        sparse_table(_MEMBER_HEADERS, list(_members(view, first.nodes))),
    ]
    by_run = defaultdict(list)
    for fault, run in faults:
        by_run[run].append(fault)
    commands: set[str] = set()
    for run, own in by_run.items():
        blocks += [escaped(run.byline) + ".", bullets(run.caveats)]
        for alike in by_limit(own):
            blocks.append(f"## Fault: {escaped(' '.join(filter(None, (alike[0].check, alike[0].metric))))}")
            blocks += fault_blocks(run, first.nodes[0], alike, commands)
    return joined(blocks)


def _members(view: View, names: Sequence[str]) -> Iterator[list[str]]:
    for name in names:
        node, above = view.evidence.nodes[name], ", ".join(view.evidence.site.topology.above(name))
        serial = node.chassis_serial or (None if view.evidence.is_imported else UNREAD)
        yield cells(name, serial, node.address, above, node.interface, guids(view, name))
