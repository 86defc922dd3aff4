"""Takes out the values that cannot be real: a rate or a time of zero or less, and all that is not finite."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

from orchestrator.evidence.direction import median
from orchestrator.evidence.observations import Observation, OddValue
from orchestrator.model.events import RankResult
from orchestrator.model.job import Job
from orchestrator.model.metric_names import quantity_of

Baseline = Mapping[str, Mapping[str, Sequence[float]]]
"""An earlier run's values, by setting and metric."""

# Tools write this for what they could not measure.
_NOT_MEASURED = -1
# A count that is rightly zero on one node is seldom this high on most.
_LARGE_COUNT = 10


class Screen:
    """Decides which values of one job's metrics are possible, from their rules, their names, or the other readings."""

    def __init__(self, job: Job, observations: Sequence[Observation], baseline: Baseline | None = None) -> None:
        self._job = job
        self._observations = observations
        self._baseline = baseline or {}
        self._reads_like_a_rate: dict[str, bool] = {}

    def apply(self, observation: Observation) -> Observation:
        """The observation without each metric of which any rank has an impossible value. `impossible` lists those."""
        if not observation.odd_values or observation.status != "ok":
            return observation
        found = {odd.metric: odd for odd in reversed(observation.odd_values) if not self._is_possible(odd)}
        if not found:
            return observation
        return dataclasses.replace(
            observation,
            results=[_without(result, found) for result in observation.results],
            metrics={name: value for name, value in observation.metrics.items() if name not in found},
            impossible=(*observation.impossible, *found.values()),
        )

    def _is_possible(self, odd: OddValue) -> bool:
        if not math.isfinite(odd.value):
            return False
        if self._is_allowed_by_its_rule(odd) or self._is_a_phase(odd.metric):
            return True
        match quantity_of(odd.metric):
            case "signed":
                return True
            case "count":
                return odd.value == 0
            case "rate_or_time":
                return self._job.metrics[odd.metric].unjudged == "no_direction"
        if odd.metric not in self._job.accept:
            return True
        if odd.metric not in self._reads_like_a_rate:
            self._reads_like_a_rate[odd.metric] = self._others_read_like_a_rate(odd.metric)
        return odd.value != _NOT_MEASURED and not self._reads_like_a_rate[odd.metric]

    def _is_allowed_by_its_rule(self, odd: OddValue) -> bool:
        """Whether the rule has a bound of zero or less, and so expects such values. Not so for a rate's `min: 0`."""
        rule = self._job.accept.get(odd.metric)
        lowest = min((bound for bound in (rule.min, rule.max) if bound is not None), default=1) if rule else 1
        quantity = quantity_of(odd.metric)
        if lowest > 0 or (quantity == "rate_or_time" and self._job.metrics[odd.metric].better == "higher"):
            return False
        return lowest < 0 or odd.value == 0 or quantity is None

    def _is_a_phase(self, metric: str) -> bool:
        """Whether it is the time of one of `profile`'s phases, in which a step may well spend no time."""
        return self._job.workload == "profile" and metric.endswith("_ms") and "step_time" not in metric

    def _others_read_like_a_rate(self, metric: str) -> bool:
        """Whether half of the values or more are above zero, and are no small counts."""
        values = [
            result.metrics[metric]
            for observation in self._observations
            for result in observation.results
            if metric in result.metrics
        ]
        values += [value for earlier in self._baseline.values() for value in earlier.get(metric, ())]
        positive = [value for value in values if 0 < value < math.inf]
        if not positive or 2 * len(positive) < len(values):
            return False
        has_fractions = any(value % 1 for value in positive)
        return bool(self._job.accept[metric].peers) or has_fractions or median(positive) >= _LARGE_COUNT


def screened(job: Job, observations: Sequence[Observation], baseline: Baseline | None = None) -> list[Observation]:
    """All of a job's observations, without their impossible values."""
    screen = Screen(job, observations, baseline)
    return [screen.apply(observation) if observation.odd_values else observation for observation in observations]


def _without(result: RankResult, metrics: Mapping[str, OddValue]) -> RankResult:
    kept = {name: value for name, value in result.metrics.items() if name not in metrics}
    parts = tuple(part for part in result.parts if part.metric not in metrics)
    return result.model_copy(update={"metrics": kept, "parts": parts})
