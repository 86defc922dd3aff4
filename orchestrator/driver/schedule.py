"""Which trial starts when. Each node goes through the suite at its own pace, and waits only for its partners.

There are these other waits:

- A node that a job across nodes has not cleared waits for the search, since it could spoil its next partners' trials.
- A rack, or the fleet, waits for a retest at rest, since its load may be what slows the suspect.
- A long job waits for a search in an earlier job across nodes, since any node may be the next partner.
- Groups wait for earlier jobs of pairs, since they keep to the racks that those find.
- CPU nodes that share a machine wait for each other, since their readings only compare under the same load.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.driver.convictions import MACHINE, OVER_JOBS, Convict, Convictions
from orchestrator.evidence.run import Evidence
from orchestrator.model.events import Trial
from orchestrator.model.job import Job
from orchestrator.model.scope import Span
from orchestrator.verdict.assess import assess, evidence_of, spell_seconds
from orchestrator.verdict.blame.over_jobs import OverJobs
from orchestrator.verdict.blame.thresholds import SHORT_SECONDS
from orchestrator.verdict.findings import Assessment
from orchestrator.verdict.fleet_wide import singled_out
from orchestrator.verdict.judge import machine_findings
from orchestrator.verdict.scopes.rounds import in_rounds

# Groups keep to the racks that pairs have found, and a hiccup is only what no search across nodes has explained.
_BUILDS_ON: dict[Span | None, tuple[Span, ...]] = {"two": (), "group": ("two",), None: ("two", "group", "all")}
# Weighing hiccups reads every job, so a fleet waits for one suspect in this many of its nodes before it does.
_NODES_TO_A_WEIGHING = 128


class Planned(NamedTuple):
    """A trial, and all those that were asked for together with it."""

    trial: Trial
    batch: Sequence[Trial]


@dataclass(eq=False)
class _Stage:
    """One job of the suite or, without a job, the further trials of parts that were slow now and then."""

    job: Job | None
    queued: list[Planned] = field(default_factory=list)
    running: dict[int, Trial] = field(default_factory=dict)
    broken: set[str] = field(default_factory=set)
    """The nodes of its trials that did not complete."""
    unheard: set[str] = field(default_factory=set)
    """The nodes that have run out of trials since it was last judged."""
    tried: dict[str, str] = field(default_factory=dict)
    """Without a job, the nodes with further trials that have not been judged, and the job of those."""
    waiting: dict[str, float] = field(default_factory=dict)
    """By node, the time from which its slowness can be confirmed. Until then it goes on with later jobs."""
    is_due: bool = True
    """It has evidence that should be judged before its nodes go on."""
    is_begun: bool = False

    @property
    def span(self) -> Span | None:
        return self.job.layout.span if self.job else None

    @property
    def is_compared(self) -> bool:
        """Whether its readings are held against limits, or against other points'."""
        return not self.job or bool(self.job.accept or self.job.study)

    def subjects(self, trial: Trial) -> Sequence[str]:
        """The nodes for whose sake one of its trials runs."""
        return [trial.suspect] if trial.suspect and not self.job else trial.nodes

    @property
    def busy(self) -> set[str]:
        return {node for trial in self.pending for node in self.subjects(trial)}

    @property
    def pending(self) -> list[Trial]:
        return [*self.running.values(), *(planned.trial for planned in self.queued)]


class Schedule:
    """Asks each job for trials as results come in, and hands out those whose nodes are free.

    A node takes the stages in order, and goes back to an earlier one that wants it again. All that this holds follows
    from the evidence, so a `resume` starts with a new one.
    """

    def __init__(self, evidence: Evidence, convict: Convict) -> None:
        self._evidence = evidence
        self._convictions = Convictions(convict, lambda findings: singled_out(evidence, findings, self._results))
        self._stages = list(_stages(evidence.plan.jobs))
        self._stage_of = {stage.job.name: stage for stage in self._stages if stage.job}
        self._results: dict[str, Assessment] = {}
        self._ids = itertools.count(evidence.last_trial + 1)
        self._available, self._failed, self._withdrawn = evidence.available, set[str](), set[str]()
        self._snapshots = -1
        self._states: list[object] = []
        """Who was available, failed and withdrawn after each change at this moment."""
        self._now, self._spell_seconds = 0.0, spell_seconds(evidence)
        self._machines: dict[str | None, set[str]] = defaultdict(set)
        for name in self._available:
            self._machines[evidence.nodes[name].boot_id].add(name)
        self._shares_cores = evidence.on_cpu and len(self._machines) < len(self._available)

    @property
    def running(self) -> list[Trial]:
        return [trial for stage in self._stages for trial in stage.running.values()]

    @property
    def wake_at(self) -> float | None:
        """When a confirmation next falls due, on the timeline's clock."""
        times = (time for stage in self._stages for time in stage.waiting.values())
        return min((time for time in times if time > self._now), default=None)

    def take(self, now: float) -> list[Planned]:
        """The trials that can start now. They count as running until `finish` hears of them."""
        self._now, self._states = now, []
        for stage in self._stages:
            stage.is_due |= any(time <= now for time in stage.waiting.values())
        while (arrivals := self._plan()) is None:
            pass
        busy = set[str]().union(*map(self._held_by, self.running))
        taken = []
        for stage, arrived in zip(self._stages, arrivals, strict=False):
            queued, stage.queued = stage.queued, []
            for planned in queued:
                trial, held = planned.trial, self._held_by(planned.trial)
                if can_start := busy.isdisjoint(held) and arrived.issuperset(trial.nodes):
                    trial = trial.model_copy(update={"id": next(self._ids)})
                    stage.running[trial.id] = trial
                    taken.append(Planned(trial, planned.batch))
                else:
                    stage.queued.append(planned)
                # Turns on a CPU must keep their order, and a trial at rest would never find all its nodes free.
                if can_start or trial.alone or (trial.at_rest and arrived.issuperset(trial.nodes)):
                    busy |= held
        return taken

    def finish(self, ended: Iterable[tuple[Trial, bool]]) -> None:
        """Takes each trial that has ended, and whether all its groups completed."""
        touched: dict[_Stage, set[str]] = defaultdict(set)
        broken: dict[str, set[str]] = defaultdict(set)
        for trial, has_completed in ended:
            stage = next(stage for stage in self._stages if stage.running.pop(trial.id, None))
            touched[stage].update(stage.subjects(trial))
            stage.tried |= {} if stage.job else dict.fromkeys(stage.subjects(trial), trial.job)
            stage.is_due |= not has_completed
            # A bad group's search is planned round by round, and needs every piece.
            broken[trial.job].update(() if has_completed or stage.span in ("group", "all") else trial.nodes)
        for name, nodes in broken.items():
            # What was planned for a sound node is no use to one that has broken twice, so it is planned for anew.
            self._cancel(nodes & self._stage_of[name].broken, [name])
            self._stage_of[name].broken |= nodes
        for stage, nodes in touched.items():
            busy = stage.busy
            stage.unheard |= nodes - busy
            # Judging takes seconds on a large fleet, so a few nodes wait for more to finish rather than repeat it.
            enough = len(busy) / 2 if stage.job else len(self._available) / _NODES_TO_A_WEIGHING
            goes_on = stage.running or (not stage.job and any(stage.unheard.isdisjoint(t.nodes) for t in stage.pending))
            can_wait = stage.span != "one" and goes_on and len(stage.unheard) < enough
            stage.is_due |= bool(stage.unheard and not can_wait)

    def _plan(self) -> list[set[str]] | None:
        """For each stage that can be worked on, the nodes that are through with those before it.

        None if earlier stages must be looked at again: they have new readings, or a node has failed or come back.
        """
        self._follow_changes()
        arrived, arrivals = self._available - self._withdrawn, list[set[str]]()
        unfinished: list[_Stage] = []
        for place, stage in enumerate(self._stages):
            arrived = self._not_held_back(stage, self._stages[:place], arrived)
            if not arrived or any(self._must_wait(stage, earlier) for earlier in unfinished):
                break
            if stage.is_due and self._can_plan(stage, arrived, unfinished):
                if unseen := stage.tried.keys() - stage.busy:
                    for node in unseen:
                        self._stage_of[stage.tried.pop(node)].is_due = True
                    return None
                self._assess(stage)
                if self._follow_changes():
                    return None
            arrivals.append(arrived)
            if stage.is_due and not stage.is_begun:
                arrived = arrived & self._failed if stage.span != "one" else set()
            if stage.queued or stage.running:
                unfinished.append(stage)
                arrived = arrived - _nodes_of(stage.pending) - stage.unheard - self._in_doubt(stage)
        return arrivals

    def _not_held_back(self, stage: _Stage, earlier: Sequence[_Stage], arrived: set[str]) -> set[str]:
        """A node that awaits a confirmation goes on, unless it would spoil a group or be busy for too long."""
        waiting = [other for other in earlier if other.waiting]
        is_long = bool(stage.job and stage.job.duration > self._spell_seconds)
        if is_long and any(other.span != "one" for other in waiting):
            return set()  # Any node may be needed as its partner.
        if is_long or stage.span in ("group", "all"):
            return arrived.difference(*(other.waiting for other in waiting))
        return arrived

    def _must_wait(self, stage: _Stage, earlier: _Stage) -> bool:
        """Whether an unfinished stage keeps every node from beginning a later one."""
        if self._shares_cores and (stage.is_compared or earlier.is_compared):
            return True  # Readings on shared cores only compare under the same load.
        if not stage.job or not earlier.job or earlier.span == "one":
            return False
        # A search may need any node as its next partner, and should not have to wait out a longer trial for it.
        is_searching = any(trial.purpose != "first" or trial.split for trial in earlier.pending)
        return is_searching and stage.job.duration > max(earlier.job.duration, SHORT_SECONDS)

    def _can_plan(self, stage: _Stage, arrived: set[str], unfinished: list[_Stage]) -> bool:
        pending = self._pending(stage.job.name) if stage.job else stage.pending
        if self._shares_cores and stage.is_compared and pending:
            return False
        if stage.span == "one" or not unfinished or (stage.is_begun and stage.job):
            return True
        if stage.span == "all":
            return self._available - self._failed <= arrived
        return bool(arrived - self._failed) and all(one.span not in _BUILDS_ON[stage.span] for one in unfinished)

    def _assess(self, stage: _Stage) -> None:
        job, evidence = stage.job, self._evidence
        if not stage.is_begun and self._read_machines(always=stage.span != "one"):
            return
        # The readings of failed nodes are not weighed.
        is_for_the_failed = bool(stage.unheard) and stage.unheard <= self._failed
        stage.is_due, stage.is_begun, stage.unheard = False, True, set()
        wanted = self._assess_job(stage, job, is_for_the_failed) if job else self._weigh_hiccups(stage)
        batch: list[Trial] = []
        for name in dict.fromkeys(trial.job for trial in wanted):
            before = (*(one.trial for one in evidence.observations[name]), *self._pending(name))
            batch += in_rounds((trial for trial in wanted if trial.job == name), before)
        stage.queued += [Planned(trial, batch) for trial in batch]

    def _assess_job(self, stage: _Stage, job: Job, is_for_the_failed: bool) -> list[Trial]:
        pending, place = self._pending(job.name), self._stages.index(stage)
        earlier = [self._results[s.job.name] for s in self._stages[:place] if s.job and s.job.name in self._results]
        failed, before = self._convictions.failed(apart_from=job.name), self._results.get(job.name, Assessment())
        result = assess(self._evidence, job, failed, earlier, pending, self._withdrawn, self._now)
        self._results[job.name], stage.waiting = result, result.waiting
        # Across nodes, any further trial can move the blame.
        unsettled = _nodes_of((*pending, *result.wanted))
        is_open = unsettled and (result.awaits_peers or stage.span != "one")
        self._convictions.update(job.name, result.findings, self._evidence.nodes if is_open else unsettled)
        has_news = result.for_later_jobs != before.for_later_jobs
        for later in () if is_for_the_failed and stage.span == "one" else self._stages[place + 1 :]:
            later.is_due |= has_news or not later.job or (stage.span == "two" and later.span in ("group", "all"))
        return result.wanted

    def _weigh_hiccups(self, stage: _Stage) -> list[Trial]:
        evidence = self._evidence
        busy = _nodes_of(
            trial for earlier in self._stages[: self._stages.index(stage) + 1] for trial in earlier.pending
        )
        over_jobs = OverJobs(
            self._results,
            lambda name: evidence_of(evidence, evidence.job(name), withdrawn=self._withdrawn, now=self._now),
            self._convictions.failed(apart_from=OVER_JOBS),
            busy,
        )
        stage.waiting = over_jobs.waiting
        self._convictions.update(OVER_JOBS, over_jobs.findings)
        return over_jobs.wanted

    def _read_machines(self, *, always: bool) -> bool:
        """True if that has failed another node. Throttling needs no snapshot, and only matters across nodes."""
        snapshots = sum(map(len, self._evidence.health.values()))
        if always or snapshots != self._snapshots:
            self._snapshots = snapshots
            # A loss may yet turn out to be part of an outage.
            found = [one for one in machine_findings(self._evidence) if one[1].kind != "lost"]
            self._convictions.update(MACHINE, found)
        return self._convictions.failed() != self._failed

    def _in_doubt(self, stage: _Stage) -> set[str]:
        """The nodes that an unfinished job across nodes has not cleared. They could spoil their next trials."""
        if not stage.job or stage.span == "one":
            return set()
        result = self._results[stage.job.name]
        through = set() if result.awaits_peers else result.cleared.union(result.not_applicable)
        return self._available - self._failed - (through - result.accused("fail")) - stage.waiting.keys()

    def _follow_changes(self) -> bool:
        """Calls off the trials of nodes that were lost or have failed. True if any have, or have come back."""
        now = self._evidence.available, self._convictions.failed(), self._convictions.withdrawn
        if now == (self._available, self._failed, self._withdrawn):
            return False
        available, failed, withdrawn = now
        self._cancel((self._available - available) | (withdrawn - self._withdrawn), self._stage_of)
        # Each job then says again what it still wants of them.
        self._cancel(failed - self._failed, self._stage_of, but_their_own=True)
        # Two jobs can each take back a conviction for the other's sake, and would do so for ever.
        for stage in self._stages if now not in self._states else ():
            stage.is_due |= stage.span != "one" or not (self._failed <= failed and self._withdrawn <= withdrawn)
        self._states.append(now)
        self._available, self._failed, self._withdrawn = now
        return True

    def _cancel(self, nodes: set[str], jobs: Iterable[str], *, but_their_own: bool = False) -> None:
        """Takes these nodes' trials off the queues, with the other turns of each CPU retest among them."""
        names = set(jobs)
        for stage in self._stages if nodes else ():
            hit = [
                trial
                for trial, _ in stage.queued
                if trial.job in names
                and not nodes.isdisjoint(trial.nodes)
                and not (but_their_own and trial.purpose == "first" and len(trial.nodes) == 1)
            ]
            gone = {(trial.job, trial.series or id(trial)) for trial in hit}
            stage.queued = [p for p in stage.queued if (p.trial.job, p.trial.series or id(p.trial)) not in gone]
            for changed in (stage, *(self._stage_of[trial.job] for trial in hit)) if hit else ():
                changed.is_due = True

    def _pending(self, job: str) -> list[Trial]:
        stages = (stage for stage in self._stages if not stage.job or stage.job.name == job)
        return [trial for stage in stages for trial in stage.pending if trial.job == job]

    def _held_by(self, trial: Trial) -> set[str]:
        machines = (self._machines[self._evidence.nodes[name].boot_id] for name in trial.nodes if trial.alone)
        return set(trial.nodes).union(trial.resting, *machines)


def _stages(jobs: Sequence[Job]) -> Iterator[_Stage]:
    """One bad node spoils a whole group, so parts that were slow now and then are settled first, or last."""
    is_weighed = False
    for job in jobs:
        on_groups = job.layout.span in ("group", "all")
        if on_groups and not is_weighed:
            yield _Stage(None)
        is_weighed = on_groups
        yield _Stage(job)
    if not is_weighed:
        yield _Stage(None)


def _nodes_of(trials: Iterable[Trial]) -> set[str]:
    return {node for trial in trials for node in trial.nodes}
