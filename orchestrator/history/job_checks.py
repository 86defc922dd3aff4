"""The jobs of a sign-off: one check for each piece of work that any run asked for, and the readings that meet it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.evidence.observations import Observation
from orchestrator.evidence.reasons import Detail
from orchestrator.evidence.run import with_env
from orchestrator.evidence.site import Setting
from orchestrator.hardware.health.source import most_common
from orchestrator.history.inventory import Inventory
from orchestrator.history.judged import JudgedRun
from orchestrator.history.work import is_same_work, origins, ranks_of
from orchestrator.model.job import Job
from orchestrator.verdict.causes import Discount
from orchestrator.verdict.checks import CheckKey, Measured
from orchestrator.verdict.limits.limit import Limit


class JobName(NamedTuple):
    """A job of a suite."""

    suite: str
    job: str
    number: int = 1
    """Counts the different pieces of work that runs did under this name."""

    def __str__(self) -> str:
        return f"{self.suite}/{self.label}"

    @property
    def label(self) -> str:
        return self.job + f" #{self.number}" * (self.number > 1)

    @property
    def plain(self) -> "JobName":
        return self._replace(number=1)


@dataclass(eq=False)
class JobCheck:
    """One piece of work, under whichever names the suites have for it."""

    job: Job
    """As the first run has it, with the cluster file's env."""
    turn: int
    names: list[JobName] = field(default_factory=list)
    asked_by: dict[JudgedRun, Job] = field(default_factory=dict)
    """The runs that did this work or skipped it, each with its own job."""
    runs: dict[JudgedRun, str] = field(default_factory=dict)
    """The runs that did this work, each with its name for the job."""
    passes: dict[str, list[JudgedRun]] = field(default_factory=lambda: defaultdict(list))
    """By node, the runs in which it met the check."""
    not_applicable: dict[str, Detail] = field(default_factory=dict)
    discounted: dict[str, dict[JudgedRun, Discount]] = field(default_factory=lambda: defaultdict(dict))
    """By node and run, why its pass does not count."""

    @property
    def key(self) -> CheckKey:
        return CheckKey("job", str(self.names[0]))

    @property
    def defined_by(self) -> JudgedRun:
        return next(iter(self.asked_by))

    @property
    def last_run(self) -> JudgedRun:
        """The last run that asked for it. One that found its nodes is preferred, since it knows the kind of ranks."""
        return ([run for run in self.asked_by if run.evidence.fleet] or list(self.asked_by))[-1]

    def takes(self, job: Job, turn: int, run: JudgedRun) -> bool:
        """Whether a later run's job is this work."""
        last = self.last_run.evidence
        has_other_ranks = last.fleet and run.evidence.fleet and ranks_of(last) != ranks_of(run.evidence)
        if turn != self.turn or run in self.asked_by or has_other_ranks:
            return False
        return is_same_work(self.job, self.defined_by.evidence.plan, job, run.evidence.plan)

    def add(self, run: JudgedRun, job: Job) -> None:
        self.asked_by[run] = job
        if job.name in run.jobs:
            self.runs[run] = job.name

    @property
    def spellings(self) -> set[str]:
        """All the names by which a user may refer to it."""
        studies = [JobName(name.suite, self.job.study) for name in self.names] if self.job.study else []
        return {spelling for name in (*self.names, *studies) for spelling in (str(name), name.label, name.job)}

    def measured(self, node: str) -> Measured:
        return "yes" if self.passes.get(node) else "not_applicable" if node in self.not_applicable else "no"

    def largest_group(self, node: str) -> int:
        completed = (observation for run, job in self.runs.items() for observation in run.completed(job, node))
        return max((len(observation.nodes) for observation in completed), default=0)

    def count_passes(self, inventory: Inventory) -> None:
        """Fills in `passes`, `discounted` and `not_applicable`.

        A pass counts if it is of the machine as it is now, and meets the strictest terms of any run.
        """
        floors, short = self._floors(), self._short_of_gpus()
        # What another tool skipped on every node of one import may be no fact of their hardware.
        can_be_run = self.job.is_imported and any(run.strict.jobs[job].cleared for run, job in self.runs.items())
        observations = (observation for run, job in self.runs.items() for observation in run.held.observations[job])
        checks_values = any(map(_checks_values, observations))
        for run, job in self.runs.items():
            for node in run.strict.nodes:
                why_not = run.strict.jobs[job].not_applicable.get(node)
                if why_not is None and not run.has_passed(node, job):
                    if node in run.judgement.jobs[job].cleared:
                        self.discounted[node][run] = "laxer_terms"
                elif not inventory.is_as_it_was(run, job, node):
                    self.discounted[node][run] = "other_hardware"
                elif why_not is not None:
                    if not can_be_run:
                        self.not_applicable[node] = why_not
                elif why := _discount(run.completed(job, node), node in short.get(run, ()), checks_values, floors):
                    self.discounted[node][run] = why
                else:
                    self.passes[node].append(run)
            self._count_partners(run, job, inventory)

    def _count_partners(self, run: JudgedRun, job: str, inventory: Inventory) -> None:
        """A job that a node has passed as a partner does apply to it, whatever an earlier run had to say.

        A point of a study can lack nodes until a retest brings one back. Such a check was never open, so this is the
        one place where a partner's reading counts, and it changes no verdict.
        """
        for node in self.not_applicable.keys() & run.strict.partners.keys() & run.strict.jobs[job].cleared:
            if inventory.is_as_it_was(run, job, node):
                del self.not_applicable[node]
                self.passes[node].append(run)

    def _short_of_gpus(self) -> dict[JudgedRun, set[str]]:
        """By run, the nodes with fewer GPUs than is usual for their model, unless a cluster file gives the number."""
        if self.last_run.evidence.on_cpu or (self.job.is_imported and not self.job.layout.per_device):
            return {}
        found = [(run, node) for run in self.runs for node in run.evidence.nodes.values() if node.gpus and node.devices]
        counts: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        for _, node in found:
            like = counts[node.devices[0].name]
            like[node.name] = max(like[node.name], node.gpus or 0)
        usual = {model: most_common(like.values()) for model, like in counts.items()}
        short = defaultdict(set)
        for run, node in found:
            if (node.gpus or 0) < usual[node.devices[0].name] and not run.held.plan.cluster.gpus_per_node:
                short[run].add(node.name)
        return short

    def _floors(self) -> dict[tuple[str, Setting], Limit]:
        """The highest `of_peak` floors of any run, so that a cluster file with lower peaks cannot lower them."""
        if len(self.runs) < 2 or self.job.layout.span not in ("one", "two"):
            return {}
        highest: dict[tuple[str, Setting], Limit] = {}
        for run, job in self.runs.items():
            own = (limit for limit in run.judgement.jobs[job].limits if limit.rule == "of_peak")
            # Nodes of one kind may be built with different links. Each has at least the lowest of their floors.
            lowest = {(limit.metric, limit.setting): limit for limit in sorted(own, key=lambda limit: -limit.bound)}
            highest |= {key: limit for key, limit in lowest.items() if limit.bound >= highest.get(key, limit).bound}
        # Distances are left out, since `oversubscription` has a rule of its own.
        return {key: limit for key, limit in highest.items() if limit.setting.distance <= 0}


def _discount(
    readings: list[Observation], lacks_gpus: bool, must_check_values: bool, floors: dict[tuple[str, Setting], Limit]
) -> Discount | None:
    """Why a pass with these readings is worth less than other runs' passes, if it is."""
    if lacks_gpus:
        return "fewer_gpus"
    if readings and must_check_values and not any(map(_checks_values, readings)):
        return "unchecked"
    return None if _reaches(readings, floors) else "laxer_terms"


def _checks_values(observation: Observation) -> bool:
    is_unchecked = any(result.details.get("unchecked") for result in observation.results)
    return observation.status in ("ok", "wrong") and not is_unchecked


def _reaches(readings: Iterable[Observation], floors: dict[tuple[str, Setting], Limit]) -> bool:
    """Whether each device has a reading that meets all the floors."""
    if not floors:
        return True
    by_device: dict[int | None, bool] = defaultdict(bool)
    for observation in readings:
        own = ((floors.get((metric, observation.setting)), value) for metric, value in observation.metrics.items())
        by_device[observation.device] |= all(limit.holds(value) for limit, value in own if limit)
    return all(by_device.values())


def job_checks(runs: Sequence[JudgedRun]) -> tuple[list[JobCheck], dict[tuple[JudgedRun, str], JobName]]:
    """A check for each piece of work in the runs, which are in order; and the sign-off's name for each run's jobs."""
    checks: list[JobCheck] = []
    names: dict[tuple[JudgedRun, str], JobName] = {}
    works = Counter[JobName]()
    for run in runs:
        plan = run.evidence.plan
        origin_of = origins(plan)
        for job in (with_env(job, plan) for job in (*plan.jobs, *plan.skipped)):
            origin = origin_of[job.name]
            check = next((known for known in checks if known.takes(job, origin.turn, run)), None)
            if check is None:
                checks.append(check := JobCheck(job, origin.turn))
            check.add(run, job)
            plain = JobName(origin.suite, origin.job)
            name = next((known for known in check.names if known.plain == plain), None)
            if name is None:
                works[plain] += 1
                check.names.append(name := plain._replace(number=works[plain]))
            names[run, job.name] = name
    return checks, names
