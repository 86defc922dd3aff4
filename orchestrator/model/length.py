"""How long a plan takes on a fleet without faults. Retests come on top."""

from collections.abc import Iterable
from typing import NamedTuple

from orchestrator.model.job import Job
from orchestrator.util import text

# Neither has been measured on a GPU.
_SET_UP_SECONDS = 3
_SECONDS_OF_STEPS = 5


class Length(NamedTuple):
    """An estimate, and the jobs that it cannot cover, since they run the user's own code for no stated time."""

    seconds: float
    unknown: tuple[str, ...] = ()

    @property
    def rounded(self) -> float:
        return round(self.seconds / 60) * 60 if self.seconds >= 120 else round(self.seconds)

    def __str__(self) -> str:
        if not self.unknown:
            return f"about {text.duration(self.rounded)}"
        return f"at least {text.duration(self.rounded)}, with {text.plural(len(self.unknown), 'job')} of unknown length"


def trials_in_a_row(job: Job, nodes: int | None) -> int:
    """How many trials a node has in this job. With an unknown number of nodes, `rounds: all` counts as one."""
    if job.conflict or (nodes and job.needs_more_nodes(nodes)):
        return 0
    if job.layout.span != "two":
        return job.repeats
    if not nodes:
        return 1 if job.rounds == "all" else job.rounds
    most = nodes - 1 + (nodes % 2 if nodes > 1 else 0)
    return most if job.rounds == "all" else min(job.rounds, most)


def length_of(jobs: Iterable[Job], nodes: int | None) -> Length:
    seconds, unknown = 0.0, []
    for job in jobs:
        duration, is_ours = job.duration, not job.runs_own_code
        trials = trials_in_a_row(job, nodes)
        if (trials and not (duration or is_ours)) or (job.rounds == "all" and not nodes):
            unknown.append(job.name)
        work = (duration or _SECONDS_OF_STEPS) + (job.params.get("settle") or 0) if is_ours else duration
        seconds += trials * (_SET_UP_SECONDS + work)
    return Length(seconds, tuple(unknown))
