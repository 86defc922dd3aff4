"""Formats for programs."""

import csv
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from types import SimpleNamespace
from typing import NamedTuple
from xml.etree import ElementTree

from orchestrator.report import lists
from orchestrator.report.leads import lead_of
from orchestrator.report.model import Finding, NodeReport
from orchestrator.report.outcome import Outcome, sentence
from orchestrator.report.shortfalls import PASSING, job_status_text, shortfalls
from orchestrator.report.view import View
from orchestrator.util import hosts
from orchestrator.util.spec import Fact
from orchestrator.util.text import printable


class _Row(NamedTuple):
    """The CSV's columns after the node's own."""

    job: str | None
    job_status: str | None = None
    device: int | None = None
    group_size: int | None = None
    partner: str | None = None
    attempt: int | None = None
    status: str | None = None
    metric: str | None = None
    value: float | None = None
    message: str | None = None


def as_json(view: Outcome) -> str:
    return json_of(view.report)


def json_of(facts: Fact, indent: int | None = 1) -> str:
    written = facts.model_dump_json(indent=indent)
    if "\x7f" in written or not written.isascii():
        # JSON leaves the C1 controls as they are, and a terminal would obey them.
        written = re.sub("[\x7f-\x9f]", lambda match: f"\\u{ord(match[0]):04x}", written)
    return written + "\n"


def failed_nodes(view: Outcome) -> str:
    return "".join(f"{printable(name)}\n" for name in view.to_drain)


def passed_nodes(view: Outcome) -> str:
    held = lists.held_back(view)
    return "".join(f"{printable(name)}\n" for name in view.named("pass") if name not in held)


def drain(view: Outcome) -> str:
    return "".join(f"{printable(node.name)}\t{lead_of(node).reason}\n" for node in lists.with_evidence(view))


@lru_cache(maxsize=4096)
def _no_formula(cell: str) -> str:
    return ("'" if cell.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(cell)


def _rows(view: Outcome, node: NodeReport) -> Iterator[_Row]:
    """A row about a missed limit, in a job that the node passes, has the reason as its `job_status`."""

    def status_in(job: str | None) -> str | None:
        status = node.jobs.get(job or "")
        return job_status_text(view, node.name, job) if job and status == "pass" else status

    for f in (*node.findings, *node.warnings):
        yield _Row(f.check, status_in(f.check), f.device, None, None, None, f.severity, f.metric, f.value, f.message)
    for f in view.fabric[node.name]:
        others = " ".join(name for name in f.nodes if name != node.name)
        yield _Row(f.check, status_in(f.check), partner=others, status="fabric", message=f.message)
    if isinstance(view, View) and view.attempts[node.name]:
        yield from _attempt_rows(view, node)
    else:
        yield from (_Row(job, status_in(job)) for job in node.jobs)


def _attempt_rows(view: View, node: NodeReport) -> Iterator[_Row]:
    found = shortfalls(view)
    for one, observation in view.attempts[node.name]:
        partner = one.nodes[1 - one.nodes.index(node.name)] if len(one.nodes) == 2 else None
        why = found.of(observation) if node.jobs[one.job] in PASSING else None
        status = why or node.jobs[one.job]
        about = one.job, status, one.device, len(one.nodes), partner, one.attempt, one.status
        yield from [_Row(*about, *metric, one.message) for metric in one.metrics.items()] or [
            _Row(*about, message=one.message)
        ]


def as_csv(view: Outcome) -> str:
    """For each node, a row for each finding, then one for each metric of each attempt. Then the run's own."""
    output, ran_on = io.StringIO(), view.ran_on
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(("node", "verdict", "ran_on", *_Row._fields))
    rows = itertools.chain(
        ((node.name, node.verdict, ran_on, *row) for node in view.report.nodes for row in _rows(view, node)),
        (
            (None, view.report.verdict, ran_on, *_Row(f.check, status=f.severity, metric=f.metric, message=f.message))
            for f in view.report.findings
        ),
        ((None, view.report.verdict, ran_on, *_Row(None, status="note", message=note)) for note in view.caveats),
    )
    writer.writerows([_no_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return output.getvalue()


def as_junit(view: Outcome) -> str:
    """A test suite for each node. A failure is the hardware's; an error is anything inconclusive."""
    report = view.report
    root = ElementTree.Element(
        "testsuites", name=printable(f"{report.suite} on {view.ran_on}"), time=str(report.seconds)
    )

    def add(suite: ElementTree.Element, name: str, findings: list[Finding], skipped: str | None = None) -> None:
        test = ElementTree.SubElement(suite, "testcase", classname=suite.attrib["name"], name=printable(name))
        if findings:
            tag = "failure" if any(finding.severity == "fail" for finding in findings) else "error"
            lines = [printable(sentence(finding)) for finding in findings]
            ElementTree.SubElement(test, tag, message=lines[0], type=findings[0].kind).text = "\n".join(lines)
        elif skipped:
            ElementTree.SubElement(test, "skipped", message=printable(skipped))

    for node in report.nodes:
        suite = ElementTree.SubElement(root, "testsuite", name=printable(node.name))
        add(suite, "presence and hardware", [finding for finding in node.findings if finding.check not in node.jobs])
        for job, status in node.jobs.items():
            skipped = {"not_run": "not run", "waived": "waived"}.get(status) or node.not_applicable.get(job)
            add(suite, job, [finding for finding in node.findings if finding.check == job], skipped)
    of_the_run = [finding for finding in report.findings if finding.severity != "warning"]
    if report.links or report.racks or of_the_run or view.caveats or not report.complete:
        suite = ElementTree.SubElement(root, "testsuite", name="run")
        for caveat in view.caveats:
            add(suite, caveat, [], caveat)
        for link in report.links:
            add(suite, f"link {link.name}: {link.check}", [link])
        for rack in report.racks:
            add(suite, f"rack {rack.name}: {rack.check}", [rack])
        for finding in of_the_run:
            add(suite, f"{finding.kind}: {finding.check}", [finding])
        if not report.complete:
            state = "still running" if report.running else "incomplete"
            add(suite, "complete", [Finding(severity="inconclusive", kind="not_run", message=f"the run is {state}")])
    for element in (root, *root):
        for attribute, tag in (
            ("tests", "testcase"),
            ("failures", "failure"),
            ("errors", "error"),
            ("skipped", "skipped"),
        ):
            element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"


def as_prometheus(view: Outcome) -> str:
    from prometheus_client import generate_latest
    from prometheus_client.core import GaugeMetricFamily

    report = view.report
    gauges: dict[tuple[str, ...], dict[tuple[str, ...], float]] = defaultdict(dict)

    def put(name: str, meaning: str, value: float, **labels: object) -> None:
        texts = ("" if label is None else printable(str(label)) for label in (report.suite, *labels.values()))
        gauges[(name, meaning, "suite", *labels)][tuple(texts)] = value

    put("run_complete", "1 if the run reached its end.", report.complete, ran_on=view.ran_on)
    put("run_start_time_seconds", "When the run began.", datetime.fromisoformat(report.started).timestamp())
    put("run_skipped_jobs", "How many of the suite's jobs were left out.", len(report.skipped_jobs))
    for caveat in view.caveats:
        put("run_caveat", "1 for each way in which the run is not the whole suite as written.", 1, caveat=caveat)
    for verdict in ("pass", "fail", "inconclusive"):
        put("run_verdict", "1 for the run's verdict.", report.verdict == verdict, verdict=verdict)
        for node in report.nodes:
            put(
                "node_verdict",
                "1 for the node's verdict.",
                node.verdict == verdict,
                node=node.name,
                verdict=verdict,
            )
    # Prometheus reserves the label `job`.
    for link in report.links:
        put("link_failed", "1 for a failed link.", 1, job_name=link.check, nodes=",".join(link.nodes))
    for rack in report.racks:
        put("rack_failed", "1 for a failed rack.", 1, job_name=rack.check, rack=rack.rack)
    for finding in report.findings:
        put(
            "run_finding",
            "1 for a finding of the run.",
            1,
            job_name=finding.check,
            kind=finding.kind,
            severity=finding.severity,
        )
    in_groups = {job.name for job in report.jobs if job.scope == "group"}
    # Imported repeats have no order in time, and their middle reading comes first.
    for one in report.measurements if report.device else reversed(report.measurements):
        for metric, value in one.metrics.items():
            large = hosts.fold(one.nodes) if one.job in in_groups else "cluster"
            nodes = ",".join(one.nodes) if len(one.nodes) <= 2 else large
            put(
                "measurement",
                "The latest reading, in the unit that its metric names.",
                value,
                job_name=one.job,
                metric=metric,
                nodes=nodes,
                device=one.device,
            )
    families = [GaugeMetricFamily(f"orchestrator_{name}", meaning, labels=labels) for name, meaning, *labels in gauges]
    for family, series in zip(families, gauges.values(), strict=True):
        for texts, value in series.items():
            family.add_metric(texts, float(value))
    return generate_latest(SimpleNamespace(collect=lambda: families)).decode()
