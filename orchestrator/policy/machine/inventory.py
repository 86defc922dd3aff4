"""Findings about who is there and what they have."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator

from orchestrator.core import text
from orchestrator.core.fleet import NodeInfo
from orchestrator.core.plan import Cluster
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
        for finding in _gpus(node, evidence.plan.cluster, usual):
            yield node.name, finding
        for message in node.warnings:
            yield node.name, Finding(severity="warning", kind="setup", message=message)
    yield from _versions(nodes)
    yield from _losses(evidence)


def _gpus(node: NodeInfo, cluster: Cluster, usual: dict[str, int]) -> Iterator[Finding]:
    if node.gpus is None:
        return
    has = f"has {text.plural(node.gpus, 'GPU')}"
    if (wanted := cluster.gpus_per_node) and node.gpus < wanted:
        source = "gpus_per_node in the cluster file"
        yield Finding(
            severity="fail",
            kind="gpu_count",
            message=f"{has} of {wanted}",
            value=node.gpus,
            limit=wanted,
            limit_source=source,
        )
    elif not wanted and node.devices and node.gpus < (most := usual.get(node.devices[0].name, 0)):
        message, remedy = (
            f"{has}, where most like nodes have {most}",
            "Set gpus_per_node in the cluster file.",
        )
        yield Finding(
            severity="inconclusive",
            kind="gpu_count",
            message=message,
            value=node.gpus,
            limit=most,
            remedy=remedy,
        )
    if 0 < len(node.devices) < node.gpus:
        yield Finding(
            severity="warning",
            kind="gpu_count",
            message=f"{has}, and ranks_per_node tests only {len(node.devices)}",
        )
    for device in node.devices:
        if cluster.gpu and device.model != cluster.gpu.lower():
            yield Finding(
                severity="fail" if device.model else "inconclusive",
                kind="gpu_model",
                device=device.index,
                message=f"{device.name} is not the {cluster.gpu} that the cluster file expects",
                remedy=None if device.model else "If it is, add its name under gpu_catalogue.",
            )


def _versions(nodes: list[NodeInfo]) -> Iterator[tuple[str, Finding]]:
    groups: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for node in nodes:
        for part, version in node.versions.items():
            groups[node.devices[0].name if node.devices and "firmware" in part else "", part][node.name] = version
    for (_, part), versions in groups.items():
        tally = Counter(versions.values())
        usual = max(tally, key=lambda version: (tally[version], version))
        for name, version in versions.items():
            if version != usual:
                message = f"{part} is {version}, where {tally[usual]} of {len(versions)} nodes have {usual}"
                yield name, Finding(severity="warning", kind="version", message=message)


def _losses(evidence: Evidence) -> Iterator[tuple[str, Finding]]:
    everyone = evidence.lost_everyone
    for name, lost in evidence.lost.items():
        message = f"stopped answering; given up after {text.duration(lost.silent_for)}"
        yield (
            name,
            Finding(
                severity="inconclusive" if everyone else "fail",
                kind="lost",
                job=lost.job,
                phase="trial" if lost.job else "between trials",
                message=message + (", as was every node but the driver's" if everyone else ""),
                remedy="Suspect the head or its network first, then `resume`."
                if everyone
                else "Check its power, network and kernel log.",
                fleet_wide=everyone,
            ),
        )
