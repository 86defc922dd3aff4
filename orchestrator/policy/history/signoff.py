"""One verdict for each node, from the latest evidence on each check in several runs."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from orchestrator.core.fleet import DeviceInfo, NodeInfo
from orchestrator.core.hosts import ordered
from orchestrator.core.plan import Cluster, Job
from orchestrator.core.severity import Verdict, verdict_of
from orchestrator.policy.causes import Detail, NotRun, Reason, TooFewGpus, Untested
from orchestrator.policy.evidence import with_env
from orchestrator.policy.findings import Finding
from orchestrator.policy.history.clearing import Clearing, Objection, hardware_findings, other_terms
from orchestrator.policy.history.judged import Carried, JudgedRun


class CheckId(NamedTuple):
    """A job of a suite."""

    suite: str
    job: str


@dataclass
class Check:
    """A job as its suite's first run defines it, and the run that last measured it on each node."""

    job: Job
    defined_by: JudgedRun
    passed: dict[str, JudgedRun] = field(default_factory=dict)
    not_applicable: dict[str, Detail] = field(default_factory=dict)
    discounted: dict[str, Literal["other_work", "alone", "new_gpu"]] = field(default_factory=dict)
    """Why a node's pass does not count."""

    def covers(self, node: str) -> bool:
        return node in self.passed or node in self.not_applicable


@dataclass
class Standing:
    """A carried finding, and why the last run that seemed to clear it did not."""

    carried: Carried
    objection: tuple[JudgedRun, Objection] | None = None
    of_a_partner: bool = False
    first_found: JudgedRun | None = None
    """Where an earlier run has the same finding, that run."""

    @property
    def finding(self) -> Finding:
        """A partner gets no verdict from a retest, so what is found against it only puts it in doubt."""
        finding = self.carried.finding
        return dataclasses.replace(finding, severity="inconclusive") if self.of_a_partner else finding


class Cleared(NamedTuple):
    """A finding that no longer stands."""

    carried: Carried
    by: JudgedRun
    gpu_was_replaced: bool = False


class Signoff:
    """Takes in the runs in the order in which they started."""

    def __init__(
        self,
        runs: Sequence[JudgedRun],
        cluster: Cluster | None = None,
        identify: Callable[[DeviceInfo], DeviceInfo] = lambda one: one,
    ) -> None:
        self.runs = sorted(runs, key=lambda run: run.evidence.started.time)
        self.known = {name for run in runs for name in _belonging(run)}
        self.names = ordered((cluster and cluster.nodes) or self.known)
        """The nodes that get a verdict."""
        self.checks: dict[CheckId, Check] = {}
        self.cleared: list[Cleared] = []
        self.inventory: dict[str, NodeInfo] = {}
        self.last_seen: dict[str, JudgedRun] = {}
        """By node, the last run that read its hardware and gave it a verdict."""
        self._standing: list[Standing] = []
        self._bad_gpus: list[Standing] = []
        self._gpus: dict[str, set[str]] = {}
        self._latest: dict[tuple[str, str | None, str | None], list[Carried]] = {}
        """By node, suite and job, the warnings and gaps of the last run that had any say."""
        domains = {name: node.nvlink_domain for run in runs for name, node in run.evidence.nodes.items()}
        sizes = Counter(domains.values())
        self._in_a_domain = {name for name, domain in domains.items() if domain and sizes[domain] > 1}
        for run in self.runs:
            self._take(run)
        self._standing += [*self._moved_gpus(), *self._missing_gpus()]
        self._standing += self._against_the_file(cluster, identify) if cluster else ()
        self.standing = _distinct(self._standing)
        self.nodes = self._by_node()
        """Each node's findings and warnings."""

    def _take(self, run: JudgedRun) -> None:
        plan = run.evidence.plan
        if all(check.suite != run.suite for check in self.checks):
            jobs = (with_env(job, plan) for job in (*plan.jobs, *plan.skipped))
            self.checks |= {CheckId(run.suite, job.name): Check(job, run) for job in jobs}
        for node in (*run.evidence.nodes.values(), *(run.evidence.fleet.nodes if run.evidence.fleet else ())):
            self._meet(node, run)
        self._clear(run)
        for name, job in run.jobs.items():
            if check := self.checks.get(CheckId(run.suite, name)):
                self._credit(check, job, run)
        self._standing += [Standing(carried) for carried in run.against() if not carried.finding.is_a_gap]
        for name, partner in run.judgement.partners.items():
            failures = (Carried(f, run, "node", (name,)) for f in partner.findings if f.severity == "fail")
            self._standing += [Standing(carried, of_a_partner=True) for carried in failures]
        self._keep_remarks(run)

    def _meet(self, node: NodeInfo, run: JudgedRun) -> None:
        """A GPU that comes or goes voids all that its node has passed."""
        if node.devices and (node.name not in self.inventory or not run.evidence.is_imported):
            self.inventory[node.name] = node
        now = {device.uuid for device in node.devices if device.uuid}
        held = self._gpus.get(node.name, set())
        if new := now - held:
            changed = [name for name, gpus in self._gpus.items() if name == node.name or gpus & new]
            for name in changed:
                self._gpus[name] = self._gpus[name] - new
                for check in self.checks.values():
                    if check.passed.pop(name, None):
                        check.discounted[name] = "new_gpu"
            self._gpus[node.name] = now if len(now) >= len(held) else held | now

    def _clear(self, run: JudgedRun) -> None:
        clearing, kept = Clearing(run), []
        for one in self._standing:
            carried = one.carried
            if carried.suspect_gpus and carried.suspect_gpus.isdisjoint(self._gpus[carried.nodes[0]]):
                self._bad_gpus.append(one)
                self.cleared.append(Cleared(carried, run, gpu_was_replaced=True))
                continue
            objection = (
                "not_repeated" if carried.job and carried.run.suite != run.suite else clearing.objection(carried)
            )
            if objection is None:
                self.cleared.append(Cleared(carried, run))
                continue
            one.objection = one.objection if objection == "not_repeated" else (run, objection)
            kept.append(one)
        self._standing = kept

    def _credit(self, check: Check, job: Job, run: JudgedRun) -> None:
        result, is_other = run.judgement.jobs[job.name], other_terms(check.job, check.defined_by, job, run)
        needs_company = job.layout.span != "one" and len(self.known.union(self.names)) > 1
        for name in run.judgement.nodes:
            why_not = result.not_applicable.get(name)
            if why_not is None and not run.has_passed(name, job.name):
                continue
            if why_not is None:
                was_alone = needs_company and all(len(one.nodes) < 2 for one in run.completed[job.name, name])
            elif why_not == Reason.NO_NVLINK_DOMAIN:
                was_alone = name in self._in_a_domain
            else:
                was_alone = needs_company and why_not == Reason.NEEDS_TWO_NODES
            if is_other or was_alone:
                check.discounted[name] = "other_work" if is_other else "alone"
            elif why_not is None:
                check.passed[name] = run
            else:
                check.not_applicable[name] = why_not

    def _keep_remarks(self, run: JudgedRun) -> None:
        for name, node in run.judgement.nodes.items():
            found = defaultdict(list)
            for finding in node.findings:
                if finding.severity == "warning" or finding.is_a_gap:
                    suite = run.suite if finding.job or finding.is_a_gap else None
                    found[name, suite, finding.job].append(Carried(finding, run, "node", (name,)))
            keys: list[tuple[str, str | None, str | None]] = [(name, run.suite, None), *found]
            keys += [(name, run.suite, job) for job, status in node.jobs.items() if status != "not_run"]
            if run.evidence.health.get(name):
                self.last_seen[name] = run
                keys.append((name, None, None))
            self._latest |= {key: found.get(key, []) for key in keys}

    def _moved_gpus(self) -> Iterator[Standing]:
        """A GPU that gave a wrong result takes that with it to any node."""
        for one in self._bad_gpus:
            for name, node in self.inventory.items():
                for device in (device for device in node.devices if device.uuid in one.carried.suspect_gpus):
                    finding = dataclasses.replace(one.carried.finding, device=device.index)
                    carried = dataclasses.replace(one.carried, finding=finding, nodes=(name,))
                    yield Standing(carried, (self.last_seen.get(name, self.runs[-1]), "same_gpu"), one.of_a_partner)

    def _missing_gpus(self) -> Iterator[Standing]:
        """A run of one node cannot tell that it has fewer GPUs than it had."""
        counted = {one.carried.nodes[0] for one in self._standing if one.finding.kind == "gpu_count"}
        for name, run in self.last_seen.items():
            now, had = run.evidence.nodes[name].gpus, len(self._gpus.get(name, ()))
            if now is not None and now < had and name not in counted:
                finding = Finding("inconclusive", TooFewGpus(now, had, is_stated=False))
                yield Standing(Carried(finding, run, "node", (name,)))

    def _against_the_file(self, cluster: Cluster, identify: Callable[[DeviceInfo], DeviceInfo]) -> list[Standing]:
        """Each node's last readings are held to the file that is signed, whichever file its run had."""
        found = []
        for run in dict.fromkeys(self.last_seen.values()):
            evidence = run.evidence.held_to(cluster, run.evidence.plan.earlier_fleet, identify)
            for name, findings in hardware_findings(evidence).items():
                if self.last_seen.get(name) is run:
                    own = {f.identity for f in run.judgement.nodes[name].findings if f.severity != "warning"}
                    new = (f for f in findings if f.severity != "warning" and f.identity not in own)
                    found += [Standing(Carried(finding, run, "node", (name,))) for finding in new]
        return found

    def _by_node(self) -> dict[str, list[Standing]]:
        nodes: dict[str, list[Standing]] = {name: [] for name in self.names}
        for one in self.standing:
            if one.carried.place == "node" and one.carried.nodes[0] in nodes:
                nodes[one.carried.nodes[0]].append(one)
        remarks: dict[str, list[Carried]] = defaultdict(list)
        for (name, _, _), found in self._latest.items():
            remarks[name] += found
        for name, own in nodes.items():
            if all(one.finding.severity != "fail" for one in own):
                own += map(
                    Standing, list(self._gaps(name, own, [one for one in remarks[name] if one.finding.is_a_gap]))
                )
            said = {one.finding.identity for one in own}
            warnings = (one for one in remarks[name] if one.finding.severity == "warning")
            own += [Standing(one) for one in warnings if one.finding.identity not in said]
        return nodes

    def _gaps(self, name: str, doubts: list[Standing], said: list[Carried]) -> Iterator[Carried]:
        """What was not measured never passes. A run's own words for the gap go first."""
        missing = {key: check for key, check in self.checks.items() if not check.covers(name)}
        said = [
            one
            for one in said
            if any(key.suite == one.run.suite and one.finding.job in (None, key.job) for key in missing)
        ]
        yield from said
        explained = {(one.run.suite, one.finding.job) for one in (*said, *(d.carried for d in doubts if d.carried.job))}
        untested = defaultdict(list)
        for key, check in missing.items():
            run = check.defined_by
            if key.job not in run.jobs and name not in check.discounted:
                untested[run, "skipped"].append(key.job)
            elif key not in explained and (key.suite, None) not in explained:
                untested[run, check.discounted.get(name, "never")].append(key.job)
        for (run, why), jobs in untested.items():
            yield Carried(Finding("inconclusive", Untested(why, tuple(jobs))), run, "node", (name,))  # type: ignore[arg-type]
        if not missing and not any(name in check.passed for check in self.checks.values()):
            yield Carried(Finding("inconclusive", NotRun("nothing_applies")), self.runs[-1], "node", (name,))

    def verdict_of(self, name: str) -> Verdict:
        return verdict_of(one.finding.severity for one in self.nodes[name])

    @property
    def of_the_network(self) -> list[Standing]:
        """Links, racks and findings of a run, unless they concern only nodes that are no longer in the cluster."""
        parts = (one for one in self.standing if one.carried.place != "node")
        return [one for one in parts if not one.carried.nodes or not self.nodes.keys().isdisjoint(one.carried.nodes)]

    @property
    def is_complete(self) -> bool:
        """Whether each suite has a run that reached its end."""
        return {run.suite for run in self.runs if run.evidence.complete} == {run.suite for run in self.runs}

    @property
    def verdict(self) -> Verdict:
        ending: Verdict = "pass" if self.names and self.is_complete else "inconclusive"
        network = (one.finding.severity for one in self.of_the_network)
        return verdict_of([*map(self.verdict_of, self.names), *network, ending])


def _belonging(run: JudgedRun) -> set[str]:
    """A node that the cluster file names, or that was left out by name, must not drop out of sight."""
    plan = run.evidence.plan
    return run.evidence.names.union(run.evidence.partners, plan.cluster.nodes or (), plan.excluded)


def _distinct(standing: Sequence[Standing]) -> list[Standing]:
    """Of one fault that several runs found, the last failure or else the last doubt."""
    latest: dict[tuple[object, ...], Standing] = {}
    for one in sorted(standing, key=lambda one: one.finding.severity == "fail"):
        carried = one.carried
        suite = carried.run.suite if carried.job else None
        key = carried.place, carried.rack or carried.nodes, suite, one.finding.identity
        if (earlier := latest.get(key)) and earlier.finding.severity == one.finding.severity:
            one.first_found = earlier.first_found or earlier.carried.run
        latest[key] = one
    return list(latest.values())
