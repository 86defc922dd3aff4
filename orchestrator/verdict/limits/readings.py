"""Observations held against the limits."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator.evidence.direction import best, worst
from orchestrator.evidence.observations import GroupId, Observation, Status
from orchestrator.model.job import Better
from orchestrator.verdict.blame.thresholds import COLLISION_COST
from orchestrator.verdict.findings import Finding, SlowUnderCongestion
from orchestrator.verdict.job import TURNS, JobEvidence
from orchestrator.verdict.limits.derive import Breach, Limits
from orchestrator.verdict.limits.limit import Limit

Grade = Literal[
    "good",
    "unjudged",  # It completed and missed no limit, but a rule could not be applied.
    "slow",  # It missed a limit, on either side.
    "broken",  # It crashed, hung or ran out of memory.
    "wrong",
    "blocked",  # The set-up, or another user of the device, kept it from running.
    "not_applicable",
    "void",  # It is no evidence either way.
]
GRADE_OF: dict[Status, Grade] = {
    "wrong": "wrong",
    "crash": "broken",
    "hang": "broken",
    "oom": "broken",
    "setup": "blocked",
    "busy": "blocked",
    "void": "void",
    "not_applicable": "not_applicable",
}


@dataclass(slots=True)
class Reading:
    """An observation, graded by the job's limits."""

    grade: Grade
    observation: Observation
    breaches: Sequence[Breach] = ()
    unapplied: Sequence[Finding] = ()
    """A finding for each rule that could not be applied to it."""
    too_noisy: bool = False
    """It is void because other load on the machine slowed the reference as much as the suspect."""
    limits: Sequence[Limit] = ()
    """Those that it was held to."""
    vouches_for_nodes: bool = True
    """False where it crossed a level of the network so slow that a slow NIC would not have shown."""
    meant_for: int = 0
    """Where a group misses a limit on a total, the larger number of nodes that the limit may be meant for."""

    @property
    def is_bad(self) -> bool:
        return self.grade in ("slow", "broken", "wrong")

    @property
    def is_hard_failure(self) -> bool:
        """Whether it is bad whatever the limits are."""
        return self.grade in ("broken", "wrong")

    @property
    def is_retest(self) -> bool:
        return self.observation.trial.purpose == "retest"

    @property
    def can_clear(self) -> bool:
        """Whether it ran at full length and missed no limit."""
        return self.grade in ("good", "unjudged") and not self.observation.trial.shortened


def in_order(readings: Iterable[Reading]) -> list[Reading]:
    return sorted(readings, key=lambda reading: reading.observation.trial.id)


def nodes_cleared_by(readings: Iterable[Reading]) -> set[str]:
    return {node for reading in readings if reading.can_clear for node in reading.observation.nodes}


def graded(readings: Iterable[Reading], grade: Grade) -> list[Reading]:
    return [reading for reading in readings if reading.grade == grade]


def read(evidence: JobEvidence, limits: Limits) -> dict[GroupId, list[Reading]]:
    """Each group's readings, oldest first. A retest that alternates with a reference is one reading."""
    readings: dict[GroupId, list[Reading]] = defaultdict(list)
    turns: dict[str, list[Observation]] = defaultdict(list)
    for observation in evidence.observations:
        if observation.trial.series:
            turns[observation.trial.series].append(observation)
        else:
            readings[observation.group].append(_grade(observation, limits))
    for series in turns.values():
        for reading in _grade_series(evidence, series, limits):
            group = reading.observation.group
            readings[group] = in_order([*readings[group], reading])
    if evidence.imported:
        readings = {group: _by_majority(own) if len(own) > 1 else own for group, own in readings.items()}
    return dict(sorted(readings.items(), key=lambda item: (item[0].nodes, item[0].device or 0)))


def _by_majority(repeats: list[Reading]) -> list[Reading]:
    """Imported repeats are no retests, and their order says nothing. A limit is missed if most of them miss it."""
    misses = Counter(metric for reading in repeats for metric in {breach.limit.metric for breach in reading.breaches})
    missed = {m for m, count in misses.items() if 2 * count > sum(m in r.observation.metrics for r in repeats)}
    counted = []
    for reading in repeats:
        if reading.observation.status != "ok":
            counted.append(reading)
        elif breaches := [breach for breach in reading.breaches if breach.limit.metric in missed]:
            counted.append(dataclasses.replace(reading, breaches=breaches))
        elif not missed:
            counted.append(_graded(reading.observation, (), reading.unapplied, reading.limits))
    return counted


def _grade(observation: Observation, limits: Limits, reference: Observation | None = None) -> Reading:
    if observation.status != "ok":
        return Reading(GRADE_OF[observation.status], observation)
    return _graded(observation, *limits.judge(observation, reference), limits.of(observation))


def _graded(
    observation: Observation, breaches: Sequence[Breach], unapplied: Sequence[Finding], limits: Sequence[Limit]
) -> Reading:
    unjudged = unapplied and any(finding.severity != "warning" for finding in unapplied)
    grade: Grade = "slow" if breaches else "unjudged" if unjudged else "good"
    return Reading(grade, observation, breaches, unapplied, limits=limits)


def _grade_series(evidence: JobEvidence, series: list[Observation], limits: Limits) -> Iterator[Reading]:
    """Judges the suspect's best turn against the reference's best.

    If the reference's own worst turn misses a limit, the machine was busy. The suspect is then slow only if its best
    is beyond the tolerance of even that turn. A hard failure counts against its own group, the reference's too.
    """
    own = [one for one in series if one.trial.purpose == "retest"]
    failed = [reading for one in series if (reading := _grade(one, limits)).is_hard_failure]
    yield from failed
    if not own or any(reading.is_retest for reading in failed):
        return
    completed = [one for one in own if one.status == "ok"]
    references = [one for one in series if one.trial.purpose == "reference" and one.status == "ok"]
    if not completed or not references:
        yield Reading("void", own[0]) if completed else _grade(own[0], limits)
        return
    suspect = _over_turns(evidence, completed, best)
    at_best, at_worst = (_over_turns(evidence, references, pick) for pick in (best, worst))
    reading = _grade(suspect, limits, at_best)
    noisy = {breach.limit.metric for breach in limits.judge(at_worst, at_best)[0]}
    beyond_noise = {b.limit.metric for b in limits.judge(suspect, at_worst)[0] if b.limit.rule == "peers"}
    counted = [
        breach
        for breach in reading.breaches
        if breach.limit.metric not in noisy or (breach.limit.rule == "peers" and breach.limit.metric in beyond_noise)
    ]
    lacks_turns = min(len(completed), len(references)) < TURNS
    if reading.grade == "slow" and (not counted or lacks_turns):
        yield Reading("void", suspect, too_noisy=not counted)
    else:
        yield dataclasses.replace(reading, breaches=counted)


def _over_turns(
    evidence: JobEvidence, turns: list[Observation], pick: Callable[[Iterable[float], Better], float]
) -> Observation:
    metrics = {
        name: pick((one.metrics[name] for one in turns if name in one.metrics), evidence.job.metrics[name].better)
        for name in turns[-1].metrics
    }
    return dataclasses.replace(turns[-1], metrics=metrics)


def excuse_collisions(evidence: JobEvidence, readings: Sequence[Reading]) -> list[SlowUnderCongestion]:
    """On a congested network some of a group's or a loopback's many flows nearly always collide.

    A search would blame whoever is unlucky, so such readings go unjudged. The congestion keeps the run from passing.
    """
    is_congested = evidence.is_congested and not evidence.shares_machines
    excused = [r for r in graded(readings, "slow") if _looks_like_a_collision(evidence, r)] if is_congested else []
    for reading in excused:
        reading.grade, reading.breaches, reading.limits = "unjudged", (), ()
    return [SlowUnderCongestion(len(excused))] if excused else []


def _looks_like_a_collision(evidence: JobEvidence, reading: Reading) -> bool:
    return not reading.observation.straggler and all(
        not evidence.job.metrics[breach.limit.metric].points_at_a_device
        and breach.limit.bound / COLLISION_COST <= breach.value <= breach.limit.bound * COLLISION_COST
        for breach in reading.breaches
    )


def passed_shortened(readings: Iterable[Reading]) -> bool:
    return any(r.observation.trial.shortened and r.grade in ("good", "unjudged") for r in readings)


def never_applied(readings: Sequence[Reading]) -> list[Finding]:
    """The rules that could not be applied even to the most fully judged of the readings that can clear."""
    if not any(reading.unapplied for reading in readings):
        return []
    clearing = sorted((r for r in readings if r.can_clear), key=lambda r: (r.grade != "good", len(r.unapplied)))
    return list(clearing[0].unapplied) if clearing else []


def common_breaches(slow: Sequence[Reading]) -> list[Breach]:
    """For each metric that every reading misses on the same device, the last reading's widest miss."""
    always = set.intersection(*({place for breach in reading.breaches for place in breach.places} for reading in slow))
    by_miss = sorted(slow[-1].breaches, key=lambda breach: abs(breach.value - breach.limit.bound))
    return list(
        {
            breach.limit.metric: dataclasses.replace(breach, spots=frozenset(spot for _, spot in common))
            for breach in by_miss
            if (common := breach.places & always)
        }.values()
    )
