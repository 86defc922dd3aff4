"""Observations held against the limits, and what a series of them says about one group."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator.evidence.direction import best, worst
from orchestrator.evidence.observations import GroupId, Observation, Status
from orchestrator.model.fleet import FEWEST_ALIKE
from orchestrator.model.job import Better
from orchestrator.verdict.findings import Finding
from orchestrator.verdict.job import MOST_VOIDS, TURNS, JobEvidence
from orchestrator.verdict.limits.derive import Breach, Limits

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
Outcome = Literal[
    "cleared",
    "forgiven",  # It was slow, and then good.
    "convicted",
    "needs_retest",
    "wavering",  # It was good, but slow more often. It is in doubt, and worth another retest.
    "unsure",  # It is neither cleared nor convicted, and gets no more retests.
    "untested",
]

_MOST_WAVERING = 8

_GRADE_OF: dict[Status, Grade] = {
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
            counted.append(_graded(reading.observation, (), reading.unapplied))
    return counted


def _grade(observation: Observation, limits: Limits, reference: Observation | None = None) -> Reading:
    if observation.status != "ok":
        return Reading(_GRADE_OF[observation.status], observation)
    breaches, unapplied = limits.judge(observation, reference)
    return _graded(observation, breaches, unapplied) if breaches or unapplied else Reading("good", observation)


def _graded(observation: Observation, breaches: Sequence[Breach], unapplied: Sequence[Finding]) -> Reading:
    unjudged = unapplied and any(finding.severity != "warning" for finding in unapplied)
    return Reading("slow" if breaches else "unjudged" if unjudged else "good", observation, breaches, unapplied)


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


def settle(evidence: JobEvidence, readings: Sequence[Reading], retests: int) -> Outcome:
    """What one group's readings come to, given that it may be retested so many times.

    Two hard failures convict. Good readings forgive as many slow ones that confirm each other, and nothing else.
    Slow readings convict when the retests are used up, and all missed the same limit. A good shortened retest counts
    for nothing.
    """
    slow = graded(readings, "slow")
    if slow:  # A value that is no reading forgives nothing.
        readings = [Reading("void", r.observation) if r.can_clear and r.observation.impossible else r for r in readings]
    hard = sum(reading.is_hard_failure for reading in readings)
    if hard >= 2:
        return "convicted"
    if good := sum(reading.can_clear for reading in readings):
        misses = Counter(place for r in slow for place in {place for breach in r.breaches for place in breach.places})
        if hard or max(misses.values(), default=0) <= good:
            return "unsure" if hard else "forgiven" if slow else "cleared"
        can_run = readings[-1].grade in ("good", "unjudged", "slow")
        return "wavering" if retests and can_run and len(readings) < _MOST_WAVERING else "unsure"
    if not hard and not slow:
        return "untested" if all(r.grade == "void" for r in readings) and len(readings) < MOST_VOIDS else "unsure"
    if graded(readings, "blocked") or graded(readings, "not_applicable"):
        return "unsure"
    if evidence.imported or (evidence.cannot_retest and slow):
        return "unsure" if passed_shortened(readings) else "convicted"
    taken = [reading.grade for reading in readings if reading.is_retest and not passed_shortened([reading])]
    if len(taken) - taken.count("void") < retests:
        return "needs_retest" if taken.count("void") < MOST_VOIDS else "unsure"
    return "convicted" if len(slow) >= 2 and common_breaches(slow) else "unsure"


def needs_full_length(readings: Sequence[Reading]) -> bool:
    """A fault may show only late in a trial, so once a reading has been good, retests are not shortened."""
    return any(reading.grade in ("good", "unjudged") for reading in readings)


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


def all_fail_alike(readings: dict[GroupId, list[Reading]]) -> dict[str, Reading]:
    """Each node's hard failure, where that points at the suite and not at the nodes; else nothing.

    It does where three or more nodes were tested, and at the first try all had the same failure or none completed.
    """
    tested: set[str] = set()
    failures: dict[Status, dict[str, Reading]] = defaultdict(dict)
    for group, (first, *_) in readings.items():
        if first.grade not in ("void", "blocked", "not_applicable"):
            tested.update(group.nodes)
            if first.is_hard_failure:
                failures[first.observation.status].update(dict.fromkeys(group.nodes, first))
    some_completed = any(first.grade in ("good", "unjudged", "slow") for first, *_ in readings.values())
    # One bad suite can crash here and hang there.
    in_any_way = {} if some_completed else {node: one for hit in failures.values() for node, one in hit.items()}
    alike = next((hit for hit in (*failures.values(), in_any_way) if len(hit) == len(tested) >= FEWEST_ALIKE), {})
    # With every pair tried, one sick node alone is in a failed pair with every other. And wrong results
    # are the suite's doing only if no device at all got them right.
    needs_every_group = any(one.grade == "wrong" or len(one.observation.nodes) > 1 for one in alike.values())
    return {} if needs_every_group and some_completed else alike
