"""The lines that a report starts with: one for each node, link or rack that did not pass."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from orchestrator.report.model import Finding, NodeReport, Report
from orchestrator.report.outcome import Outcome
from orchestrator.report.wording.gists import Gist, with_part
from orchestrator.util import hosts, text

_MOST_LINES = 20
_MOST_ALIKE = 3
_REASON = 80
_WIDEST_LIST = 50
_BETWEEN_NODES = ("link", "rack", "group", "switch")
_COUNTED = re.compile(r"[\d,]+ \w+, ")


class Lead(NamedTuple):
    """Who did not pass, the part at fault, the gravest cause, and what to do."""

    severity: str
    who: str
    part: str
    cause: str
    action: str

    @property
    def title(self) -> str:
        """Who, with what it is unless it is a node: `gpu07`, `rack r7` or `rack r7, rail 2`."""
        noun, comma, rail = self.part.partition(",")
        is_one_part = noun in _BETWEEN_NODES and not _COUNTED.match(self.who)
        return f"{noun} {self.who}{comma}{rail}" if is_one_part else self.who

    @property
    def fault(self) -> str:
        """The cause, with the part unless the title has that."""
        return self.cause if self.part.partition(",")[0] in _BETWEEN_NODES else with_part(self.part, self.cause)

    @property
    def reason(self) -> str:
        """The lead in few enough words for a scheduler's list of drained nodes."""
        return text.shortened(f"{self.severity}: {with_part(self.part, self.cause)}", _REASON)


def lead_of(node: NodeReport) -> Lead:
    """The line of a node that did not pass. Devices with the same fault are named together, other parts after them."""
    gravest, *others = sorted(node.findings, key=lambda finding: finding.precedence)
    gist = gravest.gist
    noun = gist.part.rpartition(" ")[0]
    alike = [
        finding
        for finding in (gravest, *others)
        if _likeness(finding) == _likeness(gravest) and finding.device is not None
    ]
    part = gist.part
    if len(devices := {str(finding.device) for finding in alike}) > 1:
        part = f"{noun}s {hosts.fold(devices).strip('[]')}"
    named = {gist.part, *(finding.gist.part for finding in alike), "node", "network"}
    also = (
        f"; also {with_part(other.gist.part, other.gist.cause)}"
        for other in others
        if other.severity == gravest.severity and other.gist.part not in named and not _are_both_nics(gist, other.gist)
    )
    return Lead(node.verdict, node.name, part, gist.cause + next(also, ""), gist.action)


def _are_both_nics(first: Gist, second: Gist) -> bool:
    """One NIC goes by its adapter's name, by its rail, and as one of the node's NICs."""
    return first.part.startswith("NIC") and second.part.startswith("NIC")


def leads(view: Outcome) -> list[Lead]:
    """All the lines, the gravest first. Like ones are merged if they are many, or are no failures of single nodes."""
    found = sorted(_each_lead(view.report), key=lambda entry: entry[1].precedence)
    groups = defaultdict(list)
    for noun, finding, lead in found:
        is_same_everywhere = lead.severity != "fail" or finding.fleet_wide
        groups[noun, _likeness(finding), lead.action, len(found) > _MOST_LINES or is_same_everywhere].append(lead)
    return [
        lead
        for (noun, _, _, may_share), alike in groups.items()
        for lead in ([_shared(noun, alike)] if may_share and len(alike) > _MOST_ALIKE else alike)
    ]


def _each_lead(report: Report) -> Iterator[tuple[str, Finding, Lead]]:
    """For each node, link, rack and finding of the run: its noun, the finding that leads, and its line."""
    for node in report.nodes:
        if node.findings:
            yield "node", min(node.findings, key=lambda finding: finding.precedence), lead_of(node)
    parts = defaultdict(list)
    for fault in (*report.racks, *report.links):
        parts[fault.noun, fault.name].append(fault)
    for (noun, name), (fault, *others) in parts.items():
        is_one_rail = fault.device is not None and {other.device for other in others} <= {fault.device, None}
        part = f"{noun}, rail {fault.device}" if is_one_rail and noun != "switch" else noun
        yield noun, fault, Lead(fault.severity, name, part, fault.gist.cause, fault.gist.action)
    for finding in report.findings:
        if finding.severity != "warning":
            part = "scaling" if finding.gist.part == "scaling" else "fabric"
            yield "run", finding, Lead(finding.severity, "the run", part, finding.gist.cause, finding.gist.action)


def _likeness(finding: Finding) -> tuple[object, ...]:
    noun = finding.gist.part.partition(" ")[0]
    return finding.precedence, finding.kind, finding.topic, noun, finding.check


def _shared(noun: str, alike: Sequence[Lead]) -> Lead:
    """One line that stands for several."""
    first, names = alike[0], [lead.who for lead in alike]
    listed = hosts.fold(names) if noun == "node" else text.first_few(names, _WIDEST_LIST)
    who = first.who if noun == "run" else f"{text.plural(len(names), noun)}, {listed}"
    part = first.part if all(lead.part == first.part for lead in alike) else f"{first.part.split()[0].rstrip('s,')}s"
    cause = first.cause if all(lead.cause == first.cause for lead in alike) else f"e.g. {first.cause}"
    return first._replace(who=who, part=part, cause=cause)
