"""From all the evidence to a verdict for each node, and for the run."""

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial

from orchestrator.evidence.run import Evidence
from orchestrator.model.severity import Severity, Verdict, verdict_of
from orchestrator.util.hosts import ordered
from orchestrator.verdict.assess import assess, evidence_of
from orchestrator.verdict.blame.congestion import uplinks_that_were_busy
from orchestrator.verdict.blame.over_jobs import OverJobs
from orchestrator.verdict.causes import Grounds, HardFailure, MissedLimit, SlowPath
from orchestrator.verdict.checks import Check, JobStatus, excused, key_of, verdict_from, waiver_in
from orchestrator.verdict.findings import Assessment, FabricFinding, Finding, Forgiven
from orchestrator.verdict.fleet_wide import lift_settings, mark_fleet_wide, singled_out
from orchestrator.verdict.health.clues import with_clues
from orchestrator.verdict.health.domains import domain_findings
from orchestrator.verdict.health.gpu_direct import gpu_direct_findings
from orchestrator.verdict.health.health import health_findings
from orchestrator.verdict.health.inventory import inventory_findings
from orchestrator.verdict.health.throttling import throttling_findings
from orchestrator.verdict.low_everywhere import low_in_everything
from orchestrator.verdict.studies.efficiency import efficiency_findings
from orchestrator.verdict.studies.points import Study, studies_of
from orchestrator.verdict.tally import Tally, WaiverOf


@dataclass
class NodeVerdict:
    """One node's findings, and how it stands in each check."""

    findings: list[Finding] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    jobs: dict[str, JobStatus] = field(default_factory=dict)
    forgiven: set[Forgiven] = field(default_factory=set)

    @property
    def verdict(self) -> Verdict:
        return verdict_from(self.checks)

    @property
    def has_own_failure(self) -> bool:
        """Whether it fails for something that not all like nodes have. Only such a node should be drained."""
        return any(finding.severity == "fail" and not finding.fleet_wide for finding in self.findings)


@dataclass
class Judgement:
    """All that is concluded about a run."""

    nodes: dict[str, NodeVerdict]
    jobs: dict[str, Assessment]
    findings: list[Finding]
    """Those that belong to no node, link or rack."""
    verdict: Verdict
    partners: dict[str, NodeVerdict]
    """They get no verdict. What was found against them is only noted."""
    obstructed: set[str]
    """The nodes that a set-up error, or another user of a device, has kept from a trial."""
    spared: set[str]
    """The failed nodes that are left out of later trials. One that only misses what all its peers miss is not."""
    studies: list[Study]

    @property
    def fabric(self) -> list[FabricFinding]:
        """The failed links and racks."""
        return [fault for result in self.jobs.values() for fault in (*result.links, *result.racks)]

    @property
    def left_waiting(self) -> set[str]:
        """Nodes that could not be had for some job, and that `resume` would try again."""
        return {
            name
            for name, node in self.nodes.items()
            if any(f.kind in ("absent", "unusable", "lost", "not_run") and f.severity != "fail" for f in node.findings)
            or (name in self.obstructed and node.verdict != "pass")
        }


def machine_findings(evidence: Evidence) -> Iterator[tuple[str, Finding]]:
    """The findings that come from no job's rules, each with its node."""
    for rules in (inventory_findings, health_findings, domain_findings, throttling_findings, gpu_direct_findings):
        yield from rules(evidence)


def judge(evidence: Evidence, *, with_waivers: bool = True) -> Judgement:
    """A run passes only if it is complete, every node passes, and nothing stands against its network."""
    of_machines = list(machine_findings(evidence))
    jobs: dict[str, Assessment] = {}
    failed = singled_out(evidence, of_machines, jobs)
    for job in evidence.plan.jobs:
        jobs[job.name] = assess(evidence, job, set(failed), jobs.values())
        failed |= singled_out(evidence, jobs[job.name].findings, jobs)
    over_jobs = OverJobs(jobs, lambda name: evidence_of(evidence, evidence.job(name)), failed).findings
    for name, finding in over_jobs:
        jobs[str(finding.job)].add(name, finding)
    failed |= singled_out(evidence, over_jobs, jobs)
    nodes = {name: NodeVerdict() for name in ordered(evidence.names | evidence.partners)}
    for result in jobs.values():
        result.findings = [(name, finding) for name, finding in result.findings if not _is_moot(name, finding, failed)]
        for name, place in result.forgiven:
            if place.partner not in failed:
                nodes[name].forgiven.add(place)
    of_jobs = (one for result in jobs.values() for one in dict.fromkeys(result.findings))
    for name, finding in (*of_machines, *of_jobs, *low_in_everything(jobs.values())):
        nodes[name].findings.append(finding)
    waiver_of: WaiverOf = partial(waiver_in, evidence) if with_waivers else lambda key: None
    by_node = {name: node.findings for name, node in nodes.items()}
    mark_fleet_wide(evidence, by_node, jobs)
    settings = lift_settings(evidence, by_node)
    tally = Tally(evidence, jobs, waiver_of)
    for name, node in nodes.items():
        node.findings, node.checks, node.jobs = tally.of(name, with_clues(evidence, name, node.findings, settings))
    busy = uplinks_that_were_busy(jobs.values())
    for result in jobs.values():
        _drop_busy_uplinks(result, busy)
        _drop_links_of_failed_nodes(result, nodes)
        _drop_waived_parts(result, nodes, waiver_of)
    partners = {name: nodes.pop(name) for name in ordered(evidence.partners)}
    studies = studies_of(evidence, jobs, failed)
    of_studies = [finding for study in studies for finding in efficiency_findings(evidence, study)]
    of_the_run = [excused(f, waiver_of(key_of(f))) for f in (*_of_the_run(jobs.values()), *of_studies)] + settings
    verdicts: list[Severity | Verdict] = [node.verdict for node in nodes.values()]
    verdicts += ["fail" for result in jobs.values() if result.links or result.racks]
    verdicts += [finding.severity for finding in of_the_run]
    verdicts += [] if nodes and evidence.complete else ["inconclusive"]
    tried = (one for job in evidence.plan.jobs for one in evidence_of(evidence, job).observations)
    obstructed = {name for one in tried if one.status in ("setup", "busy") for name in one.nodes}
    return Judgement(nodes, jobs, of_the_run, verdict_of(verdicts), partners, obstructed, failed, studies)


def _is_moot(name: str, finding: Finding, failed: set[str]) -> bool:
    """A slow pair says nothing against one end if the other has failed. A failed node needs no warning about peers."""
    if finding.kind == "few_peers":
        return finding.severity == "warning" and name in failed
    return finding.kind == "limit" and finding.partner in failed


def _of_the_run(results: Collection[Assessment]) -> list[Finding]:
    """What several jobs, metrics or rails show of the same part is one finding: the first."""
    found: dict[object, Finding] = {}
    for finding in (finding for result in results for finding in result.of_the_run):
        first = found.setdefault(_subject(finding), finding)
        if first.device != finding.device:
            found[_subject(finding)] = dataclasses.replace(first, device=None)
    # A level that one job found slow throughout, and another only now and then, is congested.
    for suspect in (suspect for result in results if result.is_congested for suspect in result.suspects):
        if suspect.part.kind == "level" and suspect.is_congestion:
            found.pop(("between racks", int(suspect.part.name)), None)
    return list(found.values())


def _subject(finding: Finding) -> object:
    """What a finding of the run is about."""
    match cause := finding.cause:
        case SlowPath(kind="slow_level") | MissedLimit(grounds=Grounds(ruling="between_racks")):
            return "between racks", max(1, cause.limit.setting.distance)
        case MissedLimit() | HardFailure() if cause.grounds:
            return finding.kind, cause.grounds.nodes
        case SlowPath():
            return finding.kind, finding.device
    return finding.kind


def _drop_busy_uplinks(result: Assessment, busy: set[str]) -> None:
    """A rack's switch and its power go by the same name as its uplink, and stay blamed."""

    def is_busy(fault: FabricFinding) -> bool:
        match fault.finding.cause:
            case MissedLimit(grounds=Grounds(part="uplink")):
                return fault.rack in busy
        return False

    result.racks = [fault for fault in result.racks if not is_busy(fault)]


def _drop_links_of_failed_nodes(result: Assessment, nodes: dict[str, NodeVerdict]) -> None:
    """A link is blamed only between sound nodes. With a failed node at one end, it is that node's warning."""
    links, result.links = result.links, []
    for link in links:
        failed = [name for name in link.nodes if nodes[name].has_own_failure]
        result.links += [] if failed else [link]
        for name in failed:
            partner = link.nodes[1 - link.nodes.index(name)]
            nodes[name].findings.append(dataclasses.replace(link.finding, severity="warning", partner=partner))


def _drop_waived_parts(result: Assessment, nodes: dict[str, NodeVerdict], waiver_of: WaiverOf) -> None:
    """A slow link or rack in a waived job stays in sight, as a warning of each of its nodes."""
    for faults in (result.links, result.racks):
        for fault in list(faults):
            finding = excused(fault.finding, waiver_of(key_of(fault.finding)))
            if finding.waiver:
                faults.remove(fault)
                for name in fault.nodes:
                    nodes[name].findings.append(finding)
