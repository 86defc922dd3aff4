"""One fault on a vendor's page: what was measured, its one limit, the evidence, and how to see it again."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from orchestrator.evidence.observations import Observation
from orchestrator.model.fleet import NodeInfo
from orchestrator.report import reproduction, wording
from orchestrator.report.equivalents import equivalent
from orchestrator.report.identity import of_gpu
from orchestrator.report.inside_node import tables_of
from orchestrator.report.markdown import bullets
from orchestrator.report.model import Finding, LinkFinding
from orchestrator.report.node_details import load_table, log_excerpts, networks_used, parameters
from orchestrator.report.outcome import sentence
from orchestrator.report.proof import observations_of, proof_of, quoted_trial
from orchestrator.report.sparse_table import sparse_table
from orchestrator.report.tables import escaped, fenced, markdown_table
from orchestrator.report.view import View
from orchestrator.util import hosts, text

_MOST_TRIALS = 8

AnyFinding = TypeVar("AnyFinding", bound=Finding)


def by_limit(findings: Iterable[AnyFinding]) -> list[list[AnyFinding]]:
    """Puts together the findings that miss a limit on one metric of one job, so that a page shows it only once."""
    groups: dict[object, list[AnyFinding]] = {}
    for number, finding in enumerate(findings):
        has_a_limit = finding.metric and finding.limit is not None
        groups.setdefault((finding.check, finding.metric) if has_a_limit else number, []).append(finding)
    return list(groups.values())


def described(label: str, finding: Finding, node: NodeInfo | None = None) -> str:
    """A finding without its evidence."""
    gpu = node.device(finding.device) if node else None
    details = (
        ("GPU", of_gpu(gpu) if gpu and gpu.uuid and gpu.uuid == finding.uuid else finding.uuid),
        ("Limit", finding.limit_source),
        ("Run", finding.run),
        ("Trial", finding.trial),
        ("To do", finding.remedy),
    )
    return f"**{escaped(label)}**: {escaped(sentence(finding))}" + "".join(
        f"\n- {key}: {escaped(str(value))}" for key, value in details if value
    )


def fault_blocks(view: View, name: str, alike: Sequence[Finding], shown: set[str]) -> Iterator[str]:
    """The Markdown blocks of one of `by_limit`'s groups. `shown` collects the page's commands, to give each once."""
    finding = alike[0]
    bad, proof = quoted_trial(view, name, finding), proof_of(view, name, finding)
    yield f"**{finding.severity}**: {escaped(sentence(finding))}"
    facts = [_others(alike)]
    if finding.limit_source and not proof:
        facts.append(f"The limit comes from: {finding.limit_source}")
    if bad and finding.trial is not None and not view.evidence.is_imported:
        ranks = (rank for rank in bad.ranks_on(name) if finding.device in (None, rank.device))
        facts += [f"The test: {parameters(view.jobs[bad.trial.job])}", "; ".join(networks_used(ranks))]
    yield bullets(filter(None, [*facts, finding.remedy and f"To do: {finding.remedy}"]))
    if proof:
        yield from (escaped(proof.limit), markdown_table(proof.headers, proof.rows), escaped(proof.note))
    elif bad and bad.status != "ok":
        yield from _failed_trials(view, name, finding, bad)
    if bad and finding.trial is not None and not isinstance(finding, LinkFinding):
        yield from tables_of(bad) if proof else ()
        yield from load_table(view, name, [bad])
    yield from _commands(view, name, finding, bad, shown)


def _others(alike: Sequence[Finding]) -> str:
    """The other parts that are slow in the same way, with their readings."""
    first = alike[0]
    others = [other for other in alike[1:] if other.severity == first.severity and other.value is not None]
    readings = (f"{_part(other)} ({text.quantity(str(other.metric), other.value or 0)})" for other in others)
    return f"The same fault: {', '.join(readings)}" if others else ""


def _part(finding: Finding) -> str:
    if not isinstance(finding, LinkFinding):
        return finding.gist.part
    return "all rails together" if finding.device is None else f"rail {finding.device}"


def _failed_trials(view: View, name: str, finding: Finding, bad: Observation) -> Iterator[str]:
    """The latest trials of a crash, a hang or a wrong result, and the logs of those that failed."""
    is_shared = isinstance(finding, LinkFinding)
    members = finding.nodes if isinstance(finding, LinkFinding) else [name]
    own = [one for one in observations_of(view, members, finding.job) if one.device == bad.device]
    latest = sorted(own, key=lambda one: (one is bad, one.trial.id))[-_MOST_TRIALS:]
    rows = [
        [
            str(one.trial.id),
            one.trial.purpose,
            hosts.fold(one.nodes) if one.nodes != (name,) else "",
            "completed" if one.status == "ok" else one.status,
            wording.of_detail(one.detail),
        ]
        for one in sorted(latest, key=lambda one: one.trial.id)
    ]
    yield sparse_table(("trial", "purpose", "nodes", "result", "message"), rows)
    if len(rows) < len(own):
        yield f"Of {len(own):,} trials, {sum(one.status != 'ok' for one in own):,} failed; {len(rows)} are shown."
    if not is_shared:
        yield from log_excerpts(name, (one for one in own if one.status != "ok"))


def _commands(view: View, name: str, finding: Finding, bad: Observation | None, shown: set[str]) -> Iterator[str]:
    standard = equivalent(view, name, finding)
    if standard and standard.command not in shown:
        shown.add(standard.command)
        yield escaped(f"To see it with {standard.tool}:")
        yield from (fenced(standard.command, "sh"), escaped(standard.reading))
    if not bad or view.evidence.is_imported or not reproduction.can_be_repeated(finding):
        return
    if (ours := reproduction.command(view, finding, bad)) not in shown:
        shown.add(ours)
        where = f"on each of {escaped(hosts.fold(bad.nodes))}, with NODE_RANK counting from 0 in that order"
        where = where if len(bad.nodes) > 1 else "on the node"
        lacking = "" if standard else "We know of no standard tool that does the same work. "
        yield f"{lacking}To repeat our own test, install orchestrator and run this {where}:"
        yield fenced(ours, "sh")
