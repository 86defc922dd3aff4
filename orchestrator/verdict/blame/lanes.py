"""Sorts a job's readings into lanes: one symptom on one device index. Each lane is explained by itself."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from orchestrator.evidence.observations import Observation
from orchestrator.verdict.blame.parts import Nodes, Part
from orchestrator.verdict.blame.thresholds import BREAKDOWNS
from orchestrator.verdict.limits.derive import Spot
from orchestrator.verdict.limits.limit import Limit
from orchestrator.verdict.limits.readings import Reading

Symptom = Literal["slow", "broken", "wrong"]
CLEARLY_GOOD, CLEARLY_BAD = -1.0, 1.0


@dataclass(slots=True, eq=False)
class Sample:
    """One reading, as one lane sees it."""

    reading: Reading
    is_bad: bool
    miss: float
    """The share by which it misses its limit. It is zero or less where it meets it."""
    parts: Sequence[Part] = ()
    chance: float = BREAKDOWNS
    """That of a bad reading here, from sound hardware."""
    likeness: float = 0
    """The log odds that a fault gains where this miss is like its others."""
    repeats_its_miss: bool = False
    """The same nodes missed by about as much before."""
    bad_links: float = 0
    """The share of other, like pairs that have been slow and never good."""

    @property
    def observation(self) -> Observation:
        return self.reading.observation

    @property
    def nodes(self) -> Nodes:
        return self.reading.observation.nodes


@dataclass(eq=False)
class Lane:
    """The readings that say whether one symptom shows on one device index."""

    symptom: Symptom
    metric: str | None
    device: int | None
    """The rail or GPU, in a job that has a group for each."""
    spot: Spot = None
    """In a job on a whole node, the device, pair of devices or NUMA node whose own value is slow."""
    samples: list[Sample] = field(default_factory=list)
    blanks: list[Reading] = field(default_factory=list)
    """Retests that say nothing of this symptom."""
    is_on_the_network: bool = False
    touched_by: Callable[[Nodes], Sequence[Part]] = lambda nodes: ()
    borders: list[Nodes] = field(default_factory=list)
    """Pairs that would show where the groups end that no file declares."""
    sides: list[list[str]] = field(default_factory=list)
    """The nodes that good pairs join."""

    @cached_property
    def bad(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.is_bad]

    @cached_property
    def sound(self) -> set[str]:
        """The nodes that have been good."""
        good = (sample for sample in self.samples if not sample.is_bad and sample.reading.vouches_for_nodes)
        return {node for sample in good for node in sample.nodes}

    @cached_property
    def unproven_uplinks(self) -> set[str]:
        """The switches whose uplinks have carried bad trials and no good one."""
        uplinks = ((part, samples) for part, samples in self.of_part.items() if part.kind == "uplink")
        return {part.name for part, samples in uplinks if all(sample.is_bad for sample in samples)}

    @cached_property
    def of_part(self) -> dict[Part, list[Sample]]:
        """All the samples of each part that a bad one touches, oldest first."""
        found: dict[Part, list[Sample]] = {part: [] for sample in self.bad for part in sample.parts}
        for sample in self.samples:
            for part in sample.parts:
                if part in found:
                    found[part].append(sample)
        return found


def lanes_of(readings: Iterable[Reading]) -> Iterator[Lane]:
    """The lanes that have a bad reading. The readings come oldest first."""
    by_device = defaultdict(list)
    for reading in readings:
        by_device[reading.observation.device].append(reading)
    for device in sorted(by_device, key=lambda device: device or 0):
        for lane in _empty_lanes(device, by_device[device]):
            for reading in by_device[device]:
                if sample := _sample_of(reading, lane):
                    lane.samples.append(sample)
                elif reading.is_retest:
                    lane.blanks.append(reading)
            yield lane


def _empty_lanes(device: int | None, readings: list[Reading]) -> Iterator[Lane]:
    bad = [reading for reading in readings if reading.is_bad]
    for symptom in ("wrong", "broken"):
        if any(reading.grade == symptom for reading in bad):
            yield Lane(symptom, None, device)
    breaches = [breach for reading in bad for breach in reading.breaches]
    places = ((breach.limit.metric, spot) for breach in breaches for spot in sorted(breach.spots, key=str))
    for metric, spot in dict.fromkeys(places):
        yield Lane("slow", metric, device, spot)


def _sample_of(reading: Reading, lane: Lane) -> Sample | None:
    observation = reading.observation
    if lane.metric is None:
        if reading.grade == lane.symptom:
            return Sample(reading, True, CLEARLY_BAD)
        return Sample(reading, False, CLEARLY_GOOD) if observation.status == "ok" else None
    breaches = [breach for breach in reading.breaches if breach.limit.metric == lane.metric]
    if misses := [_miss(breach.limit, breach.value) for breach in breaches if lane.spot in breach.spots]:
        return Sample(reading, True, max(misses))
    # A fault may show only late in a trial, so a good shortened one says nothing.
    if reading.grade == "void" or lane.metric not in observation.metrics or observation.trial.shortened:
        return None
    value = observation.metrics[lane.metric]
    misses = [_miss(limit, value) for limit in reading.limits if limit.metric == lane.metric]
    if not misses:
        return None
    # It is good here although it misses a limit where it was slow on another spot, or was held to a reference.
    return Sample(reading, False, max(misses) if max(misses) <= 0 else CLEARLY_GOOD)


def _miss(limit: Limit, value: float) -> float:
    beyond = limit.bound / 2 - value / 2 if limit.side == "min" else value / 2 - limit.bound / 2
    return 2 * (beyond / (max(abs(limit.bound), abs(value)) or math.inf))
