"""Medians that are themselves slow: of most of the fleet, of a level of the network, or of a rail."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.evidence.counting import first_of_each
from orchestrator.evidence.direction import best, is_worse, median, slower_by, upper_median, worse_by
from orchestrator.evidence.site import Setting
from orchestrator.model.job import Better
from orchestrator.verdict.causes import SlowerThanFastNodes, SlowPath
from orchestrator.verdict.findings import Assessment, Finding, SuspectMedian
from orchestrator.verdict.job import JobEvidence
from orchestrator.verdict.limits.limit import Limit, PeerLevel
from orchestrator.verdict.limits.peers import LUCKY_PAIR, Peers, best_of_each_end

_BEYOND_LUCK = 2
_PARTNERS_TO_EVEN_OUT_LUCK = 5


@dataclass(frozen=True)
class _SlowSide:
    """The nodes that a suspect median would let pass, although they miss the limit that the fast ones set."""

    limit: Limit
    values: Mapping[str, float]
    note: SuspectMedian


class _View(NamedTuple):
    """A value for each node or device. The median is suspect if the fewest of them beat it by this percentage."""

    values: list[tuple[str, float]]
    percent: float
    fewest: float
    of_devices: bool = False


def _levels(peers: Peers) -> list[tuple[str, Setting, PeerLevel]]:
    found = [(metric, setting, level) for (metric, setting), level in peers.levels.items() if level and level.value]
    return sorted(found, key=lambda one: (one[0], one[1].label))


def _beats(value: float, level: PeerLevel, percent: float, better: Better) -> bool:
    return is_worse(worse_by(level.value, -percent, better), value, better)


def faster_partners(peers: Peers) -> dict[str, set[str]]:
    """Where a quarter of the nodes have beaten the median, the rest may only have had slow partners.

    Each of the rest is given with the fast nodes, one of which it should meet.
    """
    offers: dict[str, set[str]] = {}
    for metric, setting, level in _levels(peers):
        alike = (one for one in peers.by_setting.get(setting, ()) if metric in one.metrics)
        bests = best_of_each_end(alike, metric, peers.terms(metric)[1])
        fast = {node for (node, _), value in bests.items() if _beats(value, level, *peers.terms(metric))}
        if 4 * len(fast) >= len(bests) and not peers.inside_racks(metric, setting):
            offers |= {node: fast for node, _ in bests if node not in fast}
    return offers


def add_slow_sides(
    evidence: JobEvidence, peers: Peers, set_aside: set[str], among: set[str], result: Assessment
) -> set[str]:
    """Makes those of the given nodes inconclusive that only a suspect median lets pass, and returns them."""
    found: dict[tuple[str, str], Finding] = {}
    notes: dict[str, SuspectMedian] = {}
    for metric, setting, level in _levels(peers):
        is_its_own = level.basis != "baseline" and not peers.inside_racks(metric, setting)
        if is_its_own and (side := _slow_side(evidence, peers, metric, setting, level, set_aside)):
            notes.setdefault(metric, side.note)
            for node in sorted(among.intersection(side.values)):
                cause = SlowerThanFastNodes(side.limit, side.values[node])
                found.setdefault((node, metric), Finding("inconclusive", cause, evidence.job.name, metric))
    result.notes += notes.values()
    result.findings += [(node, finding) for (node, _), finding in found.items()]
    return {node for node, _ in found}


def _slow_side(
    evidence: JobEvidence, peers: Peers, metric: str, setting: Setting, level: PeerLevel, set_aside: set[str]
) -> _SlowSide | None:
    tolerance, better = peers.terms(metric)
    having = [one for one in peers.by_setting.get(setting, ()) if metric in one.metrics]
    if not having or not _beats(best((one.metrics[metric] for one in having), better), level, tolerance, better):
        return None
    values: dict[tuple[str, int | None], list[float]] = defaultdict(list)
    for observation in having if evidence.job.layout.span == "one" else first_of_each(having):
        for node in observation.nodes if set_aside.isdisjoint(observation.nodes) else ():
            values[node, observation.device].append(observation.metrics[metric])
    for view in _views(evidence, values, tolerance, better) if values else ():
        fast = [value for _, value in view.values if _beats(value, level, view.percent, better)]
        if fast and len(fast) >= view.fewest:
            limit = peers.limit(metric, setting, PeerLevel(median(fast), "fast_nodes"))
            rest = ((node, value) for node, value in view.values if not _beats(value, level, tolerance, better))
            note = SuspectMedian(metric, level.value, view.percent, len(fast), len(view.values), view.of_devices)
            return _SlowSide(limit, {node: value for node, value in rest if not limit.holds(value)}, note)
    return None


def _views(
    evidence: JobEvidence, values: Mapping[tuple[str, int | None], list[float]], tolerance: float, better: Better
) -> Iterator[_View]:
    """A median is suspect where a quarter of the nodes beat it, or a tenth of the devices by twice the tolerance."""
    job = evidence.job
    is_of_pairs = job.layout.span != "one"
    # Later readings are left out. They pair the slow side with the fast, and would spoil the fast medians.
    planned = job.rounds if is_of_pairs and job.rounds != "all" and not evidence.imported else None
    # A good retest clears a hiccup. A pair's better reading may only be its better partner's.
    devices = [
        (node, median(own[:planned]) if is_of_pairs else upper_median(own, better)) for (node, _), own in values.items()
    ]
    by_node = defaultdict(list)
    for node, value in devices:
        by_node[node].append(value)
    nodes = [(node, median(own)) for node, own in by_node.items()]
    beyond_luck = max(tolerance, LUCKY_PAIR) + _BEYOND_LUCK
    has_few_partners = is_of_pairs and median(map(len, values.values())) < _PARTNERS_TO_EVEN_OUT_LUCK
    yield _View(nodes, beyond_luck if has_few_partners else tolerance, max(2, len(nodes) / 4))
    yield _View(devices, 2 * tolerance, len(devices) / 10, of_devices=len(devices) > len(nodes))
    if is_of_pairs and not evidence.on_cpu:
        # Fast nodes that are few meet slow ones mostly, and show only in their best pair.
        bests = [(node, best(own, better)) for (node, _), own in values.items()]
        yield _View(bests, beyond_luck, max(2, len(bests) / 4))


def slowed_by_distance(peers: Peers) -> dict[Setting, list[Limit]]:
    """The limits inside racks, for each setting whose own level misses them."""
    slowed = defaultdict(list)
    for metric, setting, level in _levels(peers):
        inside = peers.inside_racks(metric, setting)
        if inside and not (limit := peers.limit(metric, setting, inside)).holds(level.value):
            slowed[setting].append(limit)
    return dict(slowed)


def slow_paths(evidence: JobEvidence, peers: Peers) -> Iterator[Finding]:
    """A level that is slower than `oversubscription` allows is a finding of the run. A slower rail is a warning."""
    rails: dict[tuple[str, Setting], dict[int, float]] = defaultdict(dict)
    for metric, setting, level in _levels(peers):
        if inside := peers.inside_racks(metric, setting):
            allowed = slower_by(inside.value, evidence.site.oversubscription, peers.terms(metric)[1])
            limit = peers.limit(metric, setting, PeerLevel(allowed, "inside_racks", inside.count))
            if not limit.holds(level.value):
                cause = SlowPath("slow_level", limit, level.value, inside.value)
                yield Finding("inconclusive", cause, evidence.job.name, metric, setting.rail)
        elif setting.rail is not None:
            rails[metric, setting._replace(rail=None)][setting.rail] = level.value
    for (metric, setting), levels in rails.items():
        usual = upper_median(levels.values(), peers.terms(metric)[1])
        limit = peers.limit(metric, setting, PeerLevel(usual, "pairs"))
        for rail, value in levels.items():
            if not limit.holds(value):
                yield Finding("warning", SlowPath("slow_rail", limit, value, usual), evidence.job.name, metric, rail)
