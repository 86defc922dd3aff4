"""Findings about which nodes are there, and what they have."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator

from orchestrator.core.fleet import NodeInfo
from orchestrator.core.plan import Cluster
from orchestrator.policy.causes import GpuUnopened, Lost, OddVersion, OtherGpuModel, TooFewGpus, UntestedGpus
from orchestrator.policy.evidence import Evidence
from orchestrator.policy.findings import Finding


def inventory_findings(evidence: Evidence) -> Iterator[tuple[str, Finding]]:
    nodes = list(evidence.nodes.values())
    counts = defaultdict(list)
    for node in nodes:
        if node.gpus and node.devices:
            counts[node.devices[0].name].append(node.gpus)
    usual = {model: max(statistics.multimode(found)) for model, found in counts.items()}
    for node in nodes:
        yield from ((node.name, finding) for finding in _gpus(node, evidence.plan.cluster, usual))
        yield from ((node.name, Finding("warning", GpuUnopened(error))) for error in node.warnings)
    yield from _versions(nodes)
    yield from _losses(evidence)


def _gpus(node: NodeInfo, cluster: Cluster, usual: dict[str, int]) -> Iterator[Finding]:
    """A node fails for lacking what the cluster file states. Lacking what most nodes have is only inconclusive."""
    if node.gpus is None:
        return
    stated = cluster.gpus_per_node
    expected = stated or (usual.get(node.devices[0].name, 0) if node.devices else 0)
    if node.gpus < expected:
        yield Finding("fail" if stated else "inconclusive", TooFewGpus(node.gpus, expected, is_stated=bool(stated)))
    if 0 < len(node.devices) < node.gpus:
        yield Finding("warning", UntestedGpus(node.gpus, len(node.devices)))
    for device in node.devices:
        if cluster.gpu and device.model != cluster.gpu.lower():
            # A name that the catalogue lacks may be another spelling of the expected model.
            cause = OtherGpuModel(device.name, cluster.gpu, is_in_catalogue=bool(device.model))
            yield Finding("fail" if device.model else "inconclusive", cause, device=device.index)


def _versions(nodes: list[NodeInfo]) -> Iterator[tuple[str, Finding]]:
    """Warns of a version that differs from the commonest. Firmware is compared among nodes of one GPU model."""
    groups: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for node in nodes:
        for component, version in node.versions.items():
            model = node.devices[0].name if node.devices and "firmware" in component else ""
            groups[model, component][node.name] = version
    for (_, component), versions in groups.items():
        tally = Counter(versions.values())
        usual = max(tally, key=lambda version: (tally[version], version))
        for name, version in versions.items():
            if version != usual:
                yield name, Finding("warning", OddVersion(component, version, usual, tally[usual], len(versions)))


def _losses(evidence: Evidence) -> Iterator[tuple[str, Finding]]:
    """A lost node fails, unless all were lost: then the head is the likelier cause."""
    everyone = evidence.lost_everyone
    for name, lost in evidence.lost.items():
        phase = "trial" if lost.job else "between trials"
        cause = Lost(lost.silent_for)
        yield name, Finding("inconclusive" if everyone else "fail", cause, lost.job, phase=phase, fleet_wide=everyone)
