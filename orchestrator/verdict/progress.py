"""How far a run has come."""

from typing import NamedTuple

from orchestrator.evidence.run import Evidence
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
    """`now` is None unless a driver is at work. A job is done when it has been reached, and wants no more trials."""
    timeline, jobs = evidence.timeline, evidence.plan.jobs
    running = [(begun.trial, max(0, now - begun.began)) for begun in timeline.running.values()] if now else []
    open_jobs: list[Job] = []
    for job in () if evidence.complete else jobs:
        is_reached = evidence.observations[job.name] or (evidence.fleet and not open_jobs)
        # What is wanted of a failed node may never run, and holds nobody up.
        is_wanted = any(judgement.spared.isdisjoint(trial.nodes) for trial in judgement.jobs[job.name].wanted)
        if is_wanted or not is_reached or any(t.job == job.name for t, _ in running):
            open_jobs.append(job)
    at_work = [job for job in open_jobs if any(trial.job == job.name for trial, _ in running)]
    current = next(iter(at_work + open_jobs), None)
    unknown: list[str] = []
    seconds, nodes = 0.0, len(evidence.available) or len(evidence.names)
    for job in open_jobs:
        length, busy = length_of([job], nodes), dict(timeline.busy.get(job.name, {}))
        ended = {one.trial.id: len(one.nodes) for one in evidence.observations[job.name]}
        if length.unknown and ended:
            length = Length(sum(busy.values()) / sum(ended.values()) * trials_in_a_row(job, nodes))
        for trial, so_far in running:
            for node in trial.nodes if trial.job == job.name else ():
                busy[node] = busy.get(node, 0) + so_far
        seconds += max(0, length.seconds - max(busy.values(), default=0))
        unknown += length.unknown
    return Progress(
        jobs_done=len(jobs) - len(open_jobs),
        current=current,
        is_retesting=bool(running) and all(trial.purpose != "first" for trial, _ in running),
        spent=max(0, (now or timeline.last_time) - timeline.started - timeline.paused),
        left=Length(seconds, tuple(unknown)),
    )
