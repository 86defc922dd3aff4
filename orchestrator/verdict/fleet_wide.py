"""Finds the failures that all tested nodes, or all of one model, have. A wrong limit or cluster file is likelier."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from orchestrator.evidence.counting import measured
from orchestrator.evidence.run import Evidence
from orchestrator.hardware.health.source import HardwareFault
from orchestrator.model.fleet import FEWEST_ALIKE
from orchestrator.verdict.causes import Cause, Kind, MissedLimit, OtherVersion
from orchestrator.verdict.checks import is_waived
from orchestrator.verdict.findings import Assessment, Finding


class _Miss(NamedTuple):
    """What findings of different nodes must share to be the same failure."""

    job: str | None
    kind: Kind
    subject: str | None
    """The metric, or a part such as a port."""
    is_below: bool


class _Unmet(NamedTuple):
    """An expectation that no node has met, in the whole fleet or among those of one model."""

    miss: _Miss
    tested: set[str]
    failed: set[str]
    confirmed: set[str]
    """With the failed nodes, those that missed it in a retest too. A group of two does that, and fails neither."""


def mark_fleet_wide(evidence: Evidence, findings: Mapping[str, list[Finding]], jobs: Mapping[str, Assessment]) -> None:
    """Marks a missed expectation where three or more nodes were held to it, none met it, and most are confirmed."""
    every = [(name, finding) for name, own in findings.items() for finding in own]
    for miss, tested, failed, confirmed in _unmet(evidence, every, jobs):
        if len(tested) >= FEWEST_ALIKE and 2 * len(confirmed) > len(tested):
            for name in failed:
                findings[name][:] = [
                    dataclasses.replace(f, fleet_wide=True) if f.severity == "fail" and _miss_of(f) == miss else f
                    for f in findings[name]
                ]


def singled_out(
    evidence: Evidence, findings: Sequence[tuple[str, Finding]], jobs: Mapping[str, Assessment]
) -> set[str]:
    """The nodes that these findings fail, less those that only miss expectations which no like node has met so far.

    Only these are left out of later trials. The others are no worse than their peers, however small the fleet.
    """
    excused = {(name, unmet.miss) for unmet in _unmet(evidence, findings, jobs) for name in unmet.failed}
    failures = ((name, f) for name, f in findings if f.severity == "fail" and not is_waived(evidence, f))
    return {name for name, f in failures if (name, _miss_of(f)) not in excused}


def _unmet(
    evidence: Evidence, findings: Iterable[tuple[str, Finding]], jobs: Mapping[str, Assessment]
) -> Iterator[_Unmet]:
    if evidence.plan.retest and evidence.plan.retest.passed:
        return  # Where others have passed, the limits are no typo.
    holders, examples = defaultdict(set), {}
    for name, finding in findings:
        if finding.severity == "fail" and _could_be_a_typo(evidence, finding, jobs):
            holders[_miss_of(finding)].add(name)
            examples[_miss_of(finding)] = finding.cause
    models = _by_model(evidence) if holders else []
    for miss, failed in holders.items():
        if miss.job is None:
            tested = failed | {name for name in evidence.nodes if _was_checked(evidence, name, examples[miss])}
            missed = confirmed = failed
        else:
            tested, unsettled, retested = _held_to_the_limit(evidence, miss.job, miss, jobs[miss.job])
            missed, confirmed = failed | unsettled, failed | retested
        # All nodes of a wrong model have that fault, which says nothing for them.
        for like in (set(evidence.nodes), *(models if miss.kind != "gpu_model" else ())):
            if failed & like and missed >= tested & like:
                yield _Unmet(miss, tested & like, failed & like, confirmed & like)


def _by_model(evidence: Evidence) -> list[set[str]]:
    """The nodes of each model of device that two or more have."""
    found = defaultdict(set)
    for name, node in evidence.nodes.items():
        if node.devices:
            found[node.devices[0].name].add(name)
    return [names for names in found.values() if len(names) > 1]


def _miss_of(finding: Finding) -> _Miss:
    value, limit = finding.value_and_limit
    cause, subject = finding.cause, finding.metric
    if isinstance(cause, HardwareFault):
        subject = cause.part
    elif isinstance(cause, OtherVersion):
        subject = cause.component
    return _Miss(finding.job, finding.kind, subject, value is not None and limit is not None and value < limit)


def _could_be_a_typo(evidence: Evidence, finding: Finding, jobs: Mapping[str, Assessment]) -> bool:
    """Whether the node missed something that the user supplied. A median is such a thing only with a baseline."""
    if isinstance(finding.cause, MissedLimit):
        job, limit = str(finding.job), finding.cause.limit
        is_supplied = limit.rule != "peers" or job in evidence.plan.baseline
        return is_supplied and any(limit.origin == own.origin for own in jobs[job].limits)
    if isinstance(finding.cause, HardwareFault):
        return finding.cause.expected_of is not None
    return finding.kind in ("gpu_count", "gpu_model", "version")


def _held_to_the_limit(
    evidence: Evidence, job: str, miss: _Miss, result: Assessment
) -> tuple[set[str], set[str], set[str]]:
    """The nodes with a value of the metric; the uncleared ones that missed a limit; and those that did in a retest.

    The second include nodes whose retests were cut short, which are no sign that the limit can be met.
    """
    values = [one for one in measured(evidence.job(job), evidence.observations[job]) if miss.subject in one.metrics]
    limits = [limit for limit in result.limits if limit.metric == miss.subject]
    missed, retested = set[str](), set[str]()
    for one in (one for one in values if not result.cleared.issuperset(one.nodes)):
        for limit in limits:
            if limit.setting == one.setting and not limit.holds(one.metrics[limit.metric]):
                missed.update(one.nodes)
                if one.trial.purpose == "retest" and (limit.side == "min") == miss.is_below:
                    retested.update(one.nodes)
    return {name for one in values for name in one.nodes}, missed - result.cleared, retested - result.cleared


def _was_checked(evidence: Evidence, name: str, cause: Cause) -> bool:
    node = evidence.nodes[name]
    if isinstance(cause, HardwareFault):
        return any(cause.expected_of not in snapshot.not_checked for snapshot in evidence.health.get(name, ()))
    if isinstance(cause, OtherVersion):
        return cause.component in node.versions and name not in evidence.unusable
    return node.gpus is not None if cause.kind == "gpu_count" else any(device.model for device in node.devices)


def lift_settings(evidence: Evidence, findings: Mapping[str, list[Finding]]) -> list[Finding]:
    """Takes each harmful setting that all of two or more nodes have off their findings, and returns it for the run."""
    holders: dict[Finding, set[str]] = defaultdict(set)
    for name, own in findings.items():
        for finding in own:
            if isinstance(finding.cause, HardwareFault) and finding.cause.is_setting:
                holders[finding].add(name)
    everyone = {name for name, snapshots in evidence.health.items() if snapshots}
    shared = [finding for finding, names in holders.items() if names == everyone and len(names) > 1]
    for own in findings.values() if shared else ():
        own[:] = [finding for finding in own if finding not in shared]
    return [dataclasses.replace(finding, fleet_wide=True) for finding in shared]
