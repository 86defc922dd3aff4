"""`import`: makes a run's record from other tools' files."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from orchestrator.config.load import load_cluster
from orchestrator.driver.folders import read_evidence
from orchestrator.driver.listener import Listener
from orchestrator.driver.planning import host_list
from orchestrator.evidence import record
from orchestrator.evidence.run import Evidence
from orchestrator.importers import names, readers
from orchestrator.importers.run import as_events, left_to_the_signoff
from orchestrator.model.cluster import Cluster
from orchestrator.util.errors import bad_input


def record_files(
    files: Sequence[Path],
    *,
    out: Path,
    peers: float,
    cluster: Path | None,
    collective: str | None,
    hosts: str | None,
    baseline: Path | None,
    listener: Listener,
) -> Evidence:
    """Writes the record to `out`, and returns its evidence, for `reports.publish`."""
    given = host_list("--hosts", hosts) if hosts else []
    described = load_cluster(cluster, tested=()) if cluster else Cluster()
    if described.topology and described.topology.labels:
        message = "topology.labels needs a running Ray, and imported files hold no labels"
        raise bad_input(message, "Describe the network by racks, topology.slurm or topology.switches.", cluster)
    values = names.matched(readers.read(files, collective, given), given, described)
    if cluster:
        # Only now are the nodes known that its topology must place.
        load_cluster(cluster, tested=sorted({node for value in values for node in value.nodes}))
    events = as_events(values, peers, described, (read_evidence(baseline), str(baseline)) if baseline else None)
    del values
    if keys := left_to_the_signoff(described):
        listener.note(f"Note: an import does not check {', '.join(keys)}; `signoff --cluster` does")
    with contextlib.closing(record.Writer(out)) as writer:
        return Evidence.replay(writer.appended(events))
