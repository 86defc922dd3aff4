"""An earlier run's plan, for the nodes that did not pass it and the partners that they need."""

from collections.abc import Iterator, Sequence

from orchestrator.core import hosts
from orchestrator.core.errors import InputError, Problem
from orchestrator.core.plan import Job, Plan, Retest, Wish
from orchestrator.core.topology import listed_paths
from orchestrator.policy.assess import evidence_of
from orchestrator.policy.evidence import Evidence
from orchestrator.policy.findings import Finding
from orchestrator.policy.history.baseline import with_baseline
from orchestrator.policy.history.judged import JudgedRun
from orchestrator.policy.search.grouping import form_groups
from orchestrator.policy.search.rounds import STAND_IN_RACK
from orchestrator.policy.verdicts import Judgement

# With one partner, a bad pair could be the fault of either.
_PARTNERS = 2


def retest_plan(
    earlier: Evidence, name: str, nodes: Sequence[str] | None, partners: Sequence[str] | None
) -> Plan | None:
    """None where everything passed, and no nodes are named."""
    run = JudgedRun(name, earlier)
    judgement, before = run.judgement, earlier.plan
    targets = hosts.ordered(nodes or _not_passed(judgement))
    if not targets:
        return None
    accused = {node for node, verdict in judgement.partners.items() if verdict.verdict == "fail"}
    passed = {node for node, verdict in judgement.nodes.items() if verdict.verdict == "pass"}
    passed = passed.union(before.retest.passed if before.retest else ()) - accused - set(targets)
    _check_names(earlier, name, targets, partners or (), passed)
    groups = {job.name: again for job in before.jobs if (again := _to_repeat(earlier, judgement, job, targets))}
    wishes = [Wish(count=len(partners), among=list(partners))] if partners else []
    wishes = wishes or list(_wishes(run, targets, passed, groups))
    retest = Retest(
        partners=wishes if before.crosses_nodes else [],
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


def known_to(earlier: Evidence) -> set[str]:
    """The nodes that a retest of this run can take."""
    plan = earlier.plan
    unasked = (*(earlier.fleet.left_out if earlier.fleet else ()), *(plan.retest.passed if plan.retest else ()))
    return earlier.names.union(earlier.seen, plan.cluster.nodes or (), plan.excluded, unasked)


def _check_names(
    earlier: Evidence, name: str, targets: Sequence[str], partners: Sequence[str], passed: set[str]
) -> None:
    problems, known = [], known_to(earlier)
    if strangers := set(targets) - known:
        remedy = f"Its nodes are {hosts.fold(known)}. Test a new node with `run --nodes` and `--baseline`."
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
    split = {one.trial.id for one in earlier.observations[job.name] if one.trial.split}
    own = (finding for node in targets if node in judgement.nodes for finding in judgement.nodes[node].findings)
    ids = {finding.trial for finding in own if finding.blames_link}
    if job.layout.span != "two":
        findings += [f for node, f in result.findings if node in targets and f.trial not in split] + result.of_the_run
    ids |= {finding.trial for finding in findings if finding.severity != "warning"}
    yield from dict.fromkeys(one.nodes for one in earlier.observations[job.name] if one.trial.id in ids)


def _to_repeat(earlier: Evidence, judgement: Judgement, job: Job, targets: Sequence[str]) -> list[list[str]]:
    """A pair or a large group runs again only where a few partners could not show what it did."""
    bad = list(_bad_trials(earlier, judgement, job, targets))
    on_a_total = any(job.metrics[name].grows_with_the_group for name in job.accept)
    if job.layout.span == "all" and on_a_total:
        bad = [hosts.ordered(earlier.names.union(earlier.plan.retest.passed if earlier.plan.retest else ()))]
    elif job.layout.span == "group":
        evidence = evidence_of(earlier, job)
        whole = list(dict.fromkeys(o.nodes for o in evidence.observations if not o.trial.split and o.nodes in bad))
        # What the pairs of a split have found of the network is tried again in their groups.
        ends = {node for nodes in bad if nodes not in whole for node in nodes}
        concerned = ends.union(targets if on_a_total else ()).difference(*whole)
        usual = evidence.asked_for or form_groups(evidence, earlier.nodes)
        bad = whole + [tuple(group) for group in usual if not concerned.isdisjoint(group)]
    return [] if job.layout.span == "one" else list(map(list, bad))


def _wishes(
    run: JudgedRun, targets: Sequence[str], passed: set[str], groups: dict[str, list[list[str]]]
) -> Iterator[Wish]:
    """The other nodes of what is repeated, and two for each rack. From elsewhere, they might only show its uplink."""
    if mates := passed.intersection(node for again in groups.values() for group in again for node in group):
        yield Wish(count=len(mates), among=list(hosts.ordered(mates)))
    earlier, count = run.evidence, dict.fromkeys(targets, _PARTNERS)
    for one in (one for one in run.against() if one.partners_needed and one.nodes[0] in count):
        count[one.nodes[0]] = max(count[one.nodes[0]], one.partners_needed)
    site, in_order = earlier.site, hosts.ordered({*targets, *passed, *earlier.names})
    place = {node: index for index, node in enumerate(in_order)}
    listed = listed_paths(earlier.plan.cluster)

    def whereabouts(node: str) -> tuple[object, ...]:
        found = earlier.nodes.get(node)
        rack = site.topology.rack(node) or next(iter(listed.get(node, ())), place[node] // STAND_IN_RACK)
        return found and found.nvlink_domain, found and site.kind(node), rack

    known = {node: whereabouts(node) for node in in_order}
    for own, target in {known[node]: node for node in sorted(targets, key=count.__getitem__)}.items():
        costs = {
            node: (
                *(its not in (None, ours) for its, ours in zip(known[node], own, strict=True)),
                abs(place[node] - place[target]),
            )
            for node in in_order
            if node in passed
        }
        if among := sorted(costs, key=costs.__getitem__):
            yield Wish(count=count[target], among=among)
