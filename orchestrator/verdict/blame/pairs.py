"""Jobs whose trials take two nodes: the findings that follow from each rail's explanation."""

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping

from orchestrator.evidence.observations import GroupId
from orchestrator.model.fleet import FEWEST_ALIKE
from orchestrator.util.hosts import fold, ordered
from orchestrator.verdict.blame import chance, findings
from orchestrator.verdict.blame.explanation import Background, Explanation, Pair
from orchestrator.verdict.blame.planner import next_pairs
from orchestrator.verdict.causes import Congestion, Grounds, SharedSwitch
from orchestrator.verdict.findings import Assessment, FabricFinding, Finding
from orchestrator.verdict.job import JobEvidence
from orchestrator.verdict.limits import medians
from orchestrator.verdict.limits.derive import Limits
from orchestrator.verdict.limits.readings import (
    Reading,
    all_fail_alike,
    common_breaches,
    graded,
    in_order,
    never_applied,
    passed_shortened,
    read,
)

# Any network has a few hiccups. It is congested where it surely has more than this share.
_USUAL_HICCUPS, _BY_CHANCE, _FEWEST_SCATTERED = 0.02, 1e-3, 5


def assess_pairs(evidence: JobEvidence) -> Assessment:
    """Each rail is explained by itself, and a node is cleared when it is cleared on all of its rails."""
    limits = Limits(evidence)
    readings = read(evidence, limits)
    result = Assessment(limits=limits.applied, awaits_peers=evidence.awaits_peers(evidence.busy))
    by_device: dict[int | None, dict[Pair, list[Reading]]] = defaultdict(dict)
    for group, own in readings.items():
        by_device[group.device][group.nodes] = own
    tries = {(o.trial.suspect, o.trial.series or o.trial.id) for o in evidence.observations if o.trial.suspect}
    retests = Counter(suspect for suspect, _ in tries)
    by_distance = _scattered(readings)
    hiccups = Congestion(sum(one.slow for one in by_distance), sum(one.out_of for one in by_distance))
    # Flows collide only where they leave their racks, so pairs inside racks must not dilute that rate.
    share = max((chance.ample_rate(one.slow, one.out_of) for one in by_distance if one.slow), default=0)
    is_congested = (
        hiccups.slow >= _FEWEST_SCATTERED and chance.at_least(hiccups.slow, hiccups.out_of, _USUAL_HICCUPS) < _BY_CHANCE
    )
    background = Background(retests, medians.slowed_by_distance(limits.peers), share, is_congested)
    rails = [Explanation(evidence, n, by_device[n], background) for n in sorted(by_device, key=lambda n: n or 0)]
    usable = set(evidence.available) - evidence.spared - _add_obstacles(evidence, result)
    if not evidence.is_over:
        result.wanted = next_pairs(evidence, rails, usable, medians.faster_partners(limits.peers))
    # Several sick nodes can spoil every first pair, so the suite is suspected only after a second set of partners.
    has_tried_again = retests and usable <= {node for group in readings for node in group.nodes}
    if (failures := all_fail_alike(readings)) and (has_tried_again or not (result.wanted or evidence.pending)):
        findings.add_fleet_wide_failure(evidence, failures, result)
        result.wanted = []
        return result
    if is_congested:
        result.of_the_run.append(
            Finding("warning" if evidence.shares_machines else "inconclusive", hiccups, evidence.job.name)
        )
    for rail in rails:
        for add in (
            _add_convicted,
            _add_suspects,
            _add_cleared,
            _add_links,
            _add_uplinks,
            _add_switches,
            _add_wrong_values,
        ):
            add(rail, result)
        result.unexplained += _unexplained(rail)
        if rail.has_hidden_uplinks and not result.found_racks:
            result.found_racks = list(rail.sides.values())
    result.of_the_run += medians.slow_paths(evidence, limits.peers)
    result.racks = _once_for_all_rails(result.racks, len(rails))
    needs_every_rail = evidence.job.layout.per_device and not evidence.imported
    for node, count in Counter(node for rail in rails for node in rail.cleared).items():
        if count >= (len(evidence.nodes[node].devices) if needs_every_rail else 1):
            result.cleared.add(node)
    set_aside = {node for rail in rails for node in (*rail.convicted, *rail.suspects)}
    medians.add_slow_sides(evidence, limits.peers, set_aside, result.cleared, result)
    return result


def _scattered(readings: Mapping[GroupId, list[Reading]]) -> list[Congestion]:
    """For each distance, the slow readings of pairs that were also good, less those of NICs with far more."""
    counts = {g: (len(graded(own, "slow")), len(own)) for g, own in readings.items() if any(r.can_clear for r in own)}
    slow, every = Counter[object](), Counter[object]()
    for group, (hits, tries) in counts.items():
        for end in (None, *((node, group.device) for node in group.nodes)):
            slow[end] += hits
            every[end] += tries

    def stands_out(end: object) -> bool:
        usual = chance.rate(slow[None] - slow[end], every[None] - every[end])
        return chance.at_least(slow[end], every[end], usual) < _BY_CHANCE

    odd = {end for end, hits in slow.items() if end and hits > 1 and stands_out(end)}
    # Retests go to the parts that are slow most often, so only first readings give the fleet's rate.
    firsts = [readings[group][0] for group in counts if all((node, group.device) not in odd for node in group.nodes)]
    by_distance = defaultdict(list)
    for reading in firsts:
        if not reading.is_retest:
            by_distance[reading.observation.setting.distance].append(reading)
    return [Congestion(len(graded(own, "slow")), len(own)) for own in by_distance.values()]


def _unexplained(rail: Explanation) -> list[Reading]:
    return [
        reading
        for pair, own in rail.pairs.items()
        if rail.cleared.issuperset(pair) and pair not in rail.crossing and rail.links.get(pair) != "convicted"
        for reading in own
        if reading.grade in ("slow", "good") and not rail.background.could_hide_a_slow_nic(reading)
    ]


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


def _add_convicted(rail: Explanation, result: Assessment) -> None:
    """A node that was mostly slow fails for that. A wrong value among those readings is then a finding of its own."""
    for node in sorted(rail.convicted):
        is_suspect = node in rail.suspects
        bad = rail.readings_against(node) if is_suspect else rail.bad_readings(node)
        grounds = Grounds(
            "follows_node" if is_suspect else "most_pairs", len(bad), len(rail.partners[node]), tuple(bad)
        )
        against = in_order(reading for readings in bad.values() for reading in readings)
        slow = graded(against, "slow")
        mostly_slow = 2 * len(slow) > len(against)
        result.add(node, *findings.of_readings(rail.evidence, slow if mostly_slow else against, "fail", node, grounds))
        if mostly_slow and (wrong := graded(against, "wrong")):
            result.add(
                node, *findings.of_readings(rail.evidence, wrong, "inconclusive", node, Grounds("wrong_in_a_pair"))
            )


def _add_suspects(rail: Explanation, result: Assessment) -> None:
    """Suspects that no trusted partner has convicted.

    They fail if every pair misses one limit, or as a straggler where no node is cleared. Otherwise they are
    inconclusive.
    """
    all_miss = _all_miss_one_limit(rail)
    for node in rail.suspects:
        if node in rail.convicted or node in rail.behind_bad_switch:
            continue
        readings = rail.readings(node)
        straggler = findings.of_straggler(rail.evidence, readings)
        if all_miss:
            found = findings.of_readings(rail.evidence, readings, "fail", None, Grounds("every_pair_misses"))
        elif straggler and straggler[0] == node and not rail.cleared:
            found = straggler[1]
        else:
            found = _inseparable(rail, node)
        result.add(node, *found)


def _all_miss_one_limit(rail: Explanation) -> bool:
    """Whether three or more nodes, each of them retested, missed the same limit in every pair."""
    every = [reading for readings in rail.pairs.values() for reading in readings if reading.grade != "void"]
    if len(rail.suspects) < FEWEST_ALIKE or any(reading.grade != "slow" for reading in every):
        return False
    retested = rail.evidence.cannot_retest or all(any(r.is_retest for r in rail.readings(n)) for n in rail.suspects)
    return retested and bool(common_breaches(every))


def _inseparable(rail: Explanation, node: str) -> list[Finding]:
    """The findings for a suspect whose bad readings something else could explain as well."""
    readings = rail.readings(node)
    if passed_shortened(readings[-1:]):
        return findings.of_outcome(rail.evidence, readings, "unsure", node)
    partners = tuple(rail.bad_readings(node))
    untrusted = any(partner in rail.cleared and not rail.is_trusted_partner(partner, node) for partner in partners)
    by_uplink = untrusted or rail.may_have_a_rack_to_itself(node)
    grounds = Grounds("node_or_uplink" if by_uplink else "node_or_partner", nodes=partners)
    return findings.of_readings(rail.evidence, readings, "inconclusive", node, grounds)


def _add_cleared(rail: Explanation, result: Assessment) -> None:
    """A cleared node still answers for a crash or hang that began on it, unless that partner was convicted."""
    unsettled = set(rail.suspects) - rail.convicted
    for node in sorted(rail.cleared):
        result.add(node, *never_applied(rail.readings(node)))
        for partner in sorted(unsettled.intersection(rail.partners[node])):
            broken = graded(rail.partners[node][partner], "broken")
            if began_here := [reading for reading in broken if reading.observation.culprit_nodes == {node}]:
                grounds = Grounds("began_here", nodes=(partner,))
                result.add(node, *findings.of_readings(rail.evidence, began_here, "inconclusive", node, grounds))


def _add_wrong_values(rail: Explanation, result: Assessment) -> None:
    """A wrong value leaves both ends of its pair in doubt, until it comes again with one of them and another partner.

    A slow or crashing partner does not explain it, and nor does a bad link or uplink.
    """
    wrong = {pair: found for pair, readings in rail.pairs.items() if (found := graded(readings, "wrong"))}
    times = Counter(node for pair in wrong for node in pair)
    said = {node for node, f in result.findings if f.kind == "wrong" and f.severity != "warning"} if wrong else set()
    for pair, readings in wrong.items():
        for node, partner in (pair, pair[::-1]):
            is_explained = times[partner] > 1 and (times[node] == 1 or partner not in rail.cleared)
            if node in rail.cleared and node not in said and not is_explained:
                said.add(node)
                grounds = Grounds("either_end", nodes=(partner,))
                result.add(node, *findings.of_readings(rail.evidence, readings, "inconclusive", node, grounds))


def _add_links(rail: Explanation, result: Assessment) -> None:
    """A pair that stays bad is a failed link if both its nodes are good with others.

    One that does not stay bad is congestion's, or its nodes'.
    """
    erratic = _add_erratic(rail, result)
    for pair, outcome in rail.links.items():
        readings = rail.pairs[pair]
        if erratic.intersection(pair) or _is_congestion(rail, readings):
            continue
        if outcome == "convicted" and not rail.are_good_with_others(pair):
            for node, partner in (pair, pair[::-1]):
                grounds = Grounds("node_or_partner", nodes=(partner,))
                result.add(node, *findings.of_readings(rail.evidence, readings, "inconclusive", node, grounds))
            continue
        if outcome == "convicted":
            for finding in findings.of_outcome(rail.evidence, readings, outcome, None):
                result.links.append(FabricFinding(dataclasses.replace(finding, blames_link=True), pair))
            continue
        # A crash puts only the node that it began on in doubt. A wrong value may have come from either end.
        hard = [reading for reading in readings if reading.is_hard_failure]
        in_doubt = set().union(*(r.observation.culprit_nodes if r.grade == "broken" else pair for r in hard))
        for node in in_doubt or pair:
            for finding in findings.of_outcome(rail.evidence, readings, outcome, node):
                result.add(node, dataclasses.replace(finding, partner=pair[1 - pair.index(node)]))


def _is_congestion(rail: Explanation, readings: list[Reading]) -> bool:
    return (
        rail.background.is_congested
        and any(r.can_clear for r in readings)
        and not any(r.is_hard_failure for r in readings)
    )


def _add_erratic(rail: Explanation, result: Assessment) -> set[str]:
    """Returns the nodes that are bad with two or more partners, and with more than they are good with.

    Such a node is near the limit, or faulty at times. It is inconclusive, and its links are not blamed.
    """
    erratic, troubled = set(), defaultdict(list)
    for pair, outcome in rail.links.items():
        if outcome in ("convicted", "wavering", "unsure") and not _is_congestion(rail, rail.pairs[pair]):
            for node, partner in (pair, pair[::-1]):
                troubled[node].append(partner)
    for node, partners in sorted(troubled.items()):
        if len(partners) > max(1, rail.good_pairs(node)) and not rail.evidence.imported:
            erratic.add(node)
            bad = [reading for partner in partners for reading in rail.partners[node][partner] if reading.is_bad]
            grounds = Grounds("erratic", nodes=tuple(partners))
            result.add(node, *findings.of_readings(rail.evidence, bad, "inconclusive", node, grounds))
    return erratic


def _add_uplinks(rail: Explanation, result: Assessment) -> None:
    """A bad uplink explains the pairs that cross it. One that is only in doubt leaves its end of them in doubt.

    Pairs that cross two uplinks, neither of which is known to be sound, are a finding of the run.
    """
    evidence = rail.evidence
    for uplink in sorted(rail.bad_uplinks, key=rail.members):
        pairs, members = rail.only_against(uplink), ordered(rail.members(uplink))
        grounds = Grounds("uplink" if uplink.switch and not evidence.site.is_inferred else "found_group", len(pairs))
        for finding in findings.of_readings(evidence, rail.readings_of(pairs), "fail", None, grounds):
            result.racks.append(FabricFinding(finding, members, uplink.switch or fold(members)))
    between, in_doubt = [], set[str]()
    for pair, uplinks in rail.crossing.items():
        if rail.bad_uplinks.isdisjoint(uplinks) and len(uplinks) > 1:
            between.append(pair)
        elif uplinks[0] not in rail.bad_uplinks and len(uplinks) == 1:
            members = ordered(rail.members(uplinks[0]))
            grounds = Grounds("link_or_rack", nodes=pair, rack=uplinks[0].switch or fold(members))
            found = findings.of_readings(evidence, rail.pairs[pair], "inconclusive", None, grounds)
            result.add({*pair}.intersection(members) - in_doubt, *found)
            in_doubt.update({*pair}.intersection(members))
    if between:
        grounds = Grounds("between_racks", len(between), len({one for pair in between for one in rail.crossing[pair]}))
        readings = rail.readings_of(between)
        result.of_the_run += findings.of_readings(evidence, readings, "inconclusive", None, grounds)


def _add_switches(rail: Explanation, result: Assessment) -> None:
    """A switch is named for all its nodes. Without a topology, neighbours that fail alike may share one."""
    evidence = rail.evidence
    for switch, nodes in rail.bad_switches.items():
        readings = in_order(reading for node in nodes for reading in rail.readings(node))
        for finding in findings.of_readings(evidence, readings, "fail", None, Grounds("switch", len(nodes))):
            result.racks.append(FabricFinding(finding, ordered(nodes), switch))
        for node in nodes:
            grounds = Grounds("behind_switch", rack=switch)
            result.add(node, *findings.of_readings(evidence, rail.readings(node), "inconclusive", node, grounds))
    if len(rail.convicted) >= FEWEST_ALIKE and not evidence.site.topology:
        for failed, run in itertools.groupby(ordered(evidence.nodes), rail.convicted.__contains__):
            if failed and len(neighbours := tuple(run)) >= FEWEST_ALIKE:
                result.of_the_run.append(Finding("warning", SharedSwitch(neighbours), evidence.job.name))


def _once_for_all_rails(racks: list[FabricFinding], rails: int) -> list[FabricFinding]:
    """A part that is bad on every rail is named once, without a device."""
    alike = defaultdict(list)
    for one in racks:
        alike[one.rack, one.finding.kind, one.finding.metric].append(one)
    for same in alike.values():
        if len(same) == rails > 1:
            same[:] = [dataclasses.replace(same[0], finding=dataclasses.replace(same[0].finding, device=None))]
    return [one for same in alike.values() for one in same]
