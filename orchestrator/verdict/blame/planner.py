"""Which pairs to run next: the cheapest that separate rival explanations."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from orchestrator.evidence.observations import GroupId
from orchestrator.model.events import Trial
from orchestrator.util.hosts import ordered
from orchestrator.verdict.blame import chance, rounds
from orchestrator.verdict.blame.explanation import ENOUGH_BAD, Explanation, Pair, Uplink
from orchestrator.verdict.blame.partners import Candidates, Matchmaker
from orchestrator.verdict.blame.rounds import Partners
from orchestrator.verdict.job import MOST_VOIDS, JobEvidence
from orchestrator.verdict.limits.readings import Reading, graded, needs_full_length, passed_shortened

_FIRST_ROUNDS = 2
# A part stays under test until its slow readings are this unlikely to be hiccups. There are more links than nodes.
_NODE_RISK, _LINK_RISK = 1e-5, 1e-7


def next_pairs(evidence: JobEvidence, rails: Sequence[Explanation], usable: set[str], faster: Partners) -> list[Trial]:
    """The planned rounds come first. Then each round retests nodes, uplinks and links, in that order.

    Only a hard failure is followed up before the planned rounds are done.
    """
    planner = _Planner(evidence, rails, usable)
    if evidence.awaits_peers(evidence.busy):
        return []
    if not evidence.observations and (again := [pair for pair in evidence.asked_for if usable.issuperset(pair)]):
        return [evidence.first_trial(pair) for pair in again]
    if not evidence.observations:
        # Only two rounds at first, so that a node which hangs is found before it costs every partner a timeout.
        return planner.survey(_FIRST_ROUNDS)
    planner.retest_suspects()
    follows_a_fault = planner.trials and any(
        r.is_hard_failure for rail in rails for node in rail.suspects for r in rail.readings(node)
    )
    if not follows_a_fault and planner.is_early and (survey := planner.survey(None)):
        return survey
    for step in (planner.seek_hidden_uplinks, planner.probe_uplinks, planner.retest_links):
        for rail in rails if evidence.job.retests else ():
            step(rail)
    planner.top_up(faster)
    return planner.trials


class _Planner(Matchmaker):
    """Fills one round."""

    def __init__(self, evidence: JobEvidence, rails: Sequence[Explanation], usable: set[str]) -> None:
        super().__init__(evidence, usable)
        self.evidence = evidence
        self.rails = rails
        self.trials: list[Trial] = []
        self.standing = usable.difference(*(rail.convicted for rail in rails))
        self._standing_in = Counter(self.class_of[node][0] for node in self.standing)
        cleared = {
            rail: [n for n in rail.side if n in self.standing] for rail in rails if rail.suspects or rail.against
        }
        self.cleared = {rail: self.among(nodes) for rail, nodes in cleared.items()}
        self.free_cleared = {rail: self.free_among(nodes) for rail, nodes in cleared.items()}

    def _wanted(self, node: str) -> int:
        """How many partners a node should meet."""
        wanted = self.evidence.job.rounds
        return len(self.standing) - 1 if wanted == "all" else min(wanted, self._standing_in[self.class_of[node][0]] - 1)

    @property
    def is_early(self) -> bool:
        """Whether so many planned pairs are untried that retests would be judged against too few peers."""
        if self.evidence.job.rounds == "all":
            return any(len(self.tried[node] & self.standing) < self._wanted(node) for node in self.standing)
        return 4 * sum(len(self.tried[node]) < self._wanted(node) for node in self.standing) > len(self.standing)

    def survey(self, most_rounds: int | None) -> list[Trial]:
        """The planned rounds, in which every node meets new partners."""
        evidence, wanted = self.evidence, self.evidence.job.rounds
        classes = [
            ordered(self.standing.intersection(c)) for c in ([self.everyone] if wanted == "all" else self.classes)
        ]
        schedules = [
            rounds.every_pair(members, self.tried)
            if wanted == "all" or wanted >= len(members) - 1
            else rounds.survey(members, self.tried, wanted, evidence.site.topology, evidence.next_round)
            for members in classes
        ]
        together = itertools.islice(itertools.zip_longest(*schedules, fillvalue=()), most_rounds)
        return [evidence.first_trial(pair) for of_each_class in together for pairs in of_each_class for pair in pairs]

    def _retest(self, rail: Explanation, pair: Pair, so_far: list[Reading], suspect: str | None = None) -> None:
        """A retest that can only help by being good is not shortened, since it could then clear nothing."""
        group = GroupId(self.take(pair), rail.device)
        alternates = self.evidence.on_cpu and not so_far[-1].is_hard_failure
        reference = self._reference(rail, group.nodes) if alternates else None
        in_full = needs_full_length(so_far) or (suspect is None and group.nodes not in rail.links)
        self.trials += self.evidence.retest(group, reference, suspect, in_full=in_full)

    def _try_new(self, rail: Explanation, node: str, partners: Iterable[str], so_far: list[Reading]) -> None:
        untried = (other for other in partners if other in self.free and other not in self.tried[node])
        if node in self.free and (partner := next(untried, None)):
            self._retest(rail, (node, partner), so_far)

    def _reference(self, rail: Explanation, pair: Pair) -> GroupId | None:
        """A pair that was always good, has the same setting, and shares a machine and so its load."""
        setting = self.evidence.site.setting(self.evidence.job, pair, rail.device)
        for other, readings in rail.pairs.items():
            sound = other != pair and self.standing.issuperset(other) and all(r.grade == "good" for r in readings)
            alike = readings[0].observation.setting == setting
            if sound and alike and self.evidence.machines(other) & self.evidence.machines(pair):
                return GroupId(other, rail.device)
        return None

    def _is_due(self, rail: Explanation, node: str) -> bool:
        """A suspect gets the job's retests, and more under congestion or where only a shortened one was good."""
        job, readings = self.evidence.job, rail.telling(node)
        had, in_a_row = rail.background.retests.get(node, 0), chance.in_a_row(rail.background.hiccups, _NODE_RISK)
        if node in rail.convicted:
            if any(reading.is_hard_failure for reading in readings):
                return False
            against = rail.readings_against(node)
            if len(against) == 2 and min(map(len, against.values())) == 1 and had < job.retests:
                return True  # One bad link and one hiccup would look the same.
            if rail.has_hidden_uplinks and had < job.retests:
                # Only partners from the sides next to it tell it from an uplink.
                near = {rail.side[other] for other in self.evidence.neighbours(node, rail.side.keys())}
                if sum(len(bad) for other, bad in against.items() if rail.side[other] in near) < ENOUGH_BAD:
                    return True
            return rail.background.is_congested and max(had, sum(map(len, against.values()))) < in_a_row
        return node in self.standing and had < job.retests + passed_shortened(readings[-1:])

    def retest_suspects(self) -> None:
        """Gives each suspect that is due a trusted partner or, where there is none, any other."""
        due = [(rail, node) for rail in self.rails for node in ordered(rail.suspects) if self._is_due(rail, node)]
        due.sort(key=lambda one: one[0].background.retests.get(one[1], 0))
        left = [(rail, node) for rail, node in due if node in self.free and not self._pair_with_trusted(rail, node)]
        for rail, node in left:
            if node in self.free and node in self.standing and (partner := self._any_partner(rail, node)):
                self._retest(rail, (node, partner), rail.readings(node), node)

    def _pair_with_trusted(self, rail: Explanation, node: str) -> bool:
        """Takes the partner that the suspect has met least. False if there is none, now or by waiting a round."""
        site, readings = self.evidence.site, rail.readings(node)

        def trusted(partner: str) -> bool:
            telling = site.setting(self.evidence.job, (node, partner), rail.device) not in rail.background.slowed
            return telling and rail.is_trusted_partner(partner, node)

        # A crash needs no peers, so other hardware will do.
        find = self.find if readings[-1].is_hard_failure else self.find_alike
        new = bool(find(node, self.cleared[rail], trusted))
        if not new and not (
            len(rail.readings_against(node)) >= 2 and find(node, self.cleared[rail], trusted, new=False)
        ):
            return False
        met = {partner: len(own) for partner, own in rail.partners[node].items() if not new and trusted(partner)}
        fewest = min((count for partner, count in met.items() if partner in self.cleared[rail]), default=0)
        if partner := find(node, self.free_cleared[rail], lambda p: trusted(p) and met.get(p, 0) <= fewest, new=new):
            self._retest(rail, (node, partner), readings, node)
        return True

    def _any_partner(self, rail: Explanation, node: str) -> str | None:
        """Any new partner may still clear the node, and an old one may clear a hiccup.

        A node that was bad across racks first meets its own rack, which tells it from the uplink.
        """
        cleared, rack = self.free_cleared[rail], self.evidence.site.topology.rack
        outside = any(rack(partner) != rack(node) and partner in rail.cleared for partner in rail.partners[node])

        def can_run(partner: str) -> bool:
            on_this_rail = rail.device is None or bool(self.evidence.nodes[partner].device(rail.device))
            return on_this_rail and partner in self.standing

        def is_mate(partner: str) -> bool:
            return rack(partner) == rack(node) and can_run(partner)

        mates = self.among(filter(self.free.__contains__, self.near(node)))
        return (
            (self.find(node, mates, is_mate) if outside else None)
            or (self.find(node, mates, is_mate, new=False) if rail.background.slowed else None)
            or (self.find(node, cleared, lambda partner: rack(partner) in rail.sound) if rail.sound else None)
            or self.find(node, cleared)
            or self.find(node, self.free, can_run)
            or (None if rail.background.retests.get(node, 0) >= 2 else self.find(node, self.free, can_run, new=False))
        )

    def seek_hidden_uplinks(self, rail: Explanation) -> None:
        """Two that are good together share a fault outside themselves, and neighbours by name are the likeliest to be.

        So suspects meet each other and the sides next to them, as do sides that are bad with others.
        """
        suspects = [n for n in ordered(rail.suspects) if n in self.class_of]
        rack = self.evidence.site.topology.rack
        for one, other in self._next_to_each_other(suspects if rail.cleared else ()):
            if rack(one) == rack(other):
                self._try_new(rail, one, [other], rail.readings(one))
        for node in suspects if rail.has_hidden_uplinks else ():
            near, met = set(self.near(node)), {rail.side.get(partner) for partner in self.tried[node]}
            for neighbour in self.evidence.neighbours(node, self.cleared[rail]):
                if neighbour in near and rail.side[neighbour] not in met:
                    self._try_new(rail, node, [neighbour, *rail.sides[rail.side[neighbour]]], rail.readings(node))
        troubled = {rail.side[node]: rail.pairs[pair] for pair in rail.between_sides for node in pair}
        for one, other in self._next_to_each_other(filter(self.standing.__contains__, rail.side) if troubled else ()):
            if rail.side[one] != rail.side[other] and (
                so_far := troubled.get(rail.side[one]) or troubled.get(rail.side[other])
            ):
                self._try_new(rail, one, [other], so_far)
        # A link is blamed only once other nodes of its two sides have been good together.
        for pair in (pair for pair in rail.between_sides if rail.links.get(pair) == "convicted"):
            ours, theirs = ((n for n in rail.sides[rail.side[end]] if n != end and n in self.free) for end in pair)
            if not rail.main_sides.issuperset(map(rail.side.get, pair)) and (mate := next(ours, None)):
                self._try_new(rail, mate, theirs, rail.pairs[pair])

    def _next_to_each_other(self, nodes: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Each node, with the one before it of its own kind."""
        last: dict[str, str] = {}
        for node in nodes:
            if before := last.get(self.class_of[node][0]):
                yield before, node
            last[self.class_of[node][0]] = node

    def probe_uplinks(self, rail: Explanation) -> None:
        """Sends one more pair across each uplink in doubt, from the rack and the node that have crossed it least."""
        if not rail.against:
            return
        free, rack = self.free_cleared[rail], self.evidence.site.topology.rack
        in_a_row = chance.in_a_row(rail.background.hiccups, _LINK_RISK) if rail.background.is_congested else 0
        behind = {node: uplink for uplink in rail.against for node in rail.members(uplink)}
        sound = self.free_among(n for n in free if n not in behind and (not rail.sound or rack(n) in rail.sound))

        def beyond(node: str, among: Candidates, uplinks: set[Uplink]) -> str | None:
            found = (self.find(node, among, lambda p: behind.get(p) not in uplinks, new=new) for new in (True, False))
            return next(filter(None, found), None)

        for uplink, pairs in rail.against.items():
            # Probes that settle nothing, such as void ones, must end too.
            retests, inside = self.evidence.job.retests, rail.members(uplink)
            spent = sum(r.is_retest for node in inside for r in rail.readings(node))
            is_settled = uplink in rail.bad_uplinks or rail.retests_across(uplink) >= retests
            may_be_chance = len(rail.readings_of(pairs)) < in_a_row
            if (is_settled and not may_be_chance) or spent >= MOST_VOIDS * (retests + len(inside) + in_a_row):
                continue
            seen = Counter(place for pair in rail.only_against(uplink) for n in pair for place in (n, rack(n)))
            # Where no uplink is known to be sound, one that this one has not met tells the most.
            met = {other for pair in pairs for other in rail.crossing[pair]}
            members = filter(free.__contains__, inside)
            for node in sorted(members, key=lambda one: (seen[rack(one)], seen[one])):
                if partner := beyond(node, sound, set()) or beyond(node, free, met) or beyond(node, free, {uplink}):
                    self._retest(rail, (node, partner), rail.pairs[pairs[0]])
                    break

    def retest_links(self, rail: Explanation) -> None:
        """A slow link runs again until it is good as often as slow, or hiccups no longer explain it."""
        in_a_row = chance.in_a_row(rail.background.hiccups, _LINK_RISK)
        for pair, outcome in rail.links.items():
            readings = rail.pairs[pair]
            may_be_hiccups = outcome == "convicted" and len(graded(readings, "slow")) == len(readings) < in_a_row
            is_due = outcome in ("needs_retest", "wavering") or may_be_hiccups
            if is_due and all(node in self.free and node in self.standing for node in pair):
                self._retest(rail, pair, readings)

    def top_up(self, fast: Partners) -> None:
        """Finds more partners for nodes that sat out, lost theirs, lack peers, or have met only slow ones."""
        rack = self.evidence.site.topology.rack
        wanting, inside_its_rack = set(fast), set()
        for rail in self.rails:
            for node in rail.cleared:
                readings = [reading for own in rail.partners[node].values() for reading in own]
                if all(r.grade != "good" for r in readings):
                    wanting.update(node for r in readings for f in r.unapplied if f.kind == "few_peers")
                if rail.background.slowed and all(r.observation.setting.distance > 0 for r in readings):
                    inside_its_rack.add(node)
            # One good pair may have been luck: before a link takes the blame, each end shows a second.
            blamed = (pair for pair, outcome in rail.links.items() if outcome in ("convicted", "wavering", "unsure"))
            wanting.update(node for pair in blamed for node in pair if rail.good_pairs(node) < 2)
        sound = self.standing.difference(*(rail.suspects for rail in self.rails))
        willing = self.free_among(node for node in self.everyone if node in sound)
        lacking = self.free_among(
            node
            for node in willing
            if self.attempts[node] < self._wanted(node) + MOST_VOIDS
            and len(self.hung_with[node]) < ENOUGH_BAD
            and (len(self.completed[node]) < self._wanted(node) or node in wanting or node in inside_its_rack)
        )
        for node in list(lacking):
            if node not in self.free:
                continue
            if node in inside_its_rack:
                partner = self.find(node, self.among(n for n in self.near(node) if n in willing and rack(n)))
            else:
                find, fits = (self.find, fast[node].__contains__) if node in fast else (self.find_alike, bool)
                partner = find(node, lacking, fits) or find(node, willing, fits)
            if partner:
                self.trials.append(self.evidence.first_trial(self.take((node, partner))))
