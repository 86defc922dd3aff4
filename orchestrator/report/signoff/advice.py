"""What to do next, so that a sign-off can pass."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from orchestrator.history.due import Due, can_run, due_in, limited_to
from orchestrator.history.job_checks import JobName
from orchestrator.history.judged import JudgedRun
from orchestrator.history.signoff import Signoff
from orchestrator.history.work import uses_a_disk
from orchestrator.util import hosts
from orchestrator.util.command_line import command
from orchestrator.verdict.causes import LowEfficiency, Untested

Step = tuple[str, str]


def next_steps(signoff: Signoff, nodes: Sequence[str]) -> list[Step]:
    """The steps that would settle what these of the sign-off's nodes have open."""
    options, is_narrowed = signoff.options, len(nodes) < len(signoff.names)
    due = {check: own for check, every in due_in(signoff).items() if (own := every.intersection(nodes))}
    steps = [
        *_unfinished(signoff, due),
        *_by_hand(signoff, nodes),
        *_low_efficiency(signoff),
        *_namesakes(signoff, due),
    ]
    lead = "after a repair" if _needs_a_repair(signoff, nodes) else "to settle what is open"
    if live := {check: own for check, own in due.items() if can_run(check)}:
        runs = [run.name for run in signoff.runs]
        steps.append((lead, command("retest", runs, *options, *_scope(signoff, live, is_narrowed))))
    elif unread := [name for name in nodes if _lacks_a_reading_of_hardware(signoff, name)]:
        run = command("run", ["quick"], *(options[:2] if "--cluster" in options[:1] else ()))
        steps.append((f"imported files cannot show all that {hosts.fold(unread)} must have, so test there too", run))
    # After the retest, which may find a new GPU, and so void what was measured before.
    steps += _imports(due, lead)
    return steps + [("then sign off again, with the new runs added", "")] * bool(steps)


def _needs_a_repair(signoff: Signoff, nodes: Sequence[str]) -> bool:
    """Whether a node, link or rack has failed. A doubt, or a finding of the run, blames no part."""
    of_parts = (standing for standing in signoff.of_the_network if standing.carried.place != "run")
    has_failed_nodes = any(signoff.nodes[name].verdict == "fail" for name in nodes)
    return has_failed_nodes or any(standing.finding.severity == "fail" for standing in of_parts)


def _low_efficiency(signoff: Signoff) -> Iterator[Step]:
    studies = {
        job.written_name: None
        for standing in signoff.of_the_network
        if isinstance(standing.finding.cause, LowEfficiency) and standing.finding.severity != "warning"
        if (job := standing.carried.job)
    }
    if studies:
        yield (
            f"no part is blamed for the low efficiency of {', '.join(studies)}: "
            "check the network's set-up, or waive it in a --notes file",
            "",
        )


def _unfinished(signoff: Signoff, due: Due) -> Iterator[Step]:
    for run in signoff.runs:
        is_needed = run in signoff.unfinished or not signoff.names or any(run in check.runs for check in due)
        if not run.evidence.complete and is_needed:
            yield f"finish {run.suite}", command("status" if run.evidence.is_running else "resume", [run.name])


def _by_hand(signoff: Signoff, nodes: Sequence[str]) -> Iterator[Step]:
    """Asks for the parts that gave wrong results to be replaced, since no retest clears those."""
    parts = defaultdict(list)
    for name in nodes:
        for standing in signoff.nodes[name].findings:
            carried = standing.carried
            if not carried.is_a_wrong_result:
                continue
            if carried.job and carried.job.subject == "host":
                part = "disk" if uses_a_disk(carried.job) else "memory"
                parts[f"have the {part} of {{}} replaced, and list that under `repairs` in a --notes file"].append(name)
            elif carried.suspect_gpus:
                parts["have the GPU of {} that gave a wrong result replaced"].append(name)
    return ((step.format(hosts.fold(names)), "") for step, names in parts.items())


def _imports(due: Due, lead: str) -> Iterator[Step]:
    by_run: dict[JudgedRun, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for check, nodes in due.items():
        if not can_run(check):
            by_run[check.defined_by][hosts.fold(nodes)].append(check.job.name)
    for run, jobs_of in by_run.items():
        peers = next((rule.peers for job in run.jobs.values() for rule in job.accept.values()), None)
        options = *(("--peers", f"{peers:g}%") if peers else ()), "--baseline", run.name, "--out", "DIR"
        what = "; ".join(f"{', '.join(jobs)} on {names}" for names, jobs in jobs_of.items())
        yield f"{lead}, measure {what}", command("import", ["FILE"], *options)


def _namesakes(signoff: Signoff, due: Due) -> Iterator[Step]:
    """Points out runs that did different work under one name. Every node owes both, which may not be meant."""
    runs_of: dict[JobName, list[str]] = defaultdict(list)
    for check in signoff.jobs:
        for name in check.names:
            runs_of[name.plain].append(check.defined_by.name)
    open_names = {name.plain for check in due for name in check.names}
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name, runs in runs_of.items():
        if len(runs) > 1 and name in open_names:
            alike[tuple(runs)].append(str(name))
    for differing, names in alike.items():
        yield (
            f"{' and '.join(differing)} did different work as {', '.join(names)}; leave out a run that is not meant",
            "",
        )


def _scope(signoff: Signoff, due: Due, is_narrowed: bool) -> list[str]:
    """The `--nodes` and `--only` that the retest needs, as that of one run keeps to what the run was given."""
    exceeds = limited_to(signoff, due) != due
    options = ["--nodes", hosts.fold(set[str]().union(*due.values()))] if exceeds or is_narrowed else []
    if exceeds and not all(check.runs for check in due):
        options += [word for check in due for word in ("--only", check.job.name)]
    return options


def _lacks_a_reading_of_hardware(signoff: Signoff, name: str) -> bool:
    causes = (standing.finding.cause for standing in signoff.nodes[name].findings)
    return any(isinstance(cause, Untested) and cause.why == "no_inventory" for cause in causes)
