"""The loop of a run: start the trials that the schedule hands out, record the results, and ask again."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

from orchestrator.driver.convictions import Convict
from orchestrator.driver.schedule import Schedule
from orchestrator.evidence.run import Evidence
from orchestrator.model.events import Emit, Event, Trial, TrialFinished, TrialSaved, TrialStarted
from orchestrator.verdict.judge import machine_findings
from orchestrator.workloads import registry

# Trials that began together end nearly together. Waiting this share of their length for each other, within these
# bounds in seconds, lets a slow reading meet its peers before its node begins something long.
_LINGER_SHARE, _LEAST_LINGER, _MOST_LINGER = 0.05, 0.25, 5.0


class Executor(Protocol):
    """All that the driver asks of a cluster, in the order in which it asks. Results come back as events."""

    def wait_for(self, names: set[str], say: Callable[[str], None]) -> None:
        """Gives these nodes, which a resumed run has already met, time to join."""

    def survey(self, emit: Emit) -> None:
        """Claims the nodes, and emits their inventory and a first snapshot of their health."""

    def now(self) -> float:
        """The time by which it stamps its events."""

    def start(self, trial: Trial, saved: Sequence[TrialSaved]) -> None:
        """Begins a trial whose nodes are free, from where an interrupted one has saved its work."""

    def wait(self, emit: Emit, until: float | None) -> None:
        """Emits what has happened, after waiting for something to. It may return sooner, and does by `until`."""

    def read_health(self, emit: Emit) -> None:
        """Emits a snapshot of each node's health."""

    def close(self) -> None:
        """Ends every process that was started on the nodes."""


class Engine:
    """Keeps the record and the evidence in step, and runs trials until no job wants more."""

    def __init__(
        self, evidence: Evidence, record: Emit, shield: Callable[[], AbstractContextManager[None]] = nullcontext
    ) -> None:
        """`shield` holds an interrupt back, so that it never finds an event half-way into the evidence."""
        self.evidence = evidence
        self._record = record
        self._shield = shield
        self._running: dict[int, tuple[Trial, float]] = {}

    def emit(self, event: Event) -> None:
        with self._shield():
            self._record(event)
            self.evidence.add(event)

    def run(
        self,
        executor: Executor,
        announce: Callable[[Sequence[Trial]], None] = lambda trials: None,
        convict: Convict = lambda node, finding: None,
    ) -> None:
        """Asks only for what the evidence lacks, so the same loop starts a run and resumes one.

        `announce` hears of trials that were asked for together, when the first of them starts. `convict` hears of each
        failure once it is settled, and may hear of it again.
        """
        schedule, announced = Schedule(self.evidence, convict), dict[int, Sequence[Trial]]()
        while True:
            ahead = self.evidence.timeline.ahead_of_the_driver
            taken = schedule.take(executor.now() + ahead)
            if not taken and not self._running and schedule.wake_at is None:
                break
            for trial, batch in taken:
                if id(batch) not in announced:
                    announce(announced.setdefault(id(batch), batch))
                self._start(executor, trial, batch)
            # The margin keeps rounding from waking it just too early.
            wake_at = schedule.wake_at and schedule.wake_at - ahead + 0.001
            schedule.finish(self._await_some(executor, wake_at))
        executor.read_health(self.emit)
        for node, finding in machine_findings(self.evidence):
            if finding.severity == "fail":
                convict(node, finding)

    def _start(self, executor: Executor, trial: Trial, batch: Sequence[Trial]) -> None:
        saved = tuple(self.evidence.saved.get(trial.work, ()))
        changes = {
            "params": trial.params | self._params_for_part(trial, batch),
            "carried_over": sum(s.seconds for s in saved),
            "fresh": trial.fresh or not self.evidence.transports.changed.isdisjoint(trial.nodes),
        }
        trial, now = trial.model_copy(update=changes), executor.now()
        self._running[trial.id] = trial, now
        self.emit(TrialStarted(trial=trial, time=now))
        executor.start(trial, saved)

    def _params_for_part(self, trial: Trial, batch: Sequence[Trial]) -> dict[str, Any]:
        """Where a job runs on fewer nodes than all, or than its largest group, its workload says what must change."""
        evidence, job = self.evidence, self.evidence.job(trial.job)
        if job.layout.span not in ("group", "all"):
            return {}
        groups = [one.nodes for one in evidence.observations[job.name]] + [other.nodes for other in batch]
        whole = evidence.nodes if job.layout.span == "all" else max(groups, key=len)
        ranks = sum(len(evidence.nodes[name].devices) for name in whole)
        return registry.find(job.workload).params_for_part(job.params, ranks) if len(trial.nodes) < len(whole) else {}

    def _await_some(self, executor: Executor, wake_at: float | None) -> list[tuple[Trial, bool]]:
        """The next trial to end and those that end with it, each with whether all its groups completed.

        There are none if `wake_at` comes first.
        """
        ended: list[tuple[Trial, bool]] = []
        awaited: set[int] = set()
        until: float | None = None

        def take(event: Event) -> None:
            nonlocal until
            if not isinstance(event, TrialFinished):
                self.emit(event)
                return
            trial, began = self._running.pop(event.trial)
            observations = self.evidence.observations[trial.job]
            before = len(observations)
            self.emit(event)
            if len(observations) == before:
                raise RuntimeError(f"a trial of {trial.job} gave no result, and would be asked for again")
            ended.append((trial, all(one.status == "ok" for one in observations[before:])))
            awaited.discard(trial.id)
            if until is None:
                linger = min(_MOST_LINGER, max(_LEAST_LINGER, _LINGER_SHARE * (event.time - began)))
                until = event.time + linger
                others = self._running.values()
                awaited.update(
                    other.id for other, its in others if other.job == trial.job and abs(its - began) <= linger
                )

        while until is None and (wake_at is None or executor.now() < wake_at):
            executor.wait(take, wake_at)
        while until is not None and awaited and executor.now() < until:
            executor.wait(take, until)
        return ended
