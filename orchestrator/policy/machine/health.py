"""Has every health source judge every snapshot of each node. The rules are the sources' own."""

from collections.abc import Iterator, Mapping

from orchestrator.core.health import Health, HealthSource
from orchestrator.hardware.health import SOURCES
from orchestrator.hardware.health.source import Checkup, HardwareFault
from orchestrator.policy.causes import Detail, DeviceUnseen, Reason, SourceNotChecked
from orchestrator.policy.evidence import Evidence
from orchestrator.policy.findings import Finding


def health_findings(evidence: Evidence) -> Iterator[tuple[str, Finding]]:
    """A fault that several snapshots show is one finding, with the facts of the last."""
    fleet, available = [snapshots[0] for snapshots in evidence.health.values()], evidence.available
    typical = {name: source.typical(fleet) for name, source in SOURCES.items()}
    for name in evidence.nodes:
        faults = {fault.identity: fault for fault in _faults(evidence, name, typical)}
        yield from ((name, Finding(fault.severity, fault, device=fault.device)) for fault in faults.values())
        if name in evidence.health or name in available:
            yield from ((name, finding) for finding in _required_but_not_checked(evidence, name))


def _faults(
    evidence: Evidence, name: str, typical: Mapping[HealthSource, Mapping[str, float]]
) -> Iterator[HardwareFault]:
    """Counters start again when a machine reboots, so a snapshot is only held against those of the same boot."""
    snapshots = evidence.health.get(name, [])
    since_boot: dict[str | None, Health] = {}
    since_resume: dict[str | None, Health] = {}
    for index, now in enumerate(snapshots):
        if resumed := index in evidence.pauses.get(name, ()):
            since_resume = {}
        for source in sorted(SOURCES):
            yield from SOURCES[source].judge(
                Checkup(
                    node=evidence.nodes[name],
                    cluster=evidence.plan.cluster,
                    on_cpu=evidence.on_cpu,
                    now=now,
                    is_last=index == len(snapshots) - 1,
                    first=snapshots[0],
                    first_since_boot=since_boot.setdefault(now.boot_id, now),
                    first_since_resume=since_resume.setdefault(now.boot_id, now),
                    before_pause=snapshots[index - 1] if resumed else None,
                    typical=typical[source],
                )
            )


def not_checked(evidence: Evidence, name: str) -> dict[HealthSource, Detail]:
    """The sources that any of the node's snapshots lacks, in whole or for one GPU, with the reason."""
    snapshots = evidence.health.get(name)
    if not snapshots:
        return dict.fromkeys(SOURCES, Reason.NEVER_READ)
    lacking: dict[HealthSource, Detail] = {}
    for snapshot in snapshots:
        for source in () if evidence.on_cpu else SOURCES:
            if unseen := SOURCES[source].unseen_devices(evidence.nodes[name], snapshot):
                lacking[source] = DeviceUnseen(unseen[0])
        lacking.update(snapshot.not_checked)
    return lacking


def _required_but_not_checked(evidence: Evidence, name: str) -> Iterator[Finding]:
    """A source that the cluster file requires must be read both before and after the jobs."""
    cluster, lacking = evidence.plan.cluster, not_checked(evidence, name)
    if evidence.complete and len(evidence.health.get(name, ())) < 2:
        lacking = dict.fromkeys(SOURCES, Reason.NO_CLOSING_SNAPSHOT) | lacking
    for source, why in sorted(lacking.items()):
        if source in cluster.require_health or SOURCES[source].is_required_by(cluster):
            yield Finding("inconclusive", SourceNotChecked(source, why))
