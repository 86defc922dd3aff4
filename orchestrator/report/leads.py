"""The lines that a report starts with: one for each node, link or rack that did not pass."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.report.model import Finding, NodeReport
from orchestrator.report.outcome import Outcome
from orchestrator.report.wording.gists import with_part
from orchestrator.util import hosts, text

_MOST_LINES = 20
_MOST_ALIKE = 3
_REASON = 80
_ACTIONS = {"link": "check cable and ports", "rack": "check its switch", "group": "find their switch"}


class Lead(NamedTuple):
    """Who did not pass, the part at fault, the gravest cause, and what to do."""

    severity: str
    who: str
    part: str
    cause: str
    action: str

    @property
    def reason(self) -> str:
        """Short enough for a scheduler's list of drained nodes."""
        return text.shortened(f"{self.severity}: {with_part(self.part, self.cause)}", _REASON)


def lead_of(node: NodeReport) -> Lead:
    """For a node that did not pass. Devices with the same fault are named together, and other parts after it."""
    gravest, *others = sorted(node.findings, key=lambda finding: finding.precedence)
    gist = gravest.gist
    noun = gist.part.rpartition(" ")[0]
    alike = [f for f in (gravest, *others) if _sort(f) == _sort(gravest) and f.device is not None]
    part = gist.part
    if len(devices := {str(finding.device) for finding in alike}) > 1:
        part = f"{noun}s {hosts.fold(devices).strip('[]')}"
    rest = (f.gist.part for f in others if f.severity == gravest.severity and f.gist.part not in ("node", "network"))
    also = [one for one in dict.fromkeys(rest) if one != gist.part and all(one != f.gist.part for f in alike)]
    return Lead(node.verdict, node.name, part, gist.cause + f"; also {', '.join(also)}" * bool(also), gist.action)


def leads(view: Outcome) -> list[Lead]:
    """The gravest first. Only where they would fill more than a screen do like ones share a line."""
    report = view.report
    found: list[tuple[str, Finding, Lead]] = [
        ("node", min(n.findings, key=lambda f: f.precedence), lead_of(n)) for n in report.nodes if n.findings
    ]
    parts = defaultdict(list)
    for fault in (*report.racks, *report.links):
        parts[fault.noun, fault.name].append(fault)
    for (noun, name), (fault, *others) in parts.items():
        is_one_rail = fault.device is not None and {one.device for one in others} <= {fault.device, None}
        part = f"{noun}, rail {fault.device}" if is_one_rail else noun
        found.append((noun, fault, Lead(fault.severity, name, part, fault.gist.cause, _ACTIONS[noun])))
    of_the_run = (finding for finding in report.findings if finding.severity != "warning")
    found += [("run", f, Lead(f.severity, "the run", "fabric", f.gist.cause, "see its finding")) for f in of_the_run]
    found.sort(key=lambda one: one[1].precedence)
    groups = defaultdict(list)
    for noun, finding, lead in found:
        is_same_everywhere = lead.severity != "fail" or finding.fleet_wide
        groups[noun, _sort(finding), len(found) > _MOST_LINES or is_same_everywhere].append(lead)
    return [
        lead
        for (noun, _, may_share), alike in groups.items()
        for lead in ([_shared(noun, alike)] if may_share and len(alike) > _MOST_ALIKE else alike)
    ]


def _sort(finding: Finding) -> tuple[object, ...]:
    noun = finding.gist.part.partition(" ")[0]
    return finding.precedence, finding.kind, finding.topic, noun, finding.check


def _shared(noun: str, alike: Sequence[Lead]) -> Lead:
    first, names = alike[0], [lead.who for lead in alike]
    who = f"{text.plural(len(names), noun)}, {hosts.fold(names) if noun == 'node' else ', '.join(names)}"
    part = first.part if all(lead.part == first.part for lead in alike) else f"{first.part.split()[0].rstrip('s,')}s"
    cause = first.cause if all(lead.cause == first.cause for lead in alike) else f"e.g. {first.cause}"
    return first._replace(who=who, part=part, cause=cause)
