"""From `run`'s options to a plan."""

import contextlib
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from orchestrator.config.extension import bundled_suites, find_suite
from orchestrator.config.load import Shape, load_cluster, load_plan
from orchestrator.driver import user_modules, working_files
from orchestrator.driver.folders import read_evidence
from orchestrator.driver.listener import LOGGING, Listener
from orchestrator.driver.redaction import without_secrets
from orchestrator.evidence.run import Evidence
from orchestrator.history.baseline import with_baseline
from orchestrator.model.cluster import Cluster
from orchestrator.model.plan import Plan
from orchestrator.model.provenance import Provenance
from orchestrator.model.user_code import changed_files, have_changed
from orchestrator.util.errors import InputError, Problem, bad_input, message_and_remedy
from orchestrator.util.hosts import as_listed, fold
from orchestrator.util.units import Hosts

T = TypeVar("T")


def host_list(option: str, value: str) -> list[str]:
    try:
        return TypeAdapter(Hosts).validate_python(value)
    except ValidationError as error:
        message, remedy = message_and_remedy(str(error.errors()[0]["ctx"]["error"]))
        raise bad_input(f"{option}: {message}", remedy) from None


def make_plan(
    suite: str,
    *,
    cluster: Path | None = None,
    nodes: str | None = None,
    exclude: Sequence[str] = (),
    only: Sequence[str] = (),
    skip: Sequence[str] = (),
    overrides: Sequence[str] = (),
    baseline: Path | None = None,
    working_dir: Path | None = None,
    known_shape: Callable[[Cluster], Shape] | None = None,
    hosts: Collection[str] = (),
    listener: Listener = LOGGING,
) -> Plan:
    """Raises one InputError with the problems of all the files and options. `hosts` are those that get a Ray."""
    problems: list[Problem] = []

    def attempt(read: Callable[[], T]) -> T | None:
        try:
            return read()
        except InputError as error:
            problems.extend(error.problems)
            return None

    selected = None if nodes is None else attempt(lambda: host_list("--nodes", nodes))
    excluded = attempt(lambda: host_list("--exclude", ",".join(exclude))) if exclude else None
    if hosts:
        selected = attempt(lambda: _selected_among(hosts, selected, excluded or (), cluster))
    earlier = attempt(lambda: read_evidence(baseline)) if baseline else None
    try:
        with user_modules.importable(working_dir):
            plan = load_plan(
                suite,
                cluster,
                only=only,
                skip=skip,
                overrides=overrides,
                selected=selected,
                excluded=excluded or (),
                known_shape=known_shape,
            )
    except InputError as error:
        raise InputError(*error.problems, *problems) from None
    if problems:
        raise InputError(*problems)
    plan = _with_folders(plan, working_dir, [find_suite(suite), *([cluster] if cluster else [])])
    return _with_baseline(plan, suite, earlier, str(baseline), listener) if earlier else plan


def _selected_among(
    hosts: Collection[str], selected: list[str] | None, excluded: Sequence[str], file: Path | None
) -> list[str] | None:
    """The nodes to test, by the names of the cluster file and the options. None if they are all of the file's."""
    listed: set[str] = set()
    with contextlib.suppress(InputError):  # The plan reads the file again, and reports its problems.
        listed.update((file and load_cluster(file, tested=()).nodes) or ())
    named = listed.union(selected or (), excluded)
    names = [as_listed(name, named) for name in hosts]
    if listed and not selected and (unknown := set(names) - listed):
        remedy = "Add it there, or call it as that file does; a Host entry in ssh's configuration can give the address."
        raise bad_input(f"the host {fold(unknown)} is not among the nodes of {file}", remedy)
    if strangers := set(selected or ()).difference(names):
        raise bad_input(f"--nodes: {fold(strangers)} is not among the hosts, {fold(names)}", "Check the names.")
    return selected or (None if listed == set(names) else names)


def _with_baseline(plan: Plan, suite: str, earlier: Evidence, name: str, listener: Listener) -> Plan:
    is_bundled = suite in bundled_suites() and not Path(suite).is_file()
    found = with_baseline(without_secrets(plan), earlier, name, is_bundled=is_bundled)
    plan = plan.model_copy(
        update={key: getattr(found, key) for key in ("baseline", "baseline_run", "earlier_fleet", "follows")}
    )
    if files := changed_files(earlier.plan, plan):
        return without_own_peers(plan, files, f"the baseline {name}", "its readings are not used as peers", listener)
    return plan


def _with_folders(plan: Plan, working_dir: Path | None, plan_files: Sequence[Path]) -> Plan:
    shipped = user_modules.shipped_folder(working_dir)
    if not shipped:
        return plan.model_copy(update={"provenance": Provenance(started_in=os.getcwd())})
    names = working_files.names_in(shipped, plan_files)
    changes = {
        "working_dir": str(shipped) if working_dir else None,
        "working_files": working_files.digests(shipped, names),
        "provenance": Provenance(plan_files=names),
    }
    return plan.model_copy(update=changes)


def without_own_peers(plan: Plan, files: Sequence[str], since: str, outcome: str, listener: Listener) -> Plan:
    """Drops the baseline of the jobs that run the user's own code, since these files have changed, and says so."""
    jobs = [job for job in plan.jobs if job.runs_own_code]
    if jobs:
        names = ", ".join(job.name for job in jobs)
        listener.note(f"warning: {have_changed(files)} since {since}. For {names}, {outcome}.")
    baseline = dict(plan.baseline)
    for job in jobs:
        if job.has_peers:
            baseline[job.name] = {}
    return plan.model_copy(update={"baseline": baseline})
