"""What to do after a run. The action for each fault is in its own line; these are the steps around those."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from orchestrator.report import lists
from orchestrator.util import hosts, text
from orchestrator.util.command_line import command

if TYPE_CHECKING:
    from orchestrator.report.view import View

Step = tuple[str, str]
"""A sentence, and a command that may be empty."""

_UNAVAILABLE = ("absent", "unusable", "lost", "busy")
_NO_LIMIT = ("few_peers", "zero_median", "unknown_peak")


def next_steps(view: "View") -> Iterator[Step]:
    report, run = view.report, [str(view.folder)]
    if report.running:
        yield "follow the run", command("status", run, "--watch")
        return
    if not report.complete:
        yield "finish the run", command("resume", run)
    yield from _for_failures(view)
    if not report.complete:
        return
    if not view.evidence.is_imported:
        yield from _to_test_again(view)
    elif report.verdict == "fail":
        yield f"measure again, and import the new files with --baseline {view.folder}", ""
    if (retest := view.evidence.plan.retest) and retest.runs:
        yield "see what is still open", command("signoff", [*retest.runs, *run], *retest.signoff_options)


def _for_failures(view: "View") -> Iterator[Step]:
    report, own, run = view.report, view.to_drain, [str(view.folder)]
    if own:
        yield "list the nodes to drain", command("report", run, "--format", "failed-nodes")
    if lists.held_back(view):
        yield "list the nodes that are usable now", command("report", run, "--format", "passed-nodes")
    pages = [f"nodes/{text.file_name(own[0])}.md" if len(own) == 1 else "nodes/"] if own else []
    pages += [f"{part}/" for part in ("links", "racks") if getattr(report, part)]
    if pages:
        yield f"send the vendor the evidence in {view.folder}/{', '.join(pages)}", ""
    if len(own) < len(view.named("fail")):
        yield "check the set-up, or judge by other limits", command("report", run, "--rules", "SUITE")


def _to_test_again(view: "View") -> Iterator[Step]:
    """`resume` and `retest` both keep the run's plan, so what only another plan can settle needs a new run."""
    report, run = view.report, [str(view.folder)]
    open_for = {
        node.name: min(node.findings, key=lambda finding: finding.precedence).kind
        for node in report.nodes
        if node.verdict == "inconclusive" and node.findings
    }
    kinds = set(open_for.values())
    if away := [name for name, kind in open_for.items() if kind in _UNAVAILABLE]:
        who = f"{away[0]} is" if len(away) == 1 else f"{hosts.in_brief(away)} are"
        yield f"when {who} ready, go on", command("resume", run)
    if "setup" in kinds:
        yield "if you fix the set-up on the hosts, go on", command("resume", run)
        yield "if you fix it in the suite, the cluster file or your code, start a new run", ""
    if kinds.intersection(_NO_LIMIT):
        yield "start a new run that has a limit for each job: a `min`, a known peak or a --baseline", ""
    is_in_doubt = kinds.difference(_UNAVAILABLE, _NO_LIMIT, ["setup"])
    if view.to_drain or report.links or report.racks:
        yield "after a repair, test again", command("retest", run)
    elif is_in_doubt or view.named("fail") or any(finding.severity != "warning" for finding in report.findings):
        yield "test again what did not pass", command("retest", run)
