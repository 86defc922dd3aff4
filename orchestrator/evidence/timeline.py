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
    """The times in a record. An older one does not say when a trial began, so there it began with its nodes' last."""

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
        self._behind = 0.0
        self._free_since: dict[str, float] = {}

    def resume(self, time: float | None) -> None:
        self.resumes, self.running = self.resumes + 1, {}
        if time:
            self._behind = max(0, self.last_time - time)
            self.paused += max(0, time - self.last_time)
            self.met = self.advance(time)

    def advance(self, time: float) -> float:
        """A moment of the record, by the first driver's clock. Time never runs backwards."""
        self.last_time = max(self.last_time, time + self._behind)
        return time + self._behind

    def begin(self, event: events.TrialStarted) -> None:
        free_since = (self._free_since.get(node, self.met) for node in event.trial.nodes)
        began = event.time + self._behind if event.time else max(free_since)
        self.running[event.trial.id] = RunningTrial(event.trial, began)

    def finish(self, event: events.TrialFinished, job: Job) -> None:
        running = self.running.pop(event.trial)
        trial, began = running.trial, running.began
        ended = self.ended[trial.id] = self.advance(event.time)
        seconds = min(job.timeout, max(0, ended - began))
        for node in trial.nodes:
            self.busy[job.name][node] += seconds + trial.carried_over
            self.longest[job.name][node] = max(self.longest[job.name][node], seconds)
            self._free_since[node] = ended
