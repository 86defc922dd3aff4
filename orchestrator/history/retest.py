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
    """None where a run could settle nothing. A node that is named, and has nothing open, gets every job."""
    runnable = [check for check in signoff.jobs if can_run(check)]
    chosen = [check for check in runnable if not only or not check.spellings.isdisjoint(only)]
    _check_names(signoff, runnable, nodes or (), only)
    due = due_in(signoff)
    if is_of_one_run(signoff):
        due = limited_to(signoff, due, all_nodes=bool(nodes), all_jobs=bool(only))
        chosen = [check for check in chosen if only or check.runs]
    everything, due = due, {check: due[check].intersection(nodes or due[check]) for check in chosen if check in due}
    for name in set(nodes or ()).difference(*due.values()):
        due |= {check: due.get(check, set()) | {name} for check in chosen}
    due = {check: names for check, names in due.items() if names}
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
    """The last run of the newest work. Work of the user's own code goes first, since that needs a working folder."""
    check = [one for one in checks if one.job.runs_own_code][-1:] or checks[-1:]
    return check[0].last_run


def _can_run_like(check: JobCheck, like: JudgedRun) -> bool:
    """One run has one kind of rank, and one working folder."""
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
    targets = hosts.ordered(set[str]().union(*due.values()))
    passed = possible_partners(signoff, targets, partners)
    # Only the run itself can see that a GPU was replaced, and the node then needs every job.
    doubted = {one.carried.nodes[0] for one in signoff.standing if one.carried.place == "node"}
    gpus = {name: sorted(own) for name in targets if name in doubted and (own := signoff.inventory.gpus[name])}
    checks = [check for check in fitting if check in due or gpus]
    names = _job_names([*checks, *skipped])
    groups = {names[check]: again for check in due if (again := groups_to_repeat(signoff, check, due[check]))}
    wanted = [Wish(count=len(partners), among=list(partners))] if partners else []
    wanted = wanted or list(wishes(signoff, targets, passed, groups))
    retest = Retest(
        partners=wanted if any(check.job.layout.span != "one" for check in checks) else [],
        groups=groups,
        passed=list(hosts.ordered(passed)),
        due={names[check]: list(hosts.ordered(nodes)) for check, nodes in due.items()},
        gpus=gpus,
        runs=list(dict.fromkeys(name for run in signoff.runs for name in _with_those_before(run))),
        signoff_options=signoff.options,
        origins={names[check]: _origin(check) for check in names},
    )
    runs = [run for run in signoff.runs if any(run in check.asked_by for check in names)]
    plans = [run.evidence.plan for run in runs]
    # The rest of each cluster file's env is in its jobs.
    env = {k: v for k, v in like.evidence.plan.cluster.env.items() if all(p.cluster.env.get(k) == v for p in plans)}
    jobs = {check: _job(signoff, check, name, env) for check, name in names.items()}
    completed = [names[check] for check in checks if _ran_elsewhere(check, targets)]
    changes = {
        "suite": "+".join(dict.fromkeys(check.names[0].suite for check in due)),
        "jobs": [jobs[check] for check in checks],
        "skipped": [jobs[check] for check in skipped],
        "overrides": list(dict.fromkeys(one for plan in plans for one in plan.overrides)),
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


def _with_those_before(run: JudgedRun) -> list[str]:
    retest = run.evidence.plan.retest
    return [*(retest.runs if retest else ()), run.name]


def _ran_elsewhere(check: JobCheck, targets: Sequence[str]) -> bool:
    is_inherited = any(job in run.evidence.plan.earlier_fleet.completed for run, job in check.runs.items())
    observations = (one for run, job in check.runs.items() for one in run.evidence.observations[job])
    return is_inherited or ran_elsewhere(observations, targets)


def _origin(check: JobCheck) -> Origin:
    name = check.names[0]
    return Origin(suite=name.suite, job=name.job, turn=check.turn)


def _job_names(checks: Sequence[JobCheck]) -> dict[JobCheck, str]:
    """A job keeps its name, unless another has it too."""
    uses = Counter(check.names[0].job for check in checks)
    names, taken = {}, defaultdict[str, int](int)
    for check in checks:
        suite, job, _ = check.names[0]
        name = job if uses[job] == 1 else f"{suite}/{job}"
        taken[name] += 1
        names[check] = name + f" #{taken[name]}" * (taken[name] > 1)
    return names


def _job(signoff: Signoff, check: JobCheck, name: str, common_env: dict[str, str]) -> Job:
    """With the shortest timeout, since a longer one does not clear a hang."""
    job = signoff.terms.jobs[check]
    env = {key: value for key, value in job.env.items() if common_env.get(key) != value}
    timeout = min(one.timeout for one in check.asked_by.values())
    return job.model_copy(update={"name": name, "env": env, "timeout": timeout})
