"""Prometheus's text format. The label of a job is `job_name`, since Prometheus reserves `job`."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from orchestrator.report.model import Report
from orchestrator.report.outcome import Outcome
from orchestrator.util import hosts
from orchestrator.util.text import printable

_MEANINGS = {
    "run_complete": "1 if the run reached its end.",
    "run_start_time_seconds": "When the run began.",
    "run_skipped_jobs": "How many of the suite's jobs were left out.",
    "run_caveat": "1 for each way in which the run is not the whole suite as written.",
    "run_verdict": "1 for the run's verdict.",
    "node_verdict": "1 for the node's verdict.",
    "link_failed": "1 for a failed link.",
    "rack_failed": "1 for a failed rack.",
    "run_finding": "1 for a finding of the run.",
    "measurement": "The latest reading, in the unit that its metric names.",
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
    _set_measurements(gauges, report)
    return generate_latest(gauges).decode()


def _set_verdicts(gauges: _Gauges, report: Report) -> None:
    for verdict in ("pass", "fail", "inconclusive"):
        gauges.set("run_verdict", report.verdict == verdict, verdict=verdict)
        for node in report.nodes:
            gauges.set("node_verdict", node.verdict == verdict, node=node.name, verdict=verdict)
    for link in report.links:
        gauges.set("link_failed", 1, job_name=link.check, nodes=",".join(link.nodes))
    for rack in report.racks:
        gauges.set("rack_failed", 1, job_name=rack.check, rack=rack.rack)
    for finding in report.findings:
        gauges.set("run_finding", 1, job_name=finding.check, kind=finding.kind, severity=finding.severity)


def _set_measurements(gauges: _Gauges, report: Report) -> None:
    in_groups = {job.name for job in report.jobs if job.scope == "group"}
    # Imported repeats have no order in time, and their middle reading comes first.
    for measurement in report.measurements if report.device else reversed(report.measurements):
        if len(measurement.nodes) <= 2:
            nodes = ",".join(measurement.nodes)
        else:
            nodes = hosts.fold(measurement.nodes) if measurement.job in in_groups else "cluster"
        for metric, value in measurement.metrics.items():
            labels = {"job_name": measurement.job, "metric": metric, "nodes": nodes, "device": measurement.device}
            gauges.set("measurement", value, **labels)
