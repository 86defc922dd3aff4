"""Weighs the hiccups that each job forgave over all jobs together, to find parts that are slow now and then."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from functools import partial
from typing import NamedTuple

from orchestrator.model.events import Trial
from orchestrator.model.severity import Severity
from orchestrator.verdict.blame import thresholds
from orchestrator.verdict.blame.cover import explain
from orchestrator.verdict.blame.findings import of_samples
from orchestrator.verdict.blame.lanes import CLEARLY_GOOD, Lane, Sample
from orchestrator.verdict.blame.parts import Nodes, Part, link_part, node_part
from orchestrator.verdict.blame.planner import Planner
from orchestrator.verdict.blame.retests import Retests
from orchestrator.verdict.blame.suspects import DISMISSED, ENOUGH, SURE, Suspect
from orchestrator.verdict.causes import Grounds
from orchestrator.verdict.findings import Assessment, Finding
from orchestrator.verdict.job import JobEvidence


class _Unit(NamedTuple):
    """The GPUs with one index or, on the network, their NICs. Without a device, whole nodes."""

    on_the_network: bool
    device: int | None


class OverJobs:
    """The same test and the same planner as in one job, on one lane for each unit."""

    def __init__(
        self,
        results: Mapping[str, Assessment],
        evidence_of: Callable[[str], JobEvidence],
        failed: Set[str],
        busy: Set[str] = frozenset(),
    ) -> None:
        """Suspects that are `busy` wait for the results that are still to come."""
        self._results = results
        self._jobs = {name: result.evidence for name, result in results.items() if result.evidence}
        self._failed = failed
        self._lane_of: dict[int, Lane] = {}
        """By reading, the lane of its own job in which it was slow."""
        self.wanted: list[Trial] = []
        self.waiting: dict[str, float] = {}
        suspects = sorted(self._suspects(), key=lambda suspect: suspect.log_odds)
        likeliest = {suspect.part.name: suspect for suspect in suspects}
        by_job = defaultdict(list)
        for node, suspect in likeliest.items():
            if node not in busy:
                by_job[self._job_for(suspect)].append(suspect)
        for name, own in by_job.items():
            self._plan(evidence_of(name), own, suspects)
        self.findings = [(node, found) for node in sorted(likeliest) if (found := self._finding(likeliest[node]))]

    def _hiccups(self) -> dict[_Unit, dict[int, Sample]]:
        """By unit and reading. Those on a congested network are the congestion's."""
        found: dict[_Unit, dict[int, Sample]] = defaultdict(dict)
        is_congested = any(result.is_congested for result in self._results.values())
        for name, evidence in self._jobs.items():
            if evidence.imported or (is_congested and evidence.uses_the_network):
                continue
            for lane, sample in self._results[name].hiccups:
                if self._failed.isdisjoint(sample.nodes):
                    unit = _Unit(evidence.uses_the_network, _device_of(lane, sample))
                    found[unit].setdefault(id(sample.reading), sample)
                    self._lane_of[id(sample.reading)] = lane
        return found

    def _suspects(self) -> Iterator[Suspect]:
        hiccups = self._hiccups()
        for unit, own in hiccups.items():
            # A pair or a loopback on all rails uses each NIC. A job on a whole node may be slow for any of many parts.
            of_all = hiccups.get(unit._replace(device=None), {}) if unit.on_the_network else {}
            bad = list((of_all | own).values())
            counts = Counter(node for sample in bad for node in sample.nodes)
            if nodes := {node for sample in own.values() for node in sample.nodes if counts[node] > 1}:
                seconds = self._jobs[bad[0].observation.trial.job].spell_seconds
                suspects = explain(self._lane(unit, nodes, bad), partial(_priors, nodes), seconds)
                yield from (suspect for suspect in suspects if suspect.part.kind == "node" and suspect.is_fault)

    def _lane(self, unit: _Unit, nodes: set[str], bad: list[Sample]) -> Lane:
        samples = [self._of_any_metric(sample) for sample in bad if not nodes.isdisjoint(sample.nodes)]
        good = {}
        # A fault may show in only some kinds of work, so good readings count in the jobs in which the node was slow.
        for job, node in {(s.observation.trial.job, node) for s in samples for node in nodes.intersection(s.nodes)}:
            for reading in self._results[job].good_readings.get(node, ()):
                if reading.observation.device in (None, unit.device):
                    good[id(reading)] = Sample(reading, False, CLEARLY_GOOD)
        samples = sorted([*samples, *good.values()], key=lambda sample: sample.observation.trial.id)
        for sample in samples:
            sample.parts = _touched_by(sample.nodes)
        return Lane("slow", None, unit.device, samples=samples, touched_by=_touched_by)

    def _of_any_metric(self, sample: Sample) -> Sample:
        """Here a reading is slow if any of its metrics is, and each of them has hiccups."""
        evidence = self._jobs[sample.observation.trial.job]
        # Other rules take each reading at its word in its own job, and yet the run had hiccups like any other.
        rules, least = evidence.job.accept, thresholds.HICCUPS * evidence.cannot_retest
        return dataclasses.replace(sample, chance=1 - (1 - max(sample.chance, least)) ** len(rules))

    def _job_for(self, suspect: Suspect) -> str:
        """Of the short jobs, the one in which it was slow most often. Without any, the shortest."""
        slow = Counter(sample.observation.trial.job for sample in suspect.explained)
        seconds = {name: self._jobs[name].job.duration for name in slow}
        return min(slow, key=lambda name: (max(seconds[name], thresholds.SHORT_SECONDS), -slow[name], seconds[name]))

    def _plan(self, evidence: JobEvidence, own: list[Suspect], suspects: Sequence[Suspect]) -> None:
        result = self._results[evidence.job.name]
        usable = (result.cleared & evidence.available) - self._failed
        planner = _PatientPlanner(Retests(evidence, suspects, result.readings, usable, usable))
        planner.settle(own)
        self.wanted += planner.retests.trials
        self.waiting |= planner.waiting

    def _finding(self, suspect: Suspect) -> Finding | None:
        if not (severity := _severity(suspect)):
            return None
        # A reading of the device alone names it.
        last = max(suspect.explained, key=lambda s: (s.observation.device is not None, s.observation.trial.id))
        evidence, lane = self._jobs[last.observation.trial.job], self._lane_of[id(last.reading)]
        grounds = Grounds("too_often", len(suspect.explained), len(suspect.samples))
        return of_samples(evidence, lane, [last], severity, suspect.part.name, grounds)


def _severity(suspect: Suspect) -> Severity | None:
    """One that is short of a conviction, and far from dismissed, is inconclusive once it has had further trials."""
    if suspect.is_blamed:
        return "fail"
    is_in_doubt = suspect.log_odds >= ENOUGH or (suspect.against_chance >= SURE and bool(suspect.rivals))
    if is_in_doubt and any(sample.observation.trial.suspect == suspect.part.name for sample in suspect.samples):
        return "inconclusive"
    # Where the slow readings are all of one job, that job has given the warning.
    is_in_several_jobs = len({sample.observation.trial.job for sample in suspect.explained}) > 1
    return "warning" if suspect.is_slow_too_often and is_in_several_jobs else None


class _PatientPlanner(Planner):
    """A part that is slow now and then takes many trials to tell from chance, whatever the job's `retests`."""

    def _trials_left(self, part: Part) -> int:
        evidence = self._evidence
        in_time = math.ceil(thresholds.MOST_SECONDS / max(1, evidence.job.duration))
        most = thresholds.MOST_TRIALS_ON_CPUS if evidence.on_cpu else min(thresholds.MOST_TRIALS, in_time)
        trials = (observation.trial for observation in evidence.observations)
        return most - len({trial.series or trial.id for trial in trials if trial.suspect == part.name})

    def _has_trials_left(self, lane: Lane, part: Part, *, beyond_retests: bool = False) -> bool:
        return part.kind == "node" and self._trials_left(part) > 0

    def _trials_at_once(self, suspect: Suspect) -> int:
        """As many as could dismiss it."""
        to_dismiss = math.ceil((DISMISSED - suspect.log_odds) / math.log(1 - min(thresholds.SHARES_OF_TRIALS)))
        most = 1 if self._evidence.on_cpu else min(thresholds.TRIALS_AT_ONCE, self._trials_left(suspect.part))
        return max(1, min(to_dismiss, most))

    def _is_worth_repeating(self, suspect: Suspect) -> bool:
        return True

    def _for_whom(self, part: Part, nodes: Nodes) -> str | None:
        return part.name

    def _suspected(self, lane: Lane) -> set[Part]:
        """The suspects of other lanes have trials of their own to run."""
        return {suspect.part for suspect in self.retests.suspects}


def _device_of(lane: Lane, sample: Sample) -> int | None:
    if lane.device is not None or len(sample.nodes) > 1:
        return lane.device
    if straggler := sample.observation.straggler:
        return straggler.device
    devices = {device for breach in sample.reading.breaches for device in breach.devices}
    return devices.pop() if len(devices) == 1 else None


def _touched_by(nodes: Nodes) -> list[Part]:
    return [*map(node_part, nodes), *([link_part(nodes)] if len(nodes) == 2 else [])]


def _priors(suspects: set[str], part: Part) -> dict[thresholds.State, float]:
    """Each job has settled what is steady. A link is here only as the rival of its ends."""
    if part.kind == "node" and part.name not in suspects:
        return {}
    return {state: odds for state, odds in thresholds.PRIOR_ODDS[part.kind].items() if state in ("at_times", "spell")}
