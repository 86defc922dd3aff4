"""The smallest set of parts that accounts for the bad pairs of one rail, and contradicts no good one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import partial
from typing import NamedTuple

from orchestrator.evidence.site import Setting
from orchestrator.model.fleet import FEWEST_ALIKE
from orchestrator.util.hosts import ordered
from orchestrator.verdict.blame import chance
from orchestrator.verdict.job import JobEvidence
from orchestrator.verdict.limits.limit import Limit
from orchestrator.verdict.limits.readings import Outcome, Reading, graded, in_order, settle

Pair = tuple[str, ...]

ENOUGH_BAD = 3
"""Two bad readings would convict a healthy node for two hiccups, or for two bad links."""
_LINK_RETESTS = 2
# The chance that we accept, over the whole fleet, of scattered bad pairs convicting a part.
_BY_CHANCE = 0.01
_BEYOND_DOUBT = 1e-7


class Uplink(NamedTuple):
    """The way out of a switch or, without a switch's name, out of nodes that were found to be good together."""

    switch: str | None
    first_member: str = ""


class Background(NamedTuple):
    """What the rails of one job have in common."""

    retests: Mapping[str, int]
    """How many each suspect has had."""
    slowed: Mapping[Setting, Sequence[Limit]]
    """The limits inside racks, for each setting whose pairs are held to less."""
    hiccups: float
    """The share of readings that were slow, of pairs that were also good, at the distance where it is highest."""
    is_congested: bool

    def could_hide_a_slow_nic(self, reading: Reading) -> bool:
        """Whether it is good only by the standard of a slow level of the network."""
        if not self.slowed:
            return False
        limits, metrics = self.slowed.get(reading.observation.setting, ()), reading.observation.metrics
        return not reading.is_bad and any(x.metric in metrics and not x.holds(metrics[x.metric]) for x in limits)


class Explanation:
    """A pair touches two nodes, the uplinks between them, and its own link. A good pair vouches for them all.

    A bad pair is held against the nodes that nothing vouches for, else against such uplinks, else against its link.
    A part with mostly bad links then takes their place, as does a switch that of all its nodes.
    """

    def __init__(
        self, evidence: JobEvidence, device: int | None, pairs: Mapping[Pair, list[Reading]], background: Background
    ) -> None:
        self.evidence = evidence
        self.device = device
        self.pairs = pairs
        self.background = background
        self.partners: dict[str, dict[str, list[Reading]]] = defaultdict(dict)
        for (one, other), readings in pairs.items():
            self.partners[one][other] = self.partners[other][one] = readings
        good = {pair for pair, readings in pairs.items() if any(reading.can_clear for reading in readings)}
        self.sound = self._vouched(lambda reading: True)
        """Switches whose uplink has carried a good pair."""
        self._at_full_speed = self.sound
        if background.slowed:
            self._at_full_speed = self._vouched(lambda reading: not background.could_hide_a_slow_nic(reading))
        self._at_level = {
            level: self._vouched(partial(_meets_at, level)) for level in {s.distance for s in background.slowed}
        }
        any_slow = any(reading.grade == "slow" for readings in pairs.values() for reading in readings)
        self._proven = self._at_full_speed & self._vouched(lambda reading: reading.grade == "good" or not any_slow)
        self.cleared = {node for node in self.partners if self._is_cleared(node)}
        self.suspects = [n for n in self.partners if n not in self.cleared and any(r.is_bad for r in self.readings(n))]
        tried = [pair for pair in pairs if self.cleared.issuperset(pair)]
        bad = [pair for pair in tried if any(reading.is_bad for reading in pairs[pair])]

        self.crossing = {pair: uplinks for pair in bad if (uplinks := self._unproven_uplinks(pair))}
        """The bad pairs of cleared nodes that cross uplinks which no good pair does, with those uplinks."""
        # Pairs of mixed hardware are held to their own median, which may be a slow uplink's.
        kind = {node: evidence.site.kind(node) for node in self.partners}
        self.side = _sides(self.cleared, (p for p in good.intersection(tried) if kind[p[0]] == kind[p[1]]))
        """For each cleared node, the first of those that good pairs join it to."""
        self.sides: dict[str, list[str]] = defaultdict(list)
        for node, side in self.side.items():
            self.sides[side].append(node)
        alike = Counter(kind.values())
        main = {side for side, nodes in self.sides.items() if 2 * len(nodes) > alike[kind[side]]}
        self.main_sides = main if len(main) == len({kind[side] for side in self.sides}) else set()
        """Those that hold most nodes of their hardware. There are none where a whole level of the network is slow."""
        self.between_sides = [p for p in bad if p not in self.crossing and self.side[p[0]] != self.side[p[1]]]
        self.has_hidden_uplinks = self._hold_against_sides()

        most = min(_LINK_RETESTS, evidence.job.retests)
        self.links: dict[Pair, Outcome] = {p: settle(evidence, pairs[p], most) for p in bad if p not in self.crossing}
        self._hold_against_mostly_bad([pair for pair in tried if pair not in self.crossing])
        self.against: dict[Uplink, list[Pair]] = defaultdict(list)
        for pair, uplinks in self.crossing.items():
            for uplink in uplinks:
                self.against[uplink].append(pair)
        self.bad_uplinks = {uplink for uplink in self.against if self._is_bad_uplink(uplink)}
        self.bad_switches = self._switches_of_suspects()
        self.behind_bad_switch = {node for nodes in self.bad_switches.values() for node in nodes}
        self.convicted |= {n for n in self.suspects if n not in self.behind_bad_switch and self._fault_follows(n)}

    def readings(self, node: str) -> list[Reading]:
        return in_order(reading for readings in self.partners.get(node, {}).values() for reading in readings)

    def readings_of(self, pairs: Iterable[Pair]) -> list[Reading]:
        return in_order(reading for pair in pairs for reading in self.pairs[pair])

    def members(self, uplink: Uplink) -> list[str]:
        if uplink.switch is None:
            return self.sides[uplink.first_member]
        return [node for node in self.evidence.site.topology.members[uplink.switch] if node in self.evidence.nodes]

    def _switches_left(self, pair: Pair) -> list[str]:
        return [switch for switch in self.evidence.site.uplinks(pair) if switch not in self.evidence.site.blameless]

    def _vouched(self, counts: Callable[[Reading], bool]) -> set[str]:
        pairs = self.pairs.items() if self.evidence.site.topology else ()
        return {
            s for pair, own in pairs if any(r.can_clear and counts(r) for r in own) for s in self._switches_left(pair)
        }

    def _unproven_uplinks(self, pair: Pair) -> list[Uplink]:
        """A pair that is good by a slow level's standard vouches only for those that are held to it too."""
        setting = self.pairs[pair][0].observation.setting
        at_its_level = self._at_level.get(setting.distance, ()) if setting in self.background.slowed else ()
        unproven = (s for s in self._switches_left(pair) if s not in self._at_full_speed and s not in at_its_level)
        return self._highest(pair, set(unproven))

    def _highest(self, pair: Pair, switches: Set[str]) -> list[Uplink]:
        """At each end the highest of these switches' uplinks, since it explains what those below it would."""
        ends = ([switch for switch in self.evidence.site.topology.above(node) if switch in switches] for node in pair)
        return [Uplink(own[-1]) for own in ends if own]

    def telling(self, node: str) -> list[Reading]:
        """A node's readings, less the good ones in which a slow level of the network could hide a slow NIC."""
        return [r for r in self.readings(node) if r.grade != "void" and not self.background.could_hide_a_slow_nic(r)]

    def _is_cleared(self, node: str) -> bool:
        """A good pair clears a node. One that the rules could not judge does so only if none was slow."""
        readings = self.readings(node)
        if self.background.slowed and any(r.observation.setting.distance == 0 for r in self.telling(node)):
            readings = self.telling(node)
        grades = {reading.grade for reading in readings if reading.can_clear}
        return "good" in grades or bool(grades and not graded(readings, "slow"))

    def _hold_against_sides(self) -> bool:
        """Nodes that are good together, and bad with several others, share an uplink that no file declares."""
        leaving = defaultdict(list)
        for pair in self.between_sides:
            for own, other in (pair, pair[::-1]):
                leaving[self.side[own]].append((own, other))
        apart = {
            side
            for side, ends in leaving.items()
            if side not in self.main_sides
            and len(ends) >= ENOUGH_BAD
            and all(len({*n}) > 1 for n in zip(*ends, strict=True))
        }
        for pair in self.between_sides:
            sides = [self.side[node] for node in pair if self.side[node] not in self.main_sides]
            if apart.intersection(sides):
                self.crossing[pair] = [Uplink(None, side) for side in sides]
        return bool(apart)

    def _hold_against_mostly_bad(self, tried: list[Pair]) -> None:
        """Convicts a node or an uplink whose median pair is bad, where chance would not give it so many bad links."""

        def parts(pair: Pair) -> list[str | Uplink]:
            return [*pair, *map(Uplink, self._switches_left(pair))]

        bad_links: dict[str | Uplink, list[Pair]] = defaultdict(list)
        steady = [pair for pair in self.links if not any(reading.can_clear for reading in self.pairs[pair])]
        for pair in steady:
            for part in parts(pair):
                bad_links[part].append(pair)
        pairs = Counter(part for pair in (tried if steady else ()) for part in parts(pair))
        self.convicted: set[str] = set()
        for part, links in sorted(bad_links.items(), key=lambda item: -len(item[1])):
            own = [pair for pair in links if pair in self.links]
            if len(own) < 2 or 2 * len(own) <= pairs[part]:
                continue
            usual = max(self.background.hiccups, chance.rate(len(steady) - len(own), len(tried) - pairs[part]))
            by_chance = chance.at_least(len(own), pairs[part], usual)
            confirmed = [self.links[pair] == "convicted" for pair in own]
            if not any(confirmed) or by_chance > (_BY_CHANCE / len(self.partners) if all(confirmed) else _BEYOND_DOUBT):
                continue
            if isinstance(part, str):
                if self.may_have_a_rack_to_itself(part):
                    continue
                self.convicted.add(part)
            elif set(own[0]).intersection(*own):  # One node is in them all, and is the smaller explanation.
                continue
            else:
                rivals = self._highest(own[0], set.intersection(*({*self._switches_left(pair)} for pair in own)))
                self.crossing |= dict.fromkeys(own, rivals)
            for pair in own:
                del self.links[pair]
        self.cleared -= self.convicted
        self.links = {pair: outcome for pair, outcome in self.links.items() if self.convicted.isdisjoint(pair)}

    def only_against(self, uplink: Uplink) -> list[Pair]:
        return [pair for pair in self.against[uplink] if len(self.crossing[pair]) == 1]

    def retests_across(self, uplink: Uplink) -> int:
        return sum(reading.is_retest for reading in self.readings_of(self.against[uplink]))

    def _is_bad_uplink(self, uplink: Uplink) -> bool:
        """Two or more of its nodes were bad across it, once in a retest, and in three pairs until retests run out."""
        pairs, cannot_retest = self.only_against(uplink), self.evidence.cannot_retest
        ends = {node for pair in pairs for node in pair}.intersection(self.members(uplink))
        confirmed = cannot_retest or any(reading.is_retest for reading in self.readings_of(pairs))
        out_of_retests = cannot_retest or self.retests_across(uplink) >= self.evidence.job.retests
        return len(ends) >= 2 and confirmed and (len(pairs) >= ENOUGH_BAD or out_of_retests)

    def _switches_of_suspects(self) -> dict[str, list[str]]:
        """The highest switches whose nodes, three or more, are all bad with everyone, while other nodes are good."""
        topology, suspects, found = self.evidence.site.topology, set(self.suspects), {}
        for switch in {switch for node in suspects for switch in topology.above(node)} if self.cleared else ():
            tested = [node for node in topology.members[switch] if node in self.partners]
            retests = (reading.is_retest for node in tested for reading in self.readings(node))
            all_bad = len(tested) >= FEWEST_ALIKE and suspects.issuperset(tested)
            if all_bad and (self.evidence.cannot_retest or any(retests)):
                found[switch] = tested
        return {
            switch: nodes
            for switch, nodes in sorted(found.items())
            if switch == [above for above in topology.above(nodes[0]) if above in found][-1]
        }

    def good_pairs(self, node: str) -> int:
        return sum(all(r.grade == "good" for r in readings) for readings in self.partners[node].values())

    def are_good_with_others(self, pair: Pair) -> bool:
        """Whether each end has a good reading with a third node. The pair's own cannot tell its link from its ends."""
        return all(
            any(r.can_clear for partner, own in self.partners[node].items() if partner not in pair for r in own)
            for node in pair
        )

    def is_trusted_partner(self, partner: str, suspect: str) -> bool:
        """Whether a bad pair of these two can only be the suspect's fault, or their link's."""
        return partner in self.cleared and self._proven.issuperset(self._switches_left((partner, suspect)))

    def bad_readings(self, node: str) -> dict[str, list[Reading]]:
        """By partner."""
        by_partner = self.partners[node].items()
        return {partner: bad for partner, readings in by_partner if (bad := [r for r in readings if r.is_bad])}

    def readings_against(self, suspect: str) -> dict[str, list[Reading]]:
        """Its bad readings with trusted partners, by partner."""
        return {p: bad for p, bad in self.bad_readings(suspect).items() if self.is_trusted_partner(p, suspect)}

    def may_have_a_rack_to_itself(self, suspect: str) -> bool:
        """Where every undeclared rack is slow with the others, whether the suspect is not inside one by its name."""
        if not self.has_hidden_uplinks or self.main_sides or self.evidence.site.topology:
            return False
        around = self.evidence.neighbours(suspect, self.side.keys())
        return len(around) < 2 or self.side[around[0]] != self.side[around[1]]

    def _fault_follows(self, suspect: str) -> bool:
        """Convicts a suspect that was never good, and was bad with two or more trusted partners.

        That takes three bad readings, one of them a retest. Where retests have run out two will do, if one is a
        retest or both are hard failures. Where there can be no retest, bad links must be too rare to explain them.
        """
        by_partner = self.readings_against(suspect)
        against = [reading for readings in by_partner.values() for reading in readings]
        repeated = sum(reading.is_hard_failure for reading in against) >= 2
        if len(by_partner) < 2 or self.telling(suspect)[-1].grade == "good":
            return False
        if not repeated and self.may_have_a_rack_to_itself(suspect):
            return False
        if self.evidence.cannot_retest:
            return len(self.partners) * (len(self.links) / len(self.pairs)) ** len(by_partner) < _BY_CHANCE
        # Where trusted partners are so scarce that suspects queue for them, a third reading is not worth the wait.
        job = self.evidence.job
        overdue = job.rounds != "all" and self.evidence.next_round > job.rounds + job.retests
        out_of_retests = overdue or self.background.retests.get(suspect, 0) >= job.retests
        confirmed = any(reading.is_retest for reading in against)
        return (confirmed and len(against) >= ENOUGH_BAD) or (out_of_retests and (confirmed or repeated))


def _meets_at(distance: int, reading: Reading) -> bool:
    return reading.observation.setting.distance == distance


def _sides(nodes: Iterable[str], good: Iterable[Pair]) -> dict[str, str]:
    """The connected components of the good pairs, each named by its first node. The keys are in name order."""
    joined = defaultdict(list)
    for one, other in good:
        joined[one].append(other)
        joined[other].append(one)
    side = dict.fromkeys(ordered(nodes), "")
    for first in side:
        reached = [first]
        for node in reached:  # The list grows while it is walked.
            if not side[node]:
                side[node] = first
                reached += joined[node]
    return side
