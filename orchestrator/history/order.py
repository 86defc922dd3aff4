"""Which of two readings was taken later, although the clocks of their runs may disagree."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from orchestrator.history.judged import JudgedRun
from orchestrator.model.notes import Period, Repair
from orchestrator.model.plan import ImportedFile

# Files that were saved this close together were copied, which says nothing of when they were measured.
_COPIED_TOGETHER_SECONDS = 2


class Moment(NamedTuple):
    """When something was read, by the clock of its run."""

    run: JudgedRun
    time: float
    saved: float | None = None
    """For an imported reading, when its file was written."""


class Order:
    """Orders runs and readings. A run comes after those that it follows; others go by their corrected clocks."""

    def __init__(self, runs: Sequence[JudgedRun], repairs: Sequence[Repair] = (), *, as_given: bool = False) -> None:
        self._repairs = repairs
        self._named = {run: set(runs[:n] if as_given else _named_by(run, runs)) for n, run in enumerate(runs)}
        try:
            in_order = list(TopologicalSorter(self._named).static_order())
        except CycleError:  # Folders that were renamed can seem to name each other.
            in_order, self._named = list(runs), {run: set() for run in runs}
        self._ahead: dict[JudgedRun, float] = defaultdict(float)
        """How far a run's clock may be fast: it seems to end after a run that follows it has started."""
        self._behind: dict[JudgedRun, float] = defaultdict(float)
        """How far a run's clock may be slow: it seems to start before a run that it follows has ended."""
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
                for key in ((job, node) for job in file.jobs for node in file.sums):
                    self._files[key].append((run, file))

    def start_of(self, run: JudgedRun) -> Moment:
        return Moment(run, run.evidence.started.time)

    def end_of(self, run: JudgedRun) -> Moment:
        return Moment(run, run.evidence.last_time)

    def latest(self, moment: Moment) -> float:
        """The latest true time of a moment, allowing for a slow clock."""
        return moment.time + self._behind[moment.run]

    def span_of(self, run: JudgedRun, job: str, nodes: Sequence[str]) -> tuple[Moment, Moment]:
        """The first and the last reading of these nodes in a job."""
        if run.evidence.is_imported:
            moments = [moment for node in nodes for moment in self._imported(run, job, node)] or [self.start_of(run)]
            in_order = sorted(moments, key=lambda moment: (moment.time, moment.saved or 0))
            saved = [moment.saved for moment in moments if moment.saved]
            first, last = in_order[0], in_order[-1]
            return first._replace(saved=min(saved, default=None)), last._replace(saved=max(saved, default=None))
        ended = run.evidence.timeline.ended
        times = [
            ended.get(observation.trial.id, run.evidence.last_time)
            for node in nodes
            for observation in run.tried[job, node]
        ]
        times = times or [run.evidence.last_time]
        return Moment(run, min(times)), Moment(run, max(times))

    def _imported(self, run: JudgedRun, job: str, node: str) -> Iterator[Moment]:
        """When each file was measured. A file that is imported again keeps its age, unless saved after a repair."""
        files = self._files.get((job, node), [])
        for own in (file for its, file in files if its is run):
            repaired = [
                repair.at.start for repair in self._repairs if node in repair.node and repair.at.start < own.modified
            ]
            since = max(repaired, default=0)
            same = [(its, file) for its, file in files if file.modified >= since and _repeats(own, file)]
            first = same[0][0]
            yield Moment(first, first.evidence.started.time, min(file.modified for _, file in same))

    def is_after(self, moment: Moment, other: Moment) -> bool:
        """Whether the first is surely the later."""
        if moment.saved and other.saved and abs(moment.saved - other.saved) > _COPIED_TOGETHER_SECONDS:
            return moment.saved > other.saved
        if moment.saved and not other.run.evidence.is_imported and moment.saved < other.time:
            return False
        if other.run in self._named[moment.run] or moment.run in self._named[other.run]:
            return other.run in self._named[moment.run]
        return moment.run is not other.run and moment.time - self._ahead[moment.run] > self.latest(other)

    def repairs_between(self, node: str, earlier: Moment, later: Moment) -> list[Repair]:
        """The node's repairs that surely lie between two readings. One dated only by the day of a reading may not."""
        start, end = earlier.time - self._ahead[earlier.run], self.latest(later)

        def is_between(at: Period) -> bool:
            return start < min(at.end, at.start + 60) and max(at.start, at.end - 60) < end

        return [repair for repair in self._repairs if node in repair.node and is_between(repair.at)]


def _repeats(file: ImportedFile, earlier: ImportedFile) -> bool:
    """Whether it is that file, or that file with more nodes added."""
    is_longer = 1 < len(earlier.sums) < len(file.sums)
    return file.sha256 == earlier.sha256 or (is_longer and earlier.sums.items() <= file.sums.items())


def _named_by(run: JudgedRun, runs: Sequence[JudgedRun]) -> Iterator[JudgedRun]:
    """The runs that this one's plan follows, each matched by its start time or else by its folder's name."""
    others = [other for other in runs if other is not run]
    for named in run.evidence.plan.follows:
        found = [other for other in others if other.evidence.started.time == named.started]
        found = found or [other for other in others if _folder(other.name) == _folder(named.name)]
        # What a later `resume` has added to it may be newer than this run.
        if len(found) == 1 and found[0].evidence.timeline.resumes == named.resumes:
            yield found[0]


def _folder(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]
