"""Which of two readings was taken later, although the clocks of their runs may disagree."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from orchestrator.core.notes import Repair
from orchestrator.core.plan import EarlierRun, ImportedFile
from orchestrator.policy.history.judged import JudgedRun

# Files that were saved this close together were copied, which says nothing of when they were measured.
_COPIED_TOGETHER_SECONDS = 2


class Moment(NamedTuple):
    """When something was read, by the clock of its run."""

    run: JudgedRun
    time: float
    saved: float | None = None
    """For an imported reading, when its file was written."""


class Order:
    """A run that names another comes after it. Other runs go by their clocks, less what those are known to be out."""

    def __init__(self, runs: Sequence[JudgedRun], repairs: Sequence[Repair] = (), *, as_given: bool = False) -> None:
        self._repairs = repairs
        self._named = {run: set(runs[:n] if as_given else _named_by(run, runs)) for n, run in enumerate(runs)}
        try:
            in_order = list(TopologicalSorter(self._named).static_order())
        except CycleError:  # Folders that were renamed can seem to name each other.
            in_order, self._named = list(runs), {run: set() for run in runs}
        self._ahead: dict[JudgedRun, float] = defaultdict(float)
        self._behind: dict[JudgedRun, float] = defaultdict(float)
        for run in in_order:
            start = run.evidence.started.time
            for earlier in list(self._named[run]):
                self._named[run] |= self._named[earlier]
                end = earlier.evidence.last_time
                self._ahead[earlier] = max(self._ahead[earlier], end - start)
                self._behind[run] = max(self._behind[run], end + self._behind[earlier] - start)
        self.runs = sorted(in_order, key=lambda run: self.latest(self.start_of(run)))
        self._files: dict[tuple[str, str], list[tuple[JudgedRun, ImportedFile]]] = defaultdict(list)
        for run in self.runs:
            for file in run.evidence.plan.imported:
                for key in ((job, node) for job in file.jobs for node in file.nodes):
                    self._files[key].append((run, file))

    def start_of(self, run: JudgedRun) -> Moment:
        return Moment(run, run.evidence.started.time)

    def end_of(self, run: JudgedRun) -> Moment:
        return Moment(run, run.evidence.last_time)

    def latest(self, moment: Moment) -> float:
        """The latest that it can have been."""
        return moment.time + self._behind[moment.run]

    def span_of(self, run: JudgedRun, job: str, nodes: Sequence[str]) -> tuple[Moment, Moment]:
        """The first and the last reading of these nodes in a job."""
        if run.evidence.is_imported:
            moments = [self._imported(run, job, node) for node in nodes] or [self.start_of(run)]
            return min(moments, key=lambda one: one.time), max(moments, key=lambda one: one.time)
        ended = run.evidence.timeline.ended
        times = [ended.get(one.trial.id, run.evidence.last_time) for node in nodes for one in run.tried[job, node]]
        times = times or [run.evidence.last_time]
        return Moment(run, min(times)), Moment(run, max(times))

    def _imported(self, run: JudgedRun, job: str, node: str) -> Moment:
        """A file that is imported again is as old as it was the first time, unless it was saved after a repair."""
        files = self._files.get((job, node), [])
        newest = max((file for its, file in files if its is run), key=lambda file: file.modified, default=None)
        if newest is None:
            return self.start_of(run)
        repaired = [one.at.start for one in self._repairs if node in one.node and one.at.start < newest.modified]
        since = max(repaired, default=0)
        same = [(its, file) for its, file in files if file.sha256 == newest.sha256 and file.modified >= since]
        first = same[0][0]
        return Moment(first, first.evidence.started.time, min(file.modified for _, file in same))

    def is_after(self, one: Moment, other: Moment) -> bool:
        """Whether the first is surely the later."""
        if one.saved and other.saved and abs(one.saved - other.saved) > _COPIED_TOGETHER_SECONDS:
            return one.saved > other.saved
        if other.run in self._named[one.run] or one.run in self._named[other.run]:
            return other.run in self._named[one.run]
        return one.run is not other.run and one.time - self._ahead[one.run] > self.latest(other)

    def repairs_between(self, node: str, earlier: Moment, later: Moment) -> list[Repair]:
        start, end = earlier.time - self._ahead[earlier.run], self.latest(later)
        return [one for one in self._repairs if node in one.node and start < one.at.end and one.at.start < end]


def _named_by(run: JudgedRun, runs: Sequence[JudgedRun]) -> Iterator[JudgedRun]:
    """A run is known by its start or else by its folder's name, which is all that an older record has."""
    plan, others = run.evidence.plan, [other for other in runs if other is not run]
    older = [EarlierRun(name=plan.baseline_run, started=-1, resumes=0)] if plan.baseline_run else []
    for named in plan.follows or older:
        found = [other for other in others if other.evidence.started.time == named.started]
        found = found or [other for other in others if _folder(other.name) == _folder(named.name)]
        # What a later `resume` has added to it may be newer than this run.
        if len(found) == 1 and found[0].evidence.timeline.resumes == named.resumes:
            yield found[0]


def _folder(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]
