"""How often this fleet's sound hardware is slow by chance, and so how much each slow reading says."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

from orchestrator.verdict.blame import thresholds
from orchestrator.verdict.blame.congestion import are_too_many
from orchestrator.verdict.blame.lanes import Lane, Sample
from orchestrator.verdict.job import JobEvidence


class Noise:
    """Counts the slow readings of one metric among parts that are mostly good.

    One is a hiccup if the same nodes were also good, and otherwise counts towards the share of bad links.
    """

    def __init__(self, evidence: JobEvidence, lanes: Sequence[Lane]) -> None:
        self._evidence = evidence
        # By path, and by path and node.
        self._readings, self._hiccups, self._never_good = Counter[Hashable](), Counter[Hashable](), Counter[Hashable]()
        self._first_readings = self._first_slow = self._first_hiccups = 0
        for lane in lanes:
            self._count(lane)
        self._slow = self._hiccups + self._never_good
        is_crowded = evidence.is_congested or are_too_many(self._first_hiccups, self._first_readings)
        self._is_congested = is_crowded and evidence.uses_the_network

    @property
    def has_many_slow_pairs(self) -> bool:
        return are_too_many(self._first_slow, self._first_readings)

    def _count(self, lane: Lane) -> None:
        mostly_bad = {
            part
            for part, samples in lane.of_part.items()
            if part.kind != "link" and 2 * sum(sample.is_bad for sample in samples) > len(samples)
        }
        were_good = {sample.nodes for sample in lane.samples if not sample.is_bad}
        for sample in lane.samples:
            if mostly_bad and not mostly_bad.isdisjoint(sample.parts):
                continue
            is_first = not sample.reading.is_retest
            path = _path(sample, is_first)
            keys = [path, *((path, node) for node in sample.nodes)]
            for key in keys:
                self._readings[key] += 1
            self._first_readings += is_first
            if sample.is_bad:
                (self._hiccups if sample.nodes in were_good else self._never_good).update(keys)
                self._first_hiccups += is_first and sample.nodes in were_good
                self._first_slow += is_first

    def rate(self, lane: Lane) -> None:
        """Gives each of the lane's bad samples its chance, and its likeness."""
        last_miss: dict[tuple[str, ...], float] = {}
        for sample in lane.bad:
            sample.chance = self._chance_of(sample)
            # Collisions all cost half, and recur. Among them a like miss says nothing, and nor does one bad pair.
            if not self._is_congested:
                sample.bad_links = self._share(self._never_good, sample, _path(sample, True), 0)
                sample.likeness = -math.log(thresholds.HICCUPS_ALIKE)
            sample.repeats_its_miss = abs(sample.miss - last_miss.get(sample.nodes, math.inf)) <= thresholds.ALIKE
            last_miss[sample.nodes] = sample.miss

    def _chance_of(self, sample: Sample) -> float:
        evidence, trial = self._evidence, sample.observation.trial
        if evidence.cannot_retest:
            return thresholds.HICCUPS_WITHOUT_RETESTS
        if trial.series:
            return thresholds.HICCUPS_BESIDE_A_REFERENCE
        was_congested = evidence.is_congested and evidence.uses_the_network
        least = thresholds.HICCUPS_UNDER_CONGESTION if was_congested else thresholds.HICCUPS
        chances = [least, self._share(self._hiccups, sample, _path(sample, True), least)]
        if sample.reading.is_retest and self._is_congested and not trial.at_rest:
            # Flows that collided once may well do so again, since they are retested together.
            chances.append(self._share(self._slow, sample, _path(sample, False), least))
        return max(chances)

    def _share(self, hits: Counter[Hashable], sample: Sample, path: Hashable, guess: float) -> float:
        """Leaves out the sample's worse node, so that a faulty one does not excuse itself."""
        end = max(((path, node) for node in sample.nodes), key=hits.__getitem__)
        weight = thresholds.READINGS_BEHIND_A_GUESS if guess else 1
        return (hits[path] - hits[end] + guess * weight) / (self._readings[path] - self._readings[end] + weight)


def _path(sample: Sample, is_first: bool) -> Hashable:
    """Flows collide only where they leave their racks, and more often in a group than in a pair."""
    return sample.observation.setting.distance, len(sample.nodes) > 2, is_first
