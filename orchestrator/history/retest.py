"""One plan for all that a sign-off has open, with the partners that it needs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.history.baseline import followed, ran_elsewhere
from orchestrator.history.due import Due, can_run, due_in, is_of_one_run, limited_to
from orchestrator.history.job_checks import JobCheck
from orchestrator.history.judged import JudgedRun
from orchestrator.history.partners import groups_to_repeat, possible_partners, wishes
from orchestrator.history.signoff import Signoff
from orchestrator.history.work import ranks_of
from orchestrator.model.job import Job
from orchestrator.model.plan import Origin, Plan, Retest, Wish
from orchestrator.model.user_code import changed_files
from orchestrator.util import hosts
from orchestrator.util.errors import InputError, Problem, suggest


class Planned(NamedTuple):
    """A retest's plan, and what the command needs to start it."""

    plan: Plan
    like: JudgedRun
    """The run whose Ray and working folder it takes."""
    runs: list[JudgedRun]
    """All that had the same kind of ranks, in order."""
    left: list[JobCheck]
    """The checks that need another retest."""


def plan_retest(
    signoff: Signoff, nodes: Sequence[str] | None = None, partners: Sequence[str] = (), only: Sequence[str] = ()
) -> Planned | None:
    """Plans a retest, or returns None if none could settle anything. A named node with nothing open gets every job."""
    runnable = [check for check in signoff.jobs if can_run(check)]
    chosen = [check for check in runnable if not only or not check.spellings.isdisjoint(only)]
    _check_names(signoff, runnable, nodes or (), only)
    due = due_in(signoff)
    if is_of_one_run(signoff):
        due = limited_to(signoff, due, all_nodes=bool(nodes), all_jobs=bool(only))
        chosen = [check for check in chosen if only or check.runs]
    everything, due = due, _narrowed(due, chosen, nodes or ())
    if not due:
        return None
    like = _model_run(list(due))
    fitting = [check for check in chosen if _can_run_like(check, like)]
    left = [check for check in due if check not in fitting]
    due = {check: due[check] for check in fitting if check in due}
    skipped = [check for check in everything if check not in chosen and _can_run_like(check, like)]
    live = (run for run in signoff.runs if not run.evidence.is_imported)
    alike = [run for run in live if ranks_of(run.evidence) == ranks_of(like.evidence)]
    return Planned(_plan(signoff, like, due, fitting, skipped, partners), like, alike, left)


def _narrowed(due: Due, chosen: Sequence[JobCheck], nodes: Sequence[str]) -> Due:
    """What is due of the chosen checks, on these nodes if any are named. A named node with nothing due gets all."""
    due = {check: due[check].intersection(nodes or due[check]) for check in chosen if check in due}
    if with_nothing_due := set(nodes).difference(*due.values()):
        due |= {check: due.get(check, set()) | with_nothing_due for check in chosen}
    return {check: names for check, names in due.items() if names}


def _check_names(signoff: Signoff, checks: Sequence[JobCheck], nodes: Sequence[str], only: Sequence[str]) -> None:
    problems = []
    jobs = {name.job for check in checks for name in check.names}
    for name in only:
        if not any(name in check.spellings for check in checks):
            problems.append(Problem(f"--only: no job '{name}'", suggest(name, jobs)))
    known = signoff.known.union(signoff.names, *(_seen_by(run) for run in signoff.runs))
    if strangers := set(nodes) - known:
        remedy = f"Its nodes are {hosts.fold(known)}. Test a new node with `run --nodes` and `--baseline`."
        problems.append(Problem(f"--nodes: the run does not know {hosts.fold(strangers)}", remedy))
    if problems:
        raise InputError(*problems)


def _seen_by(run: JudgedRun) -> set[str]:
    evidence, retest = run.evidence, run.evidence.plan.retest
    return evidence.seen.union(evidence.fleet.left_out if evidence.fleet else (), retest.passed if retest else ())


def _model_run(checks: Sequence[JobCheck]) -> JudgedRun:
    """The run whose set-up the retest copies: the last of the newest work, or of the newest of the user's own code."""
    of_own_code = [check for check in checks if check.job.runs_own_code]
    return (of_own_code or checks)[-1].last_run


def _can_run_like(check: JobCheck, like: JudgedRun) -> bool:
    """Whether the check can run with the ranks and the working folder of that run."""
    if like in check.asked_by:
        return True
    own, other = check.last_run.evidence, like.evidence
    folders = {(plan.working_dir, plan.provenance.started_in) for plan in (own.plan, other.plan)}
    has_its_files = len(folders) == 1 and not changed_files(own.plan, other.plan)
    return (not own.fleet or ranks_of(own) == ranks_of(other)) and (has_its_files or not check.job.runs_own_code)


def _plan(
    signoff: Signoff,
    like: JudgedRun,
    due: Due,
    fitting: Sequence[JobCheck],
    skipped: Sequence[JobCheck],
    partners: Sequence[str],
) -> Plan:
    targets = _targets(due)
    gpus = _gpus_in_doubt(signoff, targets)
    # Only the run itself can see that a GPU was replaced, and the node then needs every job.
    checks = [check for check in fitting if check in due or gpus]
    names = _job_names([*checks, *skipped])
    retest = _retest(signoff, due, names, gpus, partners)
    if all(check.job.layout.span == "one" for check in checks):
        retest = retest.model_copy(update={"partners": []})
    runs = [run for run in signoff.runs if any(run in check.asked_by for check in names)]
    plans = [run.evidence.plan for run in runs]
    # The rest of each cluster file's env is in its jobs.
    env = {
        name: value
        for name, value in like.evidence.plan.cluster.env.items()
        if all(plan.cluster.env.get(name) == value for plan in plans)
    }
    jobs = {check: _job(signoff, check, name, env) for check, name in names.items()}
    completed = [names[check] for check in checks if _ran_elsewhere(check, targets)]
    changes = {
        "suite": "+".join(dict.fromkeys(check.names[0].suite for check in due)),
        "jobs": [jobs[check] for check in checks],
        "skipped": [jobs[check] for check in skipped],
        "overrides": list(dict.fromkeys(override for plan in plans for override in plan.overrides)),
        "cluster": signoff.terms.cluster_to_test(like).model_copy(update={"env": env}),
        "selected": list(targets),
        "excluded": [],
        "baseline_run": ", ".join(run.name for run in runs),
        "baseline": {names[check]: signoff.terms.peers[check] for check in checks if jobs[check].has_peers},
        "earlier_fleet": signoff.terms.fleet.model_copy(update={"completed": completed}),
        "follows": followed((run.name, run.evidence) for run in signoff.runs),
        "requires_own_health": any(run.evidence.plan.requires_own_health for run in signoff.runs),
        "retest": retest,
        "secrets": sorted({name for plan in plans for name in plan.secrets}),
    }
    return like.evidence.plan.model_copy(update=changes)


def _gpus_in_doubt(signoff: Signoff, targets: Sequence[str]) -> dict[str, list[str]]:
    """The UUIDs of each target that has a finding against it, and may therefore have been repaired."""
    doubted = {standing.carried.node for standing in signoff.standing if standing.carried.place == "node"}
    return {name: sorted(uuids) for name in targets if name in doubted and (uuids := signoff.inventory.gpus[name])}


def _retest(
    signoff: Signoff, due: Due, names: dict[JobCheck, str], gpus: dict[str, list[str]], partners: Sequence[str]
) -> Retest:
    targets = _targets(due)
    passed = possible_partners(signoff, targets, partners)
    groups = {names[check]: again for check in due if (again := groups_to_repeat(signoff, check, due[check]))}
    if partners:
        wanted = [Wish(count=len(partners), among=list(partners))]
    else:
        wanted = list(wishes(signoff, targets, passed, groups))
    return Retest(
        partners=wanted,
        groups=groups,
        passed=list(hosts.ordered(passed)),
        due={names[check]: list(hosts.ordered(nodes)) for check, nodes in due.items()},
        gpus=gpus,
        runs=list(dict.fromkeys(name for run in signoff.runs for name in _with_those_before(run))),
        signoff_options=signoff.options,
        origins={names[check]: _origin(check) for check in names},
    )


def _targets(due: Due) -> Sequence[str]:
    return hosts.ordered(set[str]().union(*due.values()))


def _with_those_before(run: JudgedRun) -> list[str]:
    retest = run.evidence.plan.retest
    return [*(retest.runs if retest else ()), run.name]


def _ran_elsewhere(check: JobCheck, targets: Sequence[str]) -> bool:
    is_inherited = any(job in run.evidence.plan.earlier_fleet.completed for run, job in check.runs.items())
    observations = (observation for run, job in check.runs.items() for observation in run.evidence.observations[job])
    return is_inherited or ran_elsewhere(observations, targets)


def _origin(check: JobCheck) -> Origin:
    name = check.names[0]
    return Origin(suite=name.suite, job=name.job, turn=check.turn)


def _job_names(checks: Sequence[JobCheck]) -> dict[JobCheck, str]:
    """Each check's job name in the retest, with its suite and a number added where names would clash."""
    uses = Counter(check.names[0].job for check in checks)
    names, taken = {}, defaultdict[str, int](int)
    for check in checks:
        suite, job, _ = check.names[0]
        name = job if uses[job] == 1 else f"{suite}/{job}"
        taken[name] += 1
        names[check] = name + f" #{taken[name]}" * (taken[name] > 1)
    return names


def _job(signoff: Signoff, check: JobCheck, name: str, common_env: dict[str, str]) -> Job:
    """The check's job under the strictest rules, and with the shortest timeout, since a longer one clears no hang."""
    job = signoff.terms.jobs[check]
    env = {key: value for key, value in job.env.items() if common_env.get(key) != value}
    timeout = min(asked.timeout for asked in check.asked_by.values())
    return job.model_copy(update={"name": name, "env": env, "timeout": timeout})
