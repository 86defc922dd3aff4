"""What changed between two runs, node by node."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from orchestrator.evidence.counting import comparable
from orchestrator.evidence.direction import best, is_worse, upper_median, worse_by
from orchestrator.evidence.run import Evidence
from orchestrator.history.clearing import Objection
from orchestrator.history.compare_studies import PointChange, StudyChange, compare_studies
from orchestrator.history.judged import Carried, JudgedRun
from orchestrator.history.signoff import Signoff
from orchestrator.history.work import can_be_compared
from orchestrator.model.fleet import NodeInfo
from orchestrator.util.hosts import ordered
from orchestrator.util.spec import Fact

Direction = Literal["worse", "better", "changed"]
_RANK = {"pass": 0, "inconclusive": 1, "fail": 2}


class Change(Fact):
    """One difference between the runs, as `compare --format json` gives it."""

    node: str
    direction: Direction
    subject: str
    old: str | float
    new: str | float
    job: str | None = None
    metric: str | None = None
    device: int | None = None


@dataclass(frozen=True)
class NotCompared:
    """A job, or one of its metrics, that the two runs do not share."""

    job: str
    why: Literal["only_old", "only_new", "other_work"]
    metric: str | None = None


@dataclass(frozen=True)
class Comparison:
    """What two runs have in common, and how that changed."""

    nodes_compared: int
    jobs_compared: list[str]
    changes: list[Change]
    not_compared: list[NotCompared]
    only_old: list[str]
    only_new: list[str]
    not_run_again: list[str]
    """The nodes that failed in the old run, and have no verdict in the new one."""
    not_cleared: dict[str, tuple[str | None, Objection]]
    """The nodes whose better verdict says nothing of an old finding: its job, and why."""
    studies: list[StudyChange]

    @property
    def points(self) -> list[PointChange]:
        return [point for study in self.studies for point in study.points]

    @property
    def has_compared_a_point(self) -> bool:
        return any(point.direction not in ("other_work", "not_compared") for point in self.points)

    @property
    def has_regression(self) -> bool:
        return "worse" in [*(change.direction for change in self.changes), *(point.direction for point in self.points)]


def compare(old: Evidence, new: Evidence, tolerance: float) -> Comparison:
    """Verdicts, metrics, inventory and links, for the nodes that both runs have. What got worse comes first."""
    both = Signoff([JudgedRun("old", old), JudgedRun("new", new)], in_given_order=True)
    before, after = (run.reported for run in both.runs)
    shared = old.names & new.names
    common = ordered(shared)
    metrics, skipped = _comparable_metrics(old, new)
    changes = [
        change
        for job, names in metrics.items()
        for metric in names
        for change in _metric_changes(old, new, job, metric, tolerance)
        if change.node in shared
    ]
    not_cleared = {}
    for name in common:
        was, now = before.nodes[name].verdict, after.nodes[name].verdict
        if _RANK[now] < _RANK[was] and (left := _left_open(name, both)):
            not_cleared[name] = left
        elif was != now:
            direction: Direction = "worse" if _RANK[now] > _RANK[was] else "better"
            changes.append(Change(node=name, direction=direction, subject="verdict", old=was, new=now))
        if name in old.nodes and name in new.nodes:
            changes += _inventory(old.nodes[name], new.nodes[name])
    changes += _fabric(both)
    studies = list(compare_studies(before.studies, after.studies, tolerance))
    compared = {study.job for study in studies}
    in_a_table = {job.name for job in (*old.plan.jobs, *new.plan.jobs) if job.study in compared}
    position = {name: index for index, name in enumerate(common)}

    def order(change: Change) -> tuple[bool, int, bool]:
        return change.direction != "worse", position.get(change.node, len(position)), change.subject != "verdict"

    return Comparison(
        nodes_compared=len(common),
        jobs_compared=list(metrics),
        changes=sorted(changes, key=order),
        not_compared=[job for job in skipped if job.job not in in_a_table],
        only_old=list(ordered(old.names - new.names)),
        only_new=list(ordered(new.names - old.names)),
        not_run_again=[
            name for name, node in before.nodes.items() if node.verdict == "fail" and name not in after.nodes
        ],
        not_cleared=not_cleared,
        studies=studies,
    )


def _left_open(name: str, both: Signoff) -> tuple[str | None, Objection] | None:
    """The job and the reason, if the new run did not repeat what decided the old verdict, on the same terms."""
    old, new = both.runs
    node = old.reported.nodes[name]
    for finding in (finding for finding in node.findings if finding.severity == node.verdict):
        if finding.is_a_gap:
            for job in (job for job, status in node.jobs.items() if status in ("not_run", "inconclusive")):
                if new not in both.check_of[old, job].runs:
                    return job, "other_work" if job in new.jobs else "not_repeated"
                if both.check_of[old, job].discounted[name].get(new):
                    return job, "laxer_terms"
        elif objection := both.clearing.objection(Carried(finding, old, "node", (name,)), new):
            return finding.job, objection
    return None


def _comparable_metrics(old: Evidence, new: Evidence) -> tuple[dict[str, list[str]], list[NotCompared]]:
    """By job, the metrics to compare; and the jobs and metrics that the runs do not share.

    Only metrics with rules are compared, or else a job's first. Others, such as jitter, move from run to run.
    """
    earlier = {job.name: job for job in old.plan.jobs}
    compared = {}
    skipped = [NotCompared(name, "only_old") for name in earlier if name not in new.observations]
    for job in new.plan.jobs:
        was = earlier.get(job.name)
        if not was or not can_be_compared(was, job):
            skipped.append(NotCompared(job.name, "other_work" if was else "only_new"))
            continue
        in_both = [name for name in job.metrics if name in was.metrics]
        skipped += [NotCompared(job.name, "only_new", name) for name in job.accept if name not in in_both]
        skipped += [NotCompared(job.name, "only_old", name) for name in was.accept if name not in in_both]
        if in_both or not job.metrics:
            with_rules = [name for name in in_both if name in job.accept or name in was.accept]
            compared[job.name] = with_rules or [name for name in in_both if not job.metrics[name].unjudged][:1]
    return compared, skipped


def _metric_changes(old: Evidence, new: Evidence, job: str, metric: str, tolerance: float) -> Iterator[Change]:
    """The readings that moved by more than the tolerance, in percent."""
    better = new.job(job).metrics[metric].better
    then, now = _values(old, job, metric), _values(new, job, metric)
    for key in sorted(then.keys() & now.keys(), key=str):
        got_worse = is_worse(now[key], worse_by(then[key], tolerance, better), better)
        got_better = is_worse(worse_by(then[key], -tolerance, better), now[key], better)
        if got_worse or got_better:
            node, device, _ = key
            yield Change(
                node=node,
                device=device,
                direction="worse" if got_worse else "better",
                subject=f"{job} {metric}",
                job=job,
                metric=metric,
                old=then[key],
                new=now[key],
            )


def _values(run: Evidence, name: str, metric: str) -> dict[tuple[str, int | None, int], float]:
    """The metric by node, device and group size. With partners it is the best, so that a slow one does not count."""
    job = run.job(name)
    readings = defaultdict(list)
    for observation in comparable(job, run.observations[name]):
        if metric in observation.metrics:
            for node in observation.nodes:
                readings[node, observation.device, len(observation.nodes)].append(observation.metrics[metric])
    better = job.metrics[metric].better
    pick = upper_median if run.is_imported and job.layout.span == "one" else best
    return {key: pick(values, better) for key, values in readings.items()}


def _inventory(old: NodeInfo, new: NodeInfo) -> Iterator[Change]:
    for device in new.devices:
        if (was := old.device(device.index)) and was.uuid and device.uuid and was.uuid != device.uuid:
            yield Change(
                node=new.name,
                device=device.index,
                direction="changed",
                subject="GPU swapped",
                old=was.uuid,
                new=device.uuid,
            )
    if old.devices and new.devices and old.kind != new.kind:
        yield Change(node=new.name, direction="changed", subject="devices", old=old.kind, new=new.kind)
    for part in sorted(old.versions.keys() & new.versions.keys()):
        if old.versions[part] != new.versions[part]:
            yield Change(
                node=new.name,
                direction="changed",
                subject=part,
                old=old.versions[part],
                new=new.versions[part],
            )


def _fabric(both: Signoff) -> Iterator[Change]:
    def faults(run: JudgedRun) -> dict[tuple[str, str], Carried]:
        own = (carried for carried in run.against() if carried.place != "node" and not carried.is_of_stricter_terms)
        return {(str(carried.finding.job), carried.part): carried for carried in own}

    then, now = map(faults, both.runs)
    for job, place in sorted(now.keys() - then.keys()):
        found = now[job, place].finding.severity
        yield Change(node=place, direction="worse", subject=f"{job} fabric", job=job, old="no finding", new=found)
    for job, place in sorted(then.keys() - now.keys()):
        if not both.clearing.objection(then[job, place], both.runs[1]):
            was = then[job, place].finding.severity
            yield Change(node=place, direction="better", subject=f"{job} fabric", job=job, old=was, new="no finding")
