"""When a run's trials ran, and for how long."""

from collections import defaultdict
from dataclasses import dataclass, field

from orchestrator.model import events
from orchestrator.model.health import GpuLoad
from orchestrator.model.job import Job


@dataclass(slots=True)
class RunningTrial:
    """A trial that has started and not finished, with what it has reported so far."""

    trial: events.Trial
    began: float
    results: list[events.RankResult] = field(default_factory=list)
    saved_load: dict[str, GpuLoad] = field(default_factory=dict)
    """By GPU UUID, the samples up to its last save."""


class Timeline:
    """The times in a record, on one clock: a `resume` whose clock is behind is shifted to follow the last driver."""

    def __init__(self, started: float) -> None:
        self.started = self.last_time = started
        self.met = started
        """When the latest driver found the nodes."""
        self.paused = 0.0
        """The seconds between a driver's end and each `resume`."""
        self.busy: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        """By job and node, the seconds in trials that finished."""
        self.longest: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        """Likewise, the seconds of the longest one."""
        self.running: dict[int, RunningTrial] = {}
        """By trial id, the unfinished trials of the latest driver."""
        self.ended: dict[int, float] = {}
        """By trial."""
        self.resumes = 0
        self.ahead_of_the_driver = 0.0
        """The seconds by which this clock is ahead of the latest driver's."""

    def resume(self, time: float) -> None:
        self.resumes += 1
        self.running = {}
        self.ahead_of_the_driver = max(0, self.last_time - time)
        self.paused += max(0, time - self.last_time)
        self.met = self.advance(time)

    def advance(self, time: float) -> float:
        """Converts the latest driver's time to the timeline's clock, and moves `last_time` up to it."""
        self.last_time = max(self.last_time, time + self.ahead_of_the_driver)
        return time + self.ahead_of_the_driver

    def begin(self, event: events.TrialStarted) -> None:
        self.running[event.trial.id] = RunningTrial(event.trial, event.time + self.ahead_of_the_driver)

    def finish(self, event: events.TrialFinished, job: Job) -> None:
        running = self.running.pop(event.trial)
        trial, began = running.trial, running.began
        ended = self.ended[trial.id] = self.advance(event.time)
        seconds = min(job.timeout, max(0, ended - began))
        for node in trial.nodes:
            self.busy[job.name][node] += seconds + trial.carried_over
            self.longest[job.name][node] = max(self.longest[job.name][node], seconds)
