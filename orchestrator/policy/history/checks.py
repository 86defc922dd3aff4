"""The checks of a sign-off, and which passes count for them."""

from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.core.plan import Job
from orchestrator.policy.causes import Detail, Discount, Reason
from orchestrator.policy.history.clearing import meets, other_terms
from orchestrator.policy.history.judged import JudgedRun


class CheckId(NamedTuple):
    """A job of a suite."""

    suite: str
    job: str


class Company(NamedTuple):
    """What all the runs together show of the partners that a node could have had."""

    is_one_node: bool
    in_a_domain: Set[str]


@dataclass
class Check:
    """A job as its suite's first run defines it, and the run in which each node last passed it."""

    job: Job
    defined_by: JudgedRun
    runs: list[JudgedRun] = field(default_factory=list)
    """Those that did this work under these rules."""
    passed: dict[str, JudgedRun] = field(default_factory=dict)
    not_applicable: dict[str, Detail] = field(default_factory=dict)
    discounted: dict[str, Discount] = field(default_factory=dict)
    """Why a node's pass does not count."""

    def covers(self, node: str) -> bool:
        return node in self.passed or node in self.not_applicable

    def void(self, node: str, why: Discount) -> None:
        if self.passed.pop(node, None):
            self.discounted[node] = why

    def take(self, run: JudgedRun, company: Company) -> None:
        name = self.job.name
        result, is_other = run.judgement.jobs[name], other_terms(self.job, self.defined_by, run.jobs[name], run)
        self.runs += [] if is_other else [run]
        for node in run.judgement.nodes.keys() & result.cleared.union(result.not_applicable):
            why_not = result.not_applicable.get(node)
            if is_other or self._was_alone(node, run, why_not, company):
                self.discounted[node] = "other_work" if is_other else "alone"
            elif why_not is not None:
                self.not_applicable[node] = why_not
            elif self._is_slow_for_the_fleet(node, run):
                self.passed.pop(node, None)
                self.discounted[node] = "own_peers"
            elif run.has_passed(node, name) and (run.evidence.complete or node not in self.passed):
                self.passed[node] = run

    def _was_alone(self, node: str, run: JudgedRun, why_not: Detail | None, company: Company) -> bool:
        if why_not == Reason.NO_NVLINK_DOMAIN:
            return node in company.in_a_domain
        if self.job.layout.span == "one" or company.is_one_node:
            return False
        return why_not == Reason.NEEDS_TWO_NODES if why_not else self.largest_group(node, run) < 2

    def _is_slow_for_the_fleet(self, node: str, run: JudgedRun) -> bool:
        """A few nodes are each other's peers, so they are also held to the limits of the widest run so far."""
        name, widest = self.job.name, max(reversed(self.runs), key=lambda one: len(one.evidence.nodes))
        limits = [x for x in widest.judgement.jobs[name].limits if x.rule == "peers" and widest is not run]
        by_device = defaultdict(list)
        for one in run.completed[name, node] if limits else ():
            by_device[one.device].append(all(meets(one, x, self.job) for x in limits if x.setting == one.setting))
        return not all(map(any, by_device.values()))

    def largest_group(self, node: str, *runs: JudgedRun) -> int:
        """In these runs, or else in all that count."""
        return max(
            (len(one.nodes) for run in runs or self.runs for one in run.completed[self.job.name, node]), default=0
        )
