"""`resume` and `retest`, which take their plan and their way in from an earlier run."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from orchestrator.driver import detached, folders, replanning, submission, ways_in
from orchestrator.driver.listener import Listener
from orchestrator.driver.planning import host_list
from orchestrator.driver.reports import publish
from orchestrator.driver.results import NothingToRetest, Run
from orchestrator.driver.signoff import open_signoff
from orchestrator.evidence import record
from orchestrator.evidence.run import Evidence
from orchestrator.history.due import is_of_one_run
from orchestrator.history.retest import plan_retest
from orchestrator.history.signoff import Signoff
from orchestrator.model.user_code import check_same_work
from orchestrator.util.command_line import command
from orchestrator.util.errors import bad_input
from orchestrator.verdict.judge import judge


def resume(run: Path, way_in: ways_in.Options, working_dir: Path | None, listener: Listener) -> Run:
    folder = folders.persistent(run)
    detached.take_back(folder)
    with contextlib.closing(record.Writer(folder, resume=True)) as writer:
        evidence = Evidence.replay(record.replay(folder))
        if evidence.is_imported or (evidence.complete and not judge(evidence).left_waiting):
            listener.progress("this run is complete, so nothing is run")
            return publish(evidence, folder, listener)
        where = ways_in.choose(way_in, listener, [evidence])
        plan = replanning.continued(evidence.plan, [evidence], working_dir or evidence.plan.working_dir, listener)
        check_same_work(evidence.plan, plan)
        return ways_in.carry_on(plan, evidence, writer, where, listener, publish)


def retest(
    runs: Sequence[Path],
    *,
    nodes: str | None,
    partners: str | None,
    only: Sequence[str],
    cluster: Path | None,
    notes: Path | None,
    way_in: ways_in.Options,
    out: Path | None,
    working_dir: Path | None,
    listener: Listener,
) -> Run | NothingToRetest:
    runs = [folders.persistent(run) for run in runs]
    for run in runs:
        detached.catch_up(folders.folder_of(run))
    signoff, _ = open_signoff(runs, cluster, notes)
    _check_can_be_retested(signoff)
    asked_nodes = None if nodes is None else host_list("--nodes", nodes)
    asked_partners = [] if partners is None else host_list("--partners", partners)
    planned = plan_retest(signoff, asked_nodes, asked_partners, only)
    if planned is None:
        return _nothing_to_retest(signoff, only)

    earlier = [run.evidence for run in planned.runs]
    if signoff.cluster and signoff.cluster.env not in ({}, *(run.plan.cluster.env for run in earlier)):
        listener.note("the jobs keep the env that they ran with, since another would be other work")
    if planned.left:
        jobs = ", ".join(str(check.names[0]) for check in planned.left)
        listener.note(f"left for another retest, since they need other ranks or files: {jobs}")

    submitted = planned.plan.submission
    plan = replanning.for_retest(
        planned.plan.model_copy(update={"submission": None}),
        earlier,
        working_dir or (submitted or planned.plan).working_dir,
        listener,
        signoff_files=[file for file in (cluster, notes) if file],
    )
    folder = folders.run_folder(out, f"{plan.suite}-retest")
    dashboard = way_in.address or (submitted.dashboard if submitted and not way_in.ways else "")
    if "://" in dashboard:
        if others := way_in.given("hosts", "hostfile", "slurm", "ssh_config", "python", "install", "detach"):
            raise bad_input(f"{others[0]} does not go with a Ray job", "Leave it out. A Ray job outlives this command.")
        return submission.submit(plan, dashboard, folder, listener)
    every = [run.evidence for run in signoff.runs]
    where = ways_in.choose(way_in, listener, [*every, planned.like.evidence])
    return ways_in.start(plan, where, folder, listener, publish)


def _check_can_be_retested(signoff: Signoff) -> None:
    if all(run.evidence.is_imported for run in signoff.runs):
        remedy = "Measure again with the same tool, and import that with --baseline."
        raise bad_input("this run was imported", remedy, signoff.runs[0].name)
    if running := next((run.name for run in signoff.runs if run.evidence.is_running), None):
        raise bad_input("this run is still running", f"Wait for it: {command('status', [running], '--watch')}", running)


def _nothing_to_retest(signoff: Signoff, only: Sequence[str]) -> NothingToRetest:
    if signoff.unfinished:
        name = signoff.unfinished[0].name
        raise bad_input("this run is incomplete", f"Finish it: {command('resume', [name])}", name)
    verdict = signoff.runs[0].reported.verdict if is_of_one_run(signoff) else signoff.verdict
    if "pass" in (verdict, signoff.verdict):
        return NothingToRetest("pass", "everything passed, so nothing is run. --nodes retests nodes that passed.")
    where = f"in {', '.join(only)}" if only else "that a retest could settle"
    see = command("signoff", [run.name for run in signoff.runs], *signoff.options)
    return NothingToRetest(verdict, f"nothing is open {where}, so nothing is run. See: {see}")
