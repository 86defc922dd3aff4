"""Finds the likeliest set of parts that explains one lane's bad readings."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from orchestrator.verdict.blame.lanes import Lane, Sample
from orchestrator.verdict.blame.odds import Fit, Odds
from orchestrator.verdict.blame.parts import Part
from orchestrator.verdict.blame.suspects import DISMISSED, ENOUGH, Suspect, sure_against_rivals
from orchestrator.verdict.blame.thresholds import State

Priors = Callable[[Part], Mapping[State, float]]


def explain(lane: Lane, priors: Priors, spell_seconds: float) -> list[Suspect]:
    """Takes the likeliest part until none is left, and then holds each against the best explanation without it."""
    odds = {part: Odds(part, samples, priors(part)) for part, samples in lane.of_part.items()}
    chosen = _first_choice(odds, lane.bad)
    for part in list(chosen):
        if part in chosen:
            _reconsider(odds, chosen, part)
    needed = (part for part in chosen if not _is_needless_link(lane, part, chosen[part]))
    return [_as_suspect(lane, odds, part, chosen[part], spell_seconds) for part in needed]


def _first_choice(odds: Mapping[Part, Odds], bad: Sequence[Sample]) -> dict[Part, Fit]:
    chosen = _likeliest({part: own for part, own in odds.items() if own.chooses_first}, bad)
    explained = {sample for fit in chosen.values() for sample in fit.explained}
    others = {part: own for part, own in odds.items() if part not in chosen}
    return chosen | _likeliest(others, [sample for sample in bad if sample not in explained])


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


def _is_needless_link(lane: Lane, part: Part, fit: Fit) -> bool:
    """Where an end explains most of a link's bad readings, the rest are hiccups."""
    if part.kind != "link":
        return False
    return 2 * len(fit.explained) < sum(sample.is_bad and len(sample.nodes) == 2 for sample in lane.of_part[part])


def _as_suspect(lane: Lane, odds: Mapping[Part, Odds], part: Part, fit: Fit, spell_seconds: float) -> Suspect:
    """Holds a chosen part against the best explanation without it, and against a spell."""
    rivals = _best_without(odds, fit.explained, part)
    spell = odds[part].fit_of_a_spell(fit.explained, spell_seconds)
    if fit.log_odds - spell.log_odds < DISMISSED:
        fit = fit._replace(state="spell", log_odds=spell.log_odds)
    best_other = max(_log_odds_of(rivals), 0 if fit.state == "spell" else spell.log_odds)
    close_rivals = list(rivals) if fit.log_odds - _log_odds_of(rivals) < sure_against_rivals(part) else []
    return Suspect(part, lane, fit.state, fit.explained, fit.log_odds, fit.log_odds - best_other, close_rivals)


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
