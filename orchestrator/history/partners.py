"""The other nodes that a retest needs: its partners, and the pairs and groups that it repeats."""

from collections.abc import Iterator, Sequence
from functools import partial

from orchestrator.evidence.site import Site
from orchestrator.history.job_checks import JobCheck
from orchestrator.history.signoff import Signoff
from orchestrator.model.plan import Wish
from orchestrator.model.topology import listed_paths
from orchestrator.util import hosts
from orchestrator.util.errors import bad_input
from orchestrator.verdict.assess import evidence_of
from orchestrator.verdict.job import STAND_IN_RACK
from orchestrator.verdict.scopes.grouping import form_groups

# With one partner, a bad pair could be the fault of either.
_PARTNERS = 2


def possible_partners(signoff: Signoff, targets: Sequence[str], named: Sequence[str]) -> set[str]:
    """The nodes that have passed a run, have nothing against them, and are not being retested."""
    passed = {name for run in signoff.runs for name, node in run.reported.nodes.items() if node.verdict == "pass"}
    passed.update(name for name, node in signoff.nodes.items() if node.verdict == "pass")
    passed.update(name for run in signoff.runs if run.evidence.plan.retest for name in run.evidence.plan.retest.passed)
    of_nodes = (standing for standing in signoff.standing if standing.carried.place == "node")
    # A waiver accepts a slow network for its own node, and does not make that node a standard for others.
    against = (
        standing
        for standing in of_nodes
        if standing.finding.severity != "warning"
        or (standing.carried.job and standing.carried.job.layout.span != "one")
    )
    passed -= {*targets, *(standing.carried.node for standing in against)}
    if unfit := set(named) - passed:
        remedy = f"Choose among {hosts.fold(passed)}." if passed else "No other node passed, so leave the option out."
        raise bad_input(f"--partners: {hosts.fold(unfit)} did not pass, or is itself being retested", remedy)
    return passed


def groups_to_repeat(signoff: Signoff, check: JobCheck, targets: set[str]) -> list[list[str]]:
    """The pairs and groups that must run again as they were, since a few new partners could not show their fault."""
    job = signoff.terms.jobs[check]
    needs_its_size = bool(job.study) or any(job.metrics[name].grows_with_the_group for name in job.accept)
    if job.layout.span == "all" and needs_its_size:
        retests = (retest for run in signoff.runs if (retest := run.evidence.plan.retest))
        return [list(hosts.ordered(set(signoff.names).union(*(retest.passed for retest in retests))))]
    bad = dict(_bad_trials(signoff, check, targets))
    if job.layout.span != "group" or not check.runs:
        return list(map(list, bad))
    widest = max(check.runs, key=lambda run: len(run.evidence.nodes))
    evidence = evidence_of(widest.evidence, widest.evidence.job(check.runs[widest]))
    whole = [nodes for nodes, is_a_piece in bad.items() if not is_a_piece]
    # What the pairs of a split have found of the network is tried again in their groups.
    ends = {node for nodes in bad for node in nodes}
    concerned = ends.union(targets if needs_its_size else ()).difference(*whole)
    usual = evidence.asked_for or form_groups(evidence, evidence.nodes)
    return [*map(list, whole), *(list(group) for group in usual if not concerned.isdisjoint(group))]


def _bad_trials(signoff: Signoff, check: JobCheck, targets: set[str]) -> Iterator[tuple[tuple[str, ...], bool]]:
    """The nodes of each trial that a finding rests on, and whether it is a piece of a group.

    A node's bad pairs need no repeating, as any partner will do.
    """
    span = check.job.layout.span
    if span == "one":
        return
    for standing in signoff.standing:
        carried, finding = standing.carried, standing.finding
        shown = carried.run.shown_in(finding)
        if shown and finding.severity != "warning" and signoff.key_of(carried) == check.key:
            is_a_path = finding.blames_link or carried.place in ("link", "rack")
            is_a_group = span != "two" and (carried.place == "run" or not shown.trial.split)
            if (is_a_path or is_a_group) and not targets.isdisjoint(carried.concerned):
                yield shown.nodes, shown.trial.split


def wishes(
    signoff: Signoff, targets: Sequence[str], passed: set[str], groups: dict[str, list[list[str]]]
) -> Iterator[Wish]:
    """The partners that a retest wants: the other nodes of what it repeats, and some near each target.

    Partners from another rack might only show the state of the uplink.
    """
    if mates := passed.intersection(node for again in groups.values() for group in again for node in group):
        yield Wish(count=len(mates), among=list(hosts.ordered(mates)))
    count = dict.fromkeys(targets, _PARTNERS)
    for carried in (standing.carried for standing in signoff.standing):
        if carried.partners_needed and carried.node in count:
            count[carried.node] = max(count[carried.node], carried.partners_needed)
    yield from _nearest_partners(signoff, count, passed)


def _nearest_partners(signoff: Signoff, count: dict[str, int], passed: set[str]) -> Iterator[Wish]:
    """A wish for each kind of target. It prefers the target's NVLink domain, hardware and rack, then a nearby name.

    `count` is the number of partners that each target needs.
    """
    cluster, inventory = signoff.terms.cluster_to_test(signoff.runs[-1]), signoff.inventory.nodes
    site, listed = Site(cluster, inventory), listed_paths(cluster)
    in_order = hosts.ordered({*count, *passed, *signoff.known})
    place = {node: index for index, node in enumerate(in_order)}

    def whereabouts(node: str) -> tuple[object, ...]:
        found = inventory.get(node)
        rack = site.topology.rack(node) or next(iter(listed.get(node, ())), place[node] // STAND_IN_RACK)
        return found and found.nvlink_domain, found and site.kind(node), rack

    known = {node: whereabouts(node) for node in in_order}

    def distance(target: str, node: str) -> tuple[int, ...]:
        differs = (theirs not in (None, ours) for theirs, ours in zip(known[node], known[target], strict=True))
        return *differs, abs(place[node] - place[target])

    # Of targets that stand alike, the one that needs the most partners speaks for all.
    neediest = {known[node]: node for node in sorted(count, key=count.__getitem__)}
    candidates = [node for node in in_order if node in passed]
    for target in neediest.values():
        if candidates:
            yield Wish(count=count[target], among=sorted(candidates, key=partial(distance, target)))
