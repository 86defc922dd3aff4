"""The exceptions on a sign-off's first page, folded so that they fit there however many there are."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.report.model import Finding
from orchestrator.report.signoff.view import SignoffView
from orchestrator.util import hosts, text
from orchestrator.verdict.causes import Kind

MOST_ROWS = 14
"""As many as fit on US Letter when every other part of the page is at its longest."""
_WIDEST_NAMES, _WIDEST_REASON = 30, 72
# A finding's own message is for a technician, and may quote a command or a program's output. These never do.
_REASONS: dict[Kind, str] = {
    "limit": "missed a limit",
    "wrong": "gave a wrong result",
    "checksum": "gave a wrong result",
    "crash": "crashed",
    "hang": "hung",
    "oom": "ran out of memory",
    "setup": "had a set-up error",
    "busy": "was in use by others",
    "not_run": "was not tested",
    "suspect_median": "was slower than the fastest nodes",
    "few_peers": "had too few peers to be judged",
    "zero_median": "had no peers with a reading",
    "slow_level": "a level of the network was slow",
    "slow_rail": "a rail of the network was slow",
    "congestion": "the network was congested",
    "low_in_everything": "was close to its limit in every test",
    "unknown_peak": "had no known peak to be judged by",
    "unmeasured": "gave no measurement",
    "not_applicable": "could not be measured",
    "tool_warning": "got a warning from the test",
    "tool_failure": "failed the test's own check",
    "unreadable": "gave an unclear result",
    "repeats_disagree": "gave readings that disagree",
    "absent": "was absent from the tests",
    "unusable": "could not be used for the tests",
    "lost": "stopped answering",
    "gpu_count": "has too few GPUs",
    "gpu_model": "has another model of GPU",
    "version": "has other software than agreed",
    "gpu_direct": "does not use GPUDirect",
    "throttle": "was slowed by heat or power",
    "gpu_lost": "is lost to the driver",
    "ecc": "has memory errors",
    "row_remap": "has worn or damaged memory",
    "power_limit": "has a lowered power limit",
    "nvlink": "has an NVLink fault",
    "pcie": "has a PCIe fault",
    "xid": "logged a hardware error",
    "infiniband": "has a faulty network port",
    "host_memory": "has errors in host memory",
    "host_setting": "has a wrong setting",
    "not_checked": "has health that could not be read",
}
_PARTS = ("GPU", "NIC")


class Exceptions(NamedTuple):
    """The nodes, links or racks that have one status for one reason. What concerns the whole cluster has no names."""

    status: str
    noun: str
    names: Sequence[str]
    reason: str

    @property
    def cells(self) -> tuple[str, str, str, str]:
        """The status, the count, the names and the reason, each short enough for one line."""
        count = text.plural(len(self.names), self.noun) if self.names else ""
        return self.status, count, self._names() or "the cluster", text.shortened(self.reason, _WIDEST_REASON)

    def _names(self) -> str:
        """As many as fit. A range is never cut, since that could make it name other nodes."""
        names = hosts.ordered(self.names)
        listed = hosts.fold if self.noun == "node" else ", ".join
        if len(whole := listed(names)) <= _WIDEST_NAMES or len(names) == 1:
            return text.shortened(whole, _WIDEST_NAMES)
        for count in range(min(len(names) - 1, _WIDEST_NAMES), 0, -1):
            if len(some := f"{listed(names[:count])} and {len(names) - count:,} more") <= _WIDEST_NAMES:
                return some
        return "see annex A"


def exceptions(view: SignoffView) -> list[Exceptions]:
    """At most `MOST_ROWS`. The longest section gives up its last rows, so every exception is still counted."""
    sections = [
        _of_nodes(view, "fail", "Rejected"),
        *_of_the_network(view),
        _of_nodes(view, "inconclusive", "Open"),
        _of_the_cluster(view, "fail", "Failed"),
        _of_the_cluster(view, "inconclusive", "Open"),
        _waivers(view),
        _left_out(view),
    ]
    shown = [len(rows) for rows in sections]
    while sum(shown) > MOST_ROWS:
        shown[max(reversed(range(len(shown))), key=shown.__getitem__)] -= 1
    return [row for rows, count in zip(sections, shown, strict=True) for row in _at_most(count, rows)]


def _at_most(count: int, rows: list[Exceptions]) -> list[Exceptions]:
    if len(rows) <= count:
        return rows
    kept, rest = rows[: count - 1], rows[count - 1 :]
    names = list({name for row in rest for name in row.names})
    reason = f"for {len(rest):,} {'other ' * bool(kept)}reasons, which annex A gives"
    return [*kept, rest[0]._replace(names=names, reason=reason)]


def _of_nodes(view: SignoffView, verdict: str, status: str) -> list[Exceptions]:
    nodes = (node for node in view.report.nodes if node.verdict == verdict)
    gravest = [(node.name, min(node.findings, key=lambda finding: finding.precedence)) for node in nodes]
    return _by_reason(view, status, "node", gravest)


def _of_the_network(view: SignoffView) -> list[list[Exceptions]]:
    """A section for each of racks, switches, groups and links."""
    by_noun: dict[str, dict[str, Finding]] = defaultdict(dict)
    for fault in sorted((*view.report.racks, *view.report.links), key=lambda fault: fault.precedence):
        by_noun[fault.noun].setdefault(fault.name, fault)
    return [_by_reason(view, "Failed", noun, list(faults.items())) for noun, faults in by_noun.items()]


def _of_the_cluster(view: SignoffView, severity: str, status: str) -> list[Exceptions]:
    found = [("", finding) for finding in view.report.findings if finding.severity == severity]
    rows = [row._replace(names=[]) for row in _by_reason(view, status, "", found)]
    if severity == "inconclusive" and view.signoff.unfinished:
        rows.append(Exceptions(status, "", [], "a run that these results rest on is incomplete"))
    return rows


def _by_reason(view: SignoffView, status: str, noun: str, found: list[tuple[str, Finding]]) -> list[Exceptions]:
    """A row for each reason, the gravest first."""
    alike = defaultdict(list)
    for name, finding in sorted(found, key=lambda entry: entry[1].precedence):
        alike[_reason(finding, of_a_node=noun == "node")].append((name, finding))
    rows = []
    for reason, members in alike.items():
        checks = (view.as_written(finding.check) for _, finding in members if finding.check)
        jobs = list(dict.fromkeys(check.rpartition("/")[2] for check in checks))
        rows.append(Exceptions(status, noun, [name for name, _ in members], reason + _in_tests(jobs)))
    return rows


def _in_tests(jobs: Sequence[str]) -> str:
    if len(jobs) > 2:
        return f" in {len(jobs):,} tests"
    return f" in the {' and '.join(jobs)} test{'s' * (len(jobs) > 1)}" if jobs else ""


def _reason(finding: Finding, *, of_a_node: bool) -> str:
    if finding.gist.part == "scaling" and finding.kind == "limit":
        return "scaled worse than agreed"
    part = finding.gist.part.partition(" ")[0]
    has_a_part = of_a_node and part in _PARTS and finding.kind != "infiniband"
    return f"a {part} {_REASONS[finding.kind]}" if has_a_part else _REASONS[finding.kind]


def _waivers(view: SignoffView) -> list[Exceptions]:
    """Those that have made a difference. Annex A also has the others of the notes."""
    waived: dict[tuple[str, str], set[str]] = defaultdict(set)
    for node in view.report.nodes:
        for check in (check for check in node.checks if check.waiver):
            waived[view.as_written(check.name), str(check.waiver)].add(node.name)
    for finding in (finding for finding in view.report.findings if finding.waiver):
        waived.setdefault((view.as_written(finding.check or finding.kind), str(finding.waiver)), set())
    return [Exceptions("Waived", "node", list(nodes), f"{check}: {why}") for (check, why), nodes in waived.items()]


def _left_out(view: SignoffView) -> list[Exceptions]:
    names = list(view.report.left_out)
    return [Exceptions("Left out", "node", names, "not in the cluster file, so not counted above")] if names else []
