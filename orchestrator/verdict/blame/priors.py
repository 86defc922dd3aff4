"""The odds of each part before its readings count: the table's, unless this job could not tell it from its nodes."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence

from orchestrator.model.fleet import FEWEST_ALIKE
from orchestrator.verdict.blame import endings, thresholds
from orchestrator.verdict.blame.lanes import Lane, Sample
from orchestrator.verdict.blame.parts import Part
from orchestrator.verdict.blame.thresholds import State
from orchestrator.verdict.job import JobEvidence
from orchestrator.verdict.limits.readings import Reading


class LanePriors:
    """Gives the prior odds of each state of a part, in one lane."""

    def __init__(self, evidence: JobEvidence, readings: Sequence[Reading], lane: Lane, known: Container[Part]) -> None:
        """`known` are the parts that earlier jobs hold against this lane's symptom."""
        self._evidence = evidence
        self._readings = readings
        self._lane = lane
        self._known = known

    def of(self, part: Part) -> Mapping[State, float]:
        evidence, samples = self._evidence, self._lane.of_part[part]
        priors = dict(thresholds.PRIOR_ODDS[part.kind])
        if part in self._known or (part.kind == "node" and part.name in evidence.failed):
            return _of_a_known_fault(part, priors)
        if not self._is_possible(part, samples):
            return {}
        if part.kind == "node" and part.name in evidence.near_limit and evidence.uses_the_network:
            priors["near_limit"] = thresholds.NEAR_LIMIT_AGAIN
        if part.kind == "link":
            priors["steady"] = max(priors["steady"], *(sample.bad_links for sample in samples))
        if evidence.cannot_retest:
            priors = _without_retests(priors, samples)
        return priors if part.is_declared else {state: odds * thresholds.UNDECLARED for state, odds in priors.items()}

    def _is_possible(self, part: Part, samples: Sequence[Sample]) -> bool:
        """Whether the part could be told from faults of each of its nodes."""
        match part.kind:
            case "node":
                return True
            case "link":
                return part.nodes.isdisjoint(self._evidence.near_limit) or _clearly_misses(samples)
            case "setup":
                return self._may_be_the_setup(part, samples)
            case "power":
                return self._may_be_shared(samples) and self._may_be_a_power_cap(samples)
        return self._may_be_shared(samples)

    def _may_be_the_setup(self, part: Part, samples: Sequence[Sample]) -> bool:
        evidence = self._evidence
        if any(other.kind == "switch" and other.nodes == evidence.nodes.keys() for other in samples[0].parts):
            return False  # Other rails are good, so it is this rail's switch.
        if self._lane.symptom != "slow":
            return endings.may_be_the_setup(self._lane, self._readings)
        tested = {node for sample in samples for node in sample.nodes if part.name in ("", evidence.site.kind(node))}
        # Each node that misses a limit by itself is retested by itself.
        return len(tested) >= FEWEST_ALIKE and evidence.job.layout.span != "one"

    def _may_be_shared(self, samples: Sequence[Sample]) -> bool:
        """Off the network, only slowness is shared. Trials of one node each need a good one to compare with."""
        evidence, lane = self._evidence, self._lane
        if not evidence.uses_the_network and lane.symptom != "slow":
            return False
        if evidence.job.layout.span != "one":
            return True
        setting = samples[0].observation.setting
        return any(not sample.is_bad for sample in lane.samples if sample.observation.setting == setting)

    def _may_be_a_power_cap(self, samples: Sequence[Sample]) -> bool:
        """One of its nodes was good while the others rested, or may yet be."""
        evidence = self._evidence
        at_rest = Counter(sample.is_bad for sample in samples if sample.observation.trial.at_rest)
        return not evidence.on_cpu and (at_rest[False] > 0 or (evidence.may_retest and at_rest[True] < 2))


def _of_a_known_fault(part: Part, priors: dict[State, float]) -> dict[State, float]:
    lasting = ("steady", "under_load", "in_large_groups") if part.is_shared else ("steady",)
    return priors | {state: 1 for state in priors if state in lasting}


def _clearly_misses(samples: Sequence[Sample]) -> bool:
    """Sound pairs differ by enough to take a node that is near its limit just beyond it."""
    misses = [sample.miss for sample in samples if len(sample.nodes) == 2]
    return 2 * sum(miss > thresholds.ALIKE for miss in misses) > len(misses)


def _without_retests(priors: dict[State, float], samples: Sequence[Sample]) -> dict[State, float]:
    """Each reading is taken at its word, so only a part that is mostly bad can be told from some bad links."""
    lasting: dict[State, float] = {
        state: odds for state, odds in priors.items() if state not in ("near_limit", "at_times", "spell")
    }
    if "at_times" in priors and 2 * sum(sample.is_bad for sample in samples) > len(samples):
        lasting["at_times"] = priors["at_times"] * thresholds.AT_TIMES_WITHOUT_RETESTS
    return lasting
