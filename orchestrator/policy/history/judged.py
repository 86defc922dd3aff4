"""A run with its verdicts, and a finding that is carried from it to later runs."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from orchestrator.core.plan import Job
from orchestrator.core.severity import Severity
from orchestrator.policy.causes import MissedLimit
from orchestrator.policy.counting import measured
from orchestrator.policy.evidence import Evidence, with_env
from orchestrator.policy.findings import Finding
from orchestrator.policy.observations import Observation
from orchestrator.policy.verdicts import Judgement, judge

IMPORTED = "imported data"


class JudgedRun:
    """One of several runs, under the name by which the user gave it."""

    def __init__(self, name: str, evidence: Evidence) -> None:
        self.name = name
        self.evidence = evidence
        self.judgement: Judgement = judge(evidence)
        self.suite = IMPORTED if evidence.is_imported else evidence.plan.suite
        self.jobs = {job.name: with_env(job, evidence.plan) for job in evidence.plan.jobs}
        """With the cluster file's env."""

    @cached_property
    def completed(self) -> dict[tuple[str, str], list[Observation]]:
        """By job and node, the observations of the whole job at full length."""
        found = defaultdict(list)
        for name, job in self.jobs.items():
            for one in measured(job, self.evidence.observations[name]):
                for node in () if one.trial.shortened else one.nodes:
                    found[name, node].append(one)
        return found

    def has_passed(self, node: str, job: str) -> bool:
        verdict = self.judgement.nodes.get(node)
        if verdict is None or node not in self.judgement.jobs[job].cleared:
            return False
        return all(finding.severity == "warning" for finding in verdict.findings if finding.job == job)

    def shown_in(self, finding: Finding) -> Observation | None:
        observations = self.evidence.observations.get(finding.job or "", ())
        in_trial = (one for one in observations if one.trial.id == finding.trial)
        return next((one for one in in_trial if one.device in (None, finding.device) or finding.device is None), None)

    def against(self) -> Iterator["Carried"]:
        """All that keeps a node, a part of the network or the run from passing."""
        for name, node in self.judgement.nodes.items():
            own = [Carried(finding, self, "node", (name,)) for finding in node.findings]
            yield from (one for one in own if one.finding.severity != "warning")
            # A bad link of a failed node is not blamed while the node is. It must not vanish with the node's repair.
            yield from (as_severe(one, "inconclusive") for one in own if one.finding.blames_link)
        for fault in self.judgement.fabric:
            yield Carried(fault.finding, self, "rack" if fault.rack else "link", fault.nodes, fault.rack)
        yield from (Carried(f, self, "run") for f in self.judgement.findings if f.severity != "warning")


@dataclass(frozen=True)
class Carried:
    """A finding, with the run that made it and the part that it is about."""

    finding: Finding
    run: JudgedRun
    place: Literal["node", "link", "rack", "run"]
    nodes: tuple[str, ...] = ()
    rack: str | None = None

    @property
    def job(self) -> Job | None:
        return self.run.jobs.get(self.finding.job or "")

    @property
    def part(self) -> str:
        return f"rack {self.rack}" if self.rack else " - ".join(self.nodes) or "the run"

    @property
    def partners_needed(self) -> int:
        """A fault that comes and goes may spare a few pairs, and where all are to be tried it may hide a bad link."""
        job, cause = self.job, self.finding.cause
        if self.place != "node" or not job or job.layout.span != "two" or self.finding.is_a_gap:
            return 0
        others = len(self.run.evidence.nodes) - 1
        at_times = isinstance(cause, MissedLimit) and cause.grounds and cause.grounds.ruling == "too_often"
        return others if job.rounds == "all" else min(job.rounds, others) if at_times else 0

    @cached_property
    def suspect_gpus(self) -> frozenset[str]:
        """For a node's wrong result, the UUIDs of the GPUs that may have given it."""
        finding = self.finding
        if self.place != "node" or finding.severity != "fail" or finding.kind not in ("wrong", "checksum"):
            return frozenset()
        subject = self.job.subject if self.job else "own_device"
        if subject == "host":
            return frozenset()
        node, shown = self.run.evidence.nodes[self.nodes[0]], self.run.shown_in(finding)
        culprits = {rank.device for rank in (shown.culprits if shown else ()) if rank.node == node.name}
        indices = {finding.device} if finding.device is not None else culprits if subject == "own_device" else set()
        return frozenset(one.uuid for one in node.devices if one.uuid and (one.index in indices or not indices))


def as_severe(carried: Carried, severity: Severity) -> Carried:
    return dataclasses.replace(carried, finding=dataclasses.replace(carried.finding, severity=severity))
