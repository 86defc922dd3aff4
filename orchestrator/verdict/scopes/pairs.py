"""Jobs whose trials take two nodes."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from orchestrator.verdict.blame.explanation import Explanation
from orchestrator.verdict.blame.findings import of_obstacle
from orchestrator.verdict.blame.planner import Planner
from orchestrator.verdict.blame.retests import Retests
from orchestrator.verdict.blame.rulings import add_findings
from orchestrator.verdict.findings import Assessment
from orchestrator.verdict.job import JobEvidence
from orchestrator.verdict.limits import medians
from orchestrator.verdict.limits.derive import Limits
from orchestrator.verdict.limits.readings import Reading, in_order, never_applied, read
from orchestrator.verdict.scopes.survey import Survey


def assess_pairs(evidence: JobEvidence) -> Assessment:
    """A node is cleared by a good pair on each of its rails."""
    limits = Limits(evidence)
    evidence, readings = read_pairs(evidence, limits)
    result = Assessment(limits=limits.applied, awaits_peers=evidence.awaits_peers(evidence.busy))
    usable = set(evidence.available) - evidence.spared - add_obstacles(readings, result)
    _clear(evidence, readings, result)
    explanation = Explanation(evidence, readings)
    retests = Retests(evidence, explanation.suspects, readings, usable, result.cleared)
    planner = Planner(retests, explanation.may_be_congested)
    retests.is_on_hold = result.awaits_peers
    # Only a hard failure is followed up before the planned rounds are done.
    planner.settle(suspect for suspect in explanation.suspects if suspect.lane.symptom != "slow")
    survey = Survey(explanation, retests, usable)
    is_surveying = not retests.trials and survey.plan_rounds()
    retests.is_on_hold |= is_surveying
    follow_up(explanation, planner)
    survey.top_up(medians.faster_partners(limits.peers))
    add_findings(explanation, result)
    if not explanation.is_congested or evidence.shares_machines:  # Congestion moves the medians by itself.
        named = {fault.finding.device for fault in result.racks if len(fault.nodes) == len(evidence.nodes)}
        result.of_the_run += [f for f in medians.slow_paths(evidence, limits.peers) if f.device not in named]
        in_doubt = result.accused("fail", "inconclusive")
        medians.add_slow_sides(evidence, limits.peers, in_doubt, result.cleared - in_doubt, result)
    result.found_racks = _found_racks(explanation)
    result.wanted, result.waiting = retests.trials, planner.waiting
    result.evidence, result.readings = evidence, readings
    return result


def read_pairs(evidence: JobEvidence, limits: Limits) -> tuple[JobEvidence, list[Reading]]:
    """The readings, and the evidence with the levels of the network that they show to be slow."""
    readings = in_order(reading for own in read(evidence, limits).values() for reading in own)
    slowed = medians.slowed_by_distance(limits.peers)
    for reading in readings if slowed else ():
        inside_racks, metrics = slowed.get(reading.observation.setting, ()), reading.observation.metrics
        # A pair that is good only by the standard of a slow level could hide a slow NIC.
        if any(limit.metric in metrics and not limit.holds(metrics[limit.metric]) for limit in inside_racks):
            reading.vouches_for_nodes = False
    return dataclasses.replace(evidence, slowed=slowed.keys()), readings


def follow_up(explanation: Explanation, planner: Planner) -> None:
    """Plans the trials that a job's slow pairs call for."""
    for lane in explanation.lanes:
        planner.draw_borders(lane)
    planner.settle(suspect for suspect in explanation.suspects if suspect.lane.symptom == "slow")
    for lane in explanation.lanes:
        planner.clear_partners(lane)


def add_obstacles(readings: Sequence[Reading], result: Assessment) -> set[str]:
    """Returns the nodes that cannot run the job. They get no more trials, and their partners get new ones."""
    unable: set[str] = set()
    for observation in (reading.observation for reading in readings if reading.grade in ("blocked", "not_applicable")):
        for node in observation.culprit_nodes - unable:
            if observation.status == "not_applicable":
                result.not_applicable[node] = observation.detail
            else:
                result.add(node, of_obstacle(observation))
            unable.add(node)
    return unable


def _clear(evidence: JobEvidence, readings: Sequence[Reading], result: Assessment) -> None:
    by_rail: dict[str, dict[int | None, list[Reading]]] = defaultdict(lambda: defaultdict(list))
    for reading in readings:
        for node in reading.observation.nodes:
            by_rail[node][reading.observation.device].append(reading)
    needs_every_rail = evidence.job.layout.per_device and not evidence.imported
    for node, rails in by_rail.items():
        cleared = [own for own in rails.values() if _is_cleared(evidence, own)]
        for own in cleared:
            result.add(node, *never_applied(own))
        if len(cleared) >= (len(evidence.nodes[node].devices) if needs_every_rail else 1):
            result.cleared.add(node)


def _is_cleared(evidence: JobEvidence, readings: list[Reading]) -> bool:
    """A pair that the rules could not judge clears a node only if none of its pairs was slow."""
    if evidence.slowed and any(r.grade != "void" and r.observation.setting.distance == 0 for r in readings):
        readings = [reading for reading in readings if reading.vouches_for_nodes or reading.is_bad]
    if any(reading.can_clear and reading.grade == "good" for reading in readings):
        return True
    return any(reading.can_clear for reading in readings) and not any(reading.grade == "slow" for reading in readings)


def _found_racks(explanation: Explanation) -> list[list[str]]:
    for suspect in explanation.suspects:
        if suspect.part.kind in ("uplink", "level") and not suspect.part.is_declared and suspect.is_established:
            return suspect.lane.sides
    return []
