"""The trials that one job is about to ask for: on which nodes a part is tried, and how."""

from collections import Counter
from collections.abc import Sequence, Set
from functools import cached_property, partial

from orchestrator.evidence.observations import GroupId
from orchestrator.model.events import Trial
from orchestrator.util.hosts import ordered
from orchestrator.verdict.blame.lanes import Lane, Sample
from orchestrator.verdict.blame.pairing import Pairing
from orchestrator.verdict.blame.parts import Nodes, Part
from orchestrator.verdict.blame.suspects import Suspect
from orchestrator.verdict.job import JobEvidence
from orchestrator.verdict.limits.readings import Reading

_MEMBERS_TO_TRY = 4


class Retests:
    """Collects trials, and knows which parts those that are running or planned will say more of."""

    def __init__(
        self,
        evidence: JobEvidence,
        suspects: Sequence[Suspect],
        readings: Sequence[Reading],
        usable: Set[str],
        cleared: Set[str],
    ) -> None:
        self.evidence = evidence
        self.suspects = suspects
        self.usable = usable
        self._readings = readings
        self._cleared = cleared
        self.trials: list[Trial] = []
        self.is_on_hold = False
        """Too few peers have reported for a bad reading to be followed up."""
        self._booked = [GroupId(trial.nodes, trial.device) for trial in evidence.pending]
        self._covered: dict[Lane, tuple[int, set[Part]]] = {}

    @cached_property
    def pairing(self) -> Pairing:
        return Pairing(self.evidence, self.usable, self._cleared)

    @property
    def are_open(self) -> bool:
        return self.evidence.may_retest and not self.is_on_hold

    def add(self, trials: Sequence[Trial]) -> None:
        self.trials += trials
        # The turns of a CPU retest count as one trial, and its reference as none.
        own = {trial.series or id(trial): trial for trial in trials if trial.purpose != "reference"}.values()
        self._booked += [GroupId(trial.nodes, trial.device) for trial in own]
        if self.evidence.job.layout.span != "one":
            self.pairing.book(own)

    @cached_property
    def good_at_rest(self) -> set[Nodes]:
        """The pairs that were tried with the fleet at rest, and that are not suspected of a slow reading there."""
        tried = {reading.observation.nodes for reading in self._readings if reading.observation.trial.at_rest}
        slow = (sample for suspect in self.suspects for sample in suspect.explained)
        return tried - {sample.nodes for sample in slow if sample.observation.trial.at_rest}

    @property
    def booked_at_rest(self) -> int:
        return sum(trial.at_rest for trial in (*self.evidence.pending, *self.trials))

    def is_booked(self, group: GroupId) -> bool:
        return group in self._booked or GroupId(group.nodes, None) in self._booked

    def will_touch(self, lane: Lane, part: Part) -> bool:
        seen, covered = self._covered.get(lane, (0, set[Part]()))
        for nodes, device in self._booked[seen:]:
            if device in (None, lane.device):
                covered.update(lane.touched_by(nodes))
        self._covered[lane] = len(self._booked), covered
        return part in covered

    def run(
        self,
        lane: Lane,
        nodes: Nodes,
        *,
        suspect: str | None = None,
        in_full: bool = True,
        fresh: bool = False,
        resting: Nodes | None = None,
    ) -> None:
        """Adds one retest. Unless told who rests meanwhile, it is those whose load may be what slows the node."""
        evidence, is_slow = self.evidence, lane.symptom == "slow"
        group = GroupId(nodes, lane.device if evidence.job.layout.per_device else None)
        reference = self._reference(group) if evidence.on_cpu and is_slow and len(nodes) <= 2 else None
        resting = self._maybe_capped.get(nodes[0], ()) if resting is None else resting
        fresh = fresh or not is_slow or evidence.on_cpu
        self.add(evidence.retest(group, reference, suspect, in_full=in_full, fresh=fresh, resting=resting))

    @cached_property
    def _maybe_capped(self) -> dict[str, Nodes]:
        """By node, those that share its power, where that is a suspect or a rival."""
        parts = {part for suspect in self.suspects for part in (suspect.part, *suspect.rivals) if part.kind == "power"}
        smallest_first = sorted(parts, key=lambda part: (len(part.nodes), part.name))
        return {node: ordered(part.nodes) for part in smallest_first for node in part.nodes}

    def _reference(self, group: GroupId) -> GroupId | None:
        """On CPUs, a like group that was never bad, and that shares a machine and so its load."""
        evidence = self.evidence
        setting = evidence.site.setting(evidence.job, group.nodes, group.device)
        unfit = {group, *(reading.observation.group for reading in self._readings if reading.is_bad)}
        # Another rank of a suspect's node will do for one rank, but a suspect would spoil a pair.
        suspected = {suspect.part.name for suspect in self.suspects if len(group.nodes) > 1}
        fit = self.usable - evidence.slow_side - suspected
        for other in (reading.observation for reading in self._readings if reading.grade == "good"):
            is_alike = other.setting == setting and evidence.machines(other.nodes) & evidence.machines(group.nodes)
            if is_alike and other.group not in unfit and fit >= set(other.nodes):
                return other.group
        return None

    def nodes_for(self, lane: Lane, part: Part, avoided: Set[Part], apart_from: Part | None = None) -> Nodes | None:
        """The nodes of a trial that touches this part, and as few of the avoided ones as can be."""
        samples = lane.of_part[part]
        members = ordered(part.nodes or {node for sample in samples for node in sample.nodes})
        if part.kind == "link":
            return members if self.pairing.can_run(members) else None
        usable = [node for node in members if node in self.usable]
        tries = _tries_of_each_node(samples)
        if self.evidence.job.layout.span == "one":
            return (min(usable, key=tries.__getitem__),) if usable else None
        usable.sort(key=lambda node: (self._doubts(lane, node), tries[node]))
        cost = partial(self._cost_of_pair, lane, part, avoided, apart_from)
        # A node that is slow at times takes many trials, in which flows that left its rack could collide.
        is_mostly_good = part.kind == "node" and 2 * sum(sample.is_bad for sample in samples) < len(samples)
        return self.pairing.best(usable[:_MEMBERS_TO_TRY], cost, nearby=is_mostly_good and apart_from is None)

    def _doubts(self, lane: Lane, node: str) -> tuple[bool, int]:
        """Whether the node has never been good, and how many of the uplinks above it have not."""
        return node not in lane.sound, len(lane.unproven_uplinks.intersection(self.evidence.site.topology.above(node)))

    def _cost_of_pair(
        self, lane: Lane, part: Part, avoided: Set[Part], apart_from: Part | None, node: str, partner: str
    ) -> tuple[int, ...] | None:
        """What would keep this pair's reading from speaking of the part, the gravest first. None if it cannot."""
        evidence, pair = self.evidence, ordered((node, partner))
        touched = lane.touched_by(pair)
        if part not in touched or (lane.device is not None and not evidence.nodes[partner].device(lane.device)):
            return None
        lacks_peers = lane.symptom == "slow" and evidence.site.kind(node) != evidence.site.kind(partner)
        hides_a_nic = part.kind == "node" and evidence.could_hide_a_slow_nic(pair, lane.device)
        others = sum(other in avoided for other in touched if other != part)
        return apart_from in touched, lacks_peers, hides_a_nic, others, *self._doubts(lane, partner)


def _tries_of_each_node(samples: Sequence[Sample]) -> Counter[str]:
    return Counter(node for sample in samples if sample.reading.is_retest or sample.is_bad for node in sample.nodes)
