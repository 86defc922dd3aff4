"""Runs one fleet, and counts how its verdicts compare with what was planted."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cache

from benchmarks.simulator import Fleet
from orchestrator.config.load import load_plan
from orchestrator.verdict.judge import judge

MOST_TIMES_AS_LONG = 1.3


@cache
def acceptance():
    return load_plan("acceptance")


@dataclass
class Case:
    """A fleet, what its owner declares, and the truth about it. Nodes that are not listed here are healthy."""

    fleet: Fleet
    declared: bool = False
    """Whether the cluster file has the racks."""
    oversubscription: float | None = None
    network_gbps: float | None = None
    steady: dict[str, int | None] = field(default_factory=dict)
    """Nodes with a steady fault, and the device that a finding should name."""
    intermittent: set[str] = field(default_factory=set)
    borderline: set[str] = field(default_factory=set)
    """Nodes that are just at a limit, and may get any verdict."""
    bad_rack: str | None = None
    bad_group: set[str] = field(default_factory=set)
    """The nodes that share a fault, where they are no rack."""
    bad_rail: int | None = None
    cut_off: bool = False
    """The bad rack's nodes cannot be measured without its fault, so inconclusive is the right verdict on them."""

    faultless: Fleet | None = None
    """The same fleet without its fault, to compare the run's length with."""

    def __post_init__(self):
        self.bad_group |= {name for name, rack in self.fleet.rack.items() if rack == self.bad_rack}

    def truth(self, name):
        if name in self.borderline:
            return "borderline"
        if name in self.steady:
            return "steady"
        if name in self.intermittent:
            return "intermittent"
        return "cut off" if self.cut_off and name in self.bad_group else "healthy"

    def run(self, jobs):
        plan = self.fleet.plan(
            jobs, device="cuda", oversubscription=self.oversubscription, network_gbps=self.network_gbps
        )
        if not self.declared:
            plan = plan.model_copy(update={"cluster": plan.cluster.model_copy(update={"racks": {}})})
        evidence = self.fleet.run(plan)
        return evidence, judge(evidence)


class Tally(Counter):
    """Counts of nodes by truth and verdict, and other counts by name. Keys that begin with "most" hold a maximum."""

    def add(self, other):
        for key, count in other.items():
            self[key] = max(self[key], count) if str(key).startswith("most") else self[key] + count

    def share(self, truth, verdict):
        """How many such nodes got this verdict, and how many there were."""
        # A node behind a bad leaf is healthy, and so must not fail, although it cannot pass.
        truths = (truth, "cut off") if (truth, verdict) == ("healthy", "fail") else (truth,)
        total = sum(self[one, found] for one in truths for found in ("pass", "fail", "inconclusive"))
        return sum(self[one, verdict] for one in truths), total


def tally_of(case, evidence, judgement):
    tally = Tally((case.truth(name), node.verdict) for name, node in judgement.nodes.items())
    racks = [rack for job in judgement.jobs.values() for rack in job.racks]
    links = {frozenset(link.nodes) for job in judgement.jobs.values() for link in job.links}
    of_run = judgement.findings
    tally["runs"] = 1
    tally["runs passed"] = int(judgement.verdict == "pass")
    tally["runs with one finding"] = int(len(of_run) == 1 and not racks and not links)
    tally["runs that name the rack"] = int(any(_is_the_bad_rack(case, rack) for rack in racks))
    tally["runs that name no link"] = int(not links)
    tally["runs that name nothing else"] = int(not links and all(set(rack.nodes) == case.bad_group for rack in racks))
    if case.faultless:
        Case(case.faultless, case.declared).run(evidence.plan.jobs)
        tally["most times as long"] = case.fleet.clock / case.faultless.clock
        tally["runs in time"] = int(tally["most times as long"] <= MOST_TIMES_AS_LONG)
    tally["links named"] = len(links)
    tally["racks named"] = len({rack.nodes for rack in racks})
    for name, device in case.steady.items():
        named = {finding.device for finding in judgement.nodes[name].findings if finding.severity == "fail"}
        tally["failed by device"] += named - {None} == {device}
    tally.add(_rounds(case, evidence, judgement))
    return tally


def _is_the_bad_rack(case, found):
    is_named = found.rack == case.bad_rack or not (case.declared and case.bad_rack)
    return is_named and set(found.nodes) == case.bad_group and case.bad_rail in (None, found.finding.device)


def _rounds(case, evidence, judgement):
    """A node's steady fault is settled in a pair job by the last round that is run for its sake."""
    most = Tally()
    for job in evidence.plan.jobs:
        if job.layout.span == "two":
            failed = {name for name in case.steady if judgement.nodes[name].jobs[job.name] == "fail"}
            # Where every node misses a floor there is no culprit to find, and each uses up its retests.
            failed = {name for name in failed if judgement.nodes[name].has_own_failure}
            trials = (one.trial for one in evidence.observations[job.name])
            own = (
                trial for trial in trials if not failed.isdisjoint([trial.suspect] if trial.suspect else trial.nodes)
            )
            last = max((trial.round for trial in own), default=0)
            most.add({"most rounds": last, "most rounds beyond the plan": last - job.rounds})
    return most
