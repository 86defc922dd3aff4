"""Turns imported values into the events of an ordinary run."""

import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from orchestrator import __version__
from orchestrator.evidence.run import Evidence
from orchestrator.hardware.catalogue import identify
from orchestrator.history.baseline import with_baseline
from orchestrator.importers.jobs import jobs_of
from orchestrator.importers.measurement import ImportedValue
from orchestrator.importers.outcomes import outcomes
from orchestrator.model import events
from orchestrator.model.cluster import NODE_REQUIREMENTS, Cluster
from orchestrator.model.fleet import DeviceInfo, NodeInfo
from orchestrator.model.job import Job
from orchestrator.model.plan import ImportedFile, Plan
from orchestrator.util.files import sha256_of
from orchestrator.util.hosts import natural, ordered

# The files cannot show what a node has, only who was measured and where they stand.
_KEPT = ("name", "nodes", "racks", "topology", "oversubscription", "batches", "gpu_catalogue", "waive")


def as_events(
    values: Sequence[ImportedValue], peers: float, cluster: Cluster, baseline: tuple[Evidence, str] | None = None
) -> Iterator[events.Event]:
    """Raises for bad input before it gives the first event. `baseline` is an earlier run, with its name."""
    jobs, now = list(jobs_of(values, peers, baseline[0].plan.jobs if baseline else ())), time.time()
    cluster = Cluster(**{key: getattr(cluster, key) for key in _KEPT})
    plan = Plan(suite="import", jobs=[job for job, _ in jobs], cluster=cluster, imported=_files_of(jobs))
    plan = with_baseline(plan, *baseline) if baseline else plan
    files = _shown(list(dict.fromkeys(one.file for one in values)))
    earlier = baseline[0].observations if baseline else {}
    ran_before = {job for job, found in earlier.items() if any(one.status != "not_applicable" for one in found)}
    started = events.RunStarted(
        format=events.FORMAT, version=__version__, time=now, plan=plan, imported_from=list(files.values())
    )
    return itertools.chain(
        (started, events.FleetFound(time=now, device=None, nodes=_nodes(values, cluster))),
        _trials({job.name: own for job, own in jobs}, files, ran_before, now),
        (events.RunEnded(time=now, complete=True),),
    )


def left_to_the_signoff(cluster: Cluster) -> list[str]:
    """What the cluster file expects of a node, and an import does not check."""
    return [key for key in NODE_REQUIREMENTS if getattr(cluster, key)]


def _files_of(jobs: Sequence[tuple[Job, list[ImportedValue]]]) -> list[ImportedFile]:
    """A pipe is left out: it cannot be read again, and is as new as the import."""
    jobs_in: dict[str, set[str]] = defaultdict(set)
    sums: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for job, values in jobs:
        for one in values:
            jobs_in[one.file].add(job.name)
            for node in one.nodes:
                sums[one.file][node] += one.value or 0
    return [
        ImportedFile(
            sha256=sha256_of(path),
            modified=path.stat().st_mtime,
            jobs=sorted(jobs_in[file]),
            sums={node: f"{total:.12g}" for node, total in own.items()},
        )
        for file, own in sums.items()
        if (path := Path(file)).is_file()
    ]


def _shown(files: list[str]) -> dict[str, str]:
    """Reports leave out a file's folder, unless another file has the same name."""
    count = Counter(Path(file).name for file in files)
    return {file: Path(file).name if count[Path(file).name] == 1 else file for file in files}


def _nodes(values: Sequence[ImportedValue], cluster: Cluster) -> list[NodeInfo]:
    indices: dict[str, set[int]] = defaultdict(set)
    models: dict[str, str] = {}
    for nodes, device, ranks, gpus in dict.fromkeys((v.nodes, v.device, v.ranks_per_node, v.gpus) for v in values):
        for node in nodes:
            indices[node].update([device] if device is not None else range(ranks * bool(gpus)))
        # Tools name a model differently, and the order of the files must not decide which name a node gets.
        models |= {node: min(gpu, models.get(node, gpu)) for node, gpu in zip(nodes, gpus, strict=False) if gpu}
    kinds = {(n, models.get(node) or "device") for node, own in indices.items() for n in own}
    devices = {(n, name): identify(DeviceInfo(index=n, name=name), cluster) for n, name in kinds}
    return [
        NodeInfo(
            name=node,
            devices=[devices[n, models.get(node) or "device"] for n in sorted(indices[node])],
            gpus=len(indices[node]) or None,
        )
        for node in sorted(indices, key=natural)
    ]


def _trials(
    jobs: dict[str, list[ImportedValue]], files: Mapping[str, str], ran_before: set[str], now: float
) -> Iterator[events.Event]:
    numbers = itertools.count(1)
    while jobs:
        name = next(iter(jobs))
        own = jobs.pop(name)
        some_ran = name in ran_before or any(not one.trouble or one.trouble.kind != "skipped" for one in own)
        groups: dict[tuple[str, ...], dict[int | None, list[ImportedValue]]] = defaultdict(lambda: defaultdict(list))
        for one in own:
            groups[one.nodes if len(one.nodes) == 1 else ordered(one.nodes)][one.device].append(one)
        for nodes, by_device in groups.items():
            # As in a run, a trial holds one result of each device.
            ranks = len(nodes) * next(iter(by_device.values()))[0].ranks_per_node
            trials: dict[tuple[int, events.Caveat | None], list[events.RankResult]] = defaultdict(list)
            for device, group in by_device.items():
                for turn, outcome in enumerate(outcomes(group, files, some_ran)):
                    own_trial = trials[turn, outcome.pop("caveat", None)]
                    own_trial += [events.RankResult(node=node, device=device, **outcome) for node in nodes]
            for (_, caveat), results in sorted(trials.items(), key=lambda item: item[0][0]):
                number = next(numbers)
                yield events.TrialStarted(trial=events.Trial(id=number, job=name, nodes=nodes, ranks=ranks), time=now)
                yield from (events.RankFinished(trial=number, result=result) for result in results)
                yield events.TrialFinished(trial=number, time=now, caveat=caveat)
