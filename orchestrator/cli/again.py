"""`resume` and `retest`, which take their plan and their Ray from an earlier run."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from orchestrator.cli import driver, folders, planning, publish, several, status
from orchestrator.evidence.run import Evidence
from orchestrator.executor.target import Target, choose, refusal
from orchestrator.history.due import is_of_one_run
from orchestrator.history.retest import plan_retest
from orchestrator.history.signoff import Signoff
from orchestrator.model.plan import Plan
from orchestrator.util import text
from orchestrator.util.command_line import command
from orchestrator.util.errors import bad_input


def resume(run: Path, address: str | None, working_dir: Path | None) -> int:
    def prepare(evidence: Evidence) -> tuple[Plan, Target]:
        target = _ray_of(evidence, address)
        return planning.continued(evidence.plan, evidence, working_dir or evidence.plan.working_dir), target

    return driver.resume(folders.persistent(run), prepare, publish.publish)


def retest(
    runs: Sequence[Path],
    nodes: str | None,
    partners: str | None,
    only: Sequence[str],
    cluster: Path | None,
    notes: Path | None,
    address: str | None,
    out: Path | None,
    working_dir: Path | None,
) -> int:
    signoff, _ = several.open_signoff([folders.persistent(run) for run in runs], cluster, notes)
    _refuse_what_cannot_be_retested(signoff)
    targets = None if nodes is None else planning.host_list("--nodes", nodes)
    planned = plan_retest(
        signoff, targets, () if partners is None else planning.host_list("--partners", partners), only
    )
    if planned is None:
        return _say_that_nothing_is_due(signoff, only)
    plan, earlier = planned.plan, planned.like.evidence
    if signoff.cluster and signoff.cluster.env not in ({}, *(run.evidence.plan.cluster.env for run in planned.runs)):
        click.echo("the jobs keep the env that they ran with, since another would be other work", err=True)
    if planned.left:
        jobs = ", ".join(str(check.names[0]) for check in planned.left)
        click.echo(text.printable(f"left for another retest, since they need other ranks or files: {jobs}"), err=True)
    sent, folder = plan.submission, folders.run_folder(out, f"{plan.suite}-retest")
    shipped = working_dir or (sent.working_dir if sent else plan.working_dir)
    like = [run.evidence for run in planned.runs]
    plan = planning.for_retest(
        plan.model_copy(update={"submission": None}), like, shipped, [*filter(None, (cluster, notes))]
    )
    if "://" in (place := address or (sent.dashboard if sent else "")):
        from orchestrator.cli import remote

        return remote.submit(plan, place, folder)
    return driver.start(plan, _ray_of(earlier, address), folder, publish.publish)


def _refuse_what_cannot_be_retested(signoff: Signoff) -> None:
    if all(run.evidence.is_imported for run in signoff.runs):
        remedy = "Measure again with the same tool, and import that with --baseline."
        raise bad_input("this run was imported", remedy, signoff.runs[0].name)
    for run in signoff.runs:
        if run.evidence.is_running:
            remedy = f"Wait for it: {command('status', [run.name], '--watch')}"
            raise bad_input("this run is still running", remedy, run.name)


def _say_that_nothing_is_due(signoff: Signoff, only: Sequence[str]) -> int:
    for run in signoff.unfinished:
        raise bad_input("this run is incomplete", f"Finish it: {command('resume', [run.name])}", run.name)
    names = [run.name for run in signoff.runs]
    verdict = signoff.runs[0].reported.verdict if is_of_one_run(signoff) else signoff.verdict
    if verdict == "pass" or signoff.verdict == "pass":
        click.echo("everything passed, so nothing is run. --nodes retests nodes that passed.")
        return status.PASSED
    where = f"in {', '.join(only)}" if only else "that a retest could settle"
    click.echo(
        text.printable(
            f"nothing is open {where}, so nothing is run. See: {command('signoff', names, *signoff.options)}"
        )
    )
    return status.OF_VERDICT[verdict]


def _ray_of(earlier: Evidence, address: str | None) -> Target:
    """The Ray that is named, else the run's own while that answers, else whichever `run` would use."""
    before = earlier.fleet
    if address or not before:
        return choose(address, None)
    if before.address and not os.environ.get("RAY_ADDRESS") and refusal(before.address) is None:
        return Target(f"the Ray at {before.address}, as before", before.address)
    chosen = choose(None, before.local_nodes)
    if chosen.local_nodes and not before.local_nodes:
        raise bad_input(f"this run used {before.ray}, and no Ray is running here", "Name it with --address.")
    return chosen
