"""Slowness is blamed only once it has shown again: later, in new processes, and with the network at rest."""

import itertools
import math

from orchestrator.verdict.blame.lanes import Sample
from orchestrator.verdict.blame.suspects import Suspect
from orchestrator.verdict.blame.thresholds import SHORT_SECONDS
from orchestrator.verdict.job import JobEvidence


def due_at(evidence: JobEvidence, suspect: Suspect) -> float:
    """When a slow reading would no longer belong to the same spell as the first. A failed node need not wait."""
    has_failed = suspect.part.kind == "node" and suspect.part.name in evidence.failed
    if has_failed or not evidence.spell_seconds:
        return -math.inf
    return _first_of_its_spell(suspect).observation.ended + evidence.spell_seconds


def _first_of_its_spell(suspect: Suspect) -> Sample:
    """Most of its slow readings may be a spell that has not ended, and the earlier ones hiccups."""
    since_it_was_good = set(itertools.takewhile(lambda sample: sample.is_bad, reversed(suspect.samples)))
    latest = [sample for sample in suspect.explained if sample in since_it_was_good]
    return latest[0] if 2 * len(latest) > len(suspect.explained) else suspect.explained[0]


def needs_rest(evidence: JobEvidence, suspect: Suspect, is_congested: bool) -> bool:
    """Retests of several links can collide with each other. A node is tried with a neighbour, where flows cannot."""
    is_shared = is_congested and suspect.part.is_shared and suspect.state != "at_times"
    return (is_shared or suspect.part.kind == "link") and not evidence.on_cpu


def attempts(evidence: JobEvidence, suspect: Suspect) -> int:
    """How many retests could have confirmed it. Those for other parts' sake may have run in old processes."""
    due = due_at(evidence, suspect)
    later = (s.observation.trial for s in suspect.samples if s.reading.is_retest and s.observation.began >= due)
    return sum(bool(trial.fresh or trial.series) or suspect.state == "at_times" for trial in later)


def is_confirmed(evidence: JobEvidence, suspect: Suspect, is_congested: bool) -> bool:
    bad = [sample.observation for sample in suspect.explained]
    if suspect.lane.symptom != "slow":
        return len(bad) > 1
    if suspect.state != "at_times":
        bad = [observation for observation in bad if observation.trial.purpose == "retest"]
        if not any(observation.trial.fresh or observation.trial.series for observation in bad):
            return False
    if needs_rest(evidence, suspect, is_congested):
        bad = [observation for observation in bad if observation.trial.at_rest]
    due = due_at(evidence, suspect)
    seconds = [observation.ended - observation.began for observation in bad if observation.began >= due]
    is_one_enough = due == -math.inf or max(seconds, default=0) >= SHORT_SECONDS
    return len(seconds) >= (1 if is_one_enough else 2)
