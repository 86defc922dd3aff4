"""Gathers one job's evidence, and hands it to the code for its scope."""

import dataclasses
import math
from collections.abc import Collection, Sequence, Set
from functools import partial

from orchestrator.evidence.observations import Observation
from orchestrator.evidence.possible import screened
from orchestrator.evidence.reasons import Reason, TransportChanged
from orchestrator.evidence.run import Evidence, with_env
from orchestrator.evidence.site import Site
from orchestrator.model.events import Trial
from orchestrator.model.job import Job
from orchestrator.verdict.blame import thresholds
from orchestrator.verdict.blame.findings import of_obstacle
from orchestrator.verdict.findings import Assessment, BaselineLacks
from orchestrator.verdict.imported import add_imported_findings
from orchestrator.verdict.job import FEWEST_PEERS, JobEvidence
from orchestrator.verdict.scopes.groups import Membership, assess_groups
from orchestrator.verdict.scopes.one_node import assess_one_node
from orchestrator.verdict.scopes.pairs import assess_pairs
from orchestrator.verdict.scopes.regrouping import assess_cluster
from orchestrator.verdict.studies.existence import assess_point, has_a_smaller_point

_LONG_SECONDS = 60


def assess(
    run: Evidence,
    job: Job,
    failed: set[str],
    earlier: Collection[Assessment] = (),
    pending: Sequence[Trial] = (),
    withdrawn: Set[str] = frozenset(),
    now: float = math.inf,
) -> Assessment:
    """What the run shows of one job, and which trials it wants `now` besides those that are `pending`.

    Nodes that have `failed` elsewhere get only short trials of their own, and `withdrawn` ones get none. A job builds
    on what `earlier` jobs found of the parts that nodes share.
    """
    evidence = evidence_of(run, job, pending, withdrawn, now)
    racks = next((result.found_racks for result in earlier if result.found_racks), [])
    evidence = dataclasses.replace(
        evidence,
        failed=failed.intersection(set().union(*(result.accused("fail") for result in earlier))),
        spared=_spared(run, evidence, failed),
        known=[suspect for result in earlier for suspect in result.suspects if suspect.is_known],
        near_limit={node for result in earlier for node in result.near_limit},
        slow_at_times={node for result in earlier for node in result.slow_at_times},
        found_racks=racks,
        site=Site(run.plan.cluster, run.nodes, racks) if racks and job.layout.span in ("group", "all") else run.site,
        is_congested=any(result.is_congested for result in earlier),
    )
    in_its_scope = partial(_assess_scope, run, failed=failed)
    result = assess_point(run, evidence, failed, in_its_scope) if job.study else in_its_scope(evidence)
    _add_changed_transports(evidence, result)
    if evidence.imported:
        add_imported_findings(evidence, run.caveats, result)
    return result


def _assess_scope(run: Evidence, evidence: JobEvidence, failed: set[str]) -> Assessment:
    # There is no default case, so mypy refuses a span that is missing here.
    match evidence.job.layout.span:
        case "one":
            return _with_baseline_notes(evidence, assess_one_node(evidence))
        case "two" | "group" if run.is_one_node_cluster:
            return Assessment(not_applicable=dict.fromkeys(run.names, Reason.NEEDS_TWO_NODES))
        case "two":
            return _with_baseline_notes(evidence, assess_pairs(evidence))
        case "group":
            return _with_baseline_notes(evidence, assess_groups(evidence, _membership(run, failed)))
        case "all":
            return assess_cluster(evidence, _membership(run, failed))


def _add_changed_transports(evidence: JobEvidence, result: Assessment) -> None:
    """A node whose transport stays changed is inconclusive, even where the job's earlier trials have cleared it."""
    for one in evidence.observations:
        if one.status == "setup" and isinstance(one.detail, TransportChanged):
            told = {node for node, finding in result.findings if finding.kind == "setup"}
            result.add(one.culprit_nodes - told, of_obstacle(one))


def _spared(run: Evidence, evidence: JobEvidence, failed: set[str]) -> set[str]:
    """Failed nodes stay in a job of pairs only where the others are too few to be judged without them."""
    job = evidence.job
    if job.layout.span == "one":
        return {name for name in failed if max(job.duration, run.timeline.longest[job.name][name]) > _LONG_SECONDS}
    needs_peers = evidence.baseline is None and any(
        rule.min is None and rule.max is None and not rule.of_peak for rule in job.accept.values()
    )
    is_enough = len(evidence.available - failed) >= (FEWEST_PEERS if needs_peers else 2)
    return failed if is_enough and job.layout.span == "two" else set()


def spell_seconds(run: Evidence) -> float:
    """A short suite waits less. CPUs do not wait, since their retests alternate with a reference."""
    minutes = run.expected_seconds / 60 // thresholds.SUITE_TO_CONFIRM
    return 0 if run.on_cpu else 60 * min(minutes, thresholds.MINUTES_TO_CONFIRM)


def evidence_of(
    run: Evidence, job: Job, pending: Sequence[Trial] = (), withdrawn: Set[str] = frozenset(), now: float = math.inf
) -> JobEvidence:
    job = with_env(job, run.plan)
    possible = screened(job, run.observations[job.name], run.plan.baseline.get(job.name))
    every = sorted(possible, key=lambda one: one.trial.id)
    idle = run.idle_in(job)
    return JobEvidence(
        job=job,
        nodes={name: node for name, node in run.nodes.items() if name not in idle} if idle else run.nodes,
        available=run.available - idle - withdrawn,
        observations=_without_old_obstacles(run, every),
        next_round=1 + max((trial.round for trial in (*pending, *(one.trial for one in every))), default=0),
        pending=pending,
        now=now,
        spell_seconds=spell_seconds(run),
        site=run.site,
        baseline=run.plan.baseline.get(job.name),
        on_cpu=run.on_cpu,
        imported=run.is_imported,
        cannot_retest=run.is_imported or job.name in run.rejudged,
        is_over=run.complete,
        earlier_fleet=run.plan.earlier_fleet,
        asked_for=run.plan.retest.groups.get(job.name, ()) if run.plan.retest else (),
        completed_earlier=run.was_completed_earlier(job),
        has_a_smaller_point=has_a_smaller_point(run, job) if job.has_peers else False,
    )


def _without_old_obstacles(run: Evidence, observations: list[Observation]) -> list[Observation]:
    """A `resume` repeats the trials that could not run. Their reasons stand where it has not reached the nodes."""
    if not run.resumed_after:
        return observations
    again = {node for one in observations if one.trial.id > run.resumed_after for node in one.nodes}
    again |= set() if run.complete else run.available
    return [
        one
        for one in observations
        if one.trial.id > run.resumed_after or not one.could_not_run or not again.issuperset(one.culprit_nodes)
    ]


def _with_baseline_notes(evidence: JobEvidence, result: Assessment) -> Assessment:
    for limit in result.limits if evidence.baseline is not None else ():
        if limit.rule == "peers" and len(evidence.baseline_values(limit.metric, limit.setting)) < FEWEST_PEERS:
            note = BaselineLacks(limit.metric, limit.setting.hardware)
            result.notes += [note] * (note not in result.notes)
    return result


def _membership(run: Evidence, failed: set[str]) -> Membership:
    return Membership(
        failed=failed,
        size=run.fleet_size,
        is_one_node=run.is_one_node_cluster,
        enlarged_after=run.enlarged_after,
    )
