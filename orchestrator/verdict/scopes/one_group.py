"""One planned group: when it runs again, when it is split, and what clears its nodes."""

import itertools
from collections.abc import Sequence, Set

from orchestrator.model.events import Trial
from orchestrator.model.fleet import FEWEST_ALIKE
from orchestrator.verdict.blame.explanation import Explanation
from orchestrator.verdict.blame.findings import of_obstacle, of_readings
from orchestrator.verdict.blame.parts import Nodes
from orchestrator.verdict.blame.suspects import Suspect
from orchestrator.verdict.causes import Grounds, HardFailure, MissedLimit
from orchestrator.verdict.findings import Assessment, Finding
from orchestrator.verdict.job import MOST_VOIDS, JobEvidence
from orchestrator.verdict.limits.readings import Reading, common_breaches, graded, nodes_cleared_by
from orchestrator.verdict.scopes import rounds
from orchestrator.verdict.scopes.splitting import is_total, meets_the_limits


class PlannedGroup:
    """Nodes that were planned to run together, and their runs, with or without some of them."""

    def __init__(self, evidence: JobEvidence, nodes: Nodes, runs: list[Reading], size: int) -> None:
        """`size` is the number of nodes that a limit on a total is meant for."""
        self._evidence = evidence
        self.nodes = nodes
        self._runs = runs
        self._bad = [run for run in runs if run.is_bad]
        self._missed = [breach.limit for run in self._bad for breach in run.breaches]
        self._has_a_cause = False
        """A part of the network explains its last bad run, so running it again would show nothing new."""
        for run in self._bad:
            if len(run.observation.nodes) < size and any(is_total(evidence, b.limit.metric) for b in run.breaches):
                run.meant_for = size

    @property
    def is_split(self) -> bool:
        """A group of three or more is split once it has broken, or has been slow twice."""
        is_confirmed = len(self._bad) > 1 or any(run.is_hard_failure for run in self._bad)
        return is_confirmed and len(self._bad[0].observation.nodes) > 2 and self._evidence.job.retests > 0

    @property
    def has_been_good(self) -> bool:
        return any(run.can_clear for run in self._runs)

    def _own(self, pairs: Sequence[Reading]) -> list[Reading]:
        members = set(self.nodes)
        return [pair for pair in pairs if not members.isdisjoint(pair.observation.nodes)]

    def repeat_or_split(self, usable: Set[str], pairs: Sequence[Reading]) -> list[Trial]:
        """A group's first bad run is repeated. Then neighbours in rank order meet, over the links that a ring uses."""
        evidence = self._evidence
        if not self._bad or evidence.cannot_retest or not evidence.busy.isdisjoint(self.nodes):
            return []
        present = [node for node in self._bad[0].observation.nodes if node in usable]
        if not self.is_split:
            is_whole = len(present) == len(self._runs[-1].observation.nodes) and not self._runs[-1].can_clear
            return self._run_again(set(present), pairs) if is_whole else []
        if len(present) < 3 or any(set(present).issuperset(pair.observation.nodes) for pair in self._own(pairs)):
            return []
        ring = (pair for of_a_round in rounds.ring(present) for pair in of_a_round)
        return [evidence.first_trial(pair).model_copy(update={"split": True}) for pair in ring]

    def clear(self, explanation: Explanation, pairs: Sequence[Reading], result: Assessment) -> None:
        """Nodes are cleared by a good run. Where the network spoils that, by a pair that meets the group's limits."""
        for run in self._runs:
            if run.can_clear and not self._lacks_repeats():
                result.cleared.update(run.observation.nodes)
                result.add(run.observation.nodes, *run.unapplied)
        if self._bad and not graded(self._bad, "wrong") and self._is_spoilt_by_the_network(explanation):
            result.cleared |= self._good_in_pairs(pairs).intersection(self._bad[-1].observation.nodes)

    def _lacks_repeats(self) -> bool:
        """Whether a group that has been good has yet to run as often as the job says. A search comes first."""
        good = [run for run in self._runs if run.can_clear]
        if not good or (self.is_split and good[-1] is not self._runs[-1]) or self._has_too_many_voids():
            return False
        nodes = good[-1].observation.nodes
        own = [run for run in self._runs if run.observation.nodes == nodes and run.grade != "void"]
        can_go_on = self._evidence.available >= set(nodes) and own[-1].observation.status == "ok"
        return can_go_on and len(own) < self._evidence.job.repeats and not self._evidence.is_over

    def _next_repeat(self, usable: Set[str]) -> list[Trial]:
        nodes = next((run.observation.nodes for run in reversed(self._runs) if run.can_clear), ())
        return [self._evidence.first_trial(nodes)] if self._lacks_repeats() and usable >= set(nodes) else []

    def _is_spoilt_by_the_network(self, explanation: Explanation) -> bool:
        """Whether only established faults of links and shared parts explain its last bad run."""
        causes = _explaining(explanation.suspects, self._bad[-1:])
        if not causes or not all(suspect.part.kind != "node" and suspect.is_established for suspect in causes):
            return False
        self._has_a_cause = all(suspect.earlier or suspect.state != "in_large_groups" for suspect in causes)
        if self._has_a_cause or not any(is_total(self._evidence, limit.metric) for limit in self._missed):
            return True
        # Any pair meets a limit on a total, so only a good piece shows that these nodes could.
        return any(reading.can_clear for reading in explanation.readings if len(reading.observation.nodes) > 2)

    def _good_in_pairs(self, pairs: Sequence[Reading]) -> set[str]:
        good = (pair.observation for pair in self._own(pairs) if pair.can_clear)
        return {node for pair in good if meets_the_limits(self._evidence, pair, self._missed) for node in pair.nodes}

    def conclude(self, usable: Set[str], pairs: Sequence[Reading], result: Assessment) -> list[Trial]:
        """Once the search is over, the group runs again without the nodes that it found."""
        if repeat := self._next_repeat(usable):
            return repeat
        found = self._singled_out(result)
        remaining = {node for node in self.nodes if node in usable} - found
        if len(remaining) < 2 or remaining <= (result.cleared if self._has_a_cause else nodes_cleared_by(self._runs)):
            return []
        if self._has_too_many_voids():
            result.add(remaining, of_obstacle(self._runs[-1].observation))
            return []
        trials = self._run_again(remaining, pairs)
        if not (trials or found or self._has_a_cause or result.cleared) and self._all_miss_one_limit(self._own(pairs)):
            own = self._graver_findings(result)
            result.findings = [entry for entry in result.findings if entry not in own]
            result.add(remaining, *of_readings(self._evidence, self._bad, "fail", None, Grounds("all_miss")))
        return trials

    def _graver_findings(self, result: Assessment) -> list[tuple[str, Finding]]:
        """Those of its nodes that are more than warnings."""
        return [(node, found) for node, found in result.findings if node in self.nodes and found.severity != "warning"]

    def _singled_out(self, result: Assessment) -> set[str]:
        """The nodes that the group should run without."""
        found = {node for node, finding in self._graver_findings(result) if not _is_of_the_whole_group(finding)}
        # A node that is near its limit is not at fault, and yet can keep its whole group just beyond the limit.
        causes = _explaining(result.suspects, self._bad) if self.is_split else []
        return found | {suspect.part.name for suspect in causes if suspect.is_a_node_that_is("near_limit")}

    def _has_too_many_voids(self) -> bool:
        """Each node that was lost may have cost it one more run."""
        lost = self._evidence.nodes.keys() - self._evidence.available
        return len(graded(self._runs, "void")) >= MOST_VOIDS + len(lost)

    def _run_again(self, nodes: set[str], pairs: Sequence[Reading]) -> list[Trial]:
        """The same nodes run twice and, if they are slow although their pairs show no cause, for all the retests."""
        evidence = self._evidence
        counted = [run for run in self._runs if run.grade != "void"]
        same = [run for run in counted if set(run.observation.nodes) == nodes]
        if same and same[-1].is_bad:  # A fault may have begun after the repeats that were good.
            same = list(itertools.takewhile(lambda run: not run.can_clear, reversed(same)))[::-1]
        if evidence.is_over or self._has_too_many_voids():
            return []
        trial = evidence.first_trial(nodes)
        if not same and not self._bad:
            return [trial]
        most = 1 + evidence.job.retests if self._own(pairs) and same == graded(same, "slow") else 2
        if len(same) < most and sum(run.is_retest for run in counted) < evidence.job.retests:
            return [trial.model_copy(update={"purpose": "retest", "fresh": True})]
        return []

    def _all_miss_one_limit(self, pairs: Sequence[Reading]) -> bool:
        """Whether a group of three or more always missed a fixed limit, which none of its pairs meets either."""
        evidence, bad = self._evidence, self._bad
        # What hosts share is a file system, which is no part of theirs.
        if not bad or len(bad) > len(graded(bad, "slow")) or evidence.job.subject == "host" or bad[-1].meant_for:
            return False
        limits = [breach.limit for breach in common_breaches(bad) if breach.limit.rule != "peers"]
        values = [pair.observation.metrics for pair in pairs if pair.observation.status == "ok"]
        is_missed = any(not any(x.metric in own and x.holds(own[x.metric]) for own in values) for x in limits)
        return (evidence.cannot_retest or bool(values)) and len(bad[-1].observation.nodes) >= FEWEST_ALIKE and is_missed


def _explaining(suspects: Sequence[Suspect], runs: Sequence[Reading]) -> list[Suspect]:
    """The suspects that explain any of these runs."""
    wanted = set(map(id, runs))
    return [suspect for suspect in suspects if any(id(sample.reading) in wanted for sample in suspect.explained)]


def _is_of_the_whole_group(finding: Finding) -> bool:
    """A finding of a larger trial is against all its nodes alike, and singles out none."""
    grounds = finding.cause.grounds if isinstance(finding.cause, MissedLimit | HardFailure) else None
    return grounds is not None and grounds.ruling in ("not_narrowed", "total_for_more")
