"""Prometheus's text format. The label of a job is `job_name`, since Prometheus reserves `job`.

The number of series grows in step with the fleet. A `cause` is a finding's kind, and never its message, whose
figures would start a new series with each run.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from orchestrator.evidence.counting import first_of_each, measured
from orchestrator.evidence.observations import Observation
from orchestrator.model.job import Job
from orchestrator.report.model import LinkFinding, Report
from orchestrator.report.outcome import Outcome
from orchestrator.report.view import View
from orchestrator.util import hosts
from orchestrator.util.text import printable

_MEANINGS = {
    "run_complete": "1 if the run reached its end.",
    "run_start_time_seconds": "When the run began.",
    "run_skipped_jobs": "How many of the suite's jobs were left out.",
    "run_caveat": "1 for each way in which the run is not the whole suite as written.",
    "run_verdict": "1 for the run's verdict.",
    "node_verdict": "1 for the node's verdict.",
    "node_cause": "1 for the gravest cause of a node that failed or is inconclusive.",
    "link_failed": "1 for a failed link.",
    "rack_failed": "1 for a failed rack.",
    "run_finding": "1 for a finding of the run.",
    "measurement": "The latest reading, in the unit that its metric names. Of pairs, each node's best.",
}


class _Gauges(Collector):
    """The gauges of one report. Setting a series again replaces its value."""

    def __init__(self, suite: str) -> None:
        self._suite = suite
        self._series: dict[tuple[str, ...], dict[tuple[str, ...], float]] = defaultdict(dict)
        """By a gauge's name and label names, and then by label values."""

    def set(self, name: str, value: float, **labels: object) -> None:
        texts = ("" if label is None else printable(str(label)) for label in (self._suite, *labels.values()))
        self._series[(name, "suite", *labels)][tuple(texts)] = value

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for (name, *labels), series in self._series.items():
            family = GaugeMetricFamily(f"orchestrator_{name}", _MEANINGS[name], labels=labels)
            for texts, value in series.items():
                family.add_metric(texts, float(value))
            yield family


def render(view: Outcome) -> str:
    report = view.report
    gauges = _Gauges(report.suite)
    gauges.set("run_complete", report.complete, ran_on=view.ran_on)
    gauges.set("run_start_time_seconds", datetime.fromisoformat(report.started).timestamp())
    gauges.set("run_skipped_jobs", len(report.skipped_jobs))
    for caveat in view.caveats:
        gauges.set("run_caveat", 1, caveat=caveat)
    _set_verdicts(gauges, report)
    _set_causes(gauges, report)
    if isinstance(view, View):  # A sign-off's measurements stay in its runs.
        for job in view.jobs.values():
            _set_measurements(gauges, view, job)
    return generate_latest(gauges).decode()


def _set_verdicts(gauges: _Gauges, report: Report) -> None:
    """These have no cause, so that a node keeps the same three series whatever happens to it."""
    for verdict in ("pass", "fail", "inconclusive"):
        gauges.set("run_verdict", report.verdict == verdict, verdict=verdict)
        for node in report.nodes:
            gauges.set("node_verdict", node.verdict == verdict, node=node.name, verdict=verdict)


def _set_causes(gauges: _Gauges, report: Report) -> None:
    for node in report.nodes:
        if gravest := min(node.findings, key=lambda finding: finding.precedence, default=None):
            cause = {"cause": gravest.kind, "part": gravest.gist.part, "job_name": gravest.check}
            gauges.set("node_cause", 1, node=node.name, severity=node.verdict, **cause)
    for link, labels in _by_job(report.links):
        gauges.set("link_failed", 1, nodes=",".join(link.nodes), **labels)
    for rack, labels in _by_job(report.racks):
        gauges.set("rack_failed", 1, rack=rack.name, **labels)
    for finding in report.findings:
        kind = finding.kind
        gauges.set("run_finding", 1, job_name=finding.check, cause=kind, kind=kind, severity=finding.severity)


def _by_job(faults: Sequence[LinkFinding]) -> Iterator[tuple[LinkFinding, dict[str, str | None]]]:
    """The gravest fault of each link or rack in each job, with its labels. Eight bad rails must raise one alert."""
    alike = defaultdict(list)
    for fault in sorted(faults, key=lambda fault: fault.precedence):
        alike[fault.name, fault.check].append(fault)
    for gravest, *others in alike.values():
        is_one_rail = gravest.device is not None and all(other.device == gravest.device for other in others)
        part = f"rail {gravest.device}" if is_one_rail else gravest.noun
        yield gravest, {"cause": gravest.kind, "part": part, "job_name": gravest.check}


def _set_measurements(gauges: _Gauges, view: View, job: Job) -> None:
    """Of a job of pairs, only the metrics that it is judged by: a node's best value of another would mean little."""
    completed = measured(job, view.observations[job.name])
    # Imported repeats have no order in time, and their middle reading comes first.
    latest = first_of_each(completed if view.evidence.is_imported else reversed(completed))[::-1]
    for metric in job.main_metrics if job.layout.span == "two" else job.metrics:
        readings = [observation for observation in latest if metric in observation.metrics]
        for (nodes, device), value in _by_series(view, job, metric, readings).items():
            gauges.set("measurement", value, job_name=job.name, metric=metric, nodes=nodes, device=device)


def _by_series(view: View, job: Job, metric: str, readings: list[Observation]) -> dict[tuple[str, int | None], float]:
    """By the labels `nodes` and `device`. A pair is as slow as its slower end, so a node gets its best pair's value."""
    best = max if job.metrics[metric].better == "higher" else min
    values: dict[tuple[str, int | None], float] = {}
    for observation in readings:
        value, device = observation.metrics[metric], observation.device
        own = [node for node in observation.nodes if node in view.nodes]
        if len(observation.nodes) <= 2 and job.layout.span != "all":
            # A reading with a failed node says nothing of its partner.
            if failed := view.spared.intersection(observation.nodes):
                own = [node for node in own if node in failed]
            values |= {(node, device): best(value, values.get((node, device), value)) for node in own}
        elif own:
            values["cluster" if job.layout.span == "all" else hosts.fold(observation.nodes), device] = value
    return values
