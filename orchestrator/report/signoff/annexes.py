"""The annexes of a sign-off: all the detail behind its first page."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from orchestrator.report import goodput
from orchestrator.report.leads import lead_of
from orchestrator.report.lists import held_back
from orchestrator.report.model import NodeReport
from orchestrator.report.outcome import minute, sentence
from orchestrator.report.signoff import coverage, reliability
from orchestrator.report.signoff.first_page import LONGEST_PARTY
from orchestrator.report.signoff.view import SignoffView
from orchestrator.report.wording.gists import with_part
from orchestrator.util import hosts, text
from orchestrator.verdict.checks import IN_THE_CLUSTER_FILE

RUN_HEADERS = ("run", "suite", "started, UTC", "nodes", "node-hours")
FINGERPRINT_COMMAND = "sha256sum */events.jsonl | cut -c1-64 | LC_ALL=C sort | sha256sum"


class Section(NamedTuple):
    """A heading, a sentence, and a table or a list."""

    title: str
    intro: str = ""
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    lines: Sequence[str] = ()
    steps: Sequence[tuple[str, str]] = ()
    """Each is a sentence and a command, which may be empty."""


def annexes(view: SignoffView) -> dict[str, list[Section]]:
    """By title. The first page refers to these letters, so no annex is ever left out."""
    return {
        "Annex A: Exceptions": list(_exceptions(view)),
        "Annex B: Accepted nodes and repairs": list(_accepted_and_repaired(view)),
        "Annex C: Tests and limits": list(_tests(view)),
        "Annex D: Records": list(_records(view)),
    }


def _exceptions(view: SignoffView) -> Iterator[Section]:
    report = view.report
    yield _not_accepted(view, "fail", "Rejected nodes", "failed a check, and no later run has cleared that")
    yield _not_accepted(view, "inconclusive", "Open nodes", "could be neither accepted nor rejected")
    if faults := _failed_links_and_racks(view):
        behind = hosts.fold(held_back(view))
        intro = f"Until these are repaired, {behind} cannot train with the others." if behind else ""
        yield Section("Failed links and racks", intro, ("which", "gravest cause", "action"), faults)
    if view.waived or report.waivers:
        yield Section("Waivers", "These checks need not be met.", ("nodes", "check", "reason"), _waiver_rows(view))
    if report.left_out:
        yield Section("Left out", f"The cluster file does not name {hosts.fold(report.left_out)}.")
    if report.notes:
        yield Section("Notes", lines=report.notes)
    if steps := view.next_steps:
        yield Section("Next steps", steps=steps)
    if standing := _finding_rows(view):
        yield Section("Findings that stand", "", ("who", "severity", "finding", "limit", "run"), standing)


def _not_accepted(view: SignoffView, verdict: str, title: str, meaning: str) -> Section:
    found = [(node, lead_of(node)) for node in view.report.nodes if node.verdict == verdict]
    rows = [(node.name, with_part(lead.part, lead.cause), lead.action, *_hardware(node)) for node, lead in found]
    intro = f"{text.plural(len(rows), 'node')} {meaning}." if rows else "None."
    return Section(title, intro, ("node", "gravest cause", "action", "devices", "serials"), rows)


def _failed_links_and_racks(view: SignoffView) -> list[tuple[str, ...]]:
    rows: dict[str, tuple[str, ...]] = {}
    for fault in sorted((*view.report.racks, *view.report.links), key=lambda fault: fault.precedence):
        name = f"{fault.noun} {fault.name}"
        rows.setdefault(name, (name, fault.gist.cause, fault.gist.action))
    return list(rows.values())


def _waiver_rows(view: SignoffView) -> list[tuple[str, str, str]]:
    """Those of the notes as they were written, and then those of the cluster file that have made a difference."""
    rows = [(hosts.fold(waiver.nodes), waiver.check, waiver.reason) for waiver in view.report.waivers]
    by_file = defaultdict(set)
    for node in view.report.nodes:
        for check in (check for check in node.checks if check.waiver == IN_THE_CLUSTER_FILE):
            by_file[view.as_written(check.name)].add(node.name)
    return rows + [(hosts.fold(nodes), check, IN_THE_CLUSTER_FILE) for check, nodes in by_file.items()]


def _finding_rows(view: SignoffView) -> list[tuple[str, ...]]:
    report = view.report
    found = [(node.name, finding) for node in report.nodes for finding in node.findings if finding.kind != "not_run"]
    found += [(f"{fault.noun} {fault.name}", fault) for fault in (*report.links, *report.racks)]
    found += [("the run", finding) for finding in report.findings]
    return [
        (who, finding.severity, sentence(finding), finding.limit_source or "", finding.run or "")
        for who, finding in found
    ]


def _accepted_and_repaired(view: SignoffView) -> Iterator[Section]:
    report = view.report
    nodes = [node for node in report.nodes if node.verdict == "pass"]
    rows = [(node.name, *_hardware(node), text.number(node.node_hours)) for node in nodes]
    intro = f"{text.plural(len(nodes), 'node')} met every check that applies and is not waived." if nodes else "None."
    yield Section("Accepted nodes", intro, ("node", "devices", "serials", "hours under load"), rows)
    if noted := [(hosts.fold(repair.nodes), repair.part, repair.at, repair.note) for repair in report.repairs]:
        yield Section("Repairs", "As the notes have them.", ("nodes", "part", "when", "note"), noted)
    if cleared := [(part, finding) for part, findings in view.cleared for finding in findings]:
        yield Section("Findings that were cleared", "", ("who", "finding"), cleared)


def _hardware(node: NodeReport) -> tuple[str, str]:
    if not node.inventory:
        return "-", "none known"
    devices, chassis = node.inventory.devices, node.inventory.chassis_serial
    serials = [f"chassis {chassis}"] * bool(chassis)
    serials += [known for device in devices if (known := device.serial or device.uuid)]
    return node.inventory.kind if devices else "-", ", ".join(serials) or "none known"


def _tests(view: SignoffView) -> Iterator[Section]:
    report = view.report
    if expected := coverage.expectations(view):
        yield Section("What each node must have", "", ("key of the cluster file", "value"), expected)
    intro = "The number of nodes, for each check."
    yield Section("What was tested", intro, coverage.CHECK_HEADERS, list(coverage.check_rows(view)))
    gaps = list(coverage.gaps(view))
    yield Section("What was not tested", "" if gaps else "Every check ran on every node.", lines=gaps)
    intro = "Each job under the strictest rules of the runs, and the limits that they came to in its first run."
    yield Section("Limits", intro, coverage.LIMIT_HEADERS, list(coverage.limit_rows(view)))
    yield Section("What each job ran", "", ("check", "work"), coverage.work_rows(view))
    if bound := report.failure_bound:
        failures = list(reliability.rows(bound))
        yield Section(reliability.TITLE, "", reliability.HEADERS, failures, reliability.lines(bound))
    for forecast in report.goodput:
        yield Section(goodput.heading(forecast), lines=goodput.lines(forecast))


def _records(view: SignoffView) -> Iterator[Section]:
    report = view.report
    runs = [(*row, run.sha256) for row, run in zip(run_rows(view), report.runs, strict=True)]
    intro = f"{view.byline}. Each SHA-256 is that of the run's events.jsonl."
    yield Section("Runs", intro, (*RUN_HEADERS, "SHA-256"), runs)
    intro = f"The fingerprint on the first page, {report.records_sha256}, is the SHA-256 of those digests, sorted."
    step = "To check it, in a folder that holds just these runs", FINGERPRINT_COMMAND
    yield Section("Fingerprint", intro, steps=[step])
    if long := [(role, name) for role, name in report.parties if name and len(text.printable(name)) > LONGEST_PARTY]:
        yield Section("Parties in full", "", ("role", "name"), long)


def run_rows(view: SignoffView) -> Iterator[tuple[str, ...]]:
    for run in view.report.runs:
        yield run.run, run.suite, minute(run.started), f"{run.nodes:,}", text.number(run.node_hours)
