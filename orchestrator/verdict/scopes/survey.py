"""The planned pairs of a job, and further partners for nodes that have had too few."""

import itertools
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Mapping, Set

from orchestrator.util.hosts import ordered
from orchestrator.verdict.blame.explanation import Explanation
from orchestrator.verdict.blame.retests import Retests
from orchestrator.verdict.blame.suspects import ENOUGH, Suspect
from orchestrator.verdict.job import MOST_VOIDS, JobEvidence
from orchestrator.verdict.scopes import rounds

# Only two rounds are planned at first, so that a node which hangs is found before it costs every partner a timeout.
_FIRST_ROUNDS = 2
_MOST_HANGS = 3


def _broken_by(suspect: Suspect) -> set[str]:
    """The nodes whose pairs this suspect crashes, hangs or spoils. They get no more partners."""
    if suspect.lane.symptom == "slow":
        return set()
    if suspect.part.kind == "node" and suspect.is_mostly_bad and suspect.log_odds >= ENOUGH:
        return {suspect.part.name}
    if suspect.part.is_shared and suspect.is_blamed:
        return {node for sample in suspect.explained for node in sample.nodes} - suspect.lane.sound
    return set()


class Survey:
    """Gives each node its number of partners."""

    def __init__(
        self, explanation: Explanation, retests: Retests, usable: Set[str], pairs: JobEvidence | None = None
    ) -> None:
        """`pairs` is the evidence of the pairs alone, where the job has larger trials too."""
        self._evidence = evidence = pairs or explanation.evidence
        self._readings = [reading for reading in explanation.readings if len(reading.observation.nodes) == 2]
        self._retests = retests
        nodes = [suspect for suspect in explanation.suspects if suspect.part.kind == "node" and suspect.is_mostly_bad]
        self._suspects = {suspect.part.name for suspect in nodes if suspect.is_fault}
        self._standing = set(usable).difference(*map(_broken_by, explanation.suspects))
        self._classes = self._sort_by_hardware()
        self._class_of = {node: members for members in self._classes for node in members}
        self._tried: dict[str, set[str]] = defaultdict(set)
        self._completed: dict[str, set[str]] = defaultdict(set)
        self._hung_with: dict[str, set[str]] = defaultdict(set)
        self._attempts = Counter[str]()
        self._count_partners()
        for trial in evidence.pending:
            for node in trial.nodes:
                self._tried[node].update(set(trial.nodes) - {node})

    def _count_partners(self) -> None:
        voids = Counter[tuple[str, ...]]()
        for observation in {observation.trial.id: observation for observation in self._evidence.observations}.values():
            pair = observation.nodes
            voids[pair] += observation.status == "void"
            for node, partner in (pair, pair[::-1]):
                self._attempts[node] += observation.trial.purpose == "first"
                if observation.status != "void" or voids[pair] >= MOST_VOIDS:
                    self._tried[node].add(partner)
                if observation.status == "ok":
                    self._completed[node].add(partner)
                    self._hung_with[node].clear()
                elif observation.status == "hang":
                    self._hung_with[node].add(partner)

    def _sort_by_hardware(self) -> list[list[str]]:
        """Nodes meet their own kind, so that pairs have peers. A node unlike any other joins the largest class."""
        if self._evidence.job.rounds == "all":
            return [list(ordered(self._standing))]
        kinds = defaultdict(list)
        for node in ordered(self._standing):
            kinds[self._evidence.site.kind(node)].append(node)
        largest, *rest = sorted(kinds.values(), key=len, reverse=True) or [[]]
        largest += [members[0] for members in rest if len(members) == 1]
        return [list(ordered(largest)), *(members for members in rest if len(members) > 1)]

    def _wanted(self, node: str) -> int:
        """How many partners a node should meet."""
        wanted, others = self._evidence.job.rounds, len(self._class_of[node]) - 1
        return others if wanted == "all" else min(wanted, others)

    def plan_rounds(self) -> bool:
        """True if so many planned pairs are untried that retests would be judged against too few peers."""
        evidence = self._evidence
        if evidence.is_over or self._retests.is_on_hold:
            return False
        again = [pair for pair in evidence.asked_for if self._standing.issuperset(pair)]
        if not evidence.observations:
            pairs = again or self._rounds(_FIRST_ROUNDS)
        elif evidence.job.rounds == "all":
            is_early = any(len(self._tried[node] & self._standing) < self._wanted(node) for node in self._standing)
            pairs = self._rounds(None) if is_early else []
        else:
            is_early = 4 * sum(len(self._tried[n]) < self._wanted(n) for n in self._standing) > len(self._standing)
            pairs = self._rounds(None) if is_early else []
        self._retests.add([evidence.first_trial(pair) for pair in pairs])
        return bool(pairs)

    def _rounds(self, most: int | None) -> list[tuple[str, ...]]:
        evidence, wanted = self._evidence, self._evidence.job.rounds
        schedules = [
            rounds.every_pair(members, self._tried)
            if wanted == "all" or wanted >= len(members) - 1
            else rounds.survey(members, self._tried, wanted, evidence.site.topology, evidence.next_round)
            for members in self._classes
        ]
        together = itertools.islice(itertools.zip_longest(*schedules, fillvalue=()), most)
        return [pair for of_each_class in together for pairs in of_each_class for pair in pairs]

    def top_up(self, faster: Mapping[str, Set[str]]) -> None:
        """Finds more partners for nodes that sat out, lost theirs, lack peers, or have met only slow ones."""
        evidence, pairing = self._evidence, self._retests.pairing
        if evidence.is_over or self._retests.is_on_hold:
            return
        only_across_racks, wanting = self._only_across_racks(), self._without_peers().union(faster)
        free = filter(self._can_take_a_partner, ordered(self._standing - self._suspects))
        wanting |= only_across_racks
        lacking = OrderedDict.fromkeys(
            node for node in free if len(self._completed[node]) < self._wanted(node) or node in wanting
        )
        rack = evidence.site.topology.rack

        def cost(node: str, partner: str) -> tuple[int, ...] | None:
            is_willing = (
                partner in self._standing and partner not in self._suspects and partner not in self._tried[node]
            )
            if node in only_across_racks:
                fits = rack(node) is not None and rack(partner) == rack(node)
            else:
                fits = (
                    partner in faster[node] if node in faster else self._class_of.get(partner) is self._class_of[node]
                )
            return (partner not in lacking,) if is_willing and fits else None

        while lacking:
            node, _ = lacking.popitem(last=False)
            if pair := pairing.best([node], cost, preferred=lacking):
                self._retests.add([evidence.first_trial(pair)])
                lacking.pop(pair[1 - pair.index(node)], None)

    def _can_take_a_partner(self, node: str) -> bool:
        has_attempts_left = self._attempts[node] < self._wanted(node) + MOST_VOIDS
        return has_attempts_left and not self._retests.pairing.load[node] and len(self._hung_with[node]) < _MOST_HANGS

    def _only_across_racks(self) -> set[str]:
        """Behind a slow level of the network, only a pair inside its rack shows that a node's NIC is fast."""
        if not self._evidence.slowed:
            return set()
        inside = (reading.observation for reading in self._readings if reading.observation.setting.distance <= 0)
        return self._standing.difference(node for observation in inside for node in observation.nodes)

    def _without_peers(self) -> set[str]:
        lonely = [r for r in self._readings if r.unapplied and any(f.kind == "few_peers" for f in r.unapplied)]
        good = (reading for reading in self._readings if reading.grade == "good") if lonely else ()
        judged = {(node, reading.observation.device) for reading in good for node in reading.observation.nodes}
        return {node for r in lonely for node in r.observation.nodes if (node, r.observation.device) not in judged}
