"""The parts that the terminal, Markdown and HTML reports share, as plain text."""

import math
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass

from orchestrator.evidence.site import Setting
from orchestrator.report.model import Finding, JobReport, NodeReport
from orchestrator.report.outcome import Outcome, in_short, sentence, subject
from orchestrator.report.shortfalls import PASSING, failed_parts, shortfalls
from orchestrator.report.tables import is_by_peers_only
from orchestrator.report.view import View
from orchestrator.util import hosts, text

MOST_ROWS = 16
"""Up to this many nodes get a row each; beyond it, like nodes share one."""
_MOST_ALIKE = 3
_ORDER = {"fail": 0, "inconclusive": 1, "warning": 2, "pass": 3}
NODE_HEADERS = ("node", "verdict", "devices", "jobs passed", "not passed")
JOB_HEADERS = ("job", "scope", "metric", "lowest", "median", "highest", "limit")


@dataclass(frozen=True)
class Entry:
    """One finding, or several of a kind."""

    severity: str
    who: str
    what: str
    finding: Finding
    count: int = 1

    @property
    def details(self) -> list[str]:
        finding = self.finding
        parts = (
            ("GPU", self.count == 1 and finding.uuid),
            ("limit", finding.limit_source),
            ("run", self.count == 1 and finding.run),
            ("to do", finding.remedy),
        )
        return [f"{label}: {value}" for label, value in parts if value]


def entries(view: Outcome) -> list[Entry]:
    """The run's findings, worst first. More than three of one sort are merged into one entry."""
    found: list[tuple[str, str, Finding]] = [
        *(("node", node.name, finding) for node in view.report.nodes for finding in (*node.findings, *node.warnings)),
        *(("run", "", finding) for finding in view.report.findings),
        *((fault.noun, fault.name, fault) for fault in (*view.report.racks, *view.report.links)),
    ]
    kinds: dict[tuple[str, object], list[tuple[str, Finding]]] = defaultdict(list)
    for what, who, finding in found:
        job = finding.study or finding.check
        likeness = finding.severity, job, finding.kind, finding.metric, finding.topic, finding.waiver
        kinds[what, likeness].append((who, finding))
    listed = []
    for (what, _), group in kinds.items():
        same = len({sentence(finding) for _, finding in group}) == 1
        is_many = len(group) > _MOST_ALIKE or (same and len(group) > 1)
        if is_many and (what != "run" or group[0][1].study):
            listed.append(_merged(what, group, same))
        else:
            listed += [
                Entry(finding.severity, who if what == "node" else f"{what} {who}".strip(), sentence(finding), finding)
                for who, finding in group
            ]
    return sorted(listed, key=lambda entry: entry.finding.precedence)


def _merged(what: str, group: list[tuple[str, Finding]], same: bool) -> Entry:
    def miss(member: tuple[str, Finding]) -> float:
        return abs((member[1].value or 0) - (member[1].limit or 0))

    names = list(dict.fromkeys(who for who, _ in group))
    worst, finding = max(group, key=miss)
    who = hosts.fold(names) if what == "node" else ", ".join(names) or what
    who = f"{text.plural(len(names), what)}, {who}" if len(names) > 1 else who
    device = "" if finding.device is None else f" device {finding.device}"
    of_points = len({other.check for _, other in group}) > 1
    lead = " ".join(filter(None, (finding.study, finding.metric))) if of_points else subject(finding)
    places = [f"on {worst}{device}"] * bool(worst) + [f"in {finding.check}"] * of_points
    example = (
        f"{lead}{': ' * bool(lead)}{len(group)} similar findings, "
        f"{'the worst' if finding.value is not None else 'such as'} {' '.join(places)}: {finding.message}"
    )
    return Entry(finding.severity, who, sentence(finding) if same else example, finding, len(group))


def _standing(view: Outcome, node: NodeReport) -> tuple[str, str, str, str]:
    """A node's row, after its name. A job in which its link or rack failed does not count as passed."""
    applies = {job: status for job, status in node.jobs.items() if status != "not_applicable"}
    missed = [job for job, status in applies.items() if status not in PASSING]
    faults = view.fabric[node.name]
    behind = [
        job for job, status in applies.items() if status in PASSING and any(fault.check == job for fault in faults)
    ]
    passed = f"{len(applies) - len(missed) - len(behind)} of {len(applies)}"
    labels = _not_passed(view, node, missed, passed_any=len(missed) < len(applies))
    if behind:
        labels.append(f"{', '.join(behind)} ({failed_parts(view, node.name)})")
    devices = node.inventory.kind if node.inventory and node.inventory.devices else "-"
    return verdict_shown(view, node), devices, passed, ", ".join(labels)


def _not_passed(view: Outcome, node: NodeReport, missed: list[str], passed_any: bool) -> list[str]:
    """The kinds of the findings that belong to no missed job, and then the missed jobs."""
    ran = (job for job in missed if node.jobs[job] != "not_run")
    jobs = list(dict.fromkeys(view.study_of.get(job, job) + " (waived)" * (node.jobs[job] == "waived") for job in ran))
    not_run = [f"{view.study_of.get(job, job)} (not run)" for job in missed if node.jobs[job] == "not_run"]
    jobs += dict.fromkeys(not_run) if len(not_run) < _MOST_ALIKE else [f"{len(not_run)} not run"]
    kinds = dict.fromkeys(
        finding.kind.replace("_", " ")
        for finding in node.findings
        if finding.check not in missed and not (finding.run and finding.kind == "not_run" and not_run)
    )
    # Where no job passed, such a finding is the reason, and the list of all jobs would add nothing.
    return [*kinds, *jobs] if passed_any or not kinds else list(kinds)


def verdict_shown(view: Outcome, node: NodeReport) -> str:
    """The node's verdict, or `bad rack` or `bad link` if it passed behind one."""
    faults = view.fabric[node.name]
    return f"bad {faults[-1].noun}" if faults and node.verdict == "pass" else node.verdict


def node_rows(view: Outcome) -> list[tuple[str, ...]]:
    nodes = sorted(view.report.nodes, key=lambda node: (_ORDER[node.verdict], not view.fabric[node.name]))
    if len(nodes) <= MOST_ROWS:
        return [(node.name, *_standing(view, node)) for node in nodes]
    alike = defaultdict(list)
    for node in nodes:
        alike[_standing(view, node)].append(node.name)
    return [(hosts.fold(names), f"{verdict} ({len(names)})", *rest) for (verdict, *rest), names in alike.items()]


def limit_text(view: View, job: str, metric: str, settings: Container[Setting] | None = None) -> str:
    """A metric's tightest limits. They are a range where kinds of hardware or levels of the network differ."""
    rule = view.jobs[job].accept.get(metric)
    bounds: dict[tuple[str, str, int], float] = {}
    for limit in view.limits[job]:
        is_no_bound = limit.rule == "min" and rule is not None and is_by_peers_only(rule)
        if limit.metric == metric and (settings is None or limit.setting in settings) and not is_no_bound:
            key = limit.side, limit.setting.hardware, limit.setting.distance
            bounds[key] = (max if limit.side == "min" else min)(bounds.get(key, limit.bound), limit.bound)
    sides = defaultdict(list)
    for (side, *_), bound in bounds.items():
        sides[side].append(bound)
    return ", ".join(f"{side} {_range_of(own, side)}" for side, own in sides.items())


def _range_of(bounds: list[float], side: str) -> str:
    low, high = min(bounds), max(bounds)
    if math.isclose(low, high, rel_tol=0.05):
        return text.number(high if side == "min" else low)
    return f"{text.number(low)} to {text.number(high)}"


def job_limit_text(view: View, job: str, metric: str) -> str:
    """On CPUs this limit only picks the nodes to retest. A retest gets its own from the node it alternates with."""
    limit = limit_text(view, job, metric)
    has_turns = any(observation.trial.series for observation in view.observations[job])
    return f"{limit} (first tries only)" if limit and has_turns else limit


def catches_text(job: JobReport, *metrics: str) -> str:
    """The smallest loss that the limits catch in every setting. Several metrics give a range."""
    tightest: dict[str, dict[object, float | None]] = defaultdict(dict)
    for limit in sorted(job.limits, key=lambda limit: limit.bound * (1 if limit.side == "min" else -1)):
        if limit.metric in metrics:
            tightest[limit.metric][limit.hardware, limit.path, limit.side] = limit.catches_pct
    losses = sorted(max(known) for own in tightest.values() if (known := list(filter(None, own.values()))))
    return " to ".join(dict.fromkeys(text.percent(loss) for loss in losses[:1] + losses[-1:]))


def job_rows(view: View) -> Iterator[tuple[str, ...]]:
    """A study has a table of its own."""
    for job in (job for job in view.jobs.values() if not job.study):
        lead: tuple[str, str] = job.name, job.scope
        for metric in dict.fromkeys([next(iter(job.metrics), ""), *job.accept]):
            spread = view.spread(job.name, metric)
            values = map(text.number, (spread.lowest, spread.median, spread.highest)) if spread else "---"
            yield (*lead, metric, *values, job_limit_text(view, job.name, metric))
            lead = "", ""
            if spread and (shares := spread.of_peak):
                yield (*lead, "(of peak)", *map(text.percent, (shares.lowest, shares.median, shares.highest)), "")


def remarks(view: View) -> list[str]:
    """What the run covered, and what it did not."""
    jobs = [job for job in view.report.jobs if not job.study]
    lines = [
        f"{job.name}: tried {job.links_tried:,} of {text.plural(job.links_possible, 'link')} "
        f"({text.percent(100 * job.links_tried / job.links_possible)})"
        for job in jobs
        if job.links_possible and job.links_tried is not None
    ]
    if caught := [f"{job.name} {loss}" for job in jobs if (loss := catches_text(job, *job.accept))]:
        lines.append(f"smallest loss that a job catches: {', '.join(caught)}")
    lines += _switches_crossed(jobs)
    for (name, metric), void in shortfalls(view).impossible.items():
        nodes = hosts.fold(node for observation in void for node in observation.nodes)
        lines.append(f"{name}: left out {text.plural(len(void), 'impossible value')} of {metric} ({nodes})")
    if with_artifacts := in_short(job for job in view.jobs.values() if job.artifacts):
        lines.append(f"the artifacts of {with_artifacts} are in {view.folder / 'artifacts'}")
    return lines + gaps_of(view, view.with_health)


def _switches_crossed(jobs: list[JobReport]) -> list[str]:
    """A line for each set of jobs that crossed the same switches and uplinks."""
    by_reach = defaultdict(list)
    for job in jobs:
        if job.switches:
            uplinks = f"the uplinks of {hosts.fold(job.uplinks)}" if job.uplinks else "no uplink"
            if job.uplinks and job.idle_uplinks:
                uplinks += f"; not the uplinks of {hosts.fold(job.idle_uplinks)}"
            by_reach[f"crossed {hosts.fold(job.switches)}, and {uplinks}"].append(job.name)
    return [f"{', '.join(names)}: {reach}" for reach, names in by_reach.items()]


def gaps_of(view: Outcome, with_health: Container[str]) -> list[str]:
    """The jobs, sources of health and nodes that were left out."""
    report, lines, gaps = view.report, [], defaultdict(list)
    for node in report.nodes:
        for name, reason in node.not_applicable.items():
            if name not in view.study_of:
                gaps[f"{name} is not applicable", reason].append(node.name)
            elif not view.report.studies:  # A study's own table says it better, but a sign-off has none.
                gaps[f"points of {view.study_of[name]} are not applicable", reason].append(node.name)
        if node.not_checked and node.name in with_health:
            gaps["hardware health not checked", ", ".join(node.not_checked)].append(node.name)
    for name, reason in report.left_out.items():
        gaps["left out", reason].append(name)
    for (what, reason), names in gaps.items():
        everywhere = what != "left out" and len(set(names)) == len(report.nodes)
        lines.append(f"{what}: {reason}" + ("" if everywhere else f" ({hosts.fold(names)})"))
    return lines
