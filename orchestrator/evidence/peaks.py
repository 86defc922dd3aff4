"""What the hardware that was sold can do in one group: the peak of each metric, and what healthy parts reach of it."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from orchestrator.compute.bandwidth import TO_EVERY_RANK, bandwidths
from orchestrator.evidence.site import Site
from orchestrator.hardware.health.source import most_common
from orchestrator.hardware.machine import Machine, Speed
from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import DeviceInfo, NodeInfo
from orchestrator.model.health import Health
from orchestrator.model.job import Job, Metric

HOST, NVLINK, NETWORK = "host_gb_per_sec", "nvlink_gb_per_sec", "network_gbps"
# The share of a peak that healthy hardware reaches, where the catalogue does not say. The sources are on GitHub.
_HEALTHY_SHARE = {
    "memory_gb_per_sec": 0.6,  # Most models reach 65 to 82% (NVIDIA/DCGM's diag-skus).
    HOST: 0.81,  # Azure/AI-benchmarking-guide.
    NVLINK: 0.72,  # As on GB200 (Azure/AI-benchmarking-guide).
    NETWORK: 0.9,  # oracle-quickstart/oci-hpc-oke.
}
_HEALTHY_SHARE_OF_FLOPS = 0.45  # Just under what an MI300X reaches in fp8.
_HEALTHY_SHARE_BETWEEN_PCIE_GPUS = 0.1  # Our estimate, for eight GPUs that share the way through the CPUs.
_HEALTHY_SHARE_WITHOUT_NVSWITCH = 0.65  # Four A100s reach 65 to 71% (openfabric-systems/simllm).
_TRAINING_SHARE_OF_MATMUL = 0.6  # Our estimate.


@dataclass(frozen=True)
class Peak:
    """The most that a metric can be, and the part that sets it."""

    value: float
    healthy: float
    figure: str
    """The catalogue's key for it, or `NETWORK`."""
    model: str | None = None
    source: str | None = None
    healthy_source: str | None = None
    """None where `healthy` is our estimate."""
    gbps: float | None = None
    """One node's network."""
    oversubscription: float = 1
    path: str | None = None
    """The part of the machine that sets it, where that is neither the GPU's model nor the network."""

    def times(self, factor: float) -> "Peak":
        return dataclasses.replace(self, value=self.value * factor, healthy=self.healthy * factor)


@dataclass(frozen=True)
class NoPeak:
    """A figure that is needed, and that nothing gives."""

    figure: str
    model: str | None = None
    on_cpu: bool = False


@dataclass(frozen=True, eq=False)
class GroupPeaks:
    """A group's peaks, by metric. Groups of like hardware over a like path share one object, so it can be a key."""

    of: Mapping[str, Peak | NoPeak]
    mixes_models: bool

    def percent(self, metric: str, value: float) -> float | None:
        peak = self.of.get(metric)
        return 100 * value / peak.value if isinstance(peak, Peak) else None

    def percentages(self, metrics: Mapping[str, float]) -> dict[str, float]:
        if not self.of:
            return {}
        shares = ((name, self.percent(name, metrics[name])) for name in self.of if name in metrics)
        return {name: round(share, 2) for name, share in shares if share is not None}


class _Member(NamedTuple):
    """One node's share in a group."""

    models: tuple[str, ...]
    ranks: int
    slots: int
    """How many devices share its network."""
    gbps: float
    """Zero where it is unknown."""
    host_link: Speed | None
    to_nics: float | None
    """What PCIe lets each GPU send to its NICs, in GB/s."""
    nvlink_peers: int


class _GroupShape(NamedTuple):
    """All that a group's peaks depend on."""

    members: tuple[_Member, ...]
    over_nvlink: bool
    leaves_racks: bool
    is_loopback: bool

    @property
    def models(self) -> list[str]:
        return sorted({name for member in self.members for name in member.models})

    @property
    def ranks(self) -> int:
        return sum(member.ranks for member in self.members)


class Peaks:
    """Works out each group's peaks from the catalogue, the cluster file, and the machines as they were first read."""

    def __init__(
        self, cluster: Cluster, nodes: Mapping[str, NodeInfo], health: Mapping[str, Sequence[Health]], on_cpu: bool
    ) -> None:
        self._cluster, self._nodes, self._health, self._on_cpu = cluster, nodes, health, on_cpu
        self._models = {_model_of(device): device for node in nodes.values() for device in node.devices}
        self._members: dict[tuple[str, int | None], _Member] = {}
        self._known: dict[tuple[str, object], GroupPeaks] = {}

    def of(self, job: Job, nodes: Sequence[str], device: int | None, site: Site) -> GroupPeaks:
        found_members = [self._member(name, device) for name in nodes]
        members = tuple(sorted(found_members, key=attrgetter("models", "ranks", "slots", "gbps")))
        crosses = len(nodes) > 1
        # Without a topology, any two nodes may stand in different racks.
        leaves_racks = crosses and bool(not site.topology or site.uplinks(nodes))
        # A loopback goes from one rail to the next, and rails may meet only at the spine.
        shape = members, crosses and site.share_nvlink(job, nodes), leaves_racks or job.is_loopback, job.is_loopback
        if (known := self._known.get((job.name, shape))) is None:
            group = _GroupShape(*shape)
            found = {name: self._peak(name, metric, group) for name, metric in job.metrics.items() if metric.peak}
            known = self._known[job.name, shape] = GroupPeaks(found, len(group.models) > 1)
        return known

    @cached_property
    def _machines(self) -> dict[str, Machine]:
        machines = {}
        for name, node in self._nodes.items():
            snapshots = self._health.get(name) or [Health()]
            with_ports = next((snapshot for snapshot in snapshots if snapshot.ports), snapshots[0])
            machines[name] = Machine(node, with_ports, self._cluster)
        return machines

    @cached_property
    def _usual_gbps(self) -> dict[str, float]:
        """The commonest network rate of each kind of node. It stands in where a node's own ports give none."""
        rates = defaultdict(list)
        for name, machine in self._machines.items():
            if machine.network_gbps:
                rates[self._nodes[name].kind].append(machine.network_gbps)
        return {kind: most_common(own) for kind, own in rates.items()}

    def _member(self, name: str, index: int | None) -> _Member:
        if (name, index) not in self._members:
            self._members[name, index] = self._new_member(name, index)
        return self._members[name, index]

    def _new_member(self, name: str, index: int | None) -> _Member:
        node, machine = self._nodes[name], self._machines[name]
        devices = [device for device in node.devices if index in (None, device.index)]
        slots = node.gpus or len(node.devices) or 1
        gbps = machine.stated_gbps
        to_nics = [machine.gb_per_sec_to_nics]
        if not gbps and not self._on_cpu and machine.compute_nics:  # gloo does not use RDMA ports.
            whole = machine.network_gbps or self._usual_gbps.get(node.kind, 0)
            gbps = whole * slots / machine.gpu_count
            to_nics.append(machine.gb_per_sec_into_nics)
        host_links = [link for device in devices if not self._on_cpu and (link := machine.host_link(device))]
        return _Member(
            models=tuple(sorted(set(map(_model_of, devices)))),
            ranks=len(devices) or 1,
            slots=slots,
            gbps=gbps or 0,
            host_link=min(host_links, key=lambda link: link.gb_per_sec, default=None),
            to_nics=min(filter(None, to_nics), default=None),
            nvlink_peers=machine.nvlink_peers,
        )

    def _peak(self, name: str, metric: Metric, group: _GroupShape) -> Peak | NoPeak:
        figure = str(metric.peak)
        if metric.collective:
            peak = self._bus(metric.collective, group)
            algorithm, bus = bandwidths(metric.collective, 1, 1, group.ranks)
            return peak.times(algorithm / bus) if figure == "algbw" and bus and isinstance(peak, Peak) else peak
        peak = self._of_slowest_device(name, figure, group)
        if metric.gb_per_tflop is None or isinstance(peak, NoPeak):
            return peak
        return self._utilisation(peak, metric, group)

    def _of_slowest_device(self, name: str, figure: str, group: _GroupShape) -> Peak | NoPeak:
        peaks = []
        for member in dict.fromkeys(group.members):
            for device in map(self._models.__getitem__, member.models):
                peaks.append(_to_host(device, member, name) if figure == HOST else _of_model(device, figure))
        return _slowest(peaks or [NoPeak(figure)])

    def _utilisation(self, peak: Peak, metric: Metric, group: _GroupShape) -> Peak | NoPeak:
        """The peak of a training job's utilisation, in percent of the GPU's `peak`."""
        # A healthy step is taken to compute and then to communicate, which is slower than one that overlaps the two.
        seconds = 1 / (_TRAINING_SHARE_OF_MATMUL * peak.healthy)
        if metric.gb_per_tflop and group.ranks > 1:
            if isinstance(link := self._bus("all_reduce", group), NoPeak):
                return link
            seconds += metric.gb_per_tflop / link.healthy
        return dataclasses.replace(peak, value=100, healthy=100 / seconds / peak.value, healthy_source=None)

    def _bus(self, op: str, group: _GroupShape) -> Peak | NoPeak:
        """A collective's bus bandwidth is that of the slowest link which its data must cross."""
        links = [link for member in dict.fromkeys(group.members) for link in self._links(op, member, group)]
        return _slowest(links or [NoPeak(HOST)])

    def _links(self, op: str, member: _Member, group: _GroupShape) -> Iterator[Peak | NoPeak]:
        devices = [] if self._on_cpu else [self._models[name] for name in member.models]
        if group.is_loopback:
            member = member._replace(ranks=1)  # NCCL treats each GPU as a node of its own.
        crosses = group.is_loopback or (len(group.members) > 1 and not group.over_nvlink)
        if member.ranks > 1 or not crosses:
            yield from (self._between_gpus(op, device, member) for device in devices)
        if crosses:
            yield from self._network_links(op, member, group, has_gpus=bool(devices))

    def _network_links(self, op: str, member: _Member, group: _GroupShape, has_gpus: bool) -> Iterator[Peak | NoPeak]:
        if not member.gbps:
            yield NoPeak(NETWORK, on_cpu=self._on_cpu)
            return
        flows = _flows(op, member, group)
        slower = (group.leaves_racks and self._cluster.oversubscription) or 1
        one_flow = member.gbps / 8 / member.slots / slower
        healthy = one_flow * _HEALTHY_SHARE[NETWORK]
        source = "the cluster file" if self._cluster.network_gbps else None
        network = Peak(one_flow, healthy, NETWORK, source=source, gbps=member.gbps, oversubscription=slower)
        # CPU ranks have no NICs of their own, so one flow can fill the node's link.
        yield network.times(flows * member.ranks if self._on_cpu and op == "send_recv" else flows)
        if has_gpus and member.to_nics:
            healthy = member.to_nics * _HEALTHY_SHARE[HOST]
            yield Peak(member.to_nics, healthy, HOST, path="PCIe between the GPUs and their NICs").times(flows)

    def _between_gpus(self, op: str, device: DeviceInfo, member: _Member) -> Peak | NoPeak:
        stated, links = self._cluster.nvlinks_per_gpu, device.links
        if stated == 0 or NVLINK not in device.peaks or (links.nvlinks_optional and not member.nvlink_peers):
            if isinstance(pcie := _to_host(device, member), NoPeak):
                return pcie
            return dataclasses.replace(pcie, healthy=pcie.value * _HEALTHY_SHARE_BETWEEN_PCIE_GPUS, healthy_source=None)
        if isinstance(peak := _of_model(device, NVLINK), NoPeak):
            return peak
        if member.nvlink_peers and not links.mesh_links:
            # What the model reaches was measured through a switch.
            healthy, path = peak.value * _HEALTHY_SHARE_WITHOUT_NVSWITCH, "NVLink without a switch"
            peak = dataclasses.replace(peak, healthy=healthy, healthy_source=None, path=path)
        share = min(1, stated / links.nvlinks) if stated and links.nvlinks else 1
        if peers := links.mesh_links or member.nvlink_peers:
            share *= min(1, (1 if op == "send_recv" else max(1, member.ranks - 1)) / peers)
        return peak.times(share)


def _model_of(device: DeviceInfo) -> str:
    """The catalogue key if there is one, since torch may give two models the same name, and one model several."""
    return device.model or device.name


def _of_model(device: DeviceInfo, figure: str, metric: str = "") -> Peak | NoPeak:
    """The catalogue's peak for a device. A healthy figure for this very metric is preferred to the general one."""
    if figure == "half":
        figure = "fp16" if "fp16" in device.peaks and "bf16" not in device.peaks else "bf16"
    if not (value := device.peaks.get(figure)):
        return NoPeak(figure, device.name)
    reached = device.reached.get(metric) or device.reached.get(figure)
    healthy = reached or value * _HEALTHY_SHARE.get(figure, _HEALTHY_SHARE_OF_FLOPS)
    source = device.reached_source if reached else None
    return Peak(value, healthy, figure, device.model, device.peak_source, source)


def _to_host(device: DeviceInfo, member: _Member, metric: str = "") -> Peak | NoPeak:
    """The model's host link, or the narrowest PCIe link on the way to the CPU where that is less."""
    peak, link = _of_model(device, HOST, metric), member.host_link
    if not link or device.links.c2c or (isinstance(peak, Peak) and peak.value <= link.gb_per_sec):
        return peak
    healthy = min(link.gb_per_sec * _HEALTHY_SHARE[HOST], peak.healthy if isinstance(peak, Peak) else link.gb_per_sec)
    return Peak(link.gb_per_sec, healthy, HOST, path=f"{link} between the GPU and the CPU")


def _flows(op: str, member: _Member, group: _GroupShape) -> float:
    """The bus bandwidth, as a multiple of what one rank can send to another node.

    Of these peaks, the H100s of xxrjun/nccl-tests-cluster reach 98% on one rail, 92 to 98% in all-to-all, and 78 to 91%
    in other collectives on ten nodes. In send_recv they reach 80%, or 50% with the two channels of NCCL up to 2.28.
    """
    if op in TO_EVERY_RANK:
        # Only the chunks for other nodes cross the network, and the bus bandwidth counts them all.
        return (group.ranks - 1) / (group.ranks - member.ranks)
    # In send_recv only a node's last rank sends to another node. A ring is spread over all the NICs.
    return 1 if op == "send_recv" else member.ranks


def _slowest(links: Sequence[Peak | NoPeak]) -> Peak | NoPeak:
    """The lowest peak, with the lowest healthy value. If any link's peak is unknown, so is the result."""
    peaks = [link for link in links if isinstance(link, Peak)]
    if len(peaks) < len(links):
        return next(link for link in links if isinstance(link, NoPeak))
    weakest = min(peaks, key=lambda peak: peak.healthy)
    lowest = min(peaks, key=lambda peak: peak.value)
    return dataclasses.replace(lowest, healthy=weakest.healthy, healthy_source=weakest.healthy_source)
