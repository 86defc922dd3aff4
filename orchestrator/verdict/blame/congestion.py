"""Tells a network that is busy from one with broken parts."""

from collections.abc import Collection, Sequence, Set

from orchestrator.model.fleet import FEWEST_ALIKE
from orchestrator.util import chance
from orchestrator.verdict.blame import thresholds
from orchestrator.verdict.blame.lanes import Lane
from orchestrator.verdict.blame.suspects import ENOUGH, Suspect
from orchestrator.verdict.causes import Congestion
from orchestrator.verdict.findings import Assessment
from orchestrator.verdict.job import JobEvidence
from orchestrator.verdict.limits.readings import Reading


def are_too_many(slow: int, out_of: int) -> bool:
    """Whether so many hiccups are surely more than any network has."""
    is_many = slow >= thresholds.FEWEST_COLLISIONS
    return is_many and chance.at_least(slow, out_of, thresholds.CONGESTED) < thresholds.CONGESTED_BY_CHANCE


def find_congestion(
    evidence: JobEvidence, readings: Sequence[Reading], lanes: Sequence[Lane], suspects: Sequence[Suspect]
) -> Congestion | None:
    """Too many hiccups, a shared part that is slow now and then, or links that are slow only under load."""
    slow = _slow_at_first(lanes, _with_faults_of_their_own(suspects, len(evidence.nodes)), evidence.slow_at_times)
    first = sum(reading.observation.status == "ok" and not reading.is_retest for reading in readings)
    of_slowness = [suspect for suspect in suspects if suspect.lane.symptom == "slow"]
    is_busy = _has_a_busy_part(of_slowness) or _has_links_slow_under_load(of_slowness)
    return Congestion(slow, first) if (is_busy and slow) or are_too_many(slow, first) else None


def _with_faults_of_their_own(suspects: Sequence[Suspect], fleet_size: int) -> list[Suspect]:
    """The suspects whose slow readings are no sign of congestion: lasting faults, and a few nodes."""
    lasting = [suspect for suspect in suspects if not suspect.comes_and_goes and not suspect.is_good_at_rest]
    nodes = [suspect for suspect in suspects if suspect.comes_and_goes and suspect.part.kind == "node"]
    are_few = len({suspect.part for suspect in nodes}) < max(FEWEST_ALIKE, thresholds.MOST_NODES_AT_TIMES * fleet_size)
    return lasting + nodes if are_few else lasting


def _slow_at_first(lanes: Sequence[Lane], suspects: Sequence[Suspect], slow_at_times: Set[str]) -> int:
    """How many first readings are slow, apart from those that the suspects explain and those of the nodes."""
    explained = {sample for suspect in suspects for sample in suspect.explained}
    slow = (sample for lane in lanes if lane.symptom == "slow" for sample in lane.bad)
    unexplained = (sample for sample in slow if sample not in explained and slow_at_times.isdisjoint(sample.nodes))
    return len({id(sample.reading) for sample in unexplained if not sample.reading.is_retest})


def _has_a_busy_part(suspects: Sequence[Suspect]) -> bool:
    busy = (suspect for suspect in suspects if suspect.is_congestion and suspect.part.is_shared)
    return any(part.log_odds >= ENOUGH and len(part.explained) >= thresholds.FEWEST_COLLISIONS for part in busy)


def _has_links_slow_under_load(suspects: Sequence[Suspect]) -> bool:
    """Links that all share a node do not count, since they may have shared its spell."""
    links = {suspect.part.nodes for suspect in suspects if suspect.is_good_at_rest}
    return len(links) > 1 and not frozenset.intersection(*links)


def uplinks_that_were_busy(results: Collection[Assessment]) -> set[str]:
    """The blamed uplinks of a congested network that were good in another job.

    Other tenants can fill one for a whole job, and then the far uplink of the pairs that were to confirm it.
    """
    if not any(result.is_congested for result in results):
        return set()
    blamed = (suspect for result in results for suspect in result.suspects if suspect.is_blamed)
    uplinks = (suspect for suspect in blamed if suspect.part.kind == "uplink" and suspect.lane.symptom == "slow")
    return {uplink.part.name for uplink in uplinks if len(_good_pairs_later(uplink, results)) >= FEWEST_ALIKE}


def _good_pairs_later(uplink: Suspect, results: Collection[Assessment]) -> set[tuple[str, ...]]:
    first, inside = uplink.explained[0].observation, uplink.part.nodes
    good = (r.observation for result in results for node in inside for r in result.good_readings.get(node, ()))
    later = (one for one in good if one.trial.job != first.trial.job and one.began >= first.ended)
    alike = (one for one in later if uplink.lane.metric in one.metrics and one.device in (None, uplink.lane.device))
    return {one.nodes for one in alike if not inside.issuperset(one.nodes)}
