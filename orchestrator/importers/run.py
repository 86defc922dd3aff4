"""Turns imported values into the events of an ordinary run."""

import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from orchestrator import __version__
from orchestrator.evidence.observations import Observation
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

_ByDevice = dict[int | None, list[ImportedValue]]


def as_events(
    values: Sequence[ImportedValue], peers: float, cluster: Cluster, baseline: tuple[Evidence, str] | None = None
) -> Iterator[events.Event]:
    """Returns the events of a run that measured these values. `baseline` is an earlier run, with its name.

    Bad input raises here, before the first event is taken.
    """
    jobs, now = list(jobs_of(values, peers, baseline[0].plan.jobs if baseline else ())), time.time()
    cluster = Cluster(**{key: getattr(cluster, key) for key in _KEPT})
    plan = Plan(suite="import", jobs=[job for job, _ in jobs], cluster=cluster, imported=_files_of(jobs))
    plan = with_baseline(plan, *baseline) if baseline else plan
    files = _shown(list(dict.fromkeys(value.file for value in values)))
    earlier = baseline[0].observations if baseline else {}
    ran_before = {job for job, observations in earlier.items() if _any_applied(observations)}
    started = events.RunStarted(
        format=events.FORMAT, version=__version__, time=now, plan=plan, imported_from=list(files.values())
    )
    return itertools.chain(
        (started, events.FleetFound(time=now, device=None, nodes=_nodes(values, cluster))),
        _trials({job.name: of_job for job, of_job in jobs}, files, ran_before, now),
        (events.RunEnded(time=now, complete=True),),
    )


def _any_applied(observations: Iterable[Observation]) -> bool:
    return any(observation.status != "not_applicable" for observation in observations)


def left_to_the_signoff(cluster: Cluster) -> list[str]:
    """Returns the keys of the cluster file that expect something which an import cannot check."""
    return [key for key in NODE_REQUIREMENTS if getattr(cluster, key)]


def _files_of(jobs: Sequence[tuple[Job, list[ImportedValue]]]) -> list[ImportedFile]:
    """Describes each imported file for the record. Pipes are left out, since they cannot be read again."""
    jobs_in: dict[str, set[str]] = defaultdict(set)
    sums: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for job, values in jobs:
        for value in values:
            jobs_in[value.file].add(job.name)
            for node in value.nodes:
                sums[value.file][node] += value.value or 0
    return [
        ImportedFile(
            sha256=sha256_of(path),
            modified=path.stat().st_mtime,
            jobs=sorted(jobs_in[file]),
            sums={node: f"{total:.12g}" for node, total in by_node.items()},
        )
        for file, by_node in sums.items()
        if (path := Path(file)).is_file()
    ]


def _shown(files: list[str]) -> dict[str, str]:
    """Maps each path to its name in reports, which has a folder only if another file has the same name."""
    count = Counter(Path(file).name for file in files)
    return {file: Path(file).name if count[Path(file).name] == 1 else file for file in files}


def _nodes(values: Sequence[ImportedValue], cluster: Cluster) -> list[NodeInfo]:
    """Returns each measured node, with the devices that its values show."""
    indices: dict[str, set[int]] = defaultdict(set)
    models: dict[str, str] = {}
    shapes = dict.fromkeys((value.nodes, value.device, value.ranks_per_node, value.gpus) for value in values)
    for nodes, device, ranks, gpus in shapes:
        for node in nodes:
            indices[node].update([device] if device is not None else range(ranks * bool(gpus)))
        # Tools name a model differently, and the order of the files must not decide which name a node gets.
        models |= {node: min(gpu, models.get(node, gpu)) for node, gpu in zip(nodes, gpus, strict=False) if gpu}
    kinds = {(n, models.get(node) or "device") for node, of_node in indices.items() for n in of_node}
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
        values = jobs.pop(name)  # So that a large import frees each job's values when it is done with them.
        some_ran = name in ran_before or any(not value.trouble or value.trouble.kind != "skipped" for value in values)
        for nodes, by_device in _by_nodes_and_device(values).items():
            ranks = len(nodes) * next(iter(by_device.values()))[0].ranks_per_node
            for caveat, results in _results_by_trial(nodes, by_device, files, some_ran):
                number = next(numbers)
                yield events.TrialStarted(trial=events.Trial(id=number, job=name, nodes=nodes, ranks=ranks), time=now)
                yield from (events.RankFinished(trial=number, result=result) for result in results)
                yield events.TrialFinished(trial=number, time=now, caveat=caveat)


def _by_nodes_and_device(values: list[ImportedValue]) -> dict[tuple[str, ...], _ByDevice]:
    groups: dict[tuple[str, ...], _ByDevice] = defaultdict(lambda: defaultdict(list))
    for value in values:
        groups[value.nodes if len(value.nodes) == 1 else ordered(value.nodes)][value.device].append(value)
    return groups


def _results_by_trial(
    nodes: tuple[str, ...], by_device: _ByDevice, files: Mapping[str, str], some_ran: bool
) -> list[tuple[events.Caveat | None, list[events.RankResult]]]:
    """Puts the n-th results of all devices into one trial, as in a run. A caveat applies to a whole trial."""
    trials: dict[tuple[int, events.Caveat | None], list[events.RankResult]] = defaultdict(list)
    for device, values in by_device.items():
        for turn, outcome in enumerate(outcomes(values, files, some_ran)):
            caveat = outcome.pop("caveat", None)
            trials[turn, caveat] += [events.RankResult(node=node, device=device, **outcome) for node in nodes]
    return [(caveat, trials[turn, caveat]) for turn, caveat in sorted(trials, key=lambda key: key[0])]
