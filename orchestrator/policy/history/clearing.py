"""Whether a later run clears an earlier one's finding: by the same work, under the same rules."""

import copy
import math
from collections import defaultdict
from typing import Literal

from orchestrator.core.length import length_of
from orchestrator.core.plan import Cluster, Job
from orchestrator.hardware.health import SOURCES
from orchestrator.hardware.health.source import HardwareFault
from orchestrator.policy.causes import MissedLimit, SlowerThanFastNodes, SlowPath, SourceNotChecked
from orchestrator.policy.evidence import Evidence
from orchestrator.policy.findings import Finding
from orchestrator.policy.history.baseline import earlier_fleet
from orchestrator.policy.history.judged import Carried, JudgedRun
from orchestrator.policy.history.work import differences
from orchestrator.policy.job.evidence import SMALLEST_LIKE_GROUP
from orchestrator.policy.job.limit import Limit
from orchestrator.policy.machine.health import health_findings, not_checked
from orchestrator.policy.machine.inventory import inventory_findings
from orchestrator.policy.observations import Observation

Objection = Literal[
    "not_repeated",  # The later run has nothing to say for the part.
    "other_work",
    "other_rules",
    "less_work",  # It used fewer devices, a smaller group, or other pairs.
    "laxer_limit",  # It passed, with a reading that the earlier limit would not have let pass.
    "same_gpu",
    "other_expectations",
    "not_read",
    "not_clean",
    "no_load",  # The fault came under load, and this run had less.
]
_EXPECTATIONS = {"gpu_count": ("gpus_per_node",), "gpu_model": ("gpu",), "version": ("versions",)}


def other_terms(job: Job, run: JudgedRun, other: Job, other_run: JudgedRun) -> Objection | None:
    """How a job of one run differs from the job of that name in another, if it does."""

    def amount(of: Job, evidence: Evidence) -> object:
        return of.rounds, of.repeats, evidence.plan.cluster.ranks_per_node

    def rules(of: Job) -> object:
        return {
            name: (of.metrics[name].better, rule.model_dump(exclude={"source"})) for name, rule in of.accept.items()
        }

    devices = {one.evidence.fleet.device for one in (run, other_run) if one.evidence.fleet}
    if differences(job, other) or amount(job, run.evidence) != amount(other, other_run.evidence) or len(devices) > 1:
        return "other_work"
    return "other_rules" if rules(job) != rules(other) else None


def hardware_findings(evidence: Evidence) -> dict[str, list[Finding]]:
    found = defaultdict(list)
    for name, finding in (*inventory_findings(evidence), *health_findings(evidence)):
        found[name].append(finding)
    return found


class Clearing:
    """Holds earlier findings against one later run."""

    def __init__(self, later: JudgedRun) -> None:
        self._later = later
        self._at_rest: dict[JudgedRun, dict[str, list[Finding]]] = {}
        self._hardware: dict[tuple[JudgedRun, bool], dict[str, list[Finding]]] = {}

    def objection(self, carried: Carried) -> Objection | None:
        """None if the finding is cleared."""
        earlier, later = carried.run.evidence, self._later.evidence
        # What a resumed run found at its end is newer than a run that started after it and ended before.
        if earlier.timeline.resumed and earlier.last_time > later.last_time:
            return "not_repeated"
        objection = self._of_job(carried, carried.job) if carried.job else self._of_hardware(carried)
        if objection or carried.place != "node":
            return objection
        was, now = earlier.nodes.get(carried.nodes[0]), later.nodes[carried.nodes[0]]
        if carried.suspect_gpus and carried.suspect_gpus <= {device.uuid for device in now.devices}:
            return "same_gpu"
        return "less_work" if was and len(now.devices) < len(was.devices) else None

    def _of_job(self, carried: Carried, job: Job) -> Objection | None:
        later, finding = self._later, carried.finding
        again = later.jobs.get(job.name)
        if not again or not self._speaks_for(carried, job.name):
            return "not_repeated"
        if objection := other_terms(job, carried.run, again, later):
            return objection
        shown = carried.run.shown_in(finding)
        nodes = carried.nodes or later.evidence.nodes
        like = [one for node in nodes for one in later.completed[job.name, node] if _is_like(one, shown, carried)]
        if carried.place != "node":
            limits = later.judgement.jobs[job.name].limits
            like = [one for one in like if all(meets(one, x, again) for x in limits if x.setting == one.setting)]
        if not like or (carried.place == "run" and not self._is_as_wide(carried, job, shown)):
            return "less_work"
        if not finding.blames_link and 2 * len({one.nodes for one in like}) < carried.partners_needed:
            return "less_work"
        # Nodes that disagree would each agree with themselves, if they were tested one at a time.
        if (
            finding.kind == "checksum"
            and finding.severity != "fail"
            and _voters(later, job) < min(2, _voters(carried.run, job))
        ):
            return "less_work"
        if finding.kind == "throttle" and not any(one.load.get(carried.nodes[0]) for one in like):
            return "not_read"
        limits = _limits_missed(carried, job)
        if finding.kind == "hang" and again.timeout > job.timeout:
            return "laxer_limit"
        return None if any(all(meets(one, limit, job) for limit in limits) for one in like) else "laxer_limit"

    def _speaks_for(self, carried: Carried, job: str) -> bool:
        later = self._later
        if carried.place == "node":
            return later.has_passed(carried.nodes[0], job)
        result = later.judgement.jobs[job]
        if any(finding.severity != "warning" for finding in result.of_the_run) and carried.place == "run":
            return False
        blamed = ((fault.rack or fault.nodes) for fault in (*result.links, *result.racks))
        took_part = any(later.completed[job, node] for node in carried.nodes or later.evidence.nodes)
        return took_part and (carried.rack or carried.nodes) not in blamed

    def _is_as_wide(self, carried: Carried, job: Job, shown: Observation | None) -> bool:
        """A few nodes do not show what the whole fabric does, and nor does one group what another does."""
        earlier = carried.run
        is_one_group = shown and job.layout.span == "group" and not shown.trial.split
        then = (
            shown.nodes
            if shown and is_one_group
            else [n for n in earlier.evidence.nodes if earlier.completed[job.name, n]]
        )
        return sum(bool(self._later.completed[job.name, node]) for node in then) >= SMALLEST_LIKE_GROUP * len(then)

    def _of_hardware(self, carried: Carried) -> Objection | None:
        finding, earlier, later = carried.finding, carried.run.evidence, self._later.evidence
        node = next(iter(carried.nodes), "")
        is_alike = earlier.fleet and later.fleet and earlier.fleet.device == later.fleet.device
        if node not in self._later.judgement.nodes or node not in later.available or not is_alike:
            return "not_repeated"
        if finding.kind == "lost":
            return None if later.complete else "not_repeated"
        keys = SOURCES[finding.source].expectations if finding.source else _EXPECTATIONS.get(finding.kind, ())
        if not all(_keeps(earlier.plan.cluster, later.plan.cluster, key) for key in keys):
            return "other_expectations"
        if finding.source:
            unread = {part for part in not_checked(later, node) if part.partition(".")[0] == finding.source}
            never_read = not_checked(earlier, node).keys() - {finding.source}
            never_read -= {finding.cause.source} if isinstance(finding.cause, SourceNotChecked) else set()
            if unread - never_read or len(later.health[node]) < 2:
                return "not_read"
        if any(_is_against(finding, found) for found in self._judged_again(carried)[node]):
            return "not_clean"
        return "no_load" if self._is_lighter(carried.run, node) and self._came_with_load(carried) else None

    def _is_lighter(self, earlier: JudgedRun, node: str) -> bool:
        then, now = ([j for j in run.jobs.values() if run.completed[j.name, node]] for run in (earlier, self._later))
        was_across, is_across = (any(job.layout.span != "one" for job in jobs) for jobs in (then, now))
        was, is_ = (length_of((j for j in jobs if not j.only_reads_health), None).seconds for jobs in (then, now))
        return was_across > is_across or is_ < SMALLEST_LIKE_GROUP * was

    def _came_with_load(self, carried: Carried) -> bool:
        """Whether the node did not yet have the fault before its first job."""
        if carried.run not in self._at_rest:
            idle = copy.copy(carried.run.evidence)
            idle.health, idle.loads = {name: snapshots[:1] for name, snapshots in idle.health.items()}, []
            self._at_rest[carried.run] = hardware_findings(idle)
        found = self._at_rest[carried.run][carried.nodes[0]]
        is_old = any(one.identity == carried.finding.identity and one.severity != "warning" for one in found)
        return isinstance(carried.finding.cause, HardwareFault) and not is_old

    def _judged_again(self, carried: Carried) -> dict[str, list[Finding]]:
        """By what the earlier fleet had. A doubt may be settled by a cluster file that says more; a failure not."""
        run, is_failure = key = carried.run, carried.finding.severity == "fail"
        if key not in self._hardware:
            cluster = (run if is_failure else self._later).evidence.plan.cluster
            fleet = earlier_fleet(run.evidence, run.judgement)
            self._hardware[key] = hardware_findings(self._later.evidence.held_to(cluster, fleet))
        return self._hardware[key]


def _voters(run: JudgedRun, job: Job) -> int:
    return sum(bool(run.completed[job.name, node]) for node in run.evidence.nodes)


def _keeps(earlier: Cluster, later: Cluster, key: str) -> bool:
    """Whether the later file states all that the earlier one did under this key."""
    was, now = getattr(earlier, key), getattr(later, key)
    return all(now.get(k) == value for k, value in was.items()) if isinstance(was, dict) else was in (None, now)


def _is_against(finding: Finding, found: Finding) -> bool:
    if found.severity != "warning":
        return (found.source or found.kind) == (finding.source or finding.kind)
    return isinstance(found.cause, HardwareFault) and found.cause.is_left_over and found.identity == finding.identity


def _is_like(one: Observation, shown: Observation | None, carried: Carried) -> bool:
    """Whether it has the same device, and about as many nodes inside the part and outside it as the bad trial had."""
    finding, part = carried.finding, set(carried.nodes)
    if finding.device is not None and one.device not in (None, finding.device):
        return False
    if finding.blames_link and finding.partner not in (None, *one.nodes):
        return False
    limit, is_paired = _limit_of(finding), carried.job and carried.job.layout.span == "two"
    if carried.place == "run" and is_paired and limit and one.setting.distance != limit.setting.distance:
        return False

    def sides(nodes: tuple[str, ...]) -> tuple[int, int]:
        return len(part.intersection(nodes)), len(set(nodes) - part)

    then = sides(shown.nodes) if shown else (0, 0)
    return all(now >= math.ceil(SMALLEST_LIKE_GROUP * was) for now, was in zip(sides(one.nodes), then, strict=True))


def _limit_of(finding: Finding) -> Limit | None:
    return finding.cause.limit if isinstance(finding.cause, MissedLimit | SlowerThanFastNodes | SlowPath) else None


def _limits_missed(carried: Carried, job: Job) -> list[Limit]:
    """The same rules can give a laxer limit: slow nodes that are tested alone are each other's peers.

    A CPU retest has a limit of its own, and so have the pairs of a split group. Only the job's hold for another run.
    """
    if not (limit := _limit_of(carried.finding)):
        return []
    if isinstance(carried.finding.cause, MissedLimit) or job.layout.span in ("group", "all"):
        limits = carried.run.judgement.jobs[job.name].limits
        return [one for one in limits if (one.metric, one.setting) == (limit.metric, limit.setting)]
    return [limit]


def meets(one: Observation, limit: Limit, job: Job) -> bool:
    scales = limit.rule == "peers" and limit.setting.size and job.metrics[limit.metric].grows_with_the_group
    value = one.metrics.get(limit.metric)
    return value is None or limit.holds(value * (limit.setting.size / len(one.nodes) if scales else 1))
