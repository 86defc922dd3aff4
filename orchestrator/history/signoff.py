"""One verdict for each node, from the checks of several runs."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from orchestrator.evidence.site import Site
from orchestrator.hardware.health import SOURCES
from orchestrator.history.clearing import Clearing
from orchestrator.history.hardware_checks import hardware_checks_over
from orchestrator.history.inventory import Inventory
from orchestrator.history.job_checks import JobCheck, job_checks
from orchestrator.history.judged import Carried, JudgedRun, as_severe
from orchestrator.history.order import Order
from orchestrator.history.standing import Settlement, Standing
from orchestrator.history.terms import Terms
from orchestrator.history.waivers import Waivers
from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import DeviceInfo
from orchestrator.model.notes import Notes
from orchestrator.model.severity import Verdict, verdict_of
from orchestrator.util.hosts import ordered
from orchestrator.verdict.causes import Discount, NotRun, Untested
from orchestrator.verdict.checks import (
    EXPECTATIONS,
    PRESENCE,
    Check,
    CheckKey,
    has_measured_anything,
    key_of,
    settled,
    verdict_from,
)
from orchestrator.verdict.findings import Finding

_Remarks = dict[CheckKey | None, list[Carried]]
"""By check, a node's warnings and gaps in the last run that tested it there. Other warnings are under None."""


@dataclass
class NodeSignoff:
    """One node's checks, and the findings and warnings behind them."""

    checks: dict[CheckKey, Check]
    findings: list[Standing]

    @property
    def verdict(self) -> Verdict:
        return verdict_from(self.checks.values())


class Signoff:
    """Judges several runs together. Its checks are the union over all runs, at the strictest terms of any.

    `Order` sorts the runs, `job_checks` collects their work, and `Terms` judges each run again on common terms.
    `Settlement` then sorts the findings into those that a later run cleared and those that stand.
    """

    def __init__(
        self,
        runs: Sequence[JudgedRun],
        cluster: Cluster | None = None,
        notes: Notes | None = None,
        identify: Callable[[DeviceInfo], DeviceInfo] = lambda device: device,
        *,
        options: Sequence[str] = (),
        in_given_order: bool = False,
    ) -> None:
        """`options` name the cluster file and the notes, for the commands that should follow."""
        self.options = list(options)
        self.cluster = cluster
        self.notes = notes or Notes()
        self.known = {name for run in runs for name in _belonging(run)}
        self.names = ordered((cluster and cluster.nodes) or self.known)
        """The nodes that get a verdict."""
        # Each run gets a judgement on this sign-off's terms, which the caller's must not.
        order = Order([run.copy() for run in runs], self.notes.repairs, as_given=in_given_order)
        self.runs = order.runs
        self.jobs, self.job_names = job_checks(self.runs)
        self.check_of = {(run, job.name): check for check in self.jobs for run, job in check.asked_by.items()}
        self.terms = Terms(self.runs, self.jobs, cluster, len(self.known.union(self.names)), identify)
        self.inventory = Inventory(order)
        self._judge_on_common_terms()
        self.clearing = Clearing(order, self.inventory, self.check_of)
        self._waivers = Waivers(self.runs, self.jobs, cluster, self.notes)
        settlement = Settlement(order, self.inventory, self.clearing)
        self.cleared = settlement.cleared
        self.uncleared = list(map(self._with_waiver, settlement.standing))
        self.standing = self._distinct(self.uncleared)
        """Each fault once, however many runs found it."""
        self.nodes = self._sign_nodes()
        self.standing += map(self._with_waiver, list(self._never_as_a_whole()))

    def _judge_on_common_terms(self) -> None:
        for run in self.runs:
            run.hold_to(self.terms.held(run))
        for check in self.jobs:
            check.count_passes(self.inventory)

    def _sign_nodes(self) -> dict[str, NodeSignoff]:
        against = defaultdict(list)
        for standing in self.standing:
            if standing.carried.place == "node":
                against[standing.carried.node].append(standing)
        return {name: self._node(name, against[name]) for name in self.names}

    def key_of(self, carried: Carried) -> CheckKey:
        return self.check_of[carried.run, carried.job.name].key if carried.job else key_of(carried.finding)

    def _with_waiver(self, standing: Standing) -> Standing:
        """Adds the waiver, if each node concerned has one: those of a link or a rack, or all for a finding of a run."""
        key = self.key_of(standing.carried)
        reasons = [self._waivers.of(name, key) for name in standing.carried.nodes or self.names]
        return dataclasses.replace(standing, waiver=reasons[0]) if reasons and all(reasons) else standing

    def _distinct(self, uncleared: Sequence[Standing]) -> list[Standing]:
        """Keeps one finding of each fault that several runs found: the last failure, or else the last doubt."""

        def is_a_failure(standing: Standing) -> bool:
            return standing.carried.finding.severity == "fail" and not standing.of_a_partner

        latest: dict[object, Standing] = {}
        for standing in sorted(uncleared, key=is_a_failure):
            identity = dataclasses.replace(standing.finding, job=None).identity
            latest[standing.carried.place, standing.carried.part, self.key_of(standing.carried), identity] = standing
        return list(latest.values())

    def _node(self, name: str, against: list[Standing]) -> NodeSignoff:
        """Settles the node's checks, and adds a reason for each that is open without a finding."""
        measured = hardware_checks_over(self.runs, name, self.terms.cluster, self.inventory)
        measured |= {check.key: check.measured(name) for check in self.jobs}
        by_check: dict[CheckKey, list[Finding]] = defaultdict(list, {key: [] for key in measured})
        for standing in against:
            by_check[self.key_of(standing.carried)].append(standing.finding)
        checks = {
            key: settled(key, measured.get(key, "no"), findings, self._waivers.of(name, key))
            for key, findings in by_check.items()
        }
        verdict, remarks, gaps = verdict_from(checks.values()), self._remarks(name), []
        findings = [standing.finding for standing in against]
        if verdict == "pass" and not has_measured_anything(checks.values(), findings):
            checks[PRESENCE] = Check(PRESENCE, "open")
            gaps = [Carried(Finding("inconclusive", NotRun("nothing_applies")), self.runs[-1], "node", (name,))]
        elif verdict != "fail":
            unexplained = [key for key, check in checks.items() if check.state == "open" and not by_check[key]]
            gaps = self._gaps(name, unexplained, remarks)
        warnings = _warnings(remarks, besides=[*findings, *(gap.finding for gap in gaps)])
        return NodeSignoff(checks, [*against, *map(Standing, gaps + warnings)])

    def _remarks(self, name: str) -> _Remarks:
        remarks: _Remarks = {}
        for run in self.runs:
            if name in run.strict.nodes:
                remarks |= self._remarks_in(run, name)
        return remarks

    def _remarks_in(self, run: JudgedRun, name: str) -> _Remarks:
        """Has an entry, if only an empty one, for all that the run tested, so that it replaces earlier runs'."""
        node = run.strict.nodes[name]
        remarks: _Remarks = {
            self.check_of[run, job].key: [] for job, status in node.jobs.items() if status != "not_run"
        }
        if not run.evidence.is_imported:
            remarks[PRESENCE] = []
        if run.evidence.health.get(name):
            remarks[None] = []
        for finding in node.findings:
            if finding.severity == "warning" or finding.is_a_gap:
                carried = Carried(finding, run, "node", (name,))
                key = self.key_of(carried) if carried.job or finding.is_a_gap else None
                remarks.setdefault(key, []).append(carried)
        return remarks

    def _gaps(self, name: str, unexplained: Sequence[CheckKey], remarks: _Remarks) -> list[Carried]:
        """Findings that say why each of these checks has no reading. A run's own finding is used if there is one."""
        gaps: list[Carried] = []
        untested: dict[tuple[JudgedRun, Discount], list[str]] = defaultdict(list)
        jobs = {check.key: check for check in self.jobs}
        for key in unexplained:
            check = jobs.get(key)
            said = [carried for carried in remarks.get(key, ()) if carried.finding.is_a_gap]
            said = said or [carried for carried in remarks.get(PRESENCE, ()) if not check or carried.run in check.runs]
            if said:
                gaps += [carried for carried in said if carried not in gaps]
            elif check:
                untested[check.defined_by, _why_untested(check, name)].append(key.name)
            elif key != PRESENCE or len(unexplained) == 1:
                untested[self.runs[-1], "no_inventory"].append(key.name)
        causes = ((run, Untested(why, tuple(keys))) for (run, why), keys in untested.items())
        return gaps + [Carried(Finding("inconclusive", cause), run, "node", (name,)) for run, cause in causes]

    def _never_as_a_whole(self) -> Iterator[Standing]:
        """Doubts about jobs across nodes that passed only on parts of the cluster, or never crossed some uplink."""
        accepted = [name for name, node in self.nodes.items() if node.verdict == "pass"]
        site = Site(self.terms.cluster_to_test(self.runs[-1]), self.inventory.nodes)
        for check in self.jobs:
            nodes = [name for name in accepted if check.passes.get(name)]
            if not nodes or check.job.is_imported or check.job.layout.span not in ("two", "all"):
                continue
            together = (
                [name for name in run.evidence.nodes if run.tried[job, name]] for run, job in check.runs.items()
            )
            why: Discount
            if check.job.layout.span == "all" and 2 * max(map(check.largest_group, nodes)) <= len(nodes):
                why = "in_parts"
            elif set(site.uplinks(nodes)).difference(*map(site.uplinks, together)):
                why = "apart"
            else:
                continue
            run, job = next(iter(check.runs.items()))
            yield Standing(Carried(Finding("inconclusive", Untested(why, (check.key.name,)), job), run, "run"))

    @property
    def waivable(self) -> set[str]:
        """The names that a waiver may give."""
        return {*SOURCES, *EXPECTATIONS, *(name for check in self.jobs for name in check.spellings)}

    @property
    def of_the_network(self) -> list[Standing]:
        """The findings of links, racks and runs, without those of links and racks that have left the cluster."""

        def is_there(carried: Carried) -> bool:
            present = [name in self.nodes for name in carried.nodes]
            return any(present) if carried.place == "rack" else all(present)

        return [
            standing for standing in self.standing if standing.carried.place != "node" and is_there(standing.carried)
        ]

    @property
    def unfinished(self) -> list[JudgedRun]:
        """The runs that a pass rests on, and that never read their nodes' health after the load."""
        passes = (runs for check in self.jobs for name, runs in check.passes.items() if name in self.nodes)
        relied_on = {runs[-1] for runs in passes if runs and not any(run.evidence.complete for run in runs)}
        return [run for run in self.runs if run in relied_on]

    @property
    def verdict(self) -> Verdict:
        ending: Verdict = "pass" if self.names and not self.unfinished else "inconclusive"
        network = (standing.finding.severity for standing in self.of_the_network)
        return verdict_of([*(node.verdict for node in self.nodes.values()), *network, ending])


def _warnings(remarks: _Remarks, besides: Sequence[Finding]) -> list[Carried]:
    """The warnings among a node's remarks, without those that repeat one of the findings `besides`."""
    warnings = [remark for found in remarks.values() for remark in found if remark.finding.severity == "warning"]
    # The last run could not have the node, and its earlier passes stand.
    away = (remark for remark in remarks.get(PRESENCE, ()) if remark.finding.kind in ("absent", "unusable"))
    warnings += [as_severe(remark, "warning") for remark in away]
    said = {finding.identity for finding in besides}
    return [warning for warning in warnings if warning.finding.identity not in said]


def _why_untested(check: JobCheck, name: str) -> Discount:
    if discounts := check.discounted[name]:
        return list(discounts.values())[-1]
    return "never" if check.runs else "skipped"


def _belonging(run: JudgedRun) -> set[str]:
    """The nodes that a run shows to be the cluster's, with those that it only names or excludes."""
    plan = run.evidence.plan
    return run.evidence.names.union(run.evidence.partners, plan.cluster.nodes or (), plan.excluded)
