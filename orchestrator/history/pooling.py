"""The peers of one piece of work, from all the runs that did it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from orchestrator.evidence.direction import is_worse, median, worse_by
from orchestrator.evidence.observations import Observation
from orchestrator.history.baseline import Readings, by_setting
from orchestrator.model.job import Job
from orchestrator.verdict.job import FEWEST_PEERS

K = TypeVar("K")


def common_peers(job: Job, runs: Sequence[list[Observation]], baselines: Iterable[Readings], on_cpu: bool) -> Readings:
    """The readings that set a job's `peers` limits in a sign-off.

    They are each group's median over all runs, unless a baseline, a large run or the fast nodes set a higher level. So
    the order of the runs does not matter, and nor does whether slow nodes ran by themselves.
    """
    of_runs = [by_setting(run, job) for run in runs]
    peers: Readings = defaultdict(dict)
    for setting, metric in dict.fromkeys(key for own in of_runs for key in own):
        pool = _Pool(job, metric, [own.get((setting, metric), []) for own in of_runs])
        peers[setting][metric] = pool.best_of([pool.values, *pool.of_large_runs(), pool.of_fast_nodes(on_cpu)])
    for baseline in baselines:
        for setting, own in baseline.items():
            for metric in (metric for metric in own if metric in job.accept and job.accept[metric].peers):
                known = peers[setting].get(metric, own[metric])
                peers[setting][metric] = _Pool(job, metric, []).best_of([known, own[metric]])
    return dict(peers)


class _Pool:
    """One metric's readings in one setting, run by run."""

    def __init__(self, job: Job, metric: str, runs: Sequence[list[Observation]]) -> None:
        self._metric, self._runs = metric, runs
        self._tolerance, self._better = job.accept[metric].peers or 0, job.metrics[metric].better
        self._is_of_groups = job.layout.span in ("group", "all")
        self._readings = [observation for run in runs for observation in run]
        self._nodes = {node for observation in self._readings for node in observation.nodes}
        by_group = _medians((observation.group, observation.metrics[metric]) for observation in self._readings)
        self.values = list(by_group.values())

    def best_of(self, candidates: Sequence[list[float]]) -> list[float]:
        """The list with the best median, among those that are long enough to be peers. Otherwise the first."""
        best = candidates[0]
        for values in (values for values in candidates[1:] if len(values) >= FEWEST_PEERS):
            if len(best) < FEWEST_PEERS or is_worse(median(best), median(values), self._better):
                best = values
        return best

    def _beats_the_median(self, value: float, tolerances: float) -> bool:
        bar = worse_by(median(self.values), -tolerances * self._tolerance, self._better)
        return is_worse(bar, value, self._better)

    def _is_many(self, nodes: Iterable[str]) -> bool:
        return len(set(nodes)) >= max(FEWEST_PEERS, len(self._nodes) / 4)

    def of_large_runs(self) -> list[list[float]]:
        """The values of each large run that is better than the pool by more than noise, as before a slowdown."""
        large = (run for run in self._runs if self._is_many(node for observation in run for node in observation.nodes))
        values = ([observation.metrics[self._metric] for observation in run] for run in large)
        return [own for own in values if self._beats_the_median(median(own), 0.5)]

    def of_fast_nodes(self, on_cpu: bool) -> list[float]:
        """The values of the fast devices, if a quarter of the nodes beat the median or a tenth of devices by far."""
        if self._is_of_groups:
            return []
        own = (
            ((node, observation.device), observation.metrics[self._metric])
            for observation in self._readings
            for node in observation.nodes
        )
        devices = _medians(own)
        fast = {place: value for place, value in devices.items() if self._beats_the_median(value, 1)}
        if not self._is_many(node for node, _ in fast):
            fast = {place: value for place, value in fast.items() if self._beats_the_median(value, 2)}
            # A node that is retested by itself has more of a shared CPU, which makes no other node slow.
            may_be_idle = on_cpu and len({node for node, _ in fast}) < FEWEST_PEERS
            if 10 * len(fast) < len(devices) or may_be_idle:
                return []
        # However few they are, they must count as enough peers.
        return list(fast.values()) * (1 if len(fast) >= FEWEST_PEERS else FEWEST_PEERS)


def _medians(values: Iterable[tuple[K, float]]) -> Mapping[K, float]:
    by_key = defaultdict(list)
    for key, value in values:
        by_key[key].append(value)
    return {key: median(own) for key, own in by_key.items()}
