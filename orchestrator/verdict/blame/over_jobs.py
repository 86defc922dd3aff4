"""Evidence about a part adds up over jobs: slow readings that each job forgave, and values that are all low."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from orchestrator.evidence.direction import median
from orchestrator.evidence.observations import GroupId
from orchestrator.model.events import Trial
from orchestrator.model.job import Job
from orchestrator.util.hosts import ordered
from orchestrator.verdict.blame import chance, findings
from orchestrator.verdict.blame.explanation import Pair
from orchestrator.verdict.blame.partners import Matchmaker
from orchestrator.verdict.causes import Grounds, LowInEverything
from orchestrator.verdict.findings import Assessment, Finding
from orchestrator.verdict.job import JobEvidence
from orchestrator.verdict.limits.limit import NearPeers
from orchestrator.verdict.limits.readings import Reading, in_order

# This is Wald's sequential test, of "slow in a quarter of its trials" against "slow as often as the fleet".
_FAULTY_SHARE = 0.25
_LEAST_HICCUPS = 0.01
_CONVICTS, _CLEARS = math.log(1e6), math.log(1 / 20)
# A pass needs the fleet's hiccups to give the slow readings this chance. Those in several jobs are forgiven less.
_FORGIVEN, _FORGIVEN_IN_SEVERAL_JOBS, _SEVERAL_JOBS = 3e-6, 3e-4, 3
_MOST_TRIALS, _MOST_ON_CPUS, _MOST_SECONDS = 32, 8, 1800
_ENOUGH_PARTNERS = 4
_LOW_BY, _LOW_IN_JOBS, _LOW_IN_SHARE = 0.04, 4, 0.75


class Weighed(NamedTuple):
    """A job, with the good and slow readings that none of its own findings explains."""

    evidence: JobEvidence
    readings: Sequence[Reading]
    is_congested: bool


class _Part(NamedTuple):
    """A GPU, or with `across_nodes` its NIC. Without a device it is the node's share in jobs that use them all."""

    node: str
    across_nodes: bool
    device: int | None


def _path(reading: Reading) -> tuple[str, int]:
    """Hiccups are counted by job and distance, since flows collide only where they leave their racks."""
    return reading.observation.trial.job, reading.observation.setting.distance


def _slow_devices(reading: Reading) -> set[int | None]:
    observation = reading.observation
    if observation.device is not None or len(observation.nodes) > 1:
        return {observation.device}
    straggler = observation.straggler
    return {straggler.device} if straggler else {device for breach in reading.breaches for device in breach.devices}


class Intermittent:
    """One slow reading is a hiccup. A part with more gets further trials, until it is cleared or convicted."""

    def __init__(self, jobs: Mapping[str, Weighed], failed: set[str]) -> None:
        self._jobs = jobs
        self._out = set(failed)
        self._is_congested = any(job.is_congested for job in jobs.values())
        self._slow, self._every = Counter[tuple[str, int]](), Counter[tuple[str, int]]()
        self._of_part: dict[tuple[str, bool, int | None], list[Reading]] = defaultdict(list)
        trials = (one.trial for job in jobs.values() for one in job.evidence.observations if one.trial.suspect)
        self._had = Counter(key for key, _ in {((t.suspect, t.job), t.series or t.id) for t in trials})
        counts = Counter[_Part]()
        any_slow = any(reading.grade == "slow" for job in jobs.values() for reading in job.readings)
        for job in jobs.values() if any_slow else ():
            for reading in job.readings:
                self._every[_path(reading)] += 1
                nodes = reading.observation.nodes
                for node in nodes:
                    self._of_part[node, len(nodes) > 1, reading.observation.device].append(reading)
                if reading.is_bad and failed.isdisjoint(nodes):
                    self._slow[_path(reading)] += 1
                    counts.update(_Part(node, len(nodes) > 1, d) for node in nodes for d in _slow_devices(reading))
        with_whole = {
            p: n + (counts[p._replace(device=None)] if p.device is not None else 0) for p, n in counts.items()
        }
        odds = {part: _log_odds(self._tallies(part)) for part, count in with_whole.items() if count > 1}
        self.findings: list[tuple[str, Finding]] = []
        self._matchmakers: dict[str, Matchmaker] = {}
        self._undecided: dict[str, tuple[_Part, Job, int]] = {}
        # The worst goes first, since its conviction takes its slow pairs off its partners.
        for part in sorted(odds, key=lambda part: (-odds[part], part.node)):
            if part.node not in self._out:
                self._decide(part)

    def _touching(self, part: _Part) -> Iterator[tuple[Reading, bool]]:
        """The readings that say something of the part, and whether it was slow in each."""
        for device in dict.fromkeys((None, part.device)):
            for reading in self._of_part.get((part.node, part.across_nodes, device), ()):
                if self._out.isdisjoint(reading.observation.trial.nodes):
                    yield reading, reading.is_bad and not _slow_devices(reading).isdisjoint((None, part.device))

    def _tallies(self, part: _Part) -> Iterator[tuple[int, int, float]]:
        """For each path, the part's slow readings, all its readings, and the rest of the fleet's rate of hiccups."""
        counts = Counter((_path(reading), slow) for reading, slow in self._touching(part))
        for path in sorted({path for path, _ in counts}):
            slow, every = counts[path, True], counts[path, True] + counts[path, False]
            yield slow, every, chance.ample_rate(self._slow[path] - slow, self._every[path] - every)

    def _decide(self, part: _Part) -> None:
        slow = in_order(reading for reading, is_slow in self._touching(part) if is_slow)
        partners = {node for reading in slow for node in reading.observation.nodes} - {part.node}
        may_be_a_link = len(partners) == 1
        if len(slow) < 2:
            return
        tallies = list(self._tallies(part))
        log_odds = _log_odds(tallies)
        every = sum(count for _, count, _ in tallies)
        evidence = min((self._jobs[r.observation.trial.job].evidence for r in slow), key=lambda one: _seconds(one.job))
        had = self._had[part.node, evidence.job.name]
        most = (
            _MOST_ON_CPUS
            if evidence.on_cpu
            else min(_MOST_TRIALS, math.ceil(_MOST_SECONDS / max(1, _seconds(evidence.job))))
        )
        grounds = Grounds("too_often", len(slow), every)
        last = self._jobs[slow[-1].observation.trial.job].evidence
        if log_odds >= _CONVICTS and not may_be_a_link:
            self._out.add(part.node)
            self._undecided.pop(part.node, None)
            self.findings += [(part.node, f) for f in findings.of_readings(last, slow[-1:], "fail", part.node, grounds)]
        elif log_odds > _CLEARS and had < most:
            if evidence.job.retests and not evidence.cannot_retest:
                to_clear = math.ceil((_CLEARS - log_odds) / math.log(1 - _FAULTY_SHARE))
                self._undecided.setdefault(part.node, (part, evidence.job, min(most - had, to_clear)))
        elif had and len(slow) > 2 and not may_be_a_link and not (part.across_nodes and self._is_congested):
            usual = sum(count * rate for _, count, rate in tallies) / every
            in_several = len({reading.observation.trial.job for reading in slow}) >= _SEVERAL_JOBS
            if chance.at_least(len(slow), every, usual) < (_FORGIVEN_IN_SEVERAL_JOBS if in_several else _FORGIVEN):
                found = findings.of_readings(last, slow[-1:], "inconclusive", part.node, grounds)
                self.findings += [(part.node, finding) for finding in found]

    def wanted(self, busy: Container[str]) -> list[Trial]:
        """As many trials as could clear each undecided part, in the shortest job in which it was slow.

        The parts of `busy` nodes wait for the results that are still to come.
        """
        trials: list[Trial] = []
        for name, (evidence, *_) in self._jobs.items():
            due = [
                (p, left)
                for p, job, left in self._undecided.values()
                if job.name == name and p.node in evidence.available and p.node not in busy
            ]
            for turn in range(1 if evidence.on_cpu else max(left for _, left in due)) if due else ():
                for part, group in self._groups(
                    evidence, [part for part, left in due if turn < left], [t for t in trials if t.job == name]
                ):
                    trials += evidence.retest(group, self._reference(name, group), part.node, fresh=False)
        return trials

    def _groups(
        self, evidence: JobEvidence, parts: list[_Part], planned: list[Trial]
    ) -> Iterator[tuple[_Part, GroupId]]:
        """A NIC takes turns with partners that are not in doubt. Known ones go first, whose links need no retest."""
        job = evidence.job
        if job.layout.span == "one":
            yield from ((part, GroupId((part.node,), part.device if job.layout.per_device else None)) for part in parts)
            return
        if job.name not in self._matchmakers:
            sound = {node for reading in self._jobs[job.name].readings for node in reading.observation.nodes}
            self._matchmakers[job.name] = Matchmaker(evidence, sound.intersection(evidence.available) - self._out)
        match = self._matchmakers[job.name]
        match.start_round()
        decided = match.free_among(node for node in match.everyone if node not in self._undecided)
        turns: dict[str, list[Pair]] = defaultdict(list)
        for trial in planned:
            for node in trial.nodes:
                turns[node].append(trial.nodes)
        for part in (part for part in parts if part.node in match.free):
            pairs = [r.observation.nodes for r, _ in self._touching(part) if r.observation.trial.job == job.name]
            known = Counter(node for pair in (*pairs, *turns[part.node]) for node in pair if node != part.node)
            match.tried[part.node].update(known)
            new = match.find_alike(part.node, decided) if len(known) < _ENOUGH_PARTNERS else None
            free = filter(match.free.__contains__, known)
            if partner := new or min(free, key=lambda node: (node not in decided, known[node]), default=None):
                yield part, GroupId(match.take((part.node, partner)), part.device if job.layout.per_device else None)

    def _reference(self, job: str, group: GroupId) -> GroupId | None:
        """On CPUs, a like group that shares the machine and so its load."""
        evidence, readings, _ = self._jobs[job]
        setting = evidence.site.setting(evidence.job, group.nodes, group.device)
        for one in (reading.observation for reading in readings if evidence.on_cpu and not reading.is_bad):
            is_sound = all(node in evidence.available and node not in self._undecided for node in one.nodes)
            if is_sound and one.setting == setting and evidence.machines(one.nodes) & evidence.machines(group.nodes):
                return one.group
        return None


def _log_odds(tallies: Iterable[tuple[int, int, float]]) -> float:
    """Of a fault, against the fleet's hiccups alone."""
    total = 0.0
    for slow, every, usual in tallies:
        total += slow * math.log(1 + _FAULTY_SHARE * (1 / max(usual, _LEAST_HICCUPS) - 1))
        total += (every - slow) * math.log(1 - _FAULTY_SHARE)
    return total


def _seconds(job: Job) -> float:
    return job.retest_duration or job.duration


def low_in_everything(jobs: Mapping[str, Weighed], results: Mapping[str, Assessment]) -> Iterator[tuple[str, Finding]]:
    """Warns of a node whose median device is a little below its peers in most of the jobs that run on one node."""
    shortfalls: dict[str, list[float]] = defaultdict(list)
    for name, (evidence, readings, _) in jobs.items() if len(jobs) >= _LOW_IN_JOBS else ():
        by_setting = defaultdict(list)
        for limit in results[name].limits if evidence.job.layout.span == "one" else ():
            if isinstance(limit.origin, NearPeers):
                by_setting[limit.setting].append(
                    (limit.metric, limit.origin.level.value, 1 if limit.side == "min" else -1)
                )
        gaps: dict[str, list[float]] = defaultdict(list)
        for one in (reading.observation for reading in readings if not reading.observation.trial.alone):
            own = [
                sign * (level - one.metrics[m]) / abs(level)
                for m, level, sign in by_setting[one.setting]
                if m in one.metrics
            ]
            if own:
                gaps[one.nodes[0]].append(max(own))
        for node, own in gaps.items():
            shortfalls[node].append(median(own))
    for node in ordered(shortfalls):
        low = [gap for gap in shortfalls[node] if gap > _LOW_BY]
        if len(low) >= max(_LOW_IN_JOBS, _LOW_IN_SHARE * len(shortfalls[node])):
            yield node, Finding("warning", LowInEverything(median(low), len(low), len(shortfalls[node])))
