"""A run's record in memory, arranged for judging."""

import copy
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable

from orchestrator.evidence.observations import Observation, observe
from orchestrator.evidence.peaks import Peaks
from orchestrator.evidence.reasons import Reason
from orchestrator.evidence.rejudging import identified, under_rules_of
from orchestrator.evidence.roster import Roster
from orchestrator.evidence.site import Site
from orchestrator.evidence.timeline import RunningTrial, Timeline
from orchestrator.evidence.transports import Transports
from orchestrator.model import events
from orchestrator.model.fleet import DeviceInfo, NodeInfo
from orchestrator.model.health import GpuLoad, Health, continued
from orchestrator.model.job import Job
from orchestrator.model.length import length_of
from orchestrator.model.plan import Plan
from orchestrator.model.provenance import is_other_machine
from orchestrator.model.way_in import WayIn


class Evidence(Roster):
    """All that is known of a run so far. It grows by one event at a time."""

    def __init__(self, started: events.RunStarted) -> None:
        super().__init__(started)
        self.health: dict[str, list[Health]] = defaultdict(list)
        self.remembered: dict[str, Health] = {}
        """For `check`, an earlier snapshot of this boot. It is compared with, and is not judged itself."""
        self.closed: set[str] = set()
        """The nodes whose last snapshot was taken after the last job."""
        self.jobs_after: dict[tuple[str, int], set[str]] = defaultdict(set)
        """By node and number of snapshots, the jobs that began on the node when it had that many."""
        self._peaks = Peaks(self.plan.cluster, self.nodes, self.health, on_cpu=False)
        self.loads: list[tuple[str, str, str, GpuLoad]] = []
        """The job, node, UUID and samples of each GPU in each trial."""
        self.observations: dict[str, list[Observation]] = {job.name: [] for job in self.plan.jobs}
        self.caveats: dict[int, events.Caveat] = {}
        """By imported trial."""
        self.left_behind: dict[tuple[str, str], set[str]] = defaultdict(set)
        """By job and remark, the nodes from which a command's file was not brought back whole."""
        self.rejudged: set[str] = set()
        """Jobs whose rules are not those that they ran under."""
        self.enlarged_after: list[int] = []
        """The last trial before each `resume` that brought more nodes."""
        self.pauses: dict[str, set[int]] = defaultdict(set)
        """By node, how many health snapshots came before each `resume`."""
        self.resumed_after = 0
        """The last trial before the latest `resume`."""
        self.saved: dict[events.Work, list[events.TrialSaved]] = defaultdict(list)
        """What trials that have not finished have saved. Only the last save keeps its `load`, with whole series."""
        self.complete = False
        self.is_running = False
        """A driver is still writing the record."""
        self.timeline = Timeline(started.time)
        self.transports = Transports()
        self.last_trial = 0
        # With the cluster file's env, which is what the ranks ran under.
        self._jobs = {job.name: with_env(job, self.plan) for job in self.plan.jobs}
        self._keep_due_jobs()
        self.expected_seconds = length_of(self.plan.jobs, None).seconds
        """Without retests. It is kept, since every judging of every job asks for it."""

    @classmethod
    def replay(cls, record: Iterable[events.Event]) -> "Evidence":
        rest = iter(record)
        started = next(rest)
        assert isinstance(started, events.RunStarted)
        evidence = cls(started)
        for event in rest:
            evidence.add(event)
        evidence.give_up_running()
        return evidence

    def add(self, event: events.Event) -> None:
        match event:
            case events.RankFinished():
                self._add_result(event)
            case events.TrialSaved():
                self._save_trial(event)
            case events.TrialStarted():
                self._start_trial(event)
            case events.TrialFinished():
                self._finish_trial(event)
            case events.FleetFound():
                self._meet(event)
            case events.HealthRead():
                self._add_snapshot(event)
            case events.NodeLost():
                self.lost[event.node] = event
            case events.RunEnded():
                self.give_up_running()
                self.complete = event.complete
                self.timeline.advance(event.time)

    def _start_trial(self, event: events.TrialStarted) -> None:
        trial = event.trial
        self.timeline.begin(event)
        self.last_trial = max(self.last_trial, trial.id)
        if not self.is_imported:
            for name in trial.nodes:
                self.jobs_after[name, len(self.health.get(name, ()))].add(trial.job)

    def _add_result(self, event: events.RankFinished) -> None:
        result = event.result
        self.timeline.running[event.trial].results.append(result)
        if result.health:
            self.health[result.node].append(result.health)

    def _save_trial(self, event: events.TrialSaved) -> None:
        running = self.timeline.running[event.trial]
        saves = self.saved[running.trial.work]
        running.saved_load = continued(saves[-1].load if saves else {}, event.load)
        if saves:
            saves[-1] = saves[-1].model_copy(update={"load": {}})
        saves.append(event.model_copy(update={"load": running.saved_load}))

    def _finish_trial(self, event: events.TrialFinished) -> None:
        running = self.timeline.running[event.trial]
        trial, job = running.trial, self._jobs[running.trial.job]
        self.timeline.finish(event, job)
        observations = self._observe(running, running.results, event.load, self.timeline.ended[trial.id])
        self.transports.check(trial, job, observations)
        self.observations[trial.job] += observations
        if event.caveat:
            self.caveats[trial.id] = event.caveat
        for node, remarks in event.left_behind.items():
            for remark in remarks:
                self.left_behind[trial.job, remark].add(node)
        for node, gpus in event.load.items():
            self.loads += [(trial.job, node, uuid, load) for uuid, load in gpus.items()]
        self.saved.pop(trial.work, None)

    def _add_snapshot(self, event: events.HealthRead) -> None:
        self.health[event.node].append(event.health)
        if self.last_trial > self.resumed_after:
            self.closed.add(event.node)

    def _observe(
        self, running: RunningTrial, results: list[events.RankResult], load: dict[str, dict[str, GpuLoad]], ended: float
    ) -> list[Observation]:
        trial, job = running.trial, self._jobs[running.trial.job]
        return observe(trial, job, results, self.nodes, self.site, self._peaks, self.health, load, running.began, ended)

    def give_up_running(self) -> None:
        """Keeps the wrong results and GPU samples of unfinished trials, and drops their other results.

        A trial that ended with its driver must not count as a node's crash. It stays in `timeline.running`, for
        `status`, until the next `resume`.
        """
        for running in self.timeline.running.values():
            trial = running.trial
            self.loads += [(trial.job, trial.nodes[0], uuid, load) for uuid, load in running.saved_load.items()]
            if any(result.status != "ok" for result in running.results):
                self.saved.pop(trial.work, None)  # What broke after hours of load must get those hours again.
            self._observe_wrong_groups(running)
            running.results, running.saved_load = [], {}

    def _observe_wrong_groups(self, running: RunningTrial) -> None:
        """Adds an observation for each group with a wrong result. Its ranks without a result count as stopped."""
        results = {(result.node, result.device): result for result in running.results}
        wrong = {slot for slot, result in results.items() if result.status == "wrong"}
        if not wrong:
            return
        trial = running.trial
        for slots in events.groups_of(trial, self._jobs[trial.job], self.nodes):
            if not wrong.isdisjoint(slots):
                ranks = [results.get(slot) or events.RankResult(**slot._asdict(), status="stopped") for slot in slots]
                self.observations[trial.job] += self._observe(running, ranks, {}, max(running.began, self.last_time))

    def _meet(self, fleet: events.FleetFound) -> None:
        """Takes in the nodes that a driver found, at the start of the run or at a `resume`."""
        available_before = self.available
        if self.fleet:
            self._resume(fleet)
        self.fleet, self.unusable, self.complete = fleet, dict(fleet.unusable), False
        self._update_inventory(fleet.nodes)
        self.site = Site(self.plan.cluster, self.nodes)
        self._peaks = Peaks(self.plan.cluster, self.nodes, self.health, self.on_cpu)
        if self.last_trial and not self.available <= available_before:
            self.enlarged_after.append(self.last_trial)
        self._keep_due_jobs()
        self.expected_seconds = length_of(self.plan.jobs, len(self.nodes)).seconds

    def _resume(self, fleet: events.FleetFound) -> None:
        """Forgets what held only for the previous driver."""
        self.give_up_running()
        self.timeline.resume(fleet.time)
        self.resumed_after = self.last_trial
        self.transports = Transports()  # The site may have mended its set-up.
        self.closed -= {node.name for node in fleet.nodes}
        for name, snapshots in self.health.items():
            self.pauses[name].add(len(snapshots))
        for name in set[str]().union(*self.outages):
            del self.lost[name]  # It gets another chance.

    def _update_inventory(self, found: list[NodeInfo]) -> None:
        """A node that has results keeps its first inventory, and becomes unusable if its devices have changed."""
        observations = itertools.chain.from_iterable(self.observations.values())
        measured = {name for observation in observations for name in observation.nodes}
        changed = {node.name for node in found if _has_changed(self.nodes.get(node.name, node), node)}
        for work in [work for work in self.saved if not changed.isdisjoint(work.nodes)]:
            del self.saved[work]
        for node in found:
            if node.name not in measured and (node.name not in self.nodes or node.name not in self.unusable):
                self.nodes[node.name] = node
            elif node.name in changed:
                self.unusable.setdefault(node.name, Reason.DEVICES_CHANGED)

    def was_completed_earlier(self, job: Job) -> bool:
        """Whether other nodes are known to have completed the job, before this run."""
        return job.name in self.plan.earlier_fleet.completed or not self.started.sorts_endings

    def has_closing_snapshot(self, name: str) -> bool:
        """Whether the node's health was read after its jobs, or twice by a `resume` that had no trial left to run."""
        snapshots = len(self.health.get(name, ()))
        if not self.plan.requires_own_health:
            return snapshots > 1 or not self.complete
        pauses = self.pauses.get(name)
        return name in self.closed or bool(self.complete and pauses and snapshots > max(pauses) + 1)

    def rejudge(
        self, jobs: Iterable[Job], identify: Callable[[DeviceInfo], DeviceInfo] = lambda device: device
    ) -> None:
        """Replaces each job's rules by those of the given job of the same name, for `report --rules`.

        A new rule may need a peak that the run did not. It comes from the given job, and from `identify`'s catalogue.
        """
        given = {job.name: job for job in jobs}
        self.rejudged = {job.name for job in self.plan.jobs if given.get(job.name, job).rules != job.rules}
        changed = [under_rules_of(given.get(job.name, job), job) for job in self.plan.jobs]
        self.plan = self.plan.model_copy(update={"jobs": changed})
        for name, node in self.nodes.items():
            self.nodes[name] = identified(node, identify)
        self._peaks = Peaks(self.plan.cluster, self.nodes, self.health, self.on_cpu)
        for job in (with_env(job, self.plan) for job in changed):
            for observation in self.observations[job.name]:
                observation.peaks = self._peaks.of(job, observation.nodes, observation.device, self.site)

    def held_to(self, plan: Plan, identify: Callable[[DeviceInfo], DeviceInfo] = lambda device: device) -> "Evidence":
        """A copy that is judged by another cluster file, and by other rules and peers for the same jobs."""
        other = copy.copy(self)
        other.plan = plan
        if plan.cluster == self.plan.cluster:
            return other
        other.nodes = {name: identified(node, identify) for name, node in self.nodes.items()}
        site = other.site = Site(plan.cluster, other.nodes)
        peaks = Peaks(plan.cluster, other.nodes, self.health, self.on_cpu)
        other.observations = {}
        for job in (with_env(job, plan) for job in plan.jobs):
            other.observations[job.name] = [
                dataclasses.replace(
                    observation,
                    setting=site.setting(job, observation.nodes, observation.device),
                    peaks=peaks.of(job, observation.nodes, observation.device, site),
                )
                for observation in self.observations[job.name]
            ]
        return other

    def job(self, name: str) -> Job:
        return next(job for job in self.plan.jobs if job.name == name)

    @property
    def is_imported(self) -> bool:
        return self.started.imported_from is not None

    @property
    def way_in(self) -> WayIn | None:
        """How the latest driver got onto the hosts, if it started Ray on them."""
        return (self.fleet or self.started).way_in

    @property
    def last_time(self) -> float:
        return self.timeline.last_time

    @property
    def on_cpu(self) -> bool:
        return bool(self.fleet and self.fleet.device == "cpu")


def with_env(job: Job, plan: Plan) -> Job:
    """The job with the cluster file's env added, which is what its ranks run under."""
    return job.model_copy(update={"env": plan.cluster.env | job.env})


def _has_changed(was: NodeInfo, now: NodeInfo) -> bool:
    devices = [[(device.kind, device.uuid) for device in node.devices] for node in (was, now)]
    return devices[0] != devices[1] or is_other_machine(was, now)
