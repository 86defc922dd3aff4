"""From the results of a trial's ranks to one observation for each group."""

import bisect
import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Literal, NamedTuple

from orchestrator.evidence.peaks import GroupPeaks, Peaks
from orchestrator.evidence.reasons import Detail, MetricsNotPrinted, RdmaUnused, Reason
from orchestrator.evidence.site import Setting, Site
from orchestrator.model.events import RankResult, Trial
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.health import GpuLoad, Health
from orchestrator.model.job import Job

Status = Literal["ok", "wrong", "crash", "hang", "oom", "setup", "busy", "void", "not_applicable"]

OWN_TIME = "compute_time_ms"
_STRAGGLER_MARGIN = 1.1
# Command exits that reach the driver this close together cannot be put in order.
_SAME_MOMENT = 0.05
# A group takes the first of these statuses that any of its ranks has, since that one explains those after it.
_PRECEDENCE: tuple[tuple[Status, tuple[str, ...]], ...] = (
    ("wrong", ("wrong",)),
    ("void", ("void",)),
    ("busy", ("busy",)),
    ("setup", ("setup",)),
    ("not_applicable", ("not_applicable",)),
    ("oom", ("oom",)),
    ("crash", ("died", "error", "link_error")),
    ("hang", ("hung", "stopped")),
)


class GroupId(NamedTuple):
    """Tells a job's process groups apart. A retest has the same one as the trial that it repeats."""

    nodes: tuple[str, ...]
    device: int | None
    """The device index, in a scope that has a group for each."""


@dataclass(frozen=True)
class Straggler:
    """A rank whose own compute time stands out from its group's."""

    node: str
    device: int | None
    own_ms: float
    others_ms: float


class OddValue(NamedTuple):
    """A value of zero or less, or one that is not finite. `evidence/possible.py` decides whether it is a reading."""

    metric: str
    value: float
    device: int | None


@dataclass(slots=True)
class Observation:
    """What one process group did in one trial, before any rule is applied."""

    trial: Trial
    device: int | None
    results: Sequence[RankResult]
    """Sorted by node, then device."""
    setting: Setting
    peaks: GroupPeaks
    load: Mapping[str, Mapping[str, GpuLoad]]
    began: float
    ended: float
    """When the trial began and ended, in seconds on the clock of the run's `Timeline`."""
    status: Status = "ok"
    detail: Detail = ""
    phase: str | None = None
    culprits: Sequence[RankResult] = ()
    """The ranks that the failure began with. Empty if their state does not show it."""
    metrics: dict[str, float] = field(default_factory=dict)
    impossible: tuple[OddValue, ...] = ()
    """The values that were taken out of `metrics` and `results`, because they cannot be real."""
    odd_values: tuple[OddValue, ...] = field(init=False)
    nodes: tuple[str, ...] = field(init=False)
    group: GroupId = field(init=False)

    def __post_init__(self) -> None:
        self.nodes = self.trial.nodes
        self.group = GroupId(self.nodes, self.device)
        self.odd_values = tuple(self._odd_values())

    def _odd_values(self) -> Iterator[OddValue]:
        """Looks at each rank and inner part too, since the group's worst, sum or mean would hide their odd values."""
        for result in self.results:
            for name, value in result.metrics.items():
                if not 0 < value < math.inf:
                    yield OddValue(name, value, result.device)
            for part in result.parts:
                if not 0 < part.value < math.inf:
                    yield OddValue(part.metric, part.value, result.device)
        for name, value in self.metrics.items():
            if not 0 < value < math.inf:
                yield OddValue(name, value, self.device)

    @property
    def culprit_nodes(self) -> set[str]:
        return {result.node for result in self.culprits}

    @property
    def could_not_run(self) -> bool:
        return self.status in ("setup", "busy", "void")

    @property
    def ran_out_of_memory(self) -> bool:
        """False where a rank has also reported a fault of the hardware."""
        lacked = self.status == "oom" or (self.status == "setup" and any(r.lacked_memory for r in self.results))
        return lacked and not any(result.blames_hardware for result in self.results)

    def ranks_on(self, node: str) -> Sequence[RankResult]:
        if len(self.nodes) == 1:
            return self.results
        key = attrgetter("node")
        return self.results[
            bisect.bisect_left(self.results, node, key=key) : bisect.bisect(self.results, node, key=key)
        ]

    def worst_rank(self, metric: str, side: str, devices: Collection[int | None] = ()) -> RankResult:
        ranks = (rank for rank in self.results if metric in rank.metrics and (not devices or rank.device in devices))
        return (min if side == "min" else max)(ranks, key=lambda rank: rank.metrics[metric])

    @property
    def straggler(self) -> Straggler | None:
        """The rank whose own compute time is over 10% above the median of like devices on the group's other nodes."""
        timed = [result for result in self.results if result.metrics.get(OWN_TIME, 0) > 0]
        if len(timed) < 2 or self.peaks.mixes_models:
            return None
        slowest = self.worst_rank(OWN_TIME, "max")
        on_other_nodes = [result for result in timed if result.node != slowest.node]
        others = on_other_nodes or [result for result in timed if result is not slowest]
        usual = statistics.median(result.metrics[OWN_TIME] for result in others)
        own = slowest.metrics[OWN_TIME]
        return Straggler(slowest.node, slowest.device, own, usual) if own > _STRAGGLER_MARGIN * usual else None


def observe(
    trial: Trial,
    job: Job,
    results: Sequence[RankResult],
    nodes: Mapping[str, NodeInfo],
    site: Site,
    peaks: Peaks,
    health: Mapping[str, Sequence[Health]],
    load: Mapping[str, Mapping[str, GpuLoad]],
    began: float,
    ended: float,
) -> list[Observation]:
    """One observation for each process group of a finished trial."""
    groups: dict[int | None, list[RankResult]] = defaultdict(list)
    per_device = job.layout.per_device
    for result in sorted(results, key=lambda result: (result.node, result.device or 0)):
        groups[result.device if per_device else None].append(result)
    observations = []
    for device, ranks in groups.items():
        setting = site.setting(job, trial.nodes, device)
        group_peaks = peaks.of(job, trial.nodes, device, site)
        observation = Observation(trial, device, ranks, setting, group_peaks, load, began, ended)
        _conclude(observation, job, nodes, health)
        observations.append(observation)
    return observations


def _conclude(
    observation: Observation, job: Job, nodes: Mapping[str, NodeInfo], health: Mapping[str, Sequence[Health]]
) -> None:
    """Sets the group's status. It gets metrics only if every rank completed and the trial measured what it should."""
    results = observation.results
    seen = {result.status for result in results}
    for status, causes in _PRECEDENCE if seen != {"ok"} else ():
        if seen.intersection(causes):
            failed = [result for result in results if result.status in causes]
            observation.status = status
            observation.culprits = _culprits(status, failed, results)
            first = (observation.culprits or failed)[0]
            observation.detail, observation.phase = first.message, first.phase
            return
    metrics = combine(job, results)
    if observation.peaks.mixes_models:
        metrics = metrics | _utilisation_of_the_slowest_model(job, results, nodes)
    if missing := [name for name, metric in job.metrics.items() if metric.required and name not in metrics]:
        observation.status, observation.phase = "crash", "command"
        observation.detail = MetricsNotPrinted(tuple(missing))
    elif len(observation.nodes) > 1 and (idle := _idle_rdma(job, results, nodes)):
        observation.status, observation.culprits = "setup", idle
        observation.detail = RdmaUnused(str(idle[0].network))
    elif job.is_loopback and not all(result.network and not result.used_sockets for result in results):
        node = nodes[observation.nodes[0]]
        observation.status, observation.detail = _missed_the_nics(job, results, node, health.get(node.name, ()))
    else:
        observation.metrics = metrics


def combine(job: Job, results: Sequence[RankResult]) -> dict[str, float]:
    """The group's value of each metric: the worst, the sum or the mean of its ranks', as the metric declares."""
    if len(results) == 1:
        return results[0].metrics
    combined = {}
    for name, metric in job.metrics.items():
        if values := [result.metrics[name] for result in results if name in result.metrics]:
            if metric.combine == "worst":
                combined[name] = min(values) if metric.better == "higher" else max(values)
            else:
                combined[name] = sum(values) / (len(values) if metric.combine == "mean" else 1)
    return combined


def _utilisation_of_the_slowest_model(
    job: Job, results: Sequence[RankResult], nodes: Mapping[str, NodeInfo]
) -> dict[str, float]:
    """In a group of mixed GPU models, the training utilisation of the slowest model. Faster GPUs mostly wait."""
    found = {}
    for name, metric in job.metrics.items():
        if metric.gb_per_tflop is None:
            continue
        by_peak: dict[float, list[float]] = defaultdict(list)
        for result in results:
            device = nodes[result.node].device(result.device or 0)
            if device and name in result.metrics and (peak := device.peaks.get(str(metric.peak))):
                by_peak[peak].append(result.metrics[name])
        if by_peak:
            found[name] = min(by_peak[min(by_peak)])
    return found


def _idle_rdma(job: Job, results: Sequence[RankResult], nodes: Mapping[str, NodeInfo]) -> list[RankResult]:
    """The ranks that used sockets although their node has RDMA ports, unless the job asks for sockets."""
    if _asks_for_sockets(job):
        return []
    return [result for result in results if result.used_sockets and nodes[result.node].rdma_ports]


def _asks_for_sockets(job: Job) -> bool:
    return job.env.get("NCCL_NET", "").lower() == "socket" or job.env.get("NCCL_IB_DISABLE") == "1"


def _missed_the_nics(
    job: Job, results: Sequence[RankResult], node: NodeInfo, snapshots: Sequence[Health]
) -> tuple[Status, Reason]:
    """The status of a loopback test that did not use RDMA: a set-up error if the node has adapters, even dead ones."""
    on_gpus = any(device.uuid for device in node.devices)
    if on_gpus and not _asks_for_sockets(job):
        if not any(result.used_sockets for result in results):
            return "setup", Reason.LOOPBACK_NAMED_NO_NIC
        if node.rdma_ports or any(not port.is_management for snapshot in snapshots for port in snapshot.ports):
            return "setup", Reason.LOOPBACK_OVER_SOCKETS
    return "not_applicable", Reason.NO_NICS_TO_LOOP_THROUGH


def _culprits(status: Status, failed: list[RankResult], results: Sequence[RankResult]) -> list[RankResult]:
    """The ranks that a failure most likely began with: the first to die, a frozen one, or the one furthest behind.

    Error text is never used, since it can name an innocent host. This is only a hint, and convicts nobody.
    """
    if status == "crash":
        return _first_to_crash(failed, results)
    if status == "hang":
        return _holding_up(failed, results)
    return failed


def _first_to_crash(failed: list[RankResult], results: Sequence[RankResult]) -> list[RankResult]:
    candidates = (
        [result for result in failed if result.status == "died"]
        or [result for result in failed if result.status == "error"]
        or [result for result in results if result.frozen]
    )
    earliest = min((result.ended_after or 0 for result in candidates), default=0)
    return [result for result in candidates if (result.ended_after or 0) <= earliest + _SAME_MOMENT]


def _holding_up(failed: list[RankResult], results: Sequence[RankResult]) -> list[RankResult]:
    """The frozen ranks, or else those that are behind the others. Empty if all got equally far."""
    if frozen := [result for result in failed if result.frozen]:
        return frozen
    least = min(result.progress or (0, 0) for result in failed)
    behind = [result for result in failed if (result.progress or (0, 0)) == least]
    return behind if len(behind) < len(results) or len(results) == 1 else []
