"""Which of a job's observations count. Every limit, baseline, comparison and chart takes its values from here."""

from collections.abc import Iterable

from orchestrator.evidence.observations import GroupId, Observation
from orchestrator.evidence.possible import screened
from orchestrator.model.job import Job


def measured(job: Job, observations: Iterable[Observation]) -> list[Observation]:
    """The observations that completed the job, without their impossible values.

    The pairs into which a bad group was split are left out, since they do other work than the job.
    """
    can_be_split = job.layout.span in ("group", "all")
    completed = [
        observation
        for observation in observations
        if observation.status == "ok" and not (can_be_split and observation.trial.split)
    ]
    return screened(job, completed)


def comparable(job: Job, observations: Iterable[Observation]) -> list[Observation]:
    """The measured observations that ran at full length and under a normal round's load, and so can be compared."""
    return [
        observation
        for observation in measured(job, observations)
        if not observation.trial.shortened and not observation.trial.alone
    ]


def first_of_each(observations: Iterable[Observation]) -> list[Observation]:
    """The first observation of each group, so that retested suspects do not outweigh the rest."""
    firsts: dict[GroupId, Observation] = {}
    for observation in observations:
        firsts.setdefault(observation.group, observation)
    return list(firsts.values())
