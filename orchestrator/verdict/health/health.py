"""Has every health source judge every snapshot of each node. The rules are the sources' own."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from orchestrator.evidence.reasons import Detail, Reason
from orchestrator.evidence.run import Evidence
from orchestrator.evidence.site import Site
from orchestrator.hardware.health import SOURCES, sources_for
from orchestrator.hardware.health.source import Checkup, HardwareFault, Source
from orchestrator.hardware.machine import Machine
from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.health import GpuLoad, Health, HealthSource
from orchestrator.verdict.causes import SourceNotChecked
from orchestrator.verdict.findings import Finding

_GRAVITY = {"warning": 0, "inconclusive": 1, "fail": 2}


def health_findings(evidence: Evidence) -> Iterator[tuple[str, Finding]]:
    """Each node's hardware faults. One that several snapshots show is given once, at its gravest and latest."""
    typical, loads, available = _typical(evidence), _loads(evidence), evidence.available
    for name in evidence.nodes:
        seen = _faults(evidence, name, typical.get(evidence.site.kind(name), {}), loads[name])
        faults: dict[object, Finding] = {}
        for source, fault in seen:
            if _GRAVITY[fault.severity] >= _GRAVITY[faults.get(fault.identity, fault).severity]:
                faults[fault.identity] = Finding(fault.severity, fault, device=fault.device, source=source)
        yield from ((name, finding) for finding in faults.values())
        if name in evidence.health or name in available:
            yield from ((name, finding) for finding in _required_but_not_checked(evidence, name))


def _typical(evidence: Evidence) -> dict[str, dict[HealthSource, Any]]:
    """What each source finds usual on each kind of node. The baseline wins, since a few suspects may share a fault."""
    cluster = evidence.plan.cluster
    own = [(node, _first(evidence, name)) for name, node in evidence.nodes.items() if evidence.health.get(name)]
    like = by_kind(own, cluster) | by_kind(evidence.plan.earlier_fleet.examples, cluster)
    return {
        kind: {name: source.typical(nodes, cluster) for name, source in SOURCES.items()} for kind, nodes in like.items()
    }


def _first(evidence: Evidence, name: str) -> Health:
    return evidence.remembered.get(name) or evidence.health[name][0]


def by_kind(nodes: Sequence[tuple[NodeInfo, Health]], cluster: Cluster) -> dict[str, list[tuple[NodeInfo, Health]]]:
    site, like = Site(cluster, {node.name: node for node, _ in nodes}), defaultdict(list)
    for node, snapshot in nodes:
        like[site.kind(node.name)].append((node, snapshot))
    return like


def _loads(evidence: Evidence) -> dict[str, dict[str, list[GpuLoad]]]:
    """The GPUs' samples under load, by node and UUID."""
    found: dict[str, dict[str, list[GpuLoad]]] = defaultdict(lambda: defaultdict(list))
    for _, name, uuid, load in evidence.loads:
        found[name][uuid].append(load)
    return found


def _faults(
    evidence: Evidence, name: str, typical: Mapping[HealthSource, Any], loads: Mapping[str, Sequence[GpuLoad]]
) -> Iterator[tuple[HealthSource, HardwareFault]]:
    """What each source finds in each snapshot. Counters are compared within one boot, since a reboot resets them."""
    snapshots = evidence.health.get(name, [])
    remembered = evidence.remembered.get(name)
    since_boot = {remembered.boot_id: remembered} if remembered else {}
    since_resume = dict(since_boot)
    machines: dict[int, Machine] = {}
    sources = sorted(sources_for(evidence.nodes[name]))
    for index, now in enumerate(snapshots):
        if resumed := index in evidence.pauses.get(name, ()):
            since_resume = {}
        is_last = index == len(snapshots) - 1
        for source in sources:
            checkup = Checkup(
                node=evidence.nodes[name],
                cluster=evidence.plan.cluster,
                on_cpu=evidence.on_cpu,
                now=now,
                is_first=index == 0,
                is_last=is_last,
                is_closing=is_last and name in evidence.closed,
                first=_first(evidence, name),
                first_since_boot=since_boot.setdefault(now.boot_id, now),
                first_since_resume=since_resume.setdefault(now.boot_id, now),
                before_pause=snapshots[index - 1] if resumed else None,
                typical=typical[source],
                loads=loads,
                machines=machines,
            )
            yield from ((source, fault) for fault in SOURCES[source].judge(checkup))


def expected_sources(evidence: Evidence, name: str) -> dict[HealthSource, Source]:
    """The health sources for the node's hardware, and any other that the cluster file names."""
    own = sources_for(evidence.nodes.get(name) or NodeInfo(name=name))
    named = evidence.plan.cluster.require_health
    return {key: source for key, source in SOURCES.items() if key in own or key in named}


def not_checked(evidence: Evidence, name: str) -> dict[str, Detail]:
    """The sources, and parts of sources, that any of the node's snapshots lacks, with the reason."""
    snapshots, sources = evidence.health.get(name), expected_sources(evidence, name)
    if not snapshots:
        return dict.fromkeys(sources, Reason.NEVER_READ)
    lacking: dict[str, Detail] = {}
    for snapshot in snapshots:
        for source, reader in sources.items():
            lacking.update(reader.gaps(evidence.nodes[name], snapshot))
            if source in snapshot.not_checked:
                lacking[source] = snapshot.not_checked[source]
    return lacking


def lacks_the_hardware(evidence: Evidence, name: str, source: HealthSource) -> bool:
    snapshots = evidence.health.get(name)
    return bool(snapshots and all(SOURCES[source].has_nothing_to_read(snapshot) for snapshot in snapshots))


def required_sources(evidence: Evidence, name: str) -> set[HealthSource]:
    """The sources that must be read: those that the cluster file names or needs and, on GPUs, all of the node's."""
    cluster, sources = evidence.plan.cluster, expected_sources(evidence, name)
    required = {
        key for key, source in sources.items() if key in cluster.require_health or source.is_required_by(cluster)
    }
    if evidence.plan.requires_own_health and not evidence.on_cpu:
        required.update(source for source in sources if not lacks_the_hardware(evidence, name, source))
    return required


def _required_but_not_checked(evidence: Evidence, name: str) -> Iterator[Finding]:
    """A finding for each required source that was not read before and after the jobs.

    One that the cluster file names must also be read in full.
    """
    required = required_sources(evidence, name)
    lacking = not_checked(evidence, name) if required else {}
    if evidence.complete and not evidence.has_closing_snapshot(name):
        lacking = dict.fromkeys(required, Reason.NO_CLOSING_SNAPSHOT) | lacking
    for part, why in sorted(lacking.items()):
        # A source that an expectation needs reports for itself where only that part is unknown.
        source = cast(HealthSource, part.partition(".")[0])
        if part in required or source in evidence.plan.cluster.require_health:
            yield Finding("inconclusive", SourceNotChecked(part, why), source=source)
