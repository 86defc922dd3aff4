"""A part that explains some bad readings, and what it takes to blame it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from orchestrator.verdict.blame import thresholds
from orchestrator.verdict.blame.lanes import Lane, Sample
from orchestrator.verdict.blame.parts import Part, node_part
from orchestrator.verdict.blame.thresholds import State
from orchestrator.verdict.job import JobEvidence

DISMISSED, ENOUGH, SURE = (math.log(odds) for odds in (thresholds.DISMISSED, thresholds.ENOUGH, thresholds.SURE))


def sure_against_rivals(part: Part) -> float:
    return math.log(thresholds.SURE_OF_A_LINK) if part.kind == "link" else SURE


@dataclass(eq=False)
class Suspect:
    """One part of a lane's explanation."""

    part: Part
    lane: Lane
    state: State
    explained: Sequence[Sample]
    """The bad samples that no other suspect explains, oldest first."""
    against_chance: float
    """Its log odds, against sound hardware that was unlucky."""
    log_odds: float = 0
    """Its log odds, against the best explanation without it."""
    rivals: list[Part] = field(default_factory=list)
    """The parts of that explanation."""
    earlier: "Suspect | None" = None
    """The same part in an earlier job, which settles it for both."""
    is_open: bool = False
    """The planner has trials for it, or is waiting to confirm it."""
    is_blamed: bool = False
    is_on_every_rail: bool = False

    @property
    def samples(self) -> list[Sample]:
        """All that touch the part."""
        return self.lane.of_part[self.part]

    @property
    def is_sure(self) -> bool:
        return self.against_chance >= SURE and self.log_odds >= sure_against_rivals(self.part)

    @property
    def shows_only_in_groups(self) -> bool:
        return all(len(sample.nodes) > 2 for sample in self.explained)

    @property
    def is_fault(self) -> bool:
        return self.state not in ("near_limit", "spell")

    def is_a_node_that_is(self, state: State) -> bool:
        """Whether it is a node, and likely enough to be in that state."""
        return self.part.kind == "node" and self.state == state and self.against_chance >= ENOUGH

    @property
    def is_slow_too_often(self) -> bool:
        """Whether it is a node or a link that is probably slow now and then, although that may not be proven."""
        return self.part.kind in ("node", "link") and self.state == "at_times" and self.against_chance >= ENOUGH

    @property
    def comes_and_goes(self) -> bool:
        return self.state in ("at_times", "spell")

    @property
    def is_mostly_bad(self) -> bool:
        return self.state != "at_times" or 2 * sum(sample.is_bad for sample in self.samples) > len(self.samples)

    @property
    def is_congestion(self) -> bool:
        """A part of the network that is slow only now and then, or only under load, is busy and not broken."""
        is_passing = self.part.is_shared and self.part.kind != "power" and self.comes_and_goes
        return is_passing or self.is_good_at_rest

    @property
    def is_good_at_rest(self) -> bool:
        at_rest = [sample for sample in self.samples if sample.observation.trial.at_rest]
        return self.part.kind == "link" and bool(at_rest) and not any(sample.is_bad for sample in at_rest)

    @property
    def is_established(self) -> bool:
        """Whether it is surely a lasting fault, which later trials need not search for again."""
        is_lasting = self.is_fault and self.is_mostly_bad and not self.is_congestion
        return is_lasting and (self.is_blamed or self.against_chance >= ENOUGH)

    @property
    def is_known(self) -> bool:
        """Whether later jobs build on it. A node answers for each job by itself, and so does the set-up."""
        is_blamed_or_due = self.is_blamed or (self.is_open and self.log_odds >= ENOUGH)
        return is_blamed_or_due and self.is_established and self.part.kind not in ("node", "setup")

    @property
    def is_on_one_rail(self) -> bool:
        return self.lane.device is not None and not self.is_on_every_rail

    @property
    def bad_retests(self) -> int:
        return sum(sample.reading.is_retest for sample in self.explained)

    @property
    def is_alone(self) -> bool:
        """Whether it is a node that is slow in trials of its own."""
        return self.part.kind == "node" and len(self.explained[0].nodes) == 1 and self.lane.symptom == "slow"

    def retests_to_confirm(self, evidence: JobEvidence) -> int:
        """A node that is slow by itself gets all the job's retests. Across nodes, its other partners say as much."""
        if self.lane.symptom != "slow" or self.state == "at_times" or evidence.cannot_retest:
            return 0
        return max(1, evidence.job.retests) if self.is_alone else 1

    def is_proven(self, evidence: JobEvidence) -> bool:
        """Whether the readings would convince a vendor, whatever the odds say."""
        needed = self.retests_to_confirm(evidence)
        has_shown_again = self.bad_retests >= (min(1, needed) if self.is_sure else needed)
        # Old processes may be slow for a reason of their own, such as a network plugin that they have lost.
        trials = (sample.observation.trial for sample in self.explained)
        has_shown_again &= not needed or any(trial.fresh or trial.series for trial in trials)
        has_shown_again &= self.lane.symptom == "slow" or evidence.imported or len(self.explained) > 1
        return has_shown_again and self.is_told_from_its_nodes

    @property
    def is_told_from_its_nodes(self) -> bool:
        """A link's ends were good with others, a rack's node was good at rest, or a shared part slowed two nodes."""
        part = self.part
        if part.kind == "link":
            ends = (self.lane.of_part.get(node_part(node), ()) for node in part.nodes)
            return all(any(not s.is_bad and set(s.nodes) != part.nodes for s in own) for own in ends)
        if self.state == "under_load":
            return any(sample.observation.trial.at_rest and not sample.is_bad for sample in self.samples)
        bad_nodes = {node for sample in self.explained for node in sample.nodes}
        return part.kind == "node" or not part.nodes or len(part.nodes & bad_nodes) > 1
