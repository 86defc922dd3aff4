"""Whether a record's events fit together, so that a lost line or a damaged name is never judged as a result."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from orchestrator.model import events
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.job import Job
from orchestrator.util import hosts


class Damage(Exception):
    """What is wrong with a line, or missing before it."""


@dataclass(slots=True)
class _Running:
    """A trial that has started and not finished."""

    trial: events.Trial
    job: Job
    nodes: frozenset[str]
    awaited: set[tuple[str, int | None]]
    """The slots that have no result yet. An imported trial only says which nodes took part."""


class RecordChecker:
    """Follows a record event by event, and raises `Damage` at the first that no driver would have written."""

    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._is_imported = False
        self._nodes: dict[str, NodeInfo] | None = None
        self._started: set[int] = set()
        self._running: dict[int, _Running] = {}
        self._watched: set[str] = set()
        """The nodes whose health the driver reads before and after their trials."""
        self._unopened: set[str] = set()
        self._unclosed: set[str] = set()

    def add(self, event: events.Event, *, has_health_lines: bool) -> None:
        """`has_health_lines`: the event's driver wrote a line for each node before its jobs, and one after them."""
        match event:
            case events.RankFinished():
                self._take(self._trial(event.trial), event.result)
            case events.TrialStarted():
                self._start(event.trial)
            case events.TrialSaved():
                self._save(self._trial(event.trial), event)
            case events.TrialFinished():
                self._finish(self._trial(event.trial), event)
            case events.HealthRead():
                self._read(event)
            case events.NodeLost():
                _known("node", [event.node], self._fleet)
                self._watched.discard(event.node)
            case events.FleetFound():
                self._meet(event, has_health_lines and not self._is_imported)
            case events.RunStarted():
                self._begin(event)
            case events.RunEnded(complete=True):
                self._end()

    @property
    def _fleet(self) -> dict[str, NodeInfo]:
        if self._nodes is None:
            raise Damage("no fleet_found line comes before it")
        return self._nodes

    def _trial(self, number: int) -> _Running:
        if running := self._running.get(number):
            return running
        raise Damage(f"trial {number} {'is over' if number in self._started else 'has no trial_started line'}")

    def _begin(self, event: events.RunStarted) -> None:
        if self._jobs:
            raise Damage("the run starts a second time")
        _once("job", [job.name for job in event.plan.jobs])
        self._jobs = {job.name: job for job in event.plan.jobs}
        self._is_imported = event.imported_from is not None
        for job in event.plan.jobs:
            _known(f"metric of job '{job.name}'", job.accept, job.metrics)

    def _meet(self, fleet: events.FleetFound, reads_health: bool) -> None:
        _once("node", [node.name for node in fleet.nodes])
        self._nodes = {node.name: node for node in fleet.nodes}
        _known("node", fleet.unusable, self._nodes)
        # A resume abandons the trials that were running.
        self._running = {}
        self._watched = self._nodes.keys() - fleet.unusable.keys() if reads_health else set()
        self._unopened, self._unclosed = set(self._watched), set(self._watched)

    def _read(self, event: events.HealthRead) -> None:
        node, boot = event.node, event.health.boot_id
        _known("node", [node], self._fleet)
        # A node's agent does not outlive a restart, and after one its errors would count as old.
        if node in self._watched and boot:
            _known(f"boot_id of {node}", [boot], [self._fleet[node].boot_id])
        (self._unopened if node in self._unopened else self._unclosed).discard(node)

    def _start(self, trial: events.Trial) -> None:
        _known("job", [trial.job], self._jobs)
        _known("node", trial.nodes, self._fleet)
        _once("node", trial.nodes)
        if trial.id in self._started:
            raise Damage(f"trial {trial.id} starts a second time")
        if not trial.nodes:
            raise Damage(f"trial {trial.id} has no nodes")
        if unread := self._unopened.intersection(trial.nodes):
            raise Damage(f"the opening health_read line of {hosts.fold(unread)} is missing")
        job = self._jobs[trial.job]
        slots = [(node, None) for node in trial.nodes] if self._is_imported else self._slots(trial, job)
        self._started.add(trial.id)
        self._running[trial.id] = _Running(trial, job, frozenset(trial.nodes), set(slots))
        self._unclosed.update(trial.nodes)

    def _slots(self, trial: events.Trial, job: Job) -> list[events.Slot]:
        return [slot for group in events.groups_of(trial, job, self._fleet) for slot in group]

    def _take(self, running: _Running, result: events.RankResult) -> None:
        slot = result.node, None if self._is_imported else result.device
        if slot in running.awaited:
            running.awaited.remove(slot)
        elif not (self._is_imported and result.node in running.nodes):
            raise Damage(f"trial {running.trial.id} has no rank on {_place(*slot)}, or has its result already")
        if not result.metrics.keys() <= running.job.metrics.keys():
            _known(f"metric of job '{running.job.name}'", result.metrics, running.job.metrics)

    def _save(self, running: _Running, event: events.TrialSaved) -> None:
        if event.stretches.keys() != {slot.device for slot in self._slots(running.trial, running.job)}:
            raise Damage(f"trial {event.trial} has other devices than those that it saves")

    def _finish(self, running: _Running, event: events.TrialFinished) -> None:
        if running.awaited:
            raise Damage(f"the rank_finished line of {_place(*min(running.awaited))} in trial {event.trial} is missing")
        _known(f"node of trial {event.trial}", event.load, running.nodes)
        for node, gpus in event.load.items():
            _known(f"GPU of {node}", gpus, [device.uuid for device in self._fleet[node].devices])
        del self._running[event.trial]

    def _end(self) -> None:
        if self._running:
            raise Damage(f"the trial_finished line of trial {min(self._running)} is missing")
        if unread := self._watched.intersection(self._fleet, self._unclosed):
            raise Damage(f"the closing health_read line, or the node_lost line, of {hosts.fold(unread)} is missing")


def _known(kind: str, names: Iterable[str], known: Collection[str | None]) -> None:
    for name in names:
        if name not in known:
            raise Damage(f"'{name}' is no known {kind}")


def _once(kind: str, names: Collection[str]) -> None:
    if len(set(names)) < len(names):
        raise Damage(f"the {kind} '{Counter(names).most_common(1)[0][0]}' is named twice")


def _place(node: str, device: int | None) -> str:
    return node if device is None else f"{node} device {device}"
