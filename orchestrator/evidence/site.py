"""Where the nodes stand, and so which readings are alike."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.job import Job
from orchestrator.model.topology import Topology, listed_paths, topology_of
from orchestrator.util.hosts import fold

OVER_NVLINK = -1


class Setting(NamedTuple):
    """What readings must share to be each other's peers."""

    hardware: str
    """With the batch, where the cluster file names one."""
    rail: int | None = None
    distance: int = 0
    """How many levels above the rack the nodes meet, or `OVER_NVLINK`."""
    size: int = 0
    """The number of nodes, in scope `group`."""

    @property
    def path(self) -> str:
        """All but the hardware, as reports and stored baselines name it."""
        reach = {OVER_NVLINK: "over NVLink", 0: "", 1: "between racks"}.get(self.distance, f"{self.distance} levels up")
        words = (f"rail {self.rail}" if self.rail is not None else "", f"{self.size} nodes" if self.size else "", reach)
        return ", ".join(filter(None, words))

    @property
    def label(self) -> str:
        return ", ".join(filter(None, (self.hardware, self.path)))


class Site:
    """The network above the nodes, and the batches that they came in."""

    def __init__(
        self, cluster: Cluster, nodes: Mapping[str, NodeInfo], found_racks: Sequence[Sequence[str]] = ()
    ) -> None:
        self._nodes = nodes
        self._batch = {node: batch for batch, members in cluster.batches.items() for node in members}
        self._kinds: dict[tuple[str, int | None], str] = {}
        self._uplinks: dict[tuple[str, ...], list[str]] = {}
        self.oversubscription = cluster.oversubscription or 1
        self.topology = topology_of(cluster, nodes)
        # Sizes come from the cluster file, since `--nodes` may pick one node of a full rack.
        self.sizes = Counter(switch for path in listed_paths(cluster).values() for switch in path)
        self.blameless = {switch for switch, size in self.sizes.items() if size == 1}
        """Switches whose uplink is no part of its own. A node that has one to itself answers for it."""
        self.is_inferred = bool(found_racks) and not self.topology
        """The racks are not declared, but were found by a job of pairs."""
        if self.is_inferred:
            # A node that is in none of them may have a rack to itself. Of two sides, the smaller has the uplink.
            racks = {fold(rack): rack for rack in found_racks}
            paths = {node: (name,) for name, rack in racks.items() for node in rack}
            self.topology = Topology({node: paths.get(node, (node,)) for node in nodes})
            self.blameless = {name for name, rack in racks.items() if 2 * len(rack) > len(nodes)}

    def kind(self, node: str, device: int | None = None) -> str:
        """The hardware of a node, or of one of its devices."""
        if (node, device) not in self._kinds:
            info = self._nodes[node]
            kind = ((device is not None and info.device(device)) or info).kind
            self._kinds[node, device] = f"{kind} of batch {self._batch[node]}" if node in self._batch else kind
        return self._kinds[node, device]

    def uplinks(self, nodes: Sequence[str]) -> Sequence[str]:
        """The switches that have some of these nodes below them, and not all, so that traffic leaves them."""
        if not self.topology:
            return ()
        if (key := tuple(nodes)) not in self._uplinks:
            paths = list(filter(None, map(self.topology.above, nodes)))
            below = Counter(switch for path in paths for switch in path)
            # A node without a place is in none of the racks, but may be below any switch above them.
            racks = {path[0] for path in paths} if len(paths) < len(nodes) else set()
            self._uplinks[key] = [switch for switch, count in below.items() if count < len(paths) or switch in racks]
        return self._uplinks[key]

    def share_nvlink(self, job: Job, nodes: Sequence[str]) -> bool:
        """Whether NCCL joins these nodes by NVLink, and leaves their NICs idle."""
        domains = {self._nodes[node].nvlink_domain for node in nodes}
        return len(domains) == 1 and None not in domains and job.env.get("NCCL_MNNVL_ENABLE") != "0"

    def setting(self, job: Job, nodes: Sequence[str], device: int | None) -> Setting:
        span = job.layout.span
        if len(nodes) == 1:
            cpu = self._nodes[nodes[0]].cpu if job.subject == "host" else None
            gpu = self._nodes[nodes[0]].device(device) if device is not None else None
            copies = gpu and gpu.narrower_link and any(one.peak == "host_gb_per_sec" for one in job.metrics.values())
            return _alone(self.kind(nodes[0], device), gpu.narrower_link if gpu and copies else cpu)
        # Racks differ in size once a node has failed, and must still be each other's peers.
        hardware = _together(tuple([self.kind(node, device) for node in nodes]), is_counted=span != "group")
        if span == "all":
            return Setting(hardware)
        return Setting(hardware, device, self.distance(job, nodes), len(nodes) if span == "group" else 0)

    def distance(self, job: Job, nodes: Sequence[str]) -> int:
        """How many levels above their racks these nodes meet, or `OVER_NVLINK`."""
        if self.share_nvlink(job, nodes):
            return OVER_NVLINK
        if left := set(self.uplinks(nodes)):
            return max(len(left.intersection(self.topology.above(node))) for node in nodes)
        # Nothing says that nodes without a place share a rack.
        return int(bool(self.topology) and not self.topology.rack(nodes[0]))


@lru_cache(maxsize=256)
def _alone(kind: str, host: str | None) -> Setting:
    """`host` is the CPU or the link to it, for a job that depends on that."""
    return Setting(f"{kind} on {host}" if host else kind)


@lru_cache(maxsize=256)
def _together(kinds: tuple[str, ...], *, is_counted: bool) -> str:
    return " + ".join(f"{n} x ({kind})" if n > 1 and is_counted else kind for kind, n in sorted(Counter(kinds).items()))
