"""Says why a reading misses its limit although its node passes the job, for rows that must not just say "pass"."""

from collections import defaultdict
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from orchestrator.evidence.counting import measured
from orchestrator.evidence.observations import GroupId, Observation
from orchestrator.evidence.possible import screened
from orchestrator.report.model import LinkFinding
from orchestrator.report.outcome import Outcome
from orchestrator.report.view import View
from orchestrator.util import hosts, text
from orchestrator.verdict.limits.limit import Limit

PASSING = ("pass", "warning")
MISSES = "misses the limit"
_MOST_NAMED = 3

_Attempt = tuple[int, int | None]
"""A trial, and the device of one of its groups."""


class Shortfalls:
    """The readings of a run that miss a limit, each with what slowed it; and the values that cannot be real."""

    def __init__(self, view: View) -> None:
        self.impossible: dict[tuple[str, str], list[Observation]] = defaultdict(list)
        """By job and metric."""
        self._void: dict[_Attempt, str] = {}
        self._slow: dict[_Attempt, str] = {}
        self._by_node: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for job in view.jobs:
            self._add_impossible(view, job)
            self._add_slow(view, job)

    def _add_impossible(self, view: View, job: str) -> None:
        for observation in screened(view.jobs[job], view.observations[job], view.evidence.plan.baseline.get(job)):
            for odd in observation.impossible:
                self.impossible[job, odd.metric].append(observation)
                self._void[_attempt(observation)] = f"no reading: {odd.metric} is {text.number(odd.value)}"

    def _add_slow(self, view: View, job: str) -> None:
        if not view.limits[job]:
            return
        limits = defaultdict(list)
        for limit in view.limits[job]:
            limits[limit.setting].append(limit)
        slow: list[Observation] = []
        good: list[Observation] = []
        for observation in measured(view.jobs[job], view.observations[job]):
            if not self.is_void(observation):
                (slow if _misses_any(observation.metrics, limits[observation.setting]) else good).append(observation)
        if not slow:
            return
        good_groups = {observation.group for observation in good}
        good_ends = {(node, observation.device) for observation in good for node in observation.nodes}
        for observation in slow:
            never_good = [node for node in observation.nodes if (node, observation.device) not in good_ends]
            why = self._slow[_attempt(observation)] = _why_slow(view, observation, never_good, good_groups)
            for node in observation.nodes:
                self._by_node[node, job][why] = None

    def of(self, observation: Observation, status: str = "pass") -> str | None:
        """The status text of one attempt, for a node with this `status` in the job. None if it met its limits."""
        attempt = _attempt(observation)
        if attempt in self._void:
            return self._void[attempt]
        if attempt in self._slow:
            return self._slow[attempt] if status in PASSING else MISSES
        return None

    def is_void(self, observation: Observation) -> bool:
        return _attempt(observation) in self._void

    def in_job(self, node: str, job: str) -> list[str]:
        return list(self._by_node.get((node, job), ()))


def _attempt(observation: Observation) -> _Attempt:
    return observation.trial.id, observation.device


def _misses_any(metrics: dict[str, float], limits: list[Limit]) -> bool:
    return any(limit.metric in metrics and not limit.holds(metrics[limit.metric]) for limit in limits)


def _why_slow(view: View, observation: Observation, never_good: Sequence[str], good_groups: set[GroupId]) -> str:
    """What slowed a reading. The explanations are tried in order of how well the job's readings support them."""
    faults = _faults_on_the_way(view, observation)
    found_here = [
        fault for fault in faults if fault.job == observation.trial.job and fault.device in (None, observation.device)
    ]
    failed = view.spared.intersection(observation.nodes) if len(observation.nodes) > 1 else set()
    if found_here and not (failed and set(found_here[0].nodes).issuperset(observation.nodes)):
        return f"slowed by {part_of(found_here[0])}"
    if observation.group in good_groups:
        return "slow once; most repeats met the limit" if view.evidence.is_imported else "cleared by a retest"
    if failed:
        return f"slowed by {hosts.fold(failed)}"
    if faults:
        return f"slowed by {part_of(faults[0])}"
    if len(observation.nodes) == 1:
        # A CPU retest is held to its reference, and may be good although it misses this limit too.
        return "cleared by a retest" if view.evidence.on_cpu else MISSES
    if len(never_good) == len(observation.nodes):
        return "slowed by the network"
    return f"slowed by {hosts.fold(never_good)}" if never_good else "slow in this group only"


def _faults_on_the_way(view: View, observation: Observation) -> list[LinkFinding]:
    if len(observation.nodes) == 1 and not view.jobs[observation.trial.job].is_loopback:
        return []
    members = set(observation.nodes)
    return [
        fault
        for node in observation.nodes
        for fault in view.fabric[node]
        if fault.noun != "link" or members.issuperset(fault.nodes)
    ]


_OF_VIEW: WeakKeyDictionary[View, Shortfalls] = WeakKeyDictionary()


def shortfalls(view: View) -> Shortfalls:
    """The run's `Shortfalls`, which are worked out once for all its pages."""
    if view not in _OF_VIEW:
        _OF_VIEW[view] = Shortfalls(view)
    return _OF_VIEW[view]


def part_of(fault: LinkFinding) -> str:
    return f"{fault.noun} {fault.name}"


def failed_parts(view: Outcome, node: str, job: str | None = None) -> str:
    """The node's failed links and racks, or those that one job found."""
    return _listed([part_of(fault) for fault in view.fabric[node] if job in (None, fault.check)])


def job_status_text(view: Outcome, node: str, job: str) -> str:
    """A node's status in a job, in words. If it passed with readings that miss a limit, what slowed those."""
    status = view.nodes[node].jobs[job]
    if status not in PASSING:
        return status.replace("_", " ")
    reasons = shortfalls(view).in_job(node, job) if isinstance(view, View) else []
    faults = [fault for fault in view.fabric[node] if fault.check == job]
    reasons += [f"{'slowed' if fault.kind == 'limit' else 'stopped'} by {part_of(fault)}" for fault in faults]
    return _listed(reasons) or status


def _listed(items: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(items))
    more = len(distinct) - _MOST_NAMED
    return ", ".join(distinct[:_MOST_NAMED]) + f" and {more} more" * (more > 0)
