"""Warns of nodes whose NICs reach the GPUs only through host memory."""

from collections import defaultdict
from collections.abc import Iterator

from orchestrator.core import hosts
from orchestrator.core.events import RankResult
from orchestrator.policy.evidence import Evidence
from orchestrator.policy.findings import Finding

_REMEDY = (
    "Load nvidia-peermem, or use the open kernel driver with DMA-BUF. Check NCCL_NET_GDR_LEVEL, "
    "and that `nvidia-smi topo -m` shows a NIC on each GPU's PCIe switch."
)


def gpu_direct_findings(evidence: Evidence) -> Iterator[tuple[str, Finding]]:
    """One for each node, however many jobs showed it. Sockets never have GPUDirect, so no remedy would help them."""
    without: dict[str, list[RankResult]] = defaultdict(list)
    for observations in evidence.observations.values():
        for result in (result for one in observations for result in one.results):
            if result.gpu_direct is False and not result.used_sockets:
                without[result.node].append(result)
    for node, results in without.items():
        devices = {str(result.device) for result in results}
        which = f"device{'s' * (len(devices) > 1)} {hosts.fold(devices).strip('[]')}"
        networks = ", ".join(sorted({str(result.network) for result in results}))
        message = f"GPUDirect RDMA is off, so NCCL's traffic went through host memory: {which}, over {networks}"
        yield node, Finding(severity="warning", kind="gpu_direct", message=message, remedy=_REMEDY)
