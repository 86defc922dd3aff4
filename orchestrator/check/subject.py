"""What a check takes this machine to be, and what it holds it to."""

from pathlib import Path
from typing import NamedTuple

from orchestrator import __version__
from orchestrator.check.reading import Reading
from orchestrator.evidence.run import Evidence
from orchestrator.hardware import host
from orchestrator.hardware.catalogue import identify
from orchestrator.hardware.inventory import as_built, device_of, versions_in
from orchestrator.model.cluster import Cluster
from orchestrator.model.events import FORMAT, FleetFound, RunStarted
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.health import Health
from orchestrator.model.job import Job
from orchestrator.model.plan import Plan

_KNOWN_ONLY_TO_RANKS = ("torch", "cuda", "nccl")
_SECONDS_TO_TRAIN_LINKS = 300


class Subject(NamedTuple):
    """This machine as a run's only node."""

    node: NodeInfo
    cluster: Cluster
    health: Health
    on_gpus: bool

    @property
    def has_just_started(self) -> bool:
        """Its NVLinks may still be training."""
        return (self.health.uptime or 0) < _SECONDS_TO_TRAIN_LINKS

    def evidence(self, jobs: list[Job], now: float) -> Evidence:
        """That of a run which has met the node, and read its health."""
        # Validating these would cost a tenth of a check's time, and their parts are valid already.
        plan = Plan.model_construct(suite="check", jobs=jobs, cluster=self.cluster, requires_own_health=True)
        evidence = Evidence(RunStarted.model_construct(format=FORMAT, version=__version__, time=now, plan=plan))
        evidence.add(FleetFound.model_construct(time=now, device="cuda" if self.on_gpus else "cpu", nodes=[self.node]))
        evidence.health[self.node.name].append(self.health)
        return evidence


def subject_of(
    name: str, root: Path, cluster: Cluster, reading: Reading, reference: Health, of_ranks: dict[str, str]
) -> Subject:
    """Its GPUs are the `reference`'s, which has any that are gone. `of_ranks` has the versions that ranks saw."""
    now = reading.health
    on_gpus = cluster.device != "cpu" and (_expects_gpus(cluster) or _shows_gpus(now) or _shows_gpus(reference))
    # One that is too sick to give its name has a finding for that.
    gpus = [gpu for gpu in reference.gpus if on_gpus and (gpu.uuid or gpu.amd or not (gpu.lost or gpu.nvml_errors))]
    node = NodeInfo(
        name=name,
        host=name,
        interface=host.default_interface(root),
        boot_id=now.boot_id,
        cpu=now.host.cpu if now.host else None,
        # A library that cannot be read has not counted none.
        gpus=(len(now.gpus) or len(gpus) or None) if on_gpus else None,
        devices=[identify(device_of(gpu, gpu.index), cluster) for gpu in gpus],
        versions=of_ranks | versions_in(now, on_gpus),
    )
    cluster = _for_one_machine(cluster, reading, knows_ranks=bool(of_ranks))
    return Subject(as_built(node, now, cluster), cluster, now, on_gpus)


def _expects_gpus(cluster: Cluster) -> bool:
    return bool(cluster.device == "cuda" or cluster.gpu or cluster.gpus_per_node or cluster.nvlinks_per_gpu)


def _shows_gpus(snapshot: Health) -> bool:
    """AMD's Instinct GPUs are in `gpus` without any library, and its other cards only drive displays."""
    devices = snapshot.host.devices if snapshot.host else []
    on_bus = any(device.role == "GPU" and str(device.pci_id).startswith("10de:") for device in devices)
    in_log = any(error.is_xid or error.kind.startswith("gpu_") for error in snapshot.kernel_errors)
    return bool(snapshot.gpus) or on_bus or in_log


def _for_one_machine(cluster: Cluster, reading: Reading, knows_ranks: bool) -> Cluster:
    versions = {
        component: version
        for component, version in cluster.versions.items()
        if knows_ranks or component.lower() not in _KNOWN_ONLY_TO_RANKS
    }
    # A reader only hangs or crashes on hardware that is there.
    required = [*cluster.require_health, *reading.broken]
    of_the_fleet: dict[str, object] = {"nodes": None, "racks": {}, "topology": None, "batches": {}}
    return cluster.model_copy(update=of_the_fleet | {"versions": versions, "require_health": required})
