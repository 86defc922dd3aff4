"""Finds the likeliest set of parts that explains a job's bad readings."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from orchestrator.model.fleet import FEWEST_ALIKE
from orchestrator.verdict.blame import endings, hidden, thresholds
from orchestrator.verdict.blame.lanes import Lane, Sample, lanes_of
from orchestrator.verdict.blame.noise import Noise, congestion
from orchestrator.verdict.blame.odds import Fit, Odds
from orchestrator.verdict.blame.parts import DeclaredParts, Part, PartMap, link_part
from orchestrator.verdict.blame.suspects import DISMISSED, ENOUGH, Suspect, sure_against_rivals
from orchestrator.verdict.blame.thresholds import State
from orchestrator.verdict.causes import Congestion
from orchestrator.verdict.job import JobEvidence
from orchestrator.verdict.limits.readings import Reading

Priors = Callable[[Part], Mapping[State, float]]


def explain(lane: Lane, priors: Priors, spell_seconds: float) -> list[Suspect]:
    """Takes the likeliest part until none is left, and then holds each against the best explanation without it."""
    odds = {part: Odds(part, samples, priors(part)) for part, samples in lane.of_part.items()}
    chosen = _likeliest({part: own for part, own in odds.items() if own.chooses_first}, lane.bad)
    explained = {sample for fit in chosen.values() for sample in fit.explained}
    others = {part: own for part, own in odds.items() if part not in chosen}
    chosen |= _likeliest(others, [sample for sample in lane.bad if sample not in explained])
    for part in list(chosen):
        if part in chosen:
            _reconsider(odds, chosen, part)
    for link in [part for part in chosen if part.kind == "link"]:
        # Where an end explains most of a link's bad readings, the rest are hiccups.
        of_the_pair = [sample for sample in lane.of_part[link] if sample.is_bad and len(sample.nodes) == 2]
        if 2 * len(chosen[link].explained) < len(of_the_pair):
            del chosen[link]
    suspects = []
    for part, fit in chosen.items():
        rivals = _best_without(odds, fit.explained, part)
        spell = odds[part].fit_of_a_spell(fit.explained, spell_seconds)
        if fit.log_odds - spell.log_odds < DISMISSED:
            fit = fit._replace(state="spell", log_odds=spell.log_odds)
        best_other = max(_log_odds_of(rivals), 0 if fit.state == "spell" else spell.log_odds)
        log_odds = fit.log_odds - best_other
        close_rivals = list(rivals) if fit.log_odds - _log_odds_of(rivals) < sure_against_rivals(part) else []
        suspects.append(Suspect(part, lane, fit.state, fit.explained, fit.log_odds, log_odds, close_rivals))
    return suspects


def _reconsider(odds: Mapping[Part, Odds], chosen: dict[Part, Fit], part: Part) -> None:
    """Replaces a part by others that explain its readings better. A large part is taken first, although they may."""
    old = {part: chosen[part]}
    new = _best_without(odds, chosen[part].explained, part)
    if part.is_shared and not new.keys().isdisjoint(chosen):
        # Those that are chosen already must go on explaining their own readings too.
        old |= {other: chosen[other] for other in new if other in chosen}
        bad = [sample for fit in old.values() for sample in fit.explained]
        new = _best_without(odds, sorted(bad, key=lambda sample: sample.observation.trial.id), part)
    # Nobody is left in doubt for readings that a part near its limit explains about as well.
    allowance = ENOUGH if new and all(fit.state == "near_limit" for fit in new.values()) else 0
    is_likelier = _log_odds_of(new) + allowance > _log_odds_of(old)
    if is_likelier and all(other in old or other not in chosen for other in new):
        for other in old:
            del chosen[other]
        chosen |= new


def _best_without(odds: Mapping[Part, Odds], bad: Sequence[Sample], part: Part) -> dict[Part, Fit]:
    """The greedy cover favours large parts, so the cover by nodes and links alone is tried too."""
    others = {other: odds[other] for sample in bad for other in sample.parts if other != part}
    small = {other: own for other, own in others.items() if not other.is_shared}
    return max(_likeliest(others, bad), _likeliest(small, bad), key=_log_odds_of)


def _likeliest(odds: Mapping[Part, Odds], bad: Sequence[Sample]) -> dict[Part, Fit]:
    """A greedy cover of the bad samples. A part's odds only fall as others explain them, so a heap keeps the order."""
    touching = defaultdict(list)
    for sample in bad:
        for part in sample.parts:
            if part in odds:
                touching[part].append(sample)
    heap = [(-odds[part].fit(own).log_odds, place, part) for place, (part, own) in enumerate(touching.items())]
    heapq.heapify(heap)
    chosen, explained = {}, set[Sample]()
    while heap and -heap[0][0] > DISMISSED:
        expected, place, part = heapq.heappop(heap)
        fit = odds[part].fit([sample for sample in touching[part] if sample not in explained])
        if fit.log_odds < -expected:
            heapq.heappush(heap, (-fit.log_odds, place, part))
        else:
            chosen[part] = fit
            explained.update(fit.explained)
    return chosen


def _log_odds_of(parts: Mapping[Part, Fit]) -> float:
    return sum(max(0, fit.log_odds) for fit in parts.values())


class Explanation:
    """The suspects of one job, lane by lane."""

    def __init__(self, evidence: JobEvidence, readings: Sequence[Reading], groups: Iterable[Part] = ()) -> None:
        """`readings` come oldest first. `groups` are the sets of nodes that the job runs together."""
        self.evidence = evidence
        self.readings = readings
        self.lanes = list(lanes_of(readings))
        self._groups = list(groups)
        self._declared = DeclaredParts(evidence)
        for lane in self.lanes:
            self._find_parts(lane)
        noises = [self._rate(metric) for metric in dict.fromkeys(lane.metric for lane in self.lanes) if metric]
        self.suspects = [suspect for lane in self.lanes for suspect in self._explain(lane)]
        devices = {reading.observation.device for reading in readings}
        lanes_of_part = Counter((suspect.part, suspect.lane.symptom, suspect.lane.metric) for suspect in self.suspects)
        for suspect in self.suspects:
            suspect.is_on_every_rail = lanes_of_part[suspect.part, suspect.lane.symptom, suspect.lane.metric] == len(
                devices
            )
        self._has_many_slow_pairs = any(noise.has_many_slow_pairs for noise in noises) and not evidence.cannot_retest
        self.congestion = self._congestion() if evidence.job.layout.span != "one" else None

    @property
    def is_congested(self) -> bool:
        return self.evidence.uses_the_network and (self.evidence.is_congested or self.congestion is not None)

    @property
    def may_be_congested(self) -> bool:
        """Many pairs that stay slow may be bad links, or may collide whenever they are retested together."""
        return self.is_congested or (self._has_many_slow_pairs and self.evidence.job.layout.span != "one")

    def _known(self, lane: Lane) -> dict[Part, Suspect]:
        """The shared parts and links that earlier jobs hold against the same symptom on this lane's devices.

        Knowing a link only saves retests, and would hide a node whose links turn out to be mostly bad.
        """
        return {
            suspect.part: suspect
            for suspect in reversed(self.evidence.known)
            if suspect.lane.symptom == lane.symptom
            and (None in (suspect.lane.device, lane.device) or suspect.lane.device == lane.device)
            and (suspect.part.is_shared or not self.evidence.cannot_retest)
            and suspect.lane.is_on_the_network == self.evidence.uses_the_network
        }

    def _find_parts(self, lane: Lane) -> None:
        evidence = self.evidence
        lane.is_on_the_network = evidence.uses_the_network
        further, side_of = [*self._known(lane), *self._groups, *self._whole_rail(lane)], {}
        if evidence.uses_the_network:
            further += hidden.slow_neighbours(evidence, "switch", lane.samples)
        else:
            alike = [sample for other in self.lanes if other.metric == lane.metric for sample in other.samples]
            further += hidden.slow_neighbours(evidence, "power", alike)
        if evidence.job.layout.span != "one":
            sides = hidden.Sides(evidence, lane)
            lane.sides, lane.borders, side_of = list(sides.members.values()), sides.borders(), sides.across_a_level()
            further += [*sides.uplinks(), *hidden.slow_neighbours(evidence, "uplink", lane.samples)]
        if evidence.job.layout.span in ("group", "all"):
            further += [link_part(sample.nodes) for sample in lane.bad if len(sample.nodes) == 2]
        lane.touched_by = PartMap(self._declared, further, side_of).touched_by
        for sample in lane.samples:
            sample.parts = _parts_that_it_speaks_of(sample, lane)

    def _whole_rail(self, lane: Lane) -> Iterator[Part]:
        """Where other rails are good, what all nodes share on this one is its switch, and not the set-up."""
        nodes = frozenset(self.evidence.nodes)
        if lane.device is not None and self.evidence.uses_the_network and len(nodes) >= FEWEST_ALIKE:
            is_bad_everywhere = 2 * len(lane.bad) > len(lane.samples)
            if is_bad_everywhere and any(r.can_clear and r.observation.device != lane.device for r in self.readings):
                yield Part("switch", f"rail {lane.device}", nodes)

    def _rate(self, metric: str) -> Noise:
        lanes = [lane for lane in self.lanes if lane.metric == metric]
        noise = Noise(self.evidence, lanes)
        for lane in lanes:
            noise.rate(lane)
        return noise

    def _explain(self, lane: Lane) -> list[Suspect]:
        known = self._known(lane)
        suspects = explain(lane, lambda part: self._priors(lane, part, part in known), self.evidence.spell_seconds)
        for suspect in suspects:
            suspect.earlier = known.get(suspect.part) if suspect.is_fault else None
        return suspects

    def _priors(self, lane: Lane, part: Part, is_known: bool) -> Mapping[State, float]:
        priors, samples = dict(thresholds.PRIOR_ODDS[part.kind]), lane.of_part[part]
        if is_known or (part.kind == "node" and part.name in self.evidence.failed):
            lasting = ("steady", "under_load", "in_large_groups") if part.is_shared else ("steady",)
            return priors | {state: 1 for state in priors if state in lasting}
        if not self._is_possible(lane, part):
            return {}
        if part.kind == "node" and part.name in self.evidence.near_limit and lane.is_on_the_network:
            priors["near_limit"] = thresholds.NEAR_LIMIT_AGAIN
        if part.kind == "link":
            priors["steady"] = max(priors["steady"], *(sample.bad_links for sample in samples))
        if self.evidence.cannot_retest:
            priors = _without_retests(priors, samples)
        return priors if part.is_declared else {state: odds * thresholds.UNDECLARED for state, odds in priors.items()}

    def _is_possible(self, lane: Lane, part: Part) -> bool:
        """Whether a link or a shared part could be told from faults of each of its nodes."""
        evidence, samples = self.evidence, lane.of_part[part]
        if part.kind == "link" and not part.nodes.isdisjoint(evidence.near_limit):
            # Sound pairs differ by enough to take a node that is near its limit just beyond it.
            misses = [sample.miss for sample in samples if len(sample.nodes) == 2]
            return 2 * sum(miss > thresholds.ALIKE for miss in misses) > len(misses)
        if part.kind == "setup":
            is_a_rail = any(
                other.kind == "switch" and other.nodes == evidence.nodes.keys() for other in samples[0].parts
            )
            tested = {
                node for sample in samples for node in sample.nodes if part.name in ("", evidence.site.kind(node))
            }
            if lane.symptom != "slow":
                return not is_a_rail and endings.may_be_the_setup(lane, self.readings)
            # Each node that misses a limit by itself is retested by itself.
            return not is_a_rail and len(tested) >= FEWEST_ALIKE and evidence.job.layout.span != "one"
        if part.is_shared and not evidence.uses_the_network and lane.symptom != "slow":
            return False
        if part.is_shared and evidence.job.layout.span == "one":
            hardware = samples[0].observation.setting
            if all(sample.is_bad for sample in lane.samples if sample.observation.setting == hardware):
                return False
        if part.kind == "power":
            at_rest = Counter(sample.is_bad for sample in samples if sample.observation.trial.at_rest)
            can_rest = not evidence.is_over and not evidence.cannot_retest and evidence.job.retests > 0
            is_untold = can_rest and at_rest[True] < 2
            return not evidence.on_cpu and (at_rest[False] > 0 or is_untold)
        return True

    def _congestion(self) -> Congestion | None:
        """Too many hiccups, a shared part that is slow now and then, or links that are slow only under load."""
        slow = [suspect for suspect in self.suspects if suspect.lane.symptom == "slow"]
        of_one_part = {sample for suspect in self._of_their_own() for sample in suspect.explained}
        bad = (sample for lane in self.lanes if lane.symptom == "slow" for sample in lane.bad)
        slow_at_first = len({id(s.reading) for s in bad if s not in of_one_part and not s.reading.is_retest})
        first = sum(reading.observation.status == "ok" and not reading.is_retest for reading in self.readings)
        busy = (suspect for suspect in slow if suspect.is_congestion and suspect.part.is_shared)
        is_busy = any(s.log_odds >= ENOUGH and len(s.explained) >= thresholds.FEWEST_COLLISIONS for s in busy)
        # Links that share a node may have shared its spell.
        under_load = [suspect.part.nodes for suspect in slow if suspect.is_good_at_rest]
        is_busy |= len(set(under_load)) > 1 and not frozenset.intersection(*under_load)
        return Congestion(slow_at_first, first) if is_busy and slow_at_first else congestion(slow_at_first, first)

    def _of_their_own(self) -> list[Suspect]:
        """The suspects whose slow readings are no sign of congestion: lasting faults, and a few nodes."""
        passing = [suspect for suspect in self.suspects if suspect.state in ("at_times", "spell")]
        nodes = [suspect for suspect in passing if suspect.part.kind == "node"]
        most = max(FEWEST_ALIKE, thresholds.MOST_NODES_AT_TIMES * len(self.evidence.nodes))
        are_few = len({suspect.part for suspect in nodes}) < most
        return [suspect for suspect in self.suspects if suspect.state not in ("at_times", "spell")] + nodes * are_few


def _without_retests(priors: dict[State, float], samples: Sequence[Sample]) -> dict[State, float]:
    """Each reading is taken at its word, so only a part that is mostly bad can be told from some bad links."""
    lasting: dict[State, float] = {
        state: odds for state, odds in priors.items() if state not in ("near_limit", "at_times", "spell")
    }
    if "at_times" in priors and 2 * sum(sample.is_bad for sample in samples) > len(samples):
        lasting["at_times"] = priors["at_times"] * thresholds.AT_TIMES_WITHOUT_RETESTS
    return lasting


def _parts_that_it_speaks_of(sample: Sample, lane: Lane) -> Sequence[Part]:
    parts = lane.touched_by(sample.nodes)
    if sample.is_bad:
        faulty = endings.hardware_fault(sample.observation)
        return [part for part in parts if part.kind == "node" and part.name == faulty.node] if faulty else parts
    if not sample.reading.vouches_for_nodes:
        # The pairs of a split group are held only to each other, so they cannot vouch for the slow level either.
        return [] if sample.observation.trial.split else [part for part in parts if part.kind != "node"]
    # Which links a group uses depends on its collective, so a good group vouches for none.
    return parts if len(sample.nodes) <= 2 else [part for part in parts if part.kind != "link"]
