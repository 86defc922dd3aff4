"""The long parts of a node's page: its hardware's health, and each job's trials, load and logs."""

from collections.abc import Iterable, Iterator

from orchestrator.evidence.observations import Observation
from orchestrator.hardware.health import SOURCES
from orchestrator.model.events import RankResult
from orchestrator.model.health import Health
from orchestrator.model.job import Job
from orchestrator.report import wording
from orchestrator.report.inside_node import tables_of
from orchestrator.report.markdown import bullets
from orchestrator.report.model import Measurement
from orchestrator.report.outcome import Attempts
from orchestrator.report.shortfalls import job_status_text, shortfalls
from orchestrator.report.sparse_table import cells, sparse_table
from orchestrator.report.tables import escaped, fenced
from orchestrator.report.view import View
from orchestrator.util import hosts, text

_MOST_EXCERPTS = 4
_DIRECT = {True: ", with GPUDirect", False: ", without GPUDirect", None: ""}
_IN_TURNS = "in turns with another"
"""A CPU retest is held to the node that it took turns with, and not to the job's limit."""

_Ranks = list[tuple[Measurement, RankResult]]
"""The results of one node's ranks, each with the measurement of its group."""


def hardware_health(snapshots: list[Health], not_checked: dict[str, str]) -> Iterator[str]:
    yield "## Hardware health"
    shown = {name: source.display(snapshots[0], snapshots[-1]) for name, source in SOURCES.items() if snapshots}
    lines = [f"- {source}: not checked ({escaped(reason)})" for source, reason in not_checked.items()]
    lines += [
        f"- {name}: {escaped(display.summary)}"
        for name, display in shown.items()
        if display.summary and name not in not_checked
    ]
    yield "\n".join(lines)
    yield from (
        sparse_table(display.headers, [cells(*row) for row in display.rows])
        for display in shown.values()
        if display.rows
    )
    yield from (fenced("\n".join(display.log)) for display in shown.values() if display.log)


def job_section(view: View, name: str, attempts: Attempts) -> Iterator[str]:
    """The section of one job: its limits, the node's attempts and, where it did not pass, its load and logs."""
    job = view.jobs[attempts[0][0].job]
    ranks = [(measurement, result) for measurement, observation in attempts for result in observation.ranks_on(name)]
    has_one_rank = job.layout.span == "one" and job.layout.per_device
    yield f"## Job {escaped(job.name)}: {escaped(job_status_text(view, name, job.name))}"
    yield bullets(_about_job(view, name, job, attempts))
    yield _attempt_table(view, name, attempts, list(job.metrics) if has_one_rank else job.main_metrics)
    if not has_one_rank and not view.evidence.is_imported:
        yield "Each rank:\n\n" + _rank_table(job, ranks)
    if completed := [observation for _, observation in attempts if observation.status == "ok"]:
        yield from tables_of(completed[-1])
    yield from _top_operators([result for _, result in ranks])
    if view.nodes[name].jobs[job.name] != "pass":
        observations = [observation for _, observation in attempts]
        yield from load_table(view, name, observations)
        yield from log_excerpts(name, observations)


def _about_job(view: View, name: str, job: Job, attempts: Attempts) -> Iterator[str]:
    """The job's parameters, the limits of these attempts, and what the ranks say of themselves."""
    yield parameters(job)
    node = view.nodes[name]
    # A finding gives its own limit, and a second one for the same metric would seem to contradict it.
    with_a_finding = {finding.metric for finding in node.findings if finding.job == job.name and finding.limit}
    settings = {observation.setting for _, observation in attempts}
    for limit in view.limits[job.name]:
        if limit.setting in settings and limit.metric not in with_a_finding:
            bound = text.quantity(limit.metric, limit.bound, 4)
            path = f" ({limit.setting.path})" if limit.setting.path else ""
            yield f"{limit.metric} {limit.side} {bound}{path}: {wording.of_limit(limit)}"
    results = [result for _, observation in attempts for result in observation.ranks_on(name)]
    yield from dict.fromkeys(
        f"{metric} is not applicable: {why}" for result in results for metric, why in result.not_applicable.items()
    )
    yield from networks_used(results)
    yield from dict.fromkeys(f"checksum {result.checksum}" for result in results if result.checksum)


def parameters(job: Job) -> str:
    given = (f"{key} {value}" for key, value in job.params.items() if value is not None and value is not False)
    return f"{job.workload}, scope {job.scope}: {', '.join(given)}".removesuffix(": ")


def networks_used(results: Iterable[RankResult]) -> list[str]:
    used = (f"device {one.device}: NCCL used {one.network}{_DIRECT[one.gpu_direct]}" for one in results if one.network)
    return list(dict.fromkeys(used))


def _attempt_table(view: View, name: str, attempts: Attempts, metrics: list[str]) -> str:
    found, status = shortfalls(view), view.nodes[name].jobs[attempts[0][0].job]
    rows = [
        [
            str(measurement.trial),
            str(measurement.attempt),
            measurement.purpose + " (shortened)" * measurement.shortened,
            _partners(measurement, name),
            "-" if measurement.device is None else str(measurement.device),
            _IN_TURNS if _took_turns(observation) else found.of(observation, status) or measurement.status,
            *[_with_share(measurement, metric) for metric in metrics],
            measurement.message,
        ]
        for measurement, observation in attempts
    ]
    return sparse_table(("trial", "attempt", "purpose", "with", "device", "status", *metrics, "message"), rows)


def _took_turns(observation: Observation) -> bool:
    return bool(observation.trial.series) and observation.status == "ok"


def _rank_table(job: Job, ranks: _Ranks) -> str:
    rows = []
    for measurement, result in ranks:
        status = None if result.status == "ok" else result.status
        rows.append(
            cells(measurement.trial, result.device, status, result.phase, *map(result.metrics.get, job.metrics))
        )
    return sparse_table(("trial", "device", "status", "phase", *job.metrics), rows)


def _top_operators(results: list[RankResult]) -> Iterator[str]:
    profiles = (result.details["top_operators"] for result in results if "top_operators" in result.details)
    if operators := next(profiles, None):
        rows = [
            cells(op["name"], op["calls"], op["ms"], "copy, overlaps the phases" * op["overlaps_phases"])
            for op in operators
        ]
        yield "Top operators in one step:\n\n" + sparse_table(("operator", "calls", "own ms", "note"), rows)


def log_excerpts(name: str, observations: Iterable[Observation]) -> Iterator[str]:
    """The ends of a few logs and stacks. Ranks that were only stopped for another's failure come last."""
    with_text = [(one.trial, rank) for one in observations for rank in one.ranks_on(name) if rank.stack or rank.log]
    with_text.sort(key=lambda rank: rank[1].status == "stopped")
    for trial, result in with_text[:_MOST_EXCERPTS]:
        excerpt = "\n".join((result.log + "\n" + result.stack).strip().splitlines()[-40:])
        yield f"Log and stack of device {result.device} in trial {trial.id}:\n\n{fenced(excerpt)}"


def _with_share(measurement: Measurement, metric: str) -> str:
    value, share = measurement.metrics.get(metric), measurement.of_peak_pct.get(metric)
    if value is None or share is None or text.unit(metric) == "%":
        return "-" if value is None else text.number(value)
    return f"{text.number(value)} ({text.percent(share)} of peak)"


def _partners(measurement: Measurement, name: str) -> str:
    others = len(measurement.nodes) - 1
    if others < 2:
        return measurement.nodes[measurement.nodes[0] == name] if others else ""
    return f"{others} others" if others > 3 else hosts.fold(node for node in measurement.nodes if node != name)


def load_table(view: View, name: str, observations: Iterable[Observation]) -> Iterator[str]:
    """Each GPU that was sampled in these trials, so that a hot or throttled one stands beside its neighbours."""
    trials = {observation.trial.id: observation.load.get(name, {}) for observation in observations}
    rows = [
        cells(
            trial,
            device.index,
            load.max_temperature_c,
            load.max_power_w,
            load.min_sm_clock_mhz,
            ", ".join(f"{reason} {count / load.samples:.0%}" for reason, count in load.throttled.items()),
        )
        for trial, loads in trials.items()
        for device in view.evidence.nodes[name].devices
        if (load := loads.get(device.uuid or ""))
    ]
    if rows:
        yield "Under load:\n\n" + sparse_table(
            ("trial", "device", "highest C", "highest W", "lowest MHz", "throttled"), rows
        )
