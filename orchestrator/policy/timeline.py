"""When a run's trials ran, and for how long."""

from collections import defaultdict

from orchestrator.core import events
from orchestrator.core.plan import Job


class Timeline:
    """The times in a record. An older one does not say when a trial began, so there it began with its nodes' last."""

    def __init__(self, started: float) -> None:
        self.started = self.last_time = self._met = started
        self.paused = 0.0
        """The seconds between a driver's end and each `resume`."""
        self.busy: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        """By job and node, the seconds in trials that finished."""
        self.running: dict[int, tuple[events.Trial, float]] = {}
        """Each unfinished trial of the last driver, with its start."""
        self.resumed = False
        self._free_since: dict[str, float] = {}

    def resume(self, time: float | None) -> None:
        self.resumed, self.running = True, {}
        if time:
            self.paused += max(0, time - self.last_time)
            self.last_time = self._met = time

    def begin(self, event: events.TrialStarted) -> None:
        began = event.time or max(self._free_since.get(node, self._met) for node in event.trial.nodes)
        self.running[event.trial.id] = event.trial, began

    def finish(self, event: events.TrialFinished, job: Job) -> None:
        trial, began = self.running.pop(event.trial)
        self.last_time = event.time
        for node in trial.nodes:
            self.busy[job.name][node] += min(job.timeout, max(0, event.time - began))
            self._free_since[node] = event.time
