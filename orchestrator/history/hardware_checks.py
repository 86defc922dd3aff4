"""A node's health sources, and what the cluster files expect of it, over several runs."""

from collections.abc import Sequence

from orchestrator.hardware.health import SOURCES, sources_for
from orchestrator.history.inventory import Inventory
from orchestrator.history.judged import JudgedRun
from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import NodeInfo
from orchestrator.verdict.checks import PRESENCE, CheckKey, Measured
from orchestrator.verdict.health.expectations import hardware_checks, shows, stated

_BEST_LAST = ("no", "not_applicable", "yes")


def hardware_checks_over(
    runs: Sequence[JudgedRun], name: str, cluster: Cluster, inventory: Inventory
) -> dict[CheckKey, Measured]:
    """The checks that any run or the common terms ask for, and whether some run has read each on this machine."""
    having = [run for run in runs if name in run.evidence.nodes]
    checks: dict[CheckKey, Measured] = {PRESENCE: "yes" if having else "no"}
    own = sources_for(inventory.nodes.get(name) or NodeInfo(name=name))
    for source in SOURCES:
        if source in cluster.require_health or (source in own and own[source].is_required_by(cluster)):
            checks[CheckKey("health", source)] = "no"
    checks |= dict.fromkeys(stated(cluster), "no")
    for run in having:
        read = hardware_checks(run.held, name)
        if run.evidence.is_imported:
            read = {key: "yes" for key in stated(cluster) if shows(run.held, name, key, cluster)}
        counts = name in run.evidence.names and inventory.is_as_it_was(run, "", name)
        for key, measured in read.items():
            if counts:
                checks[key] = max(measured, checks.get(key, "no"), key=_BEST_LAST.index)
            elif measured == "no":
                checks.setdefault(key, measured)
    return checks
