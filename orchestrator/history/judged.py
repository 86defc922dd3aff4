"""A run with its verdicts, and a finding that is carried from it to later runs."""

import copy
import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from orchestrator.evidence.counting import measured
from orchestrator.evidence.observations import Observation
from orchestrator.evidence.run import Evidence, with_env
from orchestrator.history.work import IMPORTED_SUITE
from orchestrator.model.job import Job
from orchestrator.model.severity import Severity
from orchestrator.verdict.causes import LowEfficiency, MissedLimit, NoEfficiency
from orchestrator.verdict.findings import Finding
from orchestrator.verdict.judge import Judgement, judge


class JudgedRun:
    """One of several runs, under the name by which the user gave it."""

    def __init__(self, name: str, evidence: Evidence) -> None:
        self.name = name
        self.evidence = evidence
        self.judgement: Judgement = judge(evidence, with_waivers=False)
        """By the run's own rules, without its waivers: a sign-off decides for itself what is waived."""
        self.held, self.strict = evidence, self.judgement
        """The evidence and the judgement on a sign-off's terms, once `hold_to` has been called."""
        self.suite = IMPORTED_SUITE if evidence.is_imported else evidence.plan.suite
        self.jobs = {job.name: with_env(job, evidence.plan) for job in evidence.plan.jobs}
        """With the cluster file's env."""

    def copy(self) -> "JudgedRun":
        other = copy.copy(self)
        other.__dict__.pop("tried", None)
        return other

    def hold_to(self, held: Evidence) -> None:
        if held.plan != self.evidence.plan:
            self.held, self.strict = held, judge(held, with_waivers=False)

    @cached_property
    def reported(self) -> Judgement:
        """The judgement that the run's own report has, with its waivers."""
        return judge(self.evidence) if self.evidence.plan.cluster.waive else self.judgement

    @cached_property
    def tried(self) -> dict[tuple[str, str], list[Observation]]:
        """By job and node, every observation."""
        found = defaultdict(list)
        for name in self.jobs:
            for observation in self.held.observations[name]:
                for node in observation.nodes:
                    found[name, node].append(observation)
        return found

    def completed(self, job: str, node: str) -> list[Observation]:
        """The node's observations of the whole job at full length."""
        return [
            observation
            for observation in measured(self.jobs[job], self.tried[job, node])
            if not observation.trial.shortened
        ]

    def has_passed(self, node: str, job: str) -> bool:
        """Whether the node passed the job on the sign-off's terms, with nothing against it on the run's own."""
        if node not in self.strict.nodes or node not in self.strict.jobs[job].cleared:
            return False
        own = (finding for finding in self.judgement.nodes[node].findings if not finding.is_a_gap)
        return all(
            finding.severity == "warning" for finding in (*self.strict.nodes[node].findings, *own) if finding.job == job
        )

    def shown_in(self, finding: Finding) -> Observation | None:
        """The observation that a finding rests on."""
        for observation in self.held.observations.get(finding.job or "", ()):
            is_of_the_device = finding.device is None or observation.device in (None, finding.device)
            if observation.trial.id == finding.trial and is_of_the_device:
                return observation
        return None

    def against(self) -> Iterator["Carried"]:
        """All that was found against a node, a part of the network or the run.

        No retest has confirmed a reading that only misses the sign-off's limits, so that is a doubt and no failure.
        """
        own = list(self._found_in(self.judgement))
        yield from own
        if self.strict is self.judgement:
            return
        known = {(carried.part, carried.finding.identity, carried.finding.severity) for carried in own}
        for carried in self._found_in(self.strict):
            severity = carried.finding.severity if carried.finding.is_about_hardware else "inconclusive"
            if known.isdisjoint((carried.part, carried.finding.identity, other) for other in (severity, "fail")):
                yield dataclasses.replace(as_severe(carried, severity), is_of_stricter_terms=True)

    def _found_in(self, judgement: Judgement) -> Iterator["Carried"]:
        for name, node in judgement.nodes.items():
            own = [Carried(finding, self, "node", (name,)) for finding in node.findings if not finding.is_a_gap]
            yield from (carried for carried in own if carried.finding.severity != "warning")
            # A bad link of a failed node is not blamed while the node is. It must not vanish with the node's repair.
            yield from (as_severe(carried, "inconclusive") for carried in own if carried.finding.blames_link)
        for fault in judgement.fabric:
            yield Carried(fault.finding, self, "rack" if fault.rack else "link", fault.nodes, fault.rack)
        yield from (Carried(finding, self, "run") for finding in judgement.findings if finding.severity != "warning")


@dataclass(frozen=True)
class Carried:
    """A finding, with the run that made it and the part that it is about."""

    finding: Finding
    run: JudgedRun
    place: Literal["node", "link", "rack", "run"]
    nodes: tuple[str, ...] = ()
    rack: str | None = None
    is_of_stricter_terms: bool = False
    """The run's own report does not have it."""

    @property
    def job(self) -> Job | None:
        """The job that found it. None for a finding of no job, and for a lost node, whichever job it was in."""
        return None if self.finding.kind == "lost" else self.run.jobs.get(self.finding.job or "")

    @property
    def jobs_to_repeat(self) -> list[str]:
        """An efficiency is measured again only together with the point that it is relative to."""
        cause = self.finding.cause
        base = [cause.base] if isinstance(cause, LowEfficiency | NoEfficiency) else []
        return [*base, self.job.name] if self.job else []

    @property
    def node(self) -> str:
        """The node that it is against, where `place` is `node`."""
        return self.nodes[0]

    @property
    def part(self) -> str:
        return f"rack {self.rack}" if self.rack else " - ".join(self.nodes) or "the run"

    @property
    def concerned(self) -> tuple[str, ...]:
        """The part's nodes. For a finding of the run, those of its one group, or else all that ran the job."""
        if self.nodes or not self.job:
            return self.nodes
        shown = self.run.shown_in(self.finding)
        if shown and self.job.layout.span == "group" and not shown.trial.split:
            return shown.nodes
        return tuple(node for node in self.run.evidence.nodes if self.run.tried[self.job.name, node])

    @property
    def partners_needed(self) -> int:
        """How many partners the node must pass with to clear a finding in a job of pairs, or 0 if any will do.

        A fault that comes and goes may spare a few pairs. Under `rounds: all`, the node's fault may have hidden a bad
        link.
        """
        job, cause = self.job, self.finding.cause
        if self.place != "node" or not job or job.layout.span != "two" or self.finding.is_a_gap:
            return 0
        others = len(self.run.evidence.nodes) - 1
        if job.rounds == "all":
            return others
        at_times = isinstance(cause, MissedLimit) and cause.grounds and cause.grounds.ruling == "too_often"
        return min(job.rounds, others) if at_times else 0

    @property
    def is_a_wrong_result(self) -> bool:
        return self.place == "node" and self.finding.severity == "fail" and self.finding.kind in ("wrong", "checksum")

    @cached_property
    def suspect_gpus(self) -> frozenset[str]:
        """For a node's wrong result, the UUIDs of the GPUs that may have given it."""
        finding, subject = self.finding, self.job.subject if self.job else "own_device"
        if not self.is_a_wrong_result or subject == "host":
            return frozenset()
        node, shown = self.run.evidence.nodes[self.node], self.run.shown_in(finding)
        culprits = {rank.device for rank in (shown.culprits if shown else ()) if rank.node == node.name}
        indices = culprits if subject == "own_device" else set()
        if finding.device is not None:
            indices = {finding.device}
        return frozenset(
            device.uuid for device in node.devices if device.uuid and (device.index in indices or not indices)
        )


def as_severe(carried: Carried, severity: Severity) -> Carried:
    return dataclasses.replace(carried, finding=dataclasses.replace(carried.finding, severity=severity))
