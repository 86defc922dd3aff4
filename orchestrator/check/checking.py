"""One check from start to end: recall, read, load the GPUs if asked, judge, and remember."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from orchestrator.check import wording
from orchestrator.check.conclusion import Conclusion
from orchestrator.check.memory import MemoryFile, Unusable
from orchestrator.check.reading import PATIENCE, Readers
from orchestrator.check.reference import advanced, aligned
from orchestrator.check.result import Activity, Result
from orchestrator.check.subject import subject_of
from orchestrator.model.cluster import Cluster
from orchestrator.report.model import Finding

SECONDS_FOR_JOBS, SECONDS_TO_READ_AGAIN = 25.0, 3.0
"""With Python's start and the end of the ranks, these keep `--active` under 30 s."""


def check(readers: Readers, cluster_file: Path | None, state: Path | None, *, active: bool, forget: bool) -> Result:
    root, deadline, name = readers.root, readers.began + SECONDS_FOR_JOBS, os.uname().nodename
    cluster, file, troubles = _cluster(cluster_file), MemoryFile(state, name, root), list[str]()
    try:
        memory = file.load()
    except Unusable as error:
        memory = None
        troubles.append(str(error))
    memory = None if forget else memory

    now = readers.reading()
    if memory and readers.began < memory.saved_at < time.monotonic() and not now.broken:
        # Another check has ended meanwhile, and its reading may be newer than ours.
        now = Readers(root, PATIENCE).reading()
    last = memory.reference if memory and memory.reference.boot_id == now.health.boot_id else None
    reference, activity = aligned(last or now.health, now.health), Activity()
    if active:
        from orchestrator.check.active import load_devices

        activity = load_devices(subject_of(name, root, cluster, now, reference, {}), root, deadline)
    if activity.versions:
        # For the errors that the load has brought out. A slow library gets no blame for our being short of time.
        again = Readers(root, deadline + SECONDS_TO_READ_AGAIN - time.monotonic()).reading()
        if late := [source for source in again.broken if source not in now.broken]:
            activity.left_undone.append(_not_read_again(late))
        else:
            now, reference = again, aligned(reference, again.health)

    subject = subject_of(name, root, cluster, now, reference, activity.versions)
    period = wording.SINCE_THE_LAST if last else wording.AT_THE_FIRST
    conclusion = Conclusion(subject, reference, activity, memory.standing if memory else [], period)
    try:
        file.save(advanced(reference, now.health), conclusion.standing)
    except Unusable as error:
        troubles.append(str(error))
    return conclusion.result(troubles)


def _cluster(path: Path | None) -> Cluster:
    if not path:
        return Cluster.model_construct()
    from orchestrator.config.load import load_cluster

    return load_cluster(path, tested=())


def _not_read_again(sources: Sequence[str]) -> Finding:
    message = f"{', '.join(sources)} could not be read again after the load"
    return wording.of_the_check("inconclusive", "not_checked", message, "Check again.")
