"""An earlier run's plan, for the nodes that did not pass it and the partners that they need."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from orchestrator.core import hosts
from orchestrator.core.errors import InputError, Problem
from orchestrator.core.plan import Job, Plan, Retest, Wish
from orchestrator.policy.assess import evidence_of
from orchestrator.policy.evidence import Evidence
from orchestrator.policy.findings import Finding
from orchestrator.policy.history.baseline import with_baseline
from orchestrator.policy.search.grouping import form_groups
from orchestrator.policy.verdicts import Judgement, judge

# With one partner, a bad pair could be the fault of either.
_PARTNERS = 2


def retest_plan(
    earlier: Evidence, name: str, nodes: Sequence[str] | None, partners: Sequence[str] | None
) -> Plan | None:
    """None where everything passed, and no nodes are named."""
    judgement, before = judge(earlier), earlier.plan
    targets = hosts.ordered(nodes or _not_passed(judgement))
    if not targets:
        return None
    accused = {node for node, verdict in judgement.partners.items() if verdict.verdict == "fail"}
    passed = {node for node, verdict in judgement.nodes.items() if verdict.verdict == "pass"}
    passed = passed.union(before.retest.passed if before.retest else ()) - accused - set(targets)
    _check_names(earlier, name, targets, partners or (), passed)
    groups = {job.name: again for job in before.jobs if (again := _to_repeat(earlier, judgement, job, targets))}
    wishes = [Wish(count=len(partners), among=list(partners))] if partners else []
    wishes = wishes or list(_wishes(earlier, targets, passed, groups))
    retest = Retest(
        partners=wishes if any(job.layout.span != "one" for job in before.jobs) else [],
        groups=groups,
        passed=list(hosts.ordered(passed)),
    )
    plan = before.model_copy(update={"selected": list(targets), "excluded": [], "retest": retest})
    plan = with_baseline(plan, earlier, name)
    # The peers that the earlier run was held to are part of its rules.
    inherited = {job: plan.baseline.get(job, {}) | readings for job, readings in before.baseline.items()}
    return plan.model_copy(update={"baseline": plan.baseline | inherited})


def _not_passed(judgement: Judgement) -> set[str]:
    """Where every node passed, those of the links and racks that failed, or all for a finding of the run."""
    nodes = {name for name, node in judgement.nodes.items() if node.verdict != "pass"}
    if nodes or not any(finding.severity != "warning" for finding in judgement.findings):
        return nodes or {node for fault in judgement.fabric for node in fault.nodes}
    return set(judgement.nodes)


def _check_names(
    earlier: Evidence, name: str, targets: Sequence[str], partners: Sequence[str], passed: set[str]
) -> None:
    plan, problems = earlier.plan, []
    known = earlier.names.union(earlier.nodes, plan.cluster.nodes or (), plan.retest.passed if plan.retest else ())
    if strangers := set(targets).difference(known, plan.excluded, earlier.fleet.left_out if earlier.fleet else ()):
        remedy = f"Its nodes are {hosts.fold(known)}."
        problems.append(Problem(f"--nodes: the run does not know {hosts.fold(strangers)}", remedy, name))
    if unfit := set(partners) - passed:
        remedy = f"Choose among {hosts.fold(passed)}." if passed else "No other node passed, so leave the option out."
        message = f"--partners: {hosts.fold(unfit)} did not pass this run, or is itself being retested"
        problems.append(Problem(message, remedy, name))
    if problems:
        raise InputError(*problems)


def _bad_trials(earlier: Evidence, judgement: Judgement, job: Job, targets: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """The nodes of each trial that a finding rests on. A node's bad pairs need no repeating, as any partner will do."""
    result = judgement.jobs[job.name]
    findings: list[Finding] = [fault.finding for fault in (*result.links, *result.racks)]
    if job.layout.span != "two":
        findings += [finding for node, finding in result.findings if node in targets] + result.of_the_run
    ids = {finding.trial for finding in findings if finding.severity != "warning"}
    yield from dict.fromkeys(one.nodes for one in earlier.observations[job.name] if one.trial.id in ids)


def _to_repeat(earlier: Evidence, judgement: Judgement, job: Job, targets: Sequence[str]) -> list[list[str]]:
    bad = list(_bad_trials(earlier, judgement, job, targets))
    if job.layout.span == "two":
        return list(map(list, bad))
    if job.layout.span == "all":
        # A fixed limit on a total can only be met by all the nodes.
        on_a_total = any(job.metrics[name].grows_with_the_group for name in job.accept)
        whole = [hosts.ordered(earlier.names.union(earlier.plan.retest.passed if earlier.plan.retest else ()))]
        return list(map(list, whole if on_a_total else bad))
    if job.layout.span == "one":
        return []
    evidence = evidence_of(earlier, job)
    ran = [one.nodes for one in evidence.observations if not one.trial.split and one.nodes in bad]
    usual = evidence.asked_for or form_groups(evidence, earlier.nodes)
    concerned = set(targets).union(*bad).difference(*ran)
    return [list(group) for group in (*dict.fromkeys(ran), *(g for g in usual if not concerned.isdisjoint(g)))]


def _wishes(
    earlier: Evidence, targets: Sequence[str], passed: set[str], groups: dict[str, list[list[str]]]
) -> Iterator[Wish]:
    """The other nodes of what is repeated, and two for each rack. From elsewhere, they might only show its uplink."""
    if mates := passed.intersection(node for again in groups.values() for group in again for node in group):
        yield Wish(count=len(mates), among=list(hosts.ordered(mates)))
    site, in_order = earlier.site, hosts.ordered({*targets, *passed})
    place = {node: index for index, node in enumerate(in_order)}

    def kind_and_rack(node: str) -> tuple[str | None, str | None]:
        return site.kind(node) if node in earlier.nodes else None, site.topology.rack(node)

    alike = defaultdict(list)
    for node in targets:
        alike[kind_and_rack(node)].append(node)
    for (kind, rack), (first, *_) in alike.items():
        costs = {
            node: (its_kind not in (kind, None), its_rack != rack, abs(place[node] - place[first]), place[node])
            for node in passed
            for its_kind, its_rack in [kind_and_rack(node)]
        }
        if among := sorted(costs, key=costs.__getitem__):
            yield Wish(count=_PARTNERS, among=among)
