"""Turns a run's events into the progress messages that a listener gets."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from orchestrator.driver import network
from orchestrator.driver.listener import Listener
from orchestrator.evidence.run import Evidence
from orchestrator.model import events
from orchestrator.model.length import length_of
from orchestrator.report.outcome import in_short, worded
from orchestrator.report.wording.gists import with_part
from orchestrator.report.wording.peaks import without_a_verdict
from orchestrator.util import hosts, text
from orchestrator.util.command_line import command
from orchestrator.verdict.checks import is_waived
from orchestrator.verdict.findings import Finding
from orchestrator.verdict.forecast import unjudgeable, unreadable_sources

_NO_TROUBLE = ("ok", "not_applicable", "stopped")
_MOST_UNUSABLE_NAMED = 10
_MOST_CHARACTERS = 200
_MOST_OF_A_JOB = 2
"""Retests, and likewise errors. More would only grow with the fleet, and the report has them all."""
_MOST_OF_THE_RUN = 20
"""Failed parts, and likewise lost nodes."""


class Narrator:
    """Remembers what it has said, so that each job, retest and failure is mentioned once."""

    def __init__(self, evidence: Evidence, listener: Listener) -> None:
        self._evidence = evidence
        self._listener = listener
        self._say = listener.progress
        self._retested: dict[str, set[str]] = {}
        """The nodes whose retest was announced, for each job that has begun."""
        self._troubled_trials: set[int] = set()
        self._failed_parts: set[tuple[str, str]] = set()
        self._trials_by_job = Counter[str]()
        self._said = Counter[str]()

    def _say_a_few(self, topic: str, most: int, line: str) -> None:
        """Says the first lines of a topic, and then once that there are more."""
        self._said[topic] += 1
        if self._said[topic] <= most:
            self._say(line)
        elif self._said[topic] == most + 1:
            self._say(f"further {topic} are not shown here")

    @property
    def _jobs(self) -> list[str]:
        """Not kept, since a retest knows its jobs only when it has seen its nodes."""
        return [job.name for job in self._evidence.plan.jobs]

    def describe_network(self) -> None:
        for line in network.as_found(self._evidence.started.plan, self._evidence.nodes):
            self._say(line)

    def introduce(self, folder: Path) -> None:
        """Says, before the first trial, what will be run and what cannot pass whatever it measures."""
        evidence = self._evidence
        if unknown := [name for name in evidence.plan.excluded if name not in evidence.seen]:
            self._say(f"--exclude names {hosts.fold(unknown)}, which is not in the Ray cluster")
        if evidence.plan.retest:
            jobs = in_short(evidence.plan.jobs)
            self._say(f"retesting {hosts.fold(evidence.names)}; {self._partners()}; jobs: {jobs}")
        for source, nodes in unreadable_sources(evidence).items():
            remedy = "Make it readable, or `waive` it"
            self._say(f"{hosts.fold(nodes)} cannot pass, since {source} cannot be read. {remedy}")
        for line in without_a_verdict(unjudgeable(evidence)):
            self._say(line)
        if not evidence.last_trial:
            length = length_of(evidence.plan.jobs, len(evidence.available))
            self._say(f"expected: {length}; to follow it elsewhere: {command('status', [str(folder)])}")

    def _partners(self) -> str:
        if self._evidence.partners:
            return f"partners: {hosts.fold(self._evidence.partners)}"
        if self._evidence.plan.crosses_nodes:
            return "no node that passed is free to be a partner"
        return "its jobs need no partners"

    def announce(self, trials: Sequence[events.Trial]) -> None:
        """Mentions a job's first trials, and each node's first retest in it."""
        jobs = self._jobs
        for job in dict.fromkeys(trial.job for trial in trials):
            own = [trial for trial in trials if trial.job == job]
            suspects = {node for trial in own for node in _suspects(trial)}
            place = f" (job {jobs.index(job) + 1} of {len(jobs)})"
            if new := suspects - self._retested.get(job, set()):
                self._say_a_few(f"retests of {job}", _MOST_OF_A_JOB, f"{job}: retesting {hosts.in_brief(new)}{place}")
            elif job not in self._retested:
                nodes = text.plural(len({node for trial in own for node in trial.nodes}), "node")
                self._say(f"{job}: {text.plural(len(own), 'trial')} on {nodes}{place}")
            self._retested.setdefault(job, set()).update(suspects)

    def convict(self, node: str, finding: Finding | None) -> None:
        evidence = self._evidence
        if finding is None:
            self._failed_parts = {(name, part) for name, part in self._failed_parts if name != node}
            self._say_a_few(
                "cleared nodes", _MOST_OF_THE_RUN, f"{node} no longer fails, now that more has been measured"
            )
            return
        if is_waived(evidence, finding):
            return
        gist = worded(finding, evidence.job(finding.job) if finding.job else None, evidence.nodes.get(node))["gist"]
        if (node, gist.part) not in self._failed_parts:
            self._failed_parts.add((node, gist.part))
            who = f"partner {node}" if node in evidence.partners else node
            self._say_a_few("failures", _MOST_OF_THE_RUN, f"FAIL {who}: {with_part(gist.part, gist.cause)}")

    def observe(self, event: events.Event) -> None:
        """Call it before the event is added to the evidence."""
        match event:
            case events.FleetFound():
                self._describe_fleet(event)
            case events.TrialStarted():
                self._count_trial(event.trial.job, +1)
            case events.RankFinished() if event.result.status not in _NO_TROUBLE:
                self._describe_trouble(event)
            case events.TrialFinished():
                self._count_trial(self._job_of(event.trial), -1)
            case events.NodeLost():
                line = f"{event.node} is lost: silent for {text.duration(event.silent_for)}"
                self._say_a_few("lost nodes", _MOST_OF_THE_RUN, line)

    def _job_of(self, trial: int) -> str:
        return self._evidence.timeline.running[trial].trial.job

    def _describe_fleet(self, fleet: events.FleetFound) -> None:
        ranks = sum(len(node.devices) for node in fleet.nodes if node.name not in fleet.unusable)
        devices = text.plural(ranks, "GPU" if fleet.device == "cuda" else "CPU rank")
        self._say(f"found {text.plural(len(fleet.nodes), 'node')}, {devices}")
        for name, reason in list((fleet.unusable | fleet.unreached).items())[:_MOST_UNUSABLE_NAMED]:
            self._say(f"{name} cannot be tested: {reason}")

    def _describe_trouble(self, event: events.RankFinished) -> None:
        """Mentions the first rank of a trial that fails."""
        if event.trial in self._troubled_trials:
            return
        self._troubled_trials.add(event.trial)
        job, result = self._evidence.job(self._job_of(event.trial)), event.result
        device = f", device {result.device}" if job.subject == "own_device" else ""
        line = f"{job.name}: {result.node}{device}: {result.message[:_MOST_CHARACTERS]}"
        self._say_a_few(f"errors in {job.name}", _MOST_OF_A_JOB, line)

    def _count_trial(self, job: str, change: int) -> None:
        self._trials_by_job[job] += change
        [(commonest, running)] = self._trials_by_job.most_common(1)
        if running:
            jobs = self._jobs
            self._listener.at_job(commonest, jobs.index(commonest), len(jobs))


def _suspects(trial: events.Trial) -> Sequence[str]:
    if trial.purpose != "retest":
        return ()
    return [trial.suspect] if trial.suspect else trial.nodes
