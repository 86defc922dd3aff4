"""One verdict for each node, from the latest evidence on each check in several runs."""

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.core.fleet import DeviceInfo, NodeInfo
from orchestrator.core.hosts import ordered
from orchestrator.core.plan import Cluster
from orchestrator.core.severity import Severity, Verdict, verdict_of
from orchestrator.policy.causes import Cause, Discount, NotRun, TooFewGpus, Untested
from orchestrator.policy.evidence import with_env
from orchestrator.policy.findings import Finding
from orchestrator.policy.history.checks import Check, CheckId, Company
from orchestrator.policy.history.clearing import Clearing, Objection, hardware_findings
from orchestrator.policy.history.gpus import Gpus, uuids_of
from orchestrator.policy.history.judged import Carried, JudgedRun, as_severe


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
        self._bad_gpus: list[tuple[Standing, frozenset[str]]] = []
        """Each wrong result that was cleared, with those of its GPUs that have left the node."""
        self._gpus = Gpus()
        self._latest: dict[tuple[str, str | None, str | None], list[Carried]] = {}
        """By node, suite and job, the warnings and gaps of the last run that had any say."""
        domains = {name: node.nvlink_domain for run in runs for name, node in run.evidence.nodes.items()}
        sizes = Counter(domains.values())
        in_a_domain = {name for name, domain in domains.items() if domain and sizes[domain] > 1}
        self._company = Company(len(self.known.union(self.names)) < 2, in_a_domain)
        for run in self.runs:
            self._take(run)
        self._standing += [*self._moved_gpus(), *self._missing_gpus()]
        self._standing += self._against_the_file(cluster, identify) if cluster else ()
        self.standing = _distinct(self._standing)
        self.nodes = self._by_node()
        """Each node's findings and warnings."""
        self.standing += self._never_as_a_whole()

    def _take(self, run: JudgedRun) -> None:
        plan = run.evidence.plan
        if all(check.suite != run.suite for check in self.checks):
            jobs = (with_env(job, plan) for job in (*plan.jobs, *plan.skipped))
            self.checks |= {CheckId(run.suite, job.name): Check(job, run) for job in jobs}
        self._meet(run.evidence.nodes.values(), run)
        self._clear(run)
        for name in run.jobs:
            if check := self.checks.get(CheckId(run.suite, name)):
                check.take(run, self._company)
        # A `resume` may have found other GPUs than those that the jobs ran on.
        self._meet(run.evidence.fleet.nodes if run.evidence.fleet else (), run)
        self._standing += [Standing(carried) for carried in run.against() if not carried.finding.is_a_gap]
        for name, partner in run.judgement.partners.items():
            # A doubt in a job may be the doing of the node that is retested.
            own = (
                f for f in partner.findings if f.severity == "fail" or (f.is_about_hardware and f.severity != "warning")
            )
            self._standing += [Standing(Carried(f, run, "node", (name,)), of_a_partner=True) for f in own]
        self._keep_remarks(run)

    def _clear(self, run: JudgedRun) -> None:
        clearing, kept = Clearing(run), []
        for one in self._standing:
            carried, gpus = one.carried, one.carried.suspect_gpus
            is_replaced = bool(gpus) and gpus.isdisjoint(self._gpus.held[carried.nodes[0]])
            is_of_its_suite = not carried.job or carried.run.suite == run.suite
            objection = None if is_replaced else clearing.objection(carried) if is_of_its_suite else "not_repeated"
            if objection:
                one.objection = one.objection if objection == "not_repeated" else (run, objection)
                kept.append(one)
                continue
            self.cleared.append(Cleared(carried, run, is_replaced))
            if gpus:
                self._bad_gpus.append((one, gpus - self._gpus.held[carried.nodes[0]]))
        self._standing = kept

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

    def _meet(self, nodes: Iterable[NodeInfo], run: JudgedRun) -> None:
        """A GPU that comes or goes voids all that its node has passed."""
        for node in nodes:
            known = self.inventory.get(node.name)
            if node.devices and not (known and (run.evidence.is_imported or (uuids_of(known) and not uuids_of(node)))):
                self.inventory[node.name] = node
            for name, check in itertools.product(self._gpus.meet(node), self.checks.values()):
                check.void(name, "new_gpu")

    def _moved_gpus(self) -> Iterator[Standing]:
        """A GPU that gave a wrong result takes that with it to any node. One of several suspects takes a doubt."""
        for one, gpus in self._bad_gpus:
            for name, held in self._gpus.held.items():
                severity: Severity = "fail" if one.carried.suspect_gpus <= held else "inconclusive"
                for device in (device for device in self.inventory[name].devices if device.uuid in gpus & held):
                    finding = dataclasses.replace(one.carried.finding, device=device.index, severity=severity)
                    carried = dataclasses.replace(one.carried, finding=finding, nodes=(name,))
                    yield Standing(carried, (self.last_seen.get(name, self.runs[-1]), "same_gpu"), one.of_a_partner)

    def _missing_gpus(self) -> Iterator[Standing]:
        """A run of one node cannot tell that it has fewer GPUs than it had."""
        counted = {one.carried.nodes[0] for one in self._standing if one.finding.kind == "gpu_count"}
        for name, run in self.last_seen.items():
            now, had = run.evidence.nodes[name].gpus, self._gpus.most.get(name, 0)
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
            gaps = [one for one in remarks[name] if one.finding.is_a_gap]
            if all(one.finding.severity != "fail" for one in own):
                own += [Standing(gap) for gap in self._gaps(name, own, gaps)]
            said = {one.finding.identity for one in own}
            warnings = [one for one in remarks[name] if one.finding.severity == "warning"]
            # The last run could not have the node, and its earlier passes stand.
            warnings += [as_severe(one, "warning") for one in gaps if one.finding.kind in ("absent", "unusable")]
            own += [Standing(one) for one in warnings if one.finding.identity not in said]
        return nodes

    def _gaps(self, name: str, doubts: list[Standing], said: list[Carried]) -> list[Carried]:
        """What was not measured never passes. A run's own words for the gap go first."""
        missing = {key: check for key, check in self.checks.items() if not check.covers(name)}
        lacking = {(key.suite, job) for key in missing for job in (key.job, None)}
        gaps = [one for one in said if (one.run.suite, one.finding.job) in lacking]
        explained = {(one.run.suite, one.finding.job) for one in (*gaps, *(d.carried for d in doubts if d.carried.job))}
        untested: dict[tuple[JudgedRun, Discount], list[str]] = defaultdict(list)
        for key, check in missing.items():
            if key.job not in check.defined_by.jobs and name not in check.discounted:
                untested[check.defined_by, "skipped"].append(key.job)
            elif key not in explained and (key.suite, None) not in explained:
                untested[check.defined_by, check.discounted.get(name, "never")].append(key.job)
        passed = {key: check.passed[name] for key, check in self.checks.items() if name in check.passed}
        if not missing and name in self._gpus.held and all(run.evidence.on_cpu for run in passed.values()):
            for key, run in passed.items():
                untested[run, "on_cpu"].append(key.job)
        causes: list[tuple[JudgedRun, Cause]] = [
            (run, Untested(why, (*jobs,))) for (run, why), jobs in untested.items()
        ]
        causes += [] if missing or passed else [(self.runs[-1], NotRun("nothing_applies"))]
        return gaps + [Carried(Finding("inconclusive", cause), run, "node", (name,)) for run, cause in causes]

    def _never_as_a_whole(self) -> Iterator[Standing]:
        """Many runs of a few nodes each do not make one of the cluster."""
        accepted = [name for name in self.names if self.verdict_of(name) == "pass"]
        for key, check in self.checks.items():
            if check.job.layout.span == "all" and check.runs and not check.defined_by.evidence.is_imported:
                nodes = [name for name in accepted if name in check.passed]
                if nodes and 2 * max(map(check.largest_group, nodes)) <= len(nodes):
                    finding = Finding("inconclusive", Untested("in_parts", (key.job,)))
                    yield Standing(Carried(finding, check.runs[0], "run"))

    def verdict_of(self, name: str) -> Verdict:
        return verdict_of(one.finding.severity for one in self.nodes[name])

    @property
    def of_the_network(self) -> list[Standing]:
        """Links, racks and findings of a run, unless they concern only nodes that are no longer in the cluster."""
        parts = (one for one in self.standing if one.carried.place != "node")
        return [one for one in parts if not one.carried.nodes or not self.nodes.keys().isdisjoint(one.carried.nodes)]

    @property
    def unfinished(self) -> list[JudgedRun]:
        """The runs that a pass or a whole suite rests on, and that never read their nodes' health after the load."""
        finished = {run.suite for run in self.runs if run.evidence.complete}
        relied_on = {run for check in self.checks.values() for name, run in check.passed.items() if name in self.nodes}
        return [
            run for run in self.runs if not run.evidence.complete and (run in relied_on or run.suite not in finished)
        ]

    @property
    def verdict(self) -> Verdict:
        ending: Verdict = "pass" if self.names and not self.unfinished else "inconclusive"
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
