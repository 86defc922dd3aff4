"""`discover`: a run without jobs, whose inventory of the nodes is all that is kept."""

import tempfile
from pathlib import Path

from orchestrator.driver import ways_in
from orchestrator.driver.listener import Listener
from orchestrator.driver.on_hosts import OnHosts
from orchestrator.driver.planning import host_list
from orchestrator.evidence.run import Evidence
from orchestrator.model.cluster import Cluster
from orchestrator.model.plan import Plan
from orchestrator.util.errors import CannotRun, bad_input

# For a node that someone else uses. It is then listed as not looked at.
_WAIT_SECONDS = 5


def discover(options: ways_in.Options, nodes: str | None, listener: Listener) -> Evidence:
    if options.detach:
        raise bad_input("--detach: discover takes only seconds, and prints its result", "Leave that option out.")
    where = ways_in.choose(options, listener)
    hosts = list(where.way_in.hosts) if isinstance(where, OnHosts) else None
    selected = hosts if nodes is None else host_list("--nodes", nodes)
    plan = Plan(suite="discover", jobs=[], selected=selected, cluster=Cluster(resource_wait=_WAIT_SECONDS))
    with tempfile.TemporaryDirectory(prefix="orchestrator-") as scratch:
        evidence: Evidence = ways_in.start(plan, where, Path(scratch, "run"), listener, lambda found, *_: found)
    if not evidence.health:
        reason = next(iter(evidence.unusable.values()), "it gave no inventory.")
        raise CannotRun(f"no node could be looked at. {next(iter(evidence.nodes), 'The first')}: {reason}")
    return evidence
