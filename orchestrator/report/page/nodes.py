"""What the page shows of one node when it is opened: its result in each job, and its burns over time."""

from collections import defaultdict
from dataclasses import dataclass

from orchestrator.evidence.direction import median
from orchestrator.evidence.observations import Observation
from orchestrator.model.fleet import DeviceInfo
from orchestrator.model.load_series import LoadSample
from orchestrator.report.charts import Burn, GpuSeries
from orchestrator.report.page.readings import typical_readings
from orchestrator.report.shortfalls import job_status_text
from orchestrator.report.view import View
from orchestrator.util import text
from orchestrator.verdict.health.throttling import POWER_CAPS

_MOST_BURNS = 4


@dataclass(frozen=True)
class JobResult:
    """One node's standing in one job, with the readings of the job's main metric."""

    job: str
    status: str
    words: str
    readings: str
    fleet: str
    """The median of all nodes."""


def results_by_node(view: View) -> dict[str, list[JobResult]]:
    results = defaultdict(list)
    for job in view.jobs:
        metric = next(iter(view.main_metrics(job)), "")
        values = _with_the_best_partner(view, job, metric) if metric else {}
        everyone = [value for own in values.values() for value in own]
        fleet = text.quantity(metric, median(everyone)) if everyone else ""
        for name, node in view.nodes.items():
            if job not in node.jobs:  # A retest gives a node only the jobs that it has open.
                continue
            readings = _span(metric, values[name]) if name in values else node.not_applicable.get(job, "")
            results[name].append(JobResult(job, node.jobs[job], job_status_text(view, name, job), readings, fleet))
    return results


def _with_the_best_partner(view: View, job: str, metric: str) -> dict[str, list[float]]:
    """By node, each device's reading with its best partner, so that a slow partner is not held against it."""
    best: dict[str, dict[int | None, float]] = defaultdict(dict)
    for observation in typical_readings(view, job, metric):
        for node in observation.nodes:
            best[node][observation.device] = observation.metrics[metric]
    return {node: list(own.values()) for node, own in best.items()}


def _span(metric: str, values: list[float]) -> str:
    lowest, highest = text.number(min(values)), text.quantity(metric, max(values))
    return highest if lowest == text.number(max(values)) else f"{lowest} to {highest}"


def burns_of(view: View, name: str) -> list[Burn]:
    """One trial of each job whose record holds a series: the first that was throttled, or else the first."""
    trials: dict[str, dict[int, Observation]] = defaultdict(dict)
    for _, observation in view.attempts[name]:
        if any(load.series for load in observation.load.get(name, {}).values()):
            trials[observation.trial.job][observation.trial.id] = observation
    chosen = [
        max((_burn(view, name, observation) for observation in own.values()), key=lambda burn: burn.is_throttled)
        for own in trials.values()
    ]
    return sorted(chosen, key=lambda burn: not burn.shows_a_fault)[:_MOST_BURNS]


def _burn(view: View, name: str, observation: Observation) -> Burn:
    trial, findings = observation.trial, view.nodes[name].findings
    at_fault = {finding.device for finding in findings if finding.job == trial.job or finding.kind == "throttle"}
    gpus = [
        _series(device, load.series, is_at_fault=device.index in at_fault)
        for device in view.evidence.nodes[name].devices
        if (load := observation.load[name].get(device.uuid or "")) and load.series
    ]
    return Burn(f"{trial.job}, trial {trial.id}: each GPU's temperature, power and clock. {_throttling(gpus)}", gpus)


def _series(device: DeviceInfo, samples: list[LoadSample], *, is_at_fault: bool) -> GpuSeries:
    slowdowns = [[reason for reason in sample.throttled if reason not in POWER_CAPS] for sample in samples]
    return GpuSeries(
        name=f"GPU {device.index}",
        minutes=[round(sample.seconds / 60, 2) for sample in samples],
        temperature=[sample.temperature_c for sample in samples],
        power=[sample.power_w for sample in samples],
        clock=[sample.sm_clock_mhz for sample in samples],
        throttled={index: ", ".join(reasons) for index, reasons in enumerate(slowdowns) if reasons},
        capped=[index for index, sample in enumerate(samples) if set(sample.throttled) & set(POWER_CAPS)],
        is_at_fault=is_at_fault,
    )


def _throttling(gpus: list[GpuSeries]) -> str:
    """Says in words what the chart marks, for a reader who cannot see it."""
    throttled = [
        f"{gpu.name} from minute {text.number(gpu.minutes[first], 2)} ({gpu.throttled[first]})"
        for gpu in gpus
        if (first := min(gpu.throttled, default=None)) is not None
    ]
    if throttled:
        return f"A triangle marks throttling: {'; '.join(throttled)}"
    return "No GPU was throttled in it" + ", other than by its power cap" * any(gpu.capped for gpu in gpus)
