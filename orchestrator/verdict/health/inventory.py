"""Findings about which nodes are there, and what they have."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping

from orchestrator.evidence.run import Evidence
from orchestrator.hardware.health.source import most_common
from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import COMPONENTS, NodeInfo
from orchestrator.model.severity import Severity
from orchestrator.verdict.causes import (
    GpuUnopened,
    Lost,
    OddVersion,
    OtherGpuModel,
    OtherVersion,
    TooFewGpus,
    UntestedGpus,
)
from orchestrator.verdict.findings import Finding


def inventory_findings(evidence: Evidence) -> Iterator[tuple[str, Finding]]:
    nodes = list(evidence.nodes.values())
    usual = _usual_counts(nodes) | _usual_counts(node for node, _ in evidence.plan.earlier_fleet.examples)
    for node in nodes:
        yield from ((node.name, finding) for finding in _gpus(node, evidence.plan.cluster, usual, evidence.is_imported))
        yield from ((node.name, Finding("warning", GpuUnopened(error))) for error in node.warnings)
    stated = by_component(evidence.plan.cluster)
    # A node keeps its first inventory, and may have been given other software before a `resume`.
    latest = evidence.fleet.nodes if evidence.fleet else []
    tested = (node for node in nodes + latest if node.name not in evidence.unusable)
    yield from dict.fromkeys((node.name, finding) for node in tested for finding in stated_versions(node, stated))
    yield from _odd_versions(nodes, stated.keys())
    yield from _losses(evidence)


def _usual_counts(nodes: Iterable[NodeInfo]) -> dict[str, int]:
    counts = defaultdict(list)
    for node in nodes:
        if node.gpus and node.devices:
            counts[node.devices[0].name].append(node.gpus)
    return {model: most_common(found) for model, found in counts.items()}


def _gpus(node: NodeInfo, cluster: Cluster, usual: dict[str, int], is_imported: bool) -> Iterator[Finding]:
    """Findings on the number and model of GPUs. Fewer than stated is a failure; fewer than usual is inconclusive."""
    if node.gpus is None:
        return
    stated = cluster.gpus_per_node
    expected = stated or (usual.get(node.devices[0].name, 0) if node.devices else 0)
    if node.gpus < expected:
        yield Finding("fail" if stated else "inconclusive", TooFewGpus(node.gpus, expected, bool(stated), is_imported))
    if 0 < len(node.devices) < node.gpus:
        yield Finding("warning", UntestedGpus(node.gpus, len(node.devices)))
    for device in node.devices:
        if cluster.gpu and device.model != cluster.gpu.lower():
            # A name that the catalogue lacks may be another spelling of the expected model.
            cause = OtherGpuModel(device.name, cluster.gpu, is_in_catalogue=bool(device.model))
            yield Finding("fail" if device.model else "inconclusive", cause, device=device.index)


def by_component(cluster: Cluster) -> dict[str, str]:
    """The cluster file's versions, keyed by the inventory's spelling of each component."""
    spelled = {component.lower(): component for component in COMPONENTS}
    return {spelled.get(key.lower(), key): version for key, version in cluster.versions.items()}


def stated_versions(node: NodeInfo, stated: Mapping[str, str]) -> Iterator[Finding]:
    """A finding for each version that is not the stated one. As in pip, 2.13.0 also matches 2.13.0+cu128."""
    for component, expected in stated.items():
        version = node.versions.get(component)
        if not version or expected not in (version, version.partition("+")[0]):
            yield Finding("fail" if version else "inconclusive", OtherVersion(component, version, expected))


def _odd_versions(nodes: list[NodeInfo], stated: Container[str]) -> Iterator[tuple[str, Finding]]:
    """Warns of a version that differs from the commonest. Firmware is compared among nodes of one GPU model."""
    groups: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for node in nodes:
        for component, version in node.versions.items():
            is_firmware = "firmware" in component or component == "BIOS"
            if component not in stated:
                groups[node.devices[0].name if node.devices and is_firmware else "", component][node.name] = version
    for (_, component), versions in groups.items():
        usual = most_common(versions.values())
        count = sum(version == usual for version in versions.values())
        for name, version in versions.items():
            if version != usual:
                yield name, Finding("warning", OddVersion(component, version, usual, count, len(versions)))


def _losses(evidence: Evidence) -> Iterator[tuple[str, Finding]]:
    """A lost node fails, unless it was lost in an outage."""
    lost_everyone = all(evidence.nodes[name].hosts_driver for name in evidence.available)
    outage_of = {name: outage for outage in evidence.outages for name in outage}
    for name, lost in evidence.lost.items():
        phase = "trial" if lost.job else "between trials"
        cause = Lost(lost.silent_for, len(outage_of.get(name, ())))
        severity: Severity = "inconclusive" if cause.in_outage_of else "fail"
        fleet_wide = bool(cause.in_outage_of) and lost_everyone
        yield name, Finding(severity, cause, lost.job, phase=phase, fleet_wide=fleet_wide)
