"""How far a run has come."""

from typing import NamedTuple

from orchestrator.evidence.run import Evidence
from orchestrator.evidence.timeline import RunningTrial
from orchestrator.model.job import Job
from orchestrator.model.length import Length, length_of, trials_in_a_row
from orchestrator.verdict.judge import Judgement


class Progress(NamedTuple):
    """Where a run stands at one moment."""

    jobs_done: int
    current: Job | None
    is_retesting: bool
    spent: float
    """Seconds, without the pauses before each `resume`."""
    left: Length


def progress_of(evidence: Evidence, judgement: Judgement, now: float | None) -> Progress:
    """Which job a run is in, and how long it has left. `now` is None unless a driver is at work."""
    timeline = evidence.timeline
    running = list(timeline.running.values()) if now else []
    running_jobs = {begun.trial.job for begun in running}
    open_jobs = _open_jobs(evidence, judgement, running_jobs)
    at_work = [job for job in open_jobs if job.name in running_jobs]
    left = [_left_of(job, evidence, running, now or 0) for job in open_jobs]
    return Progress(
        jobs_done=len(evidence.plan.jobs) - len(open_jobs),
        current=next(iter(at_work + open_jobs), None),
        is_retesting=bool(running) and all(begun.trial.purpose != "first" for begun in running),
        spent=max(0, (now or timeline.last_time) - timeline.started - timeline.paused),
        left=Length(sum(part.seconds for part in left), tuple(name for part in left for name in part.unknown)),
    )


def _open_jobs(evidence: Evidence, judgement: Judgement, running_jobs: set[str]) -> list[Job]:
    """The jobs that are running, that the run has not reached, or that want more trials."""
    if evidence.complete:
        return []
    open_jobs: list[Job] = []
    for job in evidence.plan.jobs:
        is_reached = evidence.observations[job.name] or (evidence.fleet and not open_jobs)
        # What is wanted of a failed node may never run, and holds nobody up.
        is_wanted = any(judgement.spared.isdisjoint(trial.nodes) for trial in judgement.jobs[job.name].wanted)
        if is_wanted or not is_reached or job.name in running_jobs:
            open_jobs.append(job)
    return open_jobs


def _left_of(job: Job, evidence: Evidence, running: list[RunningTrial], now: float) -> Length:
    """The job's expected length, less the time that its busiest node has spent in it."""
    nodes = len(evidence.available) or len(evidence.names)
    length = length_of([job], nodes)
    busy = dict(evidence.timeline.busy.get(job.name, {}))
    trial_sizes = {observation.trial.id: len(observation.nodes) for observation in evidence.observations[job.name]}
    if length.unknown and trial_sizes:
        length = Length(sum(busy.values()) / sum(trial_sizes.values()) * trials_in_a_row(job, nodes))
    for begun in running:
        if begun.trial.job == job.name:
            for node in begun.trial.nodes:
                busy[node] = busy.get(node, 0) + max(0, now - begun.began)
    return Length(max(0, length.seconds - max(busy.values(), default=0)), length.unknown)
