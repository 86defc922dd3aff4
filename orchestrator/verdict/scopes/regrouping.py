"""A `cluster` job over a run's resumes. Nodes that join make a new group, which is tested afresh."""

import dataclasses
import itertools
import math

from orchestrator.verdict.causes import MissedLimit
from orchestrator.verdict.findings import Assessment, Finding
from orchestrator.verdict.job import JobEvidence
from orchestrator.verdict.scopes.groups import Membership, assess_groups

_NEVER_FORGOTTEN = ("wrong", "crash", "hang")


def assess_cluster(evidence: JobEvidence, membership: Membership) -> Assessment:
    """Judges the trials between one enlargement of the cluster and the next as a job of their own."""
    result = Assessment()
    for start, end in itertools.pairwise([0, *membership.enlarged_after, math.inf]):
        own = [one for one in evidence.observations if start < one.trial.id <= end]
        failed = membership.failed | result.accused("fail")
        untested = evidence.available - failed - result.cleared - result.not_applicable.keys()
        result.wanted = []
        if own or (end == math.inf and untested):
            later = assess_groups(
                dataclasses.replace(evidence, observations=own), dataclasses.replace(membership, failed=failed)
            )
            again = {node for one in own if one.status != "void" for node in one.nodes}
            result = _joined(result, later, again)
    return result


def _joined(earlier: Assessment, later: Assessment, again: set[str]) -> Assessment:
    """For a node that ran again the later result stands. Only its failures, crashes, hangs and wrong results stay."""
    kept = [
        (node, finding)
        for node, finding in earlier.findings
        if node not in again or finding.severity == "fail" or finding.kind in _NEVER_FORGOTTEN
    ]
    return dataclasses.replace(
        later,
        cleared=later.cleared | (earlier.cleared - again),
        not_applicable={n: why for n, why in earlier.not_applicable.items() if n not in again} | later.not_applicable,
        findings=kept + later.findings,
        forgiven=[(node, place) for node, place in earlier.forgiven if node not in again] + later.forgiven,
        links=[old for old in earlier.links if all(old.nodes != new.nodes for new in later.links)] + later.links,
        racks=[old for old in earlier.racks if all(old.rack != new.rack for new in later.racks)] + later.racks,
        of_the_run=[old for old in earlier.of_the_run if not _was_tried_again(old, again)] + later.of_the_run,
        limits=later.limits or earlier.limits,
    )


def _was_tried_again(finding: Finding, again: set[str]) -> bool:
    """Whether it says that a group was slow, all of whose nodes have since run again."""
    grounds = finding.cause.grounds if isinstance(finding.cause, MissedLimit) else None
    return bool(grounds and grounds.nodes and again.issuperset(grounds.nodes))
