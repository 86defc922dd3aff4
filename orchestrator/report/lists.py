"""Which nodes a scheduler may use and which it should drain, and what it is told of those that are left off."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import get_args

from orchestrator.model.health import HealthKind
from orchestrator.report.model import Finding, LinkFinding, NodeReport, RackFinding
from orchestrator.report.outcome import Outcome
from orchestrator.util import hosts

_BAD_RESULTS = ("wrong", "checksum")
_BAD_TRIALS = ("limit", "crash", "hang", "tool_failure", "repeats_disagree")
_BAD_HARDWARE = set(get_args(HealthKind)) - {"not_checked"}


def held_back(view: Outcome) -> dict[str, LinkFinding]:
    """The nodes that passed and yet cannot train with the others, each with the failed part that is the reason."""
    # A view of one node has no verdict for the other end of its link, which then counts as passed.
    usable = {name for name in view.fabric if name not in view.nodes or view.nodes[name].verdict == "pass"}
    held: dict[str, LinkFinding] = {}
    for name in usable:
        if rack := next((fault for fault in view.fabric[name] if isinstance(fault, RackFinding)), None):
            held[name] = rack
    held |= _one_end_of_each_link(view, usable - held.keys())
    return {name: held[name] for name in view.nodes if name in held}


def _one_end_of_each_link(view: Outcome, usable: Set[str]) -> dict[str, LinkFinding]:
    """Takes the node with the most failed links, or the last by name of several, until no link is left."""
    links = {
        name: {end: link for link in view.fabric[name] for end in link.nodes if end != name and end in usable}
        for name in hosts.ordered(usable)[::-1]
    }
    held = {}
    while links := {name: ends for name, ends in links.items() if ends}:
        name = max(links, key=lambda node: len(links[node]))
        held[name] = next(iter(links[name].values()))
        for end in links.pop(name):
            del links[end][name]
    return held


def with_evidence(view: Outcome) -> list[NodeReport]:
    """The nodes to drain, each with only those findings that show a fault of its own."""
    return with_evidence_among(view.report.nodes, view.fabric, is_imported=view.report.device is None)


def with_evidence_among(
    nodes: Sequence[NodeReport], fabric: Mapping[str, Sequence[LinkFinding]], *, is_imported: bool
) -> list[NodeReport]:
    passed = {job for node in nodes for job, status in node.jobs.items() if status in ("pass", "warning")}
    holders = Counter(sort for node in nodes for sort in set(map(_likeness, node.findings)))
    seen = sum(node.inventory is not None for node in nodes)

    def is_evidence(node: NodeReport, finding: Finding) -> bool:
        if finding.fleet_wide:
            return False
        if finding.severity == "fail" or finding.kind in _BAD_RESULTS:
            return True
        if finding.kind in _BAD_TRIALS:
            is_behind_a_fault = any(fault.check == finding.check for fault in fabric.get(node.name, ()))
            # Where no node has passed the job, the limit or the set-up is as likely at fault.
            is_alone_and_slow = finding.kind == "limit" and holders[_likeness(finding)] == 1
            return not is_behind_a_fault and (finding.check in passed or is_alone_and_slow)
        lacks_gpus = finding.kind == "gpu_count" and finding.value is not None and not is_imported
        return (lacks_gpus or finding.kind in _BAD_HARDWARE) and holders[_likeness(finding)] < max(2, seen)

    found = ((node, [finding for finding in node.findings if is_evidence(node, finding)]) for node in nodes)
    return [node.model_copy(update={"findings": own}) for node, own in found if own]


def _likeness(finding: Finding) -> tuple[object, ...]:
    return finding.check, finding.kind, finding.metric, finding.topic


def notes(view: Outcome, form: str) -> Iterator[str]:
    """Says which nodes were left off a list, and why. The lines go to stderr, since the list has no room for them."""
    left_off: dict[str, list[str]] = defaultdict(list)
    if form == "passed-nodes":
        for name, fault in held_back(view).items():
            left_off[f"passed, but held back, since {fault.noun} {fault.name} failed"].append(name)
    elif form in ("drain", "failed-nodes"):
        listed = {node.name for node in with_evidence(view)} if form == "drain" else set(view.to_drain)
        for node in view.report.nodes:
            if node.name not in listed and (node.verdict == "fail" or (node.findings and form == "drain")):
                left_off[f"not listed, since {_why_not_drained(node)}"].append(node.name)
    return (f"{hosts.fold(names)}: {why}" for why, names in left_off.items())


def _why_not_drained(node: NodeReport) -> str:
    gravest = min(node.findings, key=lambda finding: finding.precedence)
    if gravest.fleet_wide:
        return "every tested node fails in the same way; suspect the set-up or the limit first"
    where = f" in {gravest.check}" if gravest.check else ""
    return f"nothing shows a fault of the node's own (inconclusive: {gravest.kind.replace('_', ' ')}{where})"
