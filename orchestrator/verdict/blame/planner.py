"""Asks for the cheapest trials that tell a suspect from its rivals, and then for those that confirm it."""

from collections import Counter
from collections.abc import Iterable, Set
from functools import cache

from orchestrator.util.hosts import ordered
from orchestrator.verdict.blame import confirmation, endings
from orchestrator.verdict.blame.lanes import Lane
from orchestrator.verdict.blame.parts import Nodes, Part, node_part
from orchestrator.verdict.blame.pieces import Pieces
from orchestrator.verdict.blame.retests import Retests
from orchestrator.verdict.blame.suspects import ENOUGH, SURE, Suspect
from orchestrator.verdict.blame.thresholds import MOST_LINKS_GOOD_AT_REST, MOST_TRIALS
from orchestrator.verdict.job import MOST_VOIDS
from orchestrator.verdict.limits.readings import passed_shortened


class Planner:
    """Settles each suspect of one job: it is left open with trials to come, or is blamed or not on what there is."""

    def __init__(self, retests: Retests, is_congested: bool = False) -> None:
        self.retests = retests
        self.waiting: dict[str, float] = {}
        """By node, the time from which its slowness can be confirmed."""
        self._evidence = retests.evidence
        self._is_congested = is_congested
        self._probed: set[tuple[Part, int | None]] = set()
        self._suspected_in = cache(self._suspected)
        self._blanks_in = cache(_blanks)

    def settle(self, suspects: Iterable[Suspect]) -> None:
        """Nodes go before shared parts and links, since their trials say something of those too."""
        for suspect in sorted(suspects, key=lambda suspect: (suspect.part.kind == "link", suspect.part.is_shared)):
            if suspect.earlier:
                suspect.is_open, suspect.is_blamed = suspect.earlier.is_open, suspect.earlier.is_blamed
            elif suspect.is_fault and not self._is_put_down_to_congestion(suspect):
                needs_trials = self._evidence.may_retest and not endings.is_decisive(suspect)
                suspect.is_open = needs_trials and self._follow_up(suspect)
                is_proven = self._has_the_odds(suspect) and suspect.is_proven(self._evidence)
                suspect.is_blamed = is_proven and not suspect.is_open

    def draw_borders(self, lane: Lane) -> None:
        for pair in lane.borders if self.retests.are_open else ():
            if self.retests.pairing.can_run(pair) and not self.retests.pairing.met[pair]:
                self.retests.run(lane, pair)

    def clear_partners(self, lane: Lane) -> None:
        """A node that was only ever bad beside a suspect gets a trial without one, or at least with a sound node."""
        suspected = self._suspected_in(lane)
        never_good = {node for sample in lane.bad if len(sample.nodes) == 2 for node in sample.nodes} - lane.sound
        for part in map(node_part, ordered(never_good) if self.retests.are_open else ()):
            if part in suspected or part not in lane.of_part or self.retests.will_touch(lane, part):
                continue
            if pair := self._nodes_for(lane, part):
                has_met_none = all(lane.sound.isdisjoint(sample.nodes) for sample in lane.of_part[part])
                is_new = has_met_none and bool(lane.sound) and not self.retests.pairing.met[pair]
                if is_new or suspected.isdisjoint(lane.touched_by(pair)):
                    self.retests.run(lane, pair, suspect=part.name)

    def _is_put_down_to_congestion(self, suspect: Suspect) -> bool:
        """Any part of a congested network is slow at times. Links are tried at rest until several were good."""
        if suspect.is_congestion:
            return True
        if not self._is_congested or suspect.lane.symptom != "slow":
            return False
        is_given_up = _is_yet_to_rest(suspect) and len(self.retests.good_at_rest) >= MOST_LINKS_GOOD_AT_REST
        return suspect.state == "at_times" or is_given_up

    def _waits_for_other_links(self, suspect: Suspect) -> bool:
        """Whether the trials at rest that are booked could show that this link need not have one."""
        good, booked = len(self.retests.good_at_rest), self.retests.booked_at_rest
        return _is_yet_to_rest(suspect) and booked > 0 and good + booked >= MOST_LINKS_GOOD_AT_REST

    def _has_the_odds(self, suspect: Suspect) -> bool:
        """Whether it is likely enough to be blamed, once it has had all its trials."""
        may_be_luck = suspect.state == "at_times" or (self._is_congested and suspect.lane.symptom == "slow")
        if may_be_luck and not self._evidence.imported:
            return suspect.is_sure
        # A finished run cannot rule out that an end is slow at times, so there a link that stayed bad is enough.
        is_settled_link = self._evidence.is_over and suspect.part.kind == "link" and suspect.bad_retests > 1
        return (suspect.against_chance if is_settled_link else suspect.log_odds) >= ENOUGH

    def _follow_up(self, suspect: Suspect) -> bool:
        """Plans the suspect's next step. True if it has trials to come."""
        is_confirmed = confirmation.is_confirmed(self._evidence, suspect, self._is_congested)
        is_unsure = self._is_unsure(suspect, is_confirmed)
        if is_confirmed and not is_unsure and suspect.state != "in_large_groups":
            return False
        if self.retests.is_on_hold or self.retests.will_touch(suspect.lane, suspect.part):
            return True
        if self._search(suspect, is_unsure):
            return True
        return not is_confirmed and self._has_the_odds(suspect) and self._confirm(suspect)

    def _is_unsure(self, suspect: Suspect, is_confirmed: bool) -> bool:
        """Whether it needs more trials than its confirmation."""
        # The confirmation is one of the retests that a node gets.
        lacks_retests = suspect.bad_retests + (not is_confirmed) < suspect.retests_to_confirm(self._evidence)
        # A node that is slow by itself has no rival but chance, which its confirmation can rule out.
        is_sure = suspect.is_sure or (suspect.is_alone and not is_confirmed and self._has_the_odds(suspect))
        return not is_sure or lacks_retests or not suspect.is_told_from_its_nodes

    def _search(self, suspect: Suspect, is_unsure: bool) -> bool:
        if suspect.state == "in_large_groups":
            return self._narrow_down(suspect)
        return is_unsure and (self._separate(suspect) or (suspect.shows_only_in_groups and self._narrow_down(suspect)))

    def _separate(self, suspect: Suspect) -> bool:
        """Runs the suspect with as few of its rivals as possible, and each rival without the suspect."""
        if suspect.state == "under_load":
            return not suspect.is_told_from_its_nodes and self._repeat(suspect)
        return any([self._repeat(suspect), *(self._probe(suspect, rival) for rival in suspect.rivals)])

    def _repeat(self, suspect: Suspect) -> bool:
        return sum(self._repeat_once(suspect) for _ in range(self._trials_at_once(suspect))) > 0

    def _trials_at_once(self, suspect: Suspect) -> int:
        return 1

    def _repeat_once(self, suspect: Suspect) -> bool:
        nodes = self._is_worth_repeating(suspect) and self._nodes_for(suspect.lane, suspect.part)
        if not nodes or not _adds_evidence(suspect, nodes, self._suspected_in(suspect.lane)):
            return False
        self._retest(suspect, nodes)
        return True

    def _probe(self, suspect: Suspect, rival: Part) -> bool:
        lane = suspect.lane
        # On GPUs one trial runs every rail, and so probes the rival for all lanes.
        key = rival, lane.device if self._evidence.on_cpu else None
        nodes = key not in self._probed and self._nodes_for(lane, rival, apart_from=suspect.part)
        # A fault that comes and goes may spare a link's trial, which shows that the link is not steadily bad.
        is_steady_link = rival.kind == "link" and all(sample.is_bad for sample in lane.of_part[rival])
        may_be_spared = suspect.state == "at_times" and is_steady_link
        if nodes and (may_be_spared or suspect.part not in lane.touched_by(nodes)):
            self.retests.run(lane, nodes, suspect=self._for_whom(rival, nodes))
            self._probed.add(key)
        return key in self._probed

    def _narrow_down(self, suspect: Suspect) -> bool:
        if any(sample.reading.meant_for for sample in suspect.explained):
            return False
        pieces = Pieces(suspect, self.retests.usable, may_mix=self._evidence.job.group != "nvlink-domain")
        found = pieces.to_narrow_down() or pieces.links_to_rule_out()
        for piece in found:
            self.retests.run(suspect.lane, piece)
        return bool(found)

    def _confirm(self, suspect: Suspect) -> bool:
        """Waits until the confirmation is due, and then runs it."""
        evidence, part = self._evidence, suspect.part
        nodes = self._may_be_confirmed(suspect) and self._nodes_to_confirm(suspect)
        if not nodes or not self._is_worth_repeating(suspect):
            return False
        if evidence.now < (due := confirmation.due_at(evidence, suspect)):
            self.waiting |= {node: min(due, self.waiting.get(node, due)) for node in part.nodes or nodes}
        elif suspect.state == "under_load":
            for node in ordered(self.retests.usable & part.nodes):
                self.retests.run(suspect.lane, (node,), in_full=False, fresh=True, resting=())
        elif not self._waits_for_other_links(suspect):
            needs_rest = confirmation.needs_rest(evidence, suspect, self._is_congested)
            self._retest(suspect, nodes, ordered(evidence.available) if needs_rest else None)
        return True

    def _may_be_confirmed(self, suspect: Suspect) -> bool:
        """Even without retests left it is tried twice. A rack's power is tried no more, since all its nodes run."""
        has_tried = confirmation.attempts(self._evidence, suspect) > 1
        if has_tried and suspect.part.kind == "power":
            return False
        return self._has_trials_left(suspect.lane, suspect.part, beyond_retests=not has_tried)

    def _nodes_to_confirm(self, suspect: Suspect) -> Nodes | None:
        lane, usable = suspect.lane, self.retests.usable
        if suspect.shows_only_in_groups and suspect.part.kind != "link":
            nodes: Nodes | None = Pieces(suspect, usable, may_mix=False).smallest
        else:
            nodes = self.retests.nodes_for(lane, suspect.part, self._suspected_in(lane))
        return nodes if nodes and usable >= set(nodes) else None

    def _retest(self, suspect: Suspect, nodes: Nodes, resting: Nodes | None = None) -> None:
        """A trial that could convict starts new processes. It is shortened only until a reading has been good."""
        could_convict = suspect.against_chance >= ENOUGH and suspect.state != "at_times"
        blanks = (blank for blank in suspect.lane.blanks if not set(nodes).isdisjoint(blank.observation.nodes))
        was_good = any(not sample.is_bad for sample in suspect.samples) or passed_shortened(blanks)
        self.retests.run(
            suspect.lane,
            nodes,
            suspect=self._for_whom(suspect.part, nodes),
            in_full=was_good or suspect.part.is_shared,
            fresh=could_convict or self._evidence.job.retests == 1,
            resting=resting,
        )

    def _for_whom(self, part: Part, nodes: Nodes) -> str | None:
        return part.name if part.kind == "node" and len(nodes) > 1 else None

    def _is_worth_repeating(self, suspect: Suspect) -> bool:
        """A part that is mostly good waits until it can be weighed over all jobs."""
        return suspect.is_mostly_bad or suspect.samples[-1].is_bad

    def _nodes_for(self, lane: Lane, part: Part, apart_from: Part | None = None) -> Nodes | None:
        has_trials_left = self._has_trials_left(lane, part)
        return self.retests.nodes_for(lane, part, self._suspected_in(lane), apart_from) if has_trials_left else None

    def _suspected(self, lane: Lane) -> set[Part]:
        """The parts that a trial for another's sake should keep clear of."""
        own = [suspect for suspect in self.retests.suspects if suspect.lane is lane and suspect.is_fault]
        rivals = {rival for suspect in own if not suspect.is_sure for rival in suspect.rivals if rival.is_shared}
        return {suspect.part for suspect in own} | rivals

    def _has_trials_left(self, lane: Lane, part: Part, *, beyond_retests: bool = False) -> bool:
        """A part gets the job's `retests` and, while it stays in doubt, up to their square."""
        retests = [sample for sample in lane.of_part[part] if sample.reading.is_retest]
        if part.kind == "power":  # Its nodes' own retests, under load, say nothing of it.
            retests = [sample for sample in retests if sample.observation.trial.at_rest]
        # It takes a few pairs to tell a shared part from two of its nodes, however few retests a node gets.
        most = max(self._evidence.job.retests, 2 * part.is_shared) ** 2
        has_some = len(retests) < MOST_TRIALS and sum(sample.is_bad for sample in retests) < most
        return (has_some or beyond_retests) and self._blanks_in(lane)[part] < MOST_VOIDS


def _is_yet_to_rest(suspect: Suspect) -> bool:
    return suspect.part.kind == "link" and not any(sample.observation.trial.at_rest for sample in suspect.samples)


def _blanks(lane: Lane) -> Counter[Part]:
    """How many of each part's retests said nothing of it."""
    blanks = (blank for blank in lane.blanks if not passed_shortened([blank]))
    found = Counter(part for blank in blanks for part in lane.touched_by(blank.observation.nodes))
    for sample in lane.samples:
        if sample.reading.is_retest and len(sample.nodes) <= 2:
            found.update(set(lane.touched_by(sample.nodes)).difference(sample.parts))
    return found


def _adds_evidence(suspect: Suspect, nodes: Nodes, suspected: Set[Part]) -> bool:
    """Once chance is ruled out, a third run through a rival or another suspect says nothing new of a steady fault."""
    if suspect.against_chance < SURE:
        return True
    if suspect.part.kind == "link":
        # Where it is slow at times, so may either end be. Only other partners tell which.
        return suspect.state != "at_times" or not suspect.rivals
    if suspect.state in ("at_times", "under_load"):
        return True
    others = {part for part in suspect.lane.touched_by(nodes) if part in suspected or part in suspect.rivals}
    others.discard(suspect.part)
    like = (sample for sample in suspect.samples if sample.reading.is_retest or sample.nodes == nodes)
    return sum(not others.isdisjoint(sample.parts) for sample in like) < 2
