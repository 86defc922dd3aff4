"""What like hardware reaches over a like path, for `peers` rules.

Only the first reading of each device, node or pair goes into a median, so that retests cannot move it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from orchestrator.evidence.counting import comparable, first_of_each
from orchestrator.evidence.direction import best, is_worse, median, slower_by, upper_median, worse_by, worst
from orchestrator.evidence.observations import Observation
from orchestrator.evidence.possible import screened
from orchestrator.evidence.site import OVER_NVLINK, Setting
from orchestrator.model.job import Better
from orchestrator.verdict.job import FEWEST_PEERS, SMALLEST_LIKE_GROUP, JobEvidence
from orchestrator.verdict.limits.limit import Limit, NearPeers, PeerLevel

# On a real fleet of H100s, the slowest healthy pair was 12% below the fastest. These are percentages.
LUCKY_PAIR = 13
_USUAL_SPREAD = 3
_SECOND_SPEED = 20
_ENOUGH_PAIRS = 16


class Peers:
    """One job's comparable observations, and the levels that they set."""

    def __init__(self, evidence: JobEvidence) -> None:
        self._evidence = evidence
        self._job = evidence.job
        self.by_setting: dict[Setting, list[Observation]] = defaultdict(list)
        for observation in comparable(evidence.job, screened(evidence.job, evidence.observations, evidence.baseline)):
            self.by_setting[observation.setting].append(observation)
        self.levels: dict[tuple[str, Setting], PeerLevel | None] = {}
        """Those that have been asked for, by metric and setting."""

    def level(self, metric: str, setting: Setting) -> PeerLevel | None:
        """None where there are too few peers."""
        if (metric, setting) not in self.levels:
            self.levels[metric, setting] = self._find_level(metric, setting)
        return self.levels[metric, setting]

    def limit(self, metric: str, setting: Setting, level: PeerLevel) -> Limit:
        percent, better = self.terms(metric)
        bound = worse_by(level.value, percent, better)
        bound = worst((bound, self._evidence.tolerated.get(metric, bound)), better)
        return Limit(metric, "peers", "min" if better == "higher" else "max", bound, NearPeers(percent, level), setting)

    def terms(self, metric: str) -> tuple[float, Better]:
        return self._job.accept[metric].peers or 0, self._job.metrics[metric].better

    def inside_racks(self, metric: str, setting: Setting) -> PeerLevel | None:
        """For pairs that leave their racks, the level of like pairs that do not."""
        inside = setting._replace(distance=0)
        is_known = self._job.layout.span == "two" and setting.distance > 0 and inside in self.by_setting
        return self.level(metric, inside) if is_known else None

    def _pool(self, metric: str, setting: Setting, fits: Callable[[Setting], bool]) -> list[Observation]:
        """The readings of like hardware in the settings that fit. NVLink and NICs are never each other's peers."""
        kind = setting.hardware, setting.distance == OVER_NVLINK
        alike = (s for s in self.by_setting if (s.hardware, s.distance == OVER_NVLINK) == kind and fits(s))
        return [one for other in alike for one in self.by_setting[other] if metric in one.metrics]

    def _find_level(self, metric: str, setting: Setting) -> PeerLevel | None:
        """The baseline's median if it has enough values. Otherwise each group's first reading is added to them.

        Where one rail, or groups at one distance, are too few, the others join them.
        """
        earlier = self._evidence.baseline_values(metric, setting)
        if len(earlier) >= FEWEST_PEERS:
            return PeerLevel(median(earlier), "baseline", len(earlier))

        def large_enough(other: Setting) -> bool:
            return other.size >= SMALLEST_LIKE_GROUP * setting.size

        def most_alike(other: Setting) -> bool:
            return (
                other.distance == setting.distance and large_enough(other)
                if setting.size
                else other.rail == setting.rail
            )

        for fits in (most_alike, large_enough):
            every = self._pool(metric, setting, fits)
            firsts = first_of_each(every)
            if len(earlier) + self._count_independent(firsts) >= FEWEST_PEERS:
                break
        else:
            return None
        if self._job.layout.span == "two":
            return self._level_of_pairs(metric, setting, every, earlier)
        is_total = setting.size and self._job.metrics[metric].grows_with_the_group
        values = [*earlier, *(o.metrics[metric] * (setting.size / o.setting.size if is_total else 1) for o in firsts)]
        level, (percent, better) = PeerLevel(median(values), "peers", len(values)), self.terms(metric)
        if setting.size and not self._evidence.is_congested:
            # One node spoils its group, so a few of them make most groups slow.
            fast = [value for value in values if is_worse(worse_by(level.value, -2 * percent, better), value, better)]
            level = PeerLevel(median(fast), "fast_nodes", len(fast)) if 10 * len(fast) >= len(values) else level
        if setting.distance > 0 and any(one.setting.distance == 0 for one in firsts):
            allowed = slower_by(level.value, self._evidence.site.oversubscription, better)
            return PeerLevel(allowed, "inside_racks", level.count)
        return level

    def _level_of_pairs(
        self, metric: str, setting: Setting, every: list[Observation], earlier: Sequence[float]
    ) -> PeerLevel:
        """One slow node or uplink spoils all its pairs, so a few of them make most pairs slow. Those are set aside."""
        percent, better = self.terms(metric)
        sound = self._between_sound_ends(metric, every, str)
        here = [one for one in sound if one.setting.distance == setting.distance]
        if setting.distance > 0:
            if len(first_of_each(here)) < FEWEST_PEERS:
                here = [one for one in sound if one.setting.distance > 0]
            here = self._between_sound_ends(metric, here, lambda node: str(self._evidence.site.topology.rack(node)))
        inside = self.inside_racks(metric, setting)
        if inside:
            allowed = slower_by(inside.value, self._evidence.site.oversubscription, better)
            by_design = PeerLevel(allowed, "inside_racks", inside.count)
            if len(first_of_each(here)) < FEWEST_PEERS:
                return by_design
        chosen = here or sound or every
        firsts = first_of_each(chosen)
        values = [one.metrics[metric] for one in [o for o in firsts if o.trial.purpose == "first"] or firsts]
        # Behind switches that no file declares most pairs can be slow, although each node has a fast one.
        usual_best = upper_median(best_of_each_end(chosen, metric, better).values(), better)
        gap = max(_SECOND_SPEED, 1.5 * percent)
        if is_worse(upper_median(values, better), worse_by(usual_best, gap, better), better):
            floor = worse_by(usual_best, gap, better)
            values = [o.metrics[metric] for o in chosen if not is_worse(o.metrics[metric], floor, better)]
        if inside and not (limit := self.limit(metric, setting, inside)).holds(upper_median(values, better)):
            # A level is not slow where some pairs that go as far, or further, are fast. Then the others' uplinks are.
            as_far = [one.metrics[metric] for one in first_of_each(sound) if one.setting.distance >= setting.distance]
            fast = list(filter(limit.holds, as_far))
            values = fast if len(fast) >= max(2, len(as_far) / 10) else values
        level = PeerLevel(upper_median([*earlier, *values], better), "pairs", len(earlier) + len(values))
        level = level if len(values) >= _ENOUGH_PAIRS else self._allow_for_lucky_pairs(metric, setting, level)
        if inside and self._evidence.site.oversubscription > 1:
            return level if worst((level.value, allowed), better) == level.value else by_design
        return level

    def _allow_for_lucky_pairs(self, metric: str, setting: Setting, level: PeerLevel) -> PeerLevel:
        """A few pairs that happen to be fast can set a small fleet's level. So can those that were set aside as slow.

        All like pairs of all rails that are not far below that level then count, if their median is clearly lower.
        """
        better = self.terms(metric)[1]
        alike = first_of_each(self._pool(metric, setting, lambda other: other.distance == setting.distance))
        floor = worse_by(level.value, LUCKY_PAIR, better)
        near = [one.metrics[metric] for one in alike if not is_worse(one.metrics[metric], floor, better)]
        is_lower = bool(near) and is_worse(median(near), worse_by(level.value, _USUAL_SPREAD, better), better)
        return PeerLevel(median(near), "pairs", len(near)) if is_lower else level

    def _between_sound_ends(
        self, metric: str, pairs: list[Observation], end_of: Callable[[str], str]
    ) -> list[Observation]:
        """Leaves out the pairs of an end whose best pair is slow."""
        percent, better = self.terms(metric)
        bests = best_of_each_end(pairs, metric, better, end_of)
        floor = worse_by(upper_median(bests.values(), better), percent, better) if bests else 0
        slow = {end for end, value in bests.items() if is_worse(value, floor, better)}
        return [one for one in pairs if not slow or slow.isdisjoint((end_of(n), one.device) for n in one.nodes)]

    def _count_independent(self, firsts: list[Observation]) -> int:
        """How many peers these readings amount to.

        A node with hardware unlike any other has no peers: however many pairs it is in, they count as one reading.
        With a baseline, the devices of one node count as one too, since the user asked for other nodes as peers.
        A group that ran again without a node is no peer of itself.
        """
        if self._job.layout.span == "group":
            ran: set[str] = set()
            count = 0
            for one in firsts:
                count += not ran.issuperset(one.nodes)
                ran.update(one.nodes)
            return count
        groups = {one.nodes for one in firsts}
        members = {node for group in groups for node in group}
        in_all = [node for node in next(iter(groups), ()) if all(node in group for group in groups)]
        if len(in_all) == 1 and len(set(map(self._evidence.site.kind, members))) > 1:
            return 1
        return len(firsts if self._evidence.baseline is None else groups)


def best_of_each_end(
    pairs: Iterable[Observation], metric: str, better: Better, end_of: Callable[[str], str] = str
) -> dict[tuple[str, int | None], float]:
    """The best value that each node, or each rack, reached with any partner, on each rail."""
    values = defaultdict(list)
    for observation in pairs:
        for node in observation.nodes:
            values[end_of(node), observation.device].append(observation.metrics[metric])
    return {end: best(own, better) for end, own in values.items()}
