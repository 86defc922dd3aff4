"""Sorts a job's readings into lanes, finds the parts that each touches, and explains each lane."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from orchestrator.model.fleet import FEWEST_ALIKE
from orchestrator.verdict.blame import endings, hidden
from orchestrator.verdict.blame.congestion import find_congestion
from orchestrator.verdict.blame.cover import explain
from orchestrator.verdict.blame.lanes import Lane, Sample, lanes_of
from orchestrator.verdict.blame.noise import Noise
from orchestrator.verdict.blame.parts import DeclaredParts, Part, PartMap, link_part
from orchestrator.verdict.blame.priors import LanePriors
from orchestrator.verdict.blame.suspects import Suspect
from orchestrator.verdict.job import JobEvidence
from orchestrator.verdict.limits.readings import Reading


class Explanation:
    """The suspects of one job, lane by lane."""

    def __init__(self, evidence: JobEvidence, readings: Sequence[Reading], groups: Iterable[Part] = ()) -> None:
        """`readings` come oldest first. `groups` are the sets of nodes that the job runs together."""
        self.evidence = evidence
        self.readings = readings
        self.lanes = list(lanes_of(readings))
        self._groups = list(groups)
        self._declared = DeclaredParts(evidence)
        for lane in self.lanes:
            self._find_parts(lane)
        noises = [self._rate(metric) for metric in dict.fromkeys(lane.metric for lane in self.lanes) if metric]
        self.suspects = [suspect for lane in self.lanes for suspect in self._explain(lane)]
        _mark_those_on_every_rail(self.suspects, len({reading.observation.device for reading in readings}))
        self._has_many_slow_pairs = any(noise.has_many_slow_pairs for noise in noises) and not evidence.cannot_retest
        self.congestion = None
        if evidence.job.layout.span != "one":
            self.congestion = find_congestion(evidence, readings, self.lanes, self.suspects)

    @property
    def is_congested(self) -> bool:
        return self.evidence.uses_the_network and (self.evidence.is_congested or self.congestion is not None)

    @property
    def may_be_congested(self) -> bool:
        """Many pairs that stay slow may be bad links, or may collide whenever they are retested together."""
        return self.is_congested or (self._has_many_slow_pairs and self.evidence.job.layout.span != "one")

    def _known(self, lane: Lane) -> dict[Part, Suspect]:
        """The shared parts and links that earlier jobs hold against the same symptom on this lane's devices.

        Knowing a link only saves retests, and would hide a node whose links turn out to be mostly bad.
        """
        return {
            suspect.part: suspect
            for suspect in reversed(self.evidence.known)
            if suspect.lane.symptom == lane.symptom
            and (None in (suspect.lane.device, lane.device) or suspect.lane.device == lane.device)
            and (suspect.part.is_shared or not self.evidence.cannot_retest)
            and suspect.lane.is_on_the_network == self.evidence.uses_the_network
        }

    def _find_parts(self, lane: Lane) -> None:
        evidence = self.evidence
        lane.is_on_the_network = evidence.uses_the_network
        further, side_of = [*self._known(lane), *self._groups, *self._whole_rail(lane)], {}
        if evidence.uses_the_network:
            further += hidden.slow_neighbours(evidence, "switch", lane.samples)
        else:
            alike = [sample for other in self.lanes if other.metric == lane.metric for sample in other.samples]
            further += hidden.slow_neighbours(evidence, "power", alike)
        if evidence.job.layout.span != "one":
            sides = hidden.Sides(evidence, lane)
            lane.sides, lane.borders, side_of = list(sides.members.values()), sides.borders(), sides.across_a_level()
            further += [*sides.uplinks(), *hidden.slow_neighbours(evidence, "uplink", lane.samples)]
        if evidence.job.layout.span in ("group", "all"):
            further += [link_part(sample.nodes) for sample in lane.bad if len(sample.nodes) == 2]
        lane.touched_by = PartMap(self._declared, further, side_of).touched_by
        for sample in lane.samples:
            sample.parts = _parts_that_it_speaks_of(sample, lane)

    def _whole_rail(self, lane: Lane) -> Iterator[Part]:
        """Where other rails are good, what all nodes share on this one is its switch, and not the set-up."""
        nodes = frozenset(self.evidence.nodes)
        if lane.device is not None and self.evidence.uses_the_network and len(nodes) >= FEWEST_ALIKE:
            is_bad_everywhere = 2 * len(lane.bad) > len(lane.samples)
            if is_bad_everywhere and any(r.can_clear and r.observation.device != lane.device for r in self.readings):
                yield Part("switch", f"rail {lane.device}", nodes)

    def _rate(self, metric: str) -> Noise:
        lanes = [lane for lane in self.lanes if lane.metric == metric]
        noise = Noise(self.evidence, lanes)
        for lane in lanes:
            noise.rate(lane)
        return noise

    def _explain(self, lane: Lane) -> list[Suspect]:
        known = self._known(lane)
        suspects = explain(lane, LanePriors(self.evidence, self.readings, lane, known).of, self.evidence.spell_seconds)
        for suspect in suspects:
            suspect.earlier = known.get(suspect.part) if suspect.is_fault else None
        return suspects


def _mark_those_on_every_rail(suspects: Sequence[Suspect], rails: int) -> None:
    keys = [(suspect.part, suspect.lane.symptom, suspect.lane.metric) for suspect in suspects]
    lanes = Counter(keys)
    for suspect, key in zip(suspects, keys, strict=True):
        suspect.is_on_every_rail = lanes[key] == rails


def _parts_that_it_speaks_of(sample: Sample, lane: Lane) -> Sequence[Part]:
    parts = lane.touched_by(sample.nodes)
    if sample.is_bad:
        faulty = endings.hardware_fault(sample.observation)
        return [part for part in parts if part.kind == "node" and part.name == faulty.node] if faulty else parts
    if not sample.reading.vouches_for_nodes:
        # The pairs of a split group are held only to each other, so they cannot vouch for the slow level either.
        return [] if sample.observation.trial.split else [part for part in parts if part.kind != "node"]
    # Which links a group uses depends on its collective, so a good group vouches for none.
    return parts if len(sample.nodes) <= 2 else [part for part in parts if part.kind != "link"]
