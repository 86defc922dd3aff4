"""JSON, CSV and the lists of nodes: formats for programs."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from orchestrator.report import lists
from orchestrator.report.leads import lead_of
from orchestrator.report.model import NodeReport
from orchestrator.report.outcome import Outcome
from orchestrator.report.shortfalls import PASSING, job_status_text, shortfalls
from orchestrator.report.view import View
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
def no_formula(cell: str) -> str:
    return ("'" if cell.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(cell)


def _rows(view: Outcome, node: NodeReport) -> Iterator[_Row]:
    """A node's rows. Where it passes a job in which a reading missed a limit, `job_status` has the reason."""

    def status_in(job: str | None) -> str | None:
        status = node.jobs.get(job or "")
        return job_status_text(view, node.name, job) if job and status == "pass" else status

    for finding in (*node.findings, *node.warnings):
        yield _Row(
            finding.check,
            status_in(finding.check),
            device=finding.device,
            status=finding.severity,
            metric=finding.metric,
            value=finding.value,
            message=finding.message,
        )
    for fault in view.fabric[node.name]:
        others = " ".join(name for name in fault.nodes if name != node.name)
        yield _Row(fault.check, status_in(fault.check), partner=others, status="fabric", message=fault.message)
    if isinstance(view, View) and view.attempts[node.name]:
        yield from _attempt_rows(view, node)
    else:
        yield from (_Row(job, status_in(job)) for job in node.jobs)


def _attempt_rows(view: View, node: NodeReport) -> Iterator[_Row]:
    found = shortfalls(view)
    for measurement, observation in view.attempts[node.name]:
        partner = measurement.nodes[1 - measurement.nodes.index(node.name)] if len(measurement.nodes) == 2 else None
        why = found.of(observation) if node.jobs[measurement.job] in PASSING else None
        status = why or node.jobs[measurement.job]
        about = (
            measurement.job,
            status,
            measurement.device,
            len(measurement.nodes),
            partner,
            measurement.attempt,
            measurement.status,
        )
        for metric, value in measurement.metrics.items():
            yield _Row(*about, metric, value, measurement.message)
        if not measurement.metrics:
            yield _Row(*about, message=measurement.message)


def _rows_of_run(view: Outcome) -> Iterator[_Row]:
    for finding in view.report.findings:
        yield _Row(finding.check, status=finding.severity, metric=finding.metric, message=finding.message)
    for note in view.caveats:
        yield _Row(None, status="note", message=note)


def as_csv(view: Outcome) -> str:
    """For each node, a row for each finding, then one for each metric of each attempt. Then the run's own."""
    output, ran_on = io.StringIO(), view.ran_on
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(("node", "verdict", "ran_on", *_Row._fields))
    rows = itertools.chain(
        ((node.name, node.verdict, ran_on, *row) for node in view.report.nodes for row in _rows(view, node)),
        ((None, view.report.verdict, ran_on, *row) for row in _rows_of_run(view)),
    )
    writer.writerows([no_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return output.getvalue()
