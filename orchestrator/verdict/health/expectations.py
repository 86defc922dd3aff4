"""A node's checks other than its jobs: its health sources, and what the cluster file expects of it."""

from orchestrator.evidence.run import Evidence
from orchestrator.model.cluster import Cluster
from orchestrator.verdict.checks import EXPECTATIONS, CheckKey, Measured
from orchestrator.verdict.health.health import expected_sources, lacks_the_hardware, not_checked, required_sources
from orchestrator.verdict.health.inventory import by_component, stated_versions


def hardware_checks(evidence: Evidence, name: str) -> dict[CheckKey, Measured]:
    """The health sources and expectations that the run read or had to read, and whether it did. An import has none."""
    if evidence.is_imported:
        return {}
    cluster, checks = evidence.plan.cluster, dict[CheckKey, Measured]()
    lacking, required = not_checked(evidence, name), required_sources(evidence, name)
    for source in expected_sources(evidence, name):
        if source not in lacking and (source not in required or evidence.has_closing_snapshot(name)):
            checks[CheckKey("health", source)] = "yes"
        elif source in required:
            checks[CheckKey("health", source)] = "no"
        elif lacks_the_hardware(evidence, name, source):
            checks[CheckKey("health", source)] = "not_applicable"
    for key in stated(cluster):
        if key.name == "versions" or not evidence.on_cpu:
            checks[key] = "yes" if shows(evidence, name, key, cluster) else "no"
    return checks


def stated(cluster: Cluster) -> list[CheckKey]:
    return [CheckKey("expectation", key) for key in EXPECTATIONS if getattr(cluster, key)]


def shows(evidence: Evidence, name: str, key: CheckKey, cluster: Cluster) -> bool:
    """Whether the run's inventory of the node has what the cluster file expects under this key."""
    node = evidence.nodes.get(name)
    if node is None:
        return False
    if key.name == "gpus_per_node":
        return (node.gpus or 0) >= (cluster.gpus_per_node or 0)
    if key.name == "gpu":
        return {device.model for device in node.devices} == {str(cluster.gpu).lower()}
    return not evidence.is_imported and not any(stated_versions(node, by_component(cluster)))
