"""An earlier run, as the peers of this one."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from orchestrator.evidence.counting import comparable, first_of_each
from orchestrator.evidence.observations import Observation
from orchestrator.evidence.run import Evidence
from orchestrator.history.work import changed_params, differences
from orchestrator.model.job import Job
from orchestrator.model.plan import EarlierFleet, EarlierRun, Plan
from orchestrator.util.errors import InputError, Problem
from orchestrator.verdict.findings import Assessment
from orchestrator.verdict.health.health import by_kind
from orchestrator.verdict.judge import Judgement, judge

_EXAMPLES = 3
Readings = dict[str, dict[str, list[float]]]
"""By setting and metric."""


def with_baseline(plan: Plan, earlier: Evidence, name: str, *, is_bundled: bool = False) -> Plan:
    """Adds an earlier run's readings to the plan, for each job from the parts against which it found nothing.

    A bundled suite changes between releases, which is no mistake of the user's. Its changed jobs get no readings, and
    the report says so.
    """
    may_have_changed = is_bundled and plan.suite == earlier.plan.suite
    judgement = judge(earlier, with_waivers=False)
    then = {job.name: job for job in earlier.plan.jobs}
    baseline: dict[str, Readings] = {}
    problems = []
    for job in plan.jobs:
        old = then.get(job.name)
        if not job.has_peers:
            continue
        if may_have_changed and (old is None or differences(job, old)):
            baseline[job.name] = {}
            continue
        if old is None:
            problems.append(
                Problem(f"the baseline has no job '{job.name}'", "Use a run with that job, or leave the job out.", name)
            )
            continue
        problems += _other_work(job, old, name)
        baseline[job.name] = _readings(sound_readings(earlier, judgement, job.name), job)
    if problems:
        raise InputError(*problems)
    # A whole fleet is the better judge of what is usual now, since it may have been upgraded.
    fleet = earlier_fleet(earlier, judgement, with_examples=bool(plan.selected))
    same = [job.name for job in plan.jobs if job.name in then and not differences(job, then[job.name])]
    completed = [job for job in same if ran_elsewhere(earlier.observations[job], plan.selected or ())]
    fleet, follows = fleet.model_copy(update={"completed": completed}), followed([(name, earlier)])
    return plan.model_copy(
        update={"baseline": baseline, "baseline_run": name, "earlier_fleet": fleet, "follows": follows}
    )


def _other_work(job: Job, old: Job, baseline: str) -> list[Problem]:
    """A problem if the baseline's job of the same name did other work."""
    changed = changed_params(job, old) if job.is_imported or old.is_imported else differences(job, old)
    if not changed:
        return []
    message = f"job '{job.name}' differs from the baseline's in {', '.join(sorted(changed))}"
    remedy = "measure it in the same way" if job.is_imported else "use the same suite"
    return [Problem(message, f"Only the same work can be compared: {remedy}.", baseline)]


def _readings(observations: Iterable[Observation], job: Job) -> Readings:
    readings: Readings = {}
    for (setting, metric), alike in by_setting(observations, job).items():
        readings.setdefault(setting, {})[metric] = [observation.metrics[metric] for observation in alike]
    return readings


def ran_elsewhere(observations: Iterable[Observation], tested: Collection[str]) -> bool:
    """Whether each of the nodes to be tested has another that completed the job."""
    nodes = {node for observation in observations if observation.status == "ok" for node in observation.nodes}
    return len(nodes) > 1 or bool(nodes.difference(tested))


def followed(earlier: Iterable[tuple[str, Evidence]]) -> list[EarlierRun]:
    """The runs for a plan's `follows`: the given ones, and those that they follow."""
    found = []
    for name, evidence in earlier:
        own = EarlierRun(name=name, started=evidence.started.time, resumes=evidence.timeline.resumes)
        found += [*evidence.plan.follows, own]
    return list(dict.fromkeys(found))


def sound_readings(run: Evidence, judgement: Judgement, job: str) -> list[Observation]:
    """The first observation of each group, leaving out the nodes and paths that the job found fault with."""
    accused = {
        node
        for node, verdict in (judgement.nodes | judgement.partners).items()
        for finding in verdict.findings
        if finding.job == job and finding.severity != "warning" and not finding.is_a_gap
    }
    firsts = first_of_each(comparable(run.job(job), run.observations[job]))
    return [
        observation
        for observation in firsts
        if accused.isdisjoint(observation.nodes) and not _took_a_bad_path(observation, judgement.jobs[job])
    ]


def by_setting(observations: Iterable[Observation], job: Job) -> dict[tuple[str, str], list[Observation]]:
    """The observations by setting and by metric with a `peers` rule. Each is also listed under its bare hardware."""
    metrics = [metric for metric, rule in job.accept.items() if rule.peers]
    found = defaultdict(list)
    for observation in observations:
        for metric in observation.metrics.keys() & metrics:
            for key in {observation.setting.label, observation.setting.hardware}:
                found[key, metric].append(observation)
    return found


def _took_a_bad_path(observation: Observation, result: Assessment) -> bool:
    """Whether it crossed a failed link, rack or spine. Its nodes pass, but its reading must not set a limit."""
    return (
        any(set(link.nodes).issubset(observation.nodes) for link in result.links)
        or any(not set(rack.nodes).isdisjoint(observation.nodes) for rack in result.racks)
        or (observation.setting.distance > 0 and result.blames_the_network and bool(result.of_the_run))
    )


def earlier_fleet(earlier: Evidence, judgement: Judgement, *, with_examples: bool = True) -> EarlierFleet:
    """What a run shows of the fleet, with what it knew from its own baseline, for a retest of a retest."""
    inherited = earlier.plan.earlier_fleet
    domains = Counter(node.nvlink_domain for node in earlier.nodes.values())
    passed = [
        (earlier.nodes[name], earlier.health[name][0])
        for name, node in sorted(judgement.nodes.items(), key=lambda item: len(item[1].findings))
        if node.verdict == "pass" and earlier.health.get(name)
    ]
    examples = by_kind(passed, earlier.plan.cluster) | by_kind(inherited.examples, earlier.plan.cluster)
    joining = {domain for domain, nodes in domains.items() if domain and nodes > 1}
    return EarlierFleet(
        size=earlier.fleet_size,
        nvlink_domains=sorted(joining.union(inherited.nvlink_domains)),
        examples=[example for like in examples.values() for example in like[:_EXAMPLES] if with_examples],
    )
