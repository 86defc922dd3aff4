"""Decides whether the bad readings of pairs are a node's fault, a link's or a rack's."""

import dataclasses
from collections import Counter, defaultdict

from orchestrator.core.hosts import ordered
from orchestrator.policy.causes import Grounds
from orchestrator.policy.findings import FEWEST_ALIKE, Assessment, FabricFinding, Finding
from orchestrator.policy.job import findings
from orchestrator.policy.job.evidence import JobEvidence
from orchestrator.policy.job.limits import Limits
from orchestrator.policy.job.readings import (
    Reading,
    all_fail_alike,
    common_breaches,
    graded,
    in_order,
    never_applied,
    read,
)
from orchestrator.policy.scopes.pairs.graph import Pair, PairGraph
from orchestrator.policy.scopes.pairs.planner import next_pairs


def assess_pairs(evidence: JobEvidence) -> Assessment:
    """Each rail is judged as a graph of its own, and a node is cleared when it is cleared on all of its rails."""
    limits = Limits(evidence)
    readings = read(evidence, limits)
    result = Assessment(limits=limits.applied)
    by_device: dict[int | None, dict[Pair, list[Reading]]] = defaultdict(dict)
    for group, own in readings.items():
        by_device[group.device][group.nodes] = own
    tries = {(o.trial.suspect, o.trial.series or o.trial.id) for o in evidence.observations if o.trial.suspect}
    retests = Counter(suspect for suspect, _ in tries)
    graphs = [PairGraph(evidence, n, by_device[n], retests) for n in sorted(by_device, key=lambda n: n or 0)]
    unable = _add_obstacles(evidence, result)
    result.wanted = next_pairs(evidence, graphs, set(evidence.available) - unable, limits.peers.faster_partners())
    # Several sick nodes can spoil every first pair, so the suite is suspected only after a second set of partners.
    if (failures := all_fail_alike(readings)) and (retests or not result.wanted):
        findings.add_fleet_wide_failure(evidence, failures, result)
        result.wanted = []
        return result
    for graph in graphs:
        _add_convicted(graph, result)
        _add_suspects(graph, result)
        _add_cleared(graph, result)
        _add_wrong_values(graph, result)
        _add_links(graph, result)
        _add_racks(graph, result)
    needs_every_rail = evidence.job.layout.per_device and not evidence.imported
    for node, count in Counter(node for graph in graphs for node in graph.cleared).items():
        if count >= (len(evidence.nodes[node].devices) if needs_every_rail else 1):
            result.cleared.add(node)
    for side in limits.peers.slow_sides({node for graph in graphs for node in (*graph.convicted, *graph.suspects)}):
        findings.add_slow_side(evidence, side, result.cleared, result)
    return result


def _add_obstacles(evidence: JobEvidence, result: Assessment) -> set[str]:
    """Returns the nodes that cannot run the job. They get no more partners, and their partners get new ones."""
    unable: set[str] = set()
    for observation in evidence.observations:
        if observation.status in ("setup", "busy", "not_applicable"):
            for node in observation.culprit_nodes - unable:
                if observation.status == "not_applicable":
                    result.not_applicable[node] = observation.detail
                else:
                    result.add(node, findings.of_obstacle(observation))
                unable.add(node)
    return unable


def _add_convicted(graph: PairGraph, result: Assessment) -> None:
    """A node that was mostly slow fails for that. A wrong value among those readings is then a finding of its own."""
    for node in sorted(graph.convicted):
        is_suspect = node in graph.suspects
        bad = graph.readings_against(node) if is_suspect else graph.bad_readings(node)
        grounds = Grounds(
            "follows_node" if is_suspect else "most_pairs", len(bad), len(graph.partners[node]), tuple(bad)
        )
        against = in_order(reading for readings in bad.values() for reading in readings)
        slow = graded(against, "slow")
        mostly_slow = 2 * len(slow) > len(against)
        result.add(node, *findings.of_readings(graph.evidence, slow if mostly_slow else against, "fail", node, grounds))
        if mostly_slow and (wrong := graded(against, "wrong")):
            result.add(
                node, *findings.of_readings(graph.evidence, wrong, "inconclusive", node, Grounds("wrong_in_a_pair"))
            )


def _add_suspects(graph: PairGraph, result: Assessment) -> None:
    """Suspects that no trusted partner has convicted.

    They fail if every pair misses one limit, or as a straggler where no node is cleared. Otherwise they are
    inconclusive.
    """
    all_miss = _all_miss_one_limit(graph)
    for node in graph.suspects:
        if node in graph.convicted:
            continue
        readings = graph.readings(node)
        straggler = findings.of_straggler(graph.evidence, readings)
        if all_miss:
            found = findings.of_readings(graph.evidence, readings, "fail", None, Grounds("every_pair_misses"))
        elif straggler and straggler[0] == node and not graph.cleared:
            found = straggler[1]
        else:
            found = _inseparable(graph, node)
        result.add(node, *found)


def _all_miss_one_limit(graph: PairGraph) -> bool:
    """Whether three or more nodes, each of them retested, missed the same limit in every pair."""
    every = [reading for readings in graph.pairs.values() for reading in readings if reading.grade != "void"]
    if len(graph.suspects) < FEWEST_ALIKE or any(reading.grade != "slow" for reading in every):
        return False
    retested = graph.evidence.cannot_retest or all(any(r.is_retest for r in graph.readings(n)) for n in graph.suspects)
    return retested and bool(common_breaches(every))


def _inseparable(graph: PairGraph, node: str) -> list[Finding]:
    """The findings for a suspect whose bad readings something else could explain as well."""
    readings = graph.readings(node)
    if graded(readings, "good"):  # It was a shortened retest, or the node would be cleared.
        return findings.of_outcome(graph.evidence, readings, "unsure", node)
    partners = tuple(graph.bad_readings(node))
    by_uplink = any(partner in graph.cleared and not graph.is_trusted_partner(partner, node) for partner in partners)
    grounds = Grounds("node_or_uplink" if by_uplink else "node_or_partner", nodes=partners)
    return findings.of_readings(graph.evidence, readings, "inconclusive", node, grounds)


def _add_cleared(graph: PairGraph, result: Assessment) -> None:
    """A cleared node still answers for a crash or hang that began on it, unless that partner was convicted."""
    unsettled = set(graph.suspects) - graph.convicted
    for node in sorted(graph.cleared):
        result.add(node, *never_applied(graph.readings(node)))
        for partner, readings in graph.partners[node].items():
            began_here = [r for r in graded(readings, "broken") if r.observation.culprit_nodes == {node}]
            if began_here and partner in unsettled:
                grounds = Grounds("began_here", nodes=(partner,))
                result.add(node, *findings.of_readings(graph.evidence, began_here, "inconclusive", node, grounds))


def _add_wrong_values(graph: PairGraph, result: Assessment) -> None:
    """A wrong value with a suspect also leaves the cleared partner in doubt, until it comes again with another.

    That the suspect is slow, or crashes, does not explain it.
    """
    for suspect in sorted({*graph.suspects, *graph.convicted}):
        partners = graph.partners[suspect].items()
        wrong = {partner: found for partner, readings in partners if (found := graded(readings, "wrong"))}
        if len(wrong) == 1 and graph.cleared.issuperset(wrong):
            ((partner, readings),) = wrong.items()
            grounds = Grounds("either_end", nodes=(suspect,))
            result.add(partner, *findings.of_readings(graph.evidence, readings, "inconclusive", partner, grounds))


def _add_links(graph: PairGraph, result: Assessment) -> None:
    """A pair of cleared nodes that stays bad is a failed link. One that does not is a finding of its nodes."""
    erratic = _add_erratic(graph, result)
    for pair, outcome in graph.links.items():
        readings = graph.pairs[pair]
        if erratic.intersection(pair):
            continue
        if outcome == "convicted":
            for finding in findings.of_outcome(graph.evidence, readings, outcome, None):
                result.links.append(FabricFinding(dataclasses.replace(finding, blames_link=True), pair))
            continue
        # A crash puts only the node that it began on in doubt. A wrong value may have come from either end.
        hard = [reading for reading in readings if reading.is_hard_failure]
        in_doubt = set().union(*(r.observation.culprit_nodes if r.grade == "broken" else pair for r in hard))
        for node in in_doubt or pair:
            for finding in findings.of_outcome(graph.evidence, readings, outcome, node):
                result.add(node, dataclasses.replace(finding, partner=pair[1 - pair.index(node)]))


def _add_erratic(graph: PairGraph, result: Assessment) -> set[str]:
    """Returns the nodes that are bad with two or more partners, and with more than they are good with.

    Such a node is near the limit, or faulty at times. It is inconclusive, and its links are not blamed.
    """
    erratic = set()
    for node in sorted({node for pair in graph.links for node in pair}):
        partners = graph.troubled_partners(node)
        if len(partners) > max(1, graph.good_pairs(node)) and not graph.evidence.imported:
            erratic.add(node)
            bad = [reading for partner in partners for reading in graph.partners[node][partner] if reading.is_bad]
            grounds = Grounds("erratic", nodes=tuple(partners))
            result.add(node, *findings.of_readings(graph.evidence, bad, "inconclusive", node, grounds))
    return erratic


def _add_racks(graph: PairGraph, result: Assessment) -> None:
    """A convicted uplink explains the bad pairs that cross it. Any other leaves the rack's end of them in doubt."""
    convicted = {rack for rack in graph.rack_pairs if graph.rack_is_convicted(rack)}
    for rack, pairs in sorted(graph.rack_pairs.items()):
        if rack in convicted:
            against = graph.pairs_against_rack(rack)
            grounds = Grounds("uplink" if graph.sound_racks else "between_racks", len(against))
            readings = [reading for pair in against for reading in graph.pairs[pair]]
            for finding in findings.of_readings(graph.evidence, readings, "fail", None, grounds):
                result.racks.append(FabricFinding(finding, ordered(graph.rack_members[rack]), rack))
            continue
        for pair in pairs:
            if convicted.isdisjoint(map(graph.rack, pair)):
                grounds = Grounds("link_or_rack", nodes=pair, rack=rack)
                found = findings.of_readings(graph.evidence, graph.pairs[pair], "inconclusive", None, grounds)
                result.add([node for node in pair if graph.rack(node) == rack], *found)
