"""Reads finished or running runs: their verdicts, where they stand, and what changed between two."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from orchestrator.driver import detached
from orchestrator.driver.folders import detached_run, folder_of, has_a_driver, read_evidence
from orchestrator.driver.listener import Listener
from orchestrator.driver.planning import make_plan
from orchestrator.driver.results import Run
from orchestrator.evidence.run import Evidence
from orchestrator.hardware.catalogue import identify
from orchestrator.history.compare import Comparison, compare
from orchestrator.model.job import Job
from orchestrator.report import comparison, standing
from orchestrator.report.outcome import in_short
from orchestrator.report.stored import changed_verdicts
from orchestrator.report.view import View
from orchestrator.util.command_line import command
from orchestrator.util.errors import InputError, Problem, bad_input, suggest
from orchestrator.verdict.judge import judge
from orchestrator.verdict.progress import Progress, progress_of


def open_run(run: Path, rules: str | None, listener: Listener) -> Run:
    folder = folder_of(run)
    evidence = read_evidence(folder)
    if rules:
        _rejudge(evidence, rules, listener)
    view = View(evidence, folder)
    if elsewhere := detached_run(folder):
        fetch = command("fetch", [str(folder)])
        listener.note(f"Note: this is what has been copied so far of a run on {elsewhere.head}. To get it all: {fetch}")
    if not rules and (change := changed_verdicts(view, folder / "report.json")):
        listener.note(f"Note: {change}")
    return Run(view)


def _rejudge(evidence: Evidence, suite: str, listener: Listener) -> None:
    jobs = make_plan(suite).jobs
    ran = {job.name: job for job in evidence.plan.jobs}
    named = {job.name for job in jobs}
    if named.isdisjoint(ran):
        raise bad_input(
            "none of its jobs is in the run", f"Jobs match by name; the run has {in_short(ran.values())}.", suite
        )
    if problems := [problem for job in jobs for problem in _unusable_rules(job, ran, suite)]:
        raise InputError(*problems)
    if not_run := in_short(job for job in sorted(jobs, key=lambda job: job.name) if job.name not in ran):
        listener.note(f"{not_run}: not in the run, so not judged")
    if not_named := in_short(ran[name] for name in sorted(ran.keys() - named)):
        listener.note(f"{not_named}: judged by the run's own rules")
    evidence.rejudge(jobs, lambda device: identify(device, evidence.plan.cluster))


def _unusable_rules(job: Job, ran: Mapping[str, Job], suite: str) -> Iterator[Problem]:
    if job.name not in ran:
        return
    measured = ran[job.name].metrics
    for metric, rule in job.accept.items():
        if metric not in measured:
            yield Problem(f"the run's job '{job.name}' has no metric '{metric}'", suggest(metric, measured), suite)
        elif rule.peers and measured[metric].unjudged:
            yield Problem(f"the imported '{metric}' cannot be compared with peers", "Give it a min or a max.", suite)


def read_status(run: Path) -> tuple[View, Progress, standing.Status]:
    """A run as it stands now, also while its driver writes to it."""
    folder = folder_of(run)
    detached.catch_up(folder)
    is_held = has_a_driver(folder)
    evidence = read_evidence(folder)
    judgement = judge(evidence)
    view = View(evidence, folder, judgement)
    progress = progress_of(evidence, judgement, time.time() if evidence.is_running else None)
    return view, progress, standing.status_of(view, progress, is_held and (evidence.is_running or evidence.complete))


def compare_runs(old: Path, new: Path, tolerance: float) -> Comparison:
    result = compare(read_evidence(old), read_evidence(new), tolerance)
    if result.has_compared_a_point:
        return result  # A study's figures are not those of any one node.
    if not result.nodes_compared:
        raise bad_input("the two runs have no node in common", "Compare runs of the same nodes.")
    if not result.jobs_compared and not result.has_regression:
        of_studies = (f"no point of '{study.job}' did the same work in both" for study in result.studies)
        reasons = "; ".join([*comparison.not_compared(result), *dict.fromkeys(of_studies)])
        raise bad_input(f"no job can be compared: {reasons}", "Compare runs of the same suite.")
    return result
