"""What the summaries and the formats for programs read: the verdicts of one run or of a sign-off, in words."""

import copy
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime, timezone
from typing import Any, TypeVar

from orchestrator.evidence.observations import Observation
from orchestrator.evidence.run import Evidence
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.job import Job
from orchestrator.model.plan import Plan
from orchestrator.report import wording
from orchestrator.report.model import Finding, LinkFinding, Measurement, NodeReport, Report
from orchestrator.util import hosts, text
from orchestrator.verdict import findings

Same = TypeVar("Same", bound="Outcome")
Attempts = list[tuple[Measurement, Observation]]


class Outcome(ABC):
    """A report, with what every renderer looks up in it."""

    def __init__(self, report: Report, attempts: Mapping[str, Attempts] | None = None) -> None:
        self.report = report
        self.narrowed_to: str | None = None
        self.waived = _waivers_in(report)
        self.attempts: dict[str, Attempts] = defaultdict(list, attempts or {})
        """By node."""
        self.nodes: dict[str, NodeReport] = {node.name: node for node in report.nodes}
        self.study_of = {job.name: job.study for job in report.jobs if job.study}
        """By the name of each point."""
        self.fabric: dict[str, list[LinkFinding]] = defaultdict(list)
        """By node, its failed links and racks."""
        for fault in (*report.links, *report.racks):
            for name in fault.nodes:
                self.fabric[name].append(fault)

    def only(self: Same, name: str) -> Same:
        """A copy that is narrowed to one node."""
        part, report = copy.copy(self), self.report
        part.nodes, part.narrowed_to = {name: self.nodes[name]}, name
        part.report = report.model_copy(
            update={
                "verdict": self.nodes[name].verdict,
                "nodes": [self.nodes[name]],
                "links": [link for link in report.links if name in link.nodes],
                "racks": [rack for rack in report.racks if name in rack.nodes],
                "findings": [],
                "measurements": [measurement for measurement, _ in self.attempts[name]],
            }
        )
        part.waived = _waivers_in(part.report)
        return part

    def named(self, verdict: str) -> list[str]:
        return [node.name for node in self.report.nodes if node.verdict == verdict]

    @property
    def to_drain(self) -> list[str]:
        """The nodes that fail for a fault of their own, and not for one that the whole fleet has."""
        return [
            node.name
            for node in self.report.nodes
            if any(finding.severity == "fail" and not finding.fleet_wide for finding in node.findings)
        ]

    @property
    def headline(self) -> str:
        """The counts of verdicts. If every node passed and the run did not, the reason comes first."""
        report, passed = self.report, len(self.named("pass"))
        parts = [f"{count:,} {word}" for verdict, word in _NOT_PASSED if (count := len(self.named(verdict)))]
        failed = Counter(noun for noun, _ in {(fault.noun, fault.name) for fault in (*report.links, *report.racks)})
        parts += [f"{text.plural(n, noun)} failed" for noun, n in sorted(failed.items())]
        if of_the_run := sum(finding.severity != "warning" for finding in report.findings):
            parts.append(f"{text.plural(of_the_run, 'finding')} of the run")
        state = ["the run is still RUNNING"] if report.running else ["the run is INCOMPLETE"] * (not report.complete)
        if report.verdict != "pass" and 0 < passed == len(report.nodes):
            clauses = [", ".join(parts), *state, f"no node is at fault ({passed:,} passed)"]
        else:
            clauses = [", ".join([f"{passed:,} of {text.plural(len(report.nodes), 'node')} passed", *parts]), *state]
        waivers = text.plural(len(self.waived), "waiver") if self.waived else None
        return "; ".join(filter(None, [*clauses, self.partial, waivers]))

    @property
    def partial(self) -> str | None:
        """How much of the suite was run, unless all of it was."""
        return None

    @property
    def caveats(self) -> list[str]:
        """What a pass does not cover, for every format to say."""
        return []

    @property
    @abstractmethod
    def ran_on(self) -> str: ...

    @property
    @abstractmethod
    def byline(self) -> str: ...

    @property
    @abstractmethod
    def next_steps(self) -> list[tuple[str, str]]:
        """What to do next, each as a sentence and a command, which may be empty."""


_NOT_PASSED = (("fail", "failed"), ("inconclusive", "inconclusive"))


def waived_nodes(report: Report) -> dict[tuple[str, str], set[str]]:
    """By check and reason, the nodes for which a waiver has made a difference. A finding of the run has none."""
    found: dict[tuple[str, str], set[str]] = defaultdict(set)
    for node in report.nodes:
        for check in (check for check in node.checks if check.waiver):
            found[check.name, str(check.waiver)].add(node.name)
        # The ends of a slow link have met their checks, so its waiver shows only in their warnings.
        for warning in (warning for warning in node.warnings if warning.waiver and warning.check):
            found[str(warning.check), str(warning.waiver)].add(node.name)
    for finding in (finding for finding in report.findings if finding.waiver):
        found.setdefault((finding.check or finding.kind, str(finding.waiver)), set())
    return found


def _waivers_in(report: Report) -> list[str]:
    return [
        f"{name} is waived for {hosts.fold(nodes) or 'the network'}: {reason}"
        for (name, reason), nodes in waived_nodes(report).items()
    ]


def worded(finding: findings.Finding, job: Job | None, node: NodeInfo | None = None) -> dict[str, Any]:
    """The fields of a finding in `report.json`."""
    has_gpus = bool(node and node.gpus)
    message, remedy = wording.of_finding(finding, job, has_gpus=has_gpus)
    value, limit = finding.value_and_limit
    device = node.device(finding.device) if node else None
    same = ("severity", "kind", "job", "metric", "device", "phase", "trial", "fleet_wide", "waiver")
    return {field: getattr(finding, field) for field in same} | {
        "message": message,
        "remedy": remedy,
        "uuid": device.uuid if device else None,
        "value": value,
        "limit": limit,
        "limit_source": wording.source_of_limit(finding),
        "study": job.study if job else None,
        "topic": wording.topic_of(finding),
        "gist": wording.gist_of(finding, job, message, has_gpus=has_gpus),
    }


def ran_on(runs: Iterable[Evidence]) -> str:
    kinds = {"cpu": "CPU", "cuda": "GPU", None: "imported data"}
    return " and ".join(dict.fromkeys(kinds[run.fleet.device] for run in runs if run.fleet)) or "no device yet"


def partial_of(plan: Plan) -> str | None:
    return f"partial: {len(plan.jobs)} of {len(plan.jobs) + len(plan.skipped)} jobs" if plan.skipped else None


def in_short(jobs: Iterable[Job]) -> str:
    """The jobs' names. Several points of one study are counted, and not listed."""
    names = defaultdict(list)
    for job in jobs:
        names[job.written_name].append(job.name)
    return ", ".join(own[0] if len(own) == 1 else f"{len(own):,} points of {study}" for study, own in names.items())


def caveats_of(plan: Plan) -> list[str]:
    skipped = [f"{partial_of(plan)}; not run: {in_short(plan.skipped)}"] if plan.skipped else []
    return skipped + [f"the suite was changed by --set {override}" for override in plan.overrides]


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="seconds")


def minute(iso: str) -> str:
    return iso[:16].replace("T", " ")


def subject(finding: Finding) -> str:
    return " ".join(part for part in (finding.check, finding.metric) if part)


def sentence(finding: Finding) -> str:
    """A finding's job, metric, device and message, without its node."""
    device = f"device {finding.device}" if finding.device is not None else ""
    lead = ", ".join(part for part in (subject(finding), device) if part)
    return f"{lead}: {finding.message}" if lead else finding.message
