"""`resume` and `retest`, which take their plan and their Ray from an earlier run."""

import os
from pathlib import Path

import click

from orchestrator.cli import driver, folders, planning, publish, status
from orchestrator.core import text
from orchestrator.core.errors import bad_input
from orchestrator.core.plan import Plan
from orchestrator.executor.target import Target, choose, refusal
from orchestrator.policy.evidence import Evidence
from orchestrator.policy.history.retest import retest_plan
from orchestrator.report.outcome import command


def resume(run: Path, address: str | None, working_dir: Path | None) -> int:
    def prepare(evidence: Evidence) -> tuple[Plan, Target]:
        target = _ray_of(evidence, address)
        return planning.continued(evidence.plan, evidence, working_dir or evidence.plan.working_dir), target

    return driver.resume(folders.persistent(run), prepare, publish.publish)


def retest(
    run: Path, nodes: str | None, partners: str | None, address: str | None, out: Path | None, working_dir: Path | None
) -> int:
    run = planning.folder_of(folders.persistent(run))
    earlier = planning.open_run(run)
    if earlier.is_imported:
        raise bad_input(
            "this run was imported", "Measure again with the same tool, and import that with --baseline.", run
        )
    if earlier.is_running:
        raise bad_input("this run is still running", f"Wait for it: {command('status', [str(run)], '--watch')}", run)
    options = ("--nodes", nodes), ("--partners", partners)
    named = [None if given is None else planning.host_list(option, given) for option, given in options]
    plan = retest_plan(earlier, str(run), *named)
    if plan is None and not earlier.complete:
        raise bad_input("this run is incomplete", f"Finish it: {command('resume', [str(run)])}", run)
    if plan is None:
        click.echo(text.printable(f"{run}: everything passed, so nothing is run. --nodes retests nodes that passed."))
        return status.PASSED
    sent, folder = plan.submission, folders.run_folder(out, f"{plan.suite}-retest")
    shipped = working_dir or (sent.working_dir if sent else plan.working_dir)
    plan = planning.continued(plan.model_copy(update={"submission": None}), earlier, shipped)
    if "://" in (place := address or (sent.dashboard if sent else "")):
        from orchestrator.cli import remote

        return remote.submit(plan, place, folder)
    return driver.start(plan, _ray_of(earlier, address), folder, publish.publish)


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
