"""Warns of nodes whose NICs reach the GPUs only through host memory."""

from collections import defaultdict
from collections.abc import Iterator

from orchestrator.evidence.run import Evidence
from orchestrator.model.events import RankResult
from orchestrator.verdict.causes import NoGpuDirect
from orchestrator.verdict.findings import Finding


def gpu_direct_findings(evidence: Evidence) -> Iterator[tuple[str, Finding]]:
    """One warning for each node that used RDMA without GPUDirect. Sockets never have it, and are left out."""
    without: dict[str, list[RankResult]] = defaultdict(list)
    for observations in evidence.observations.values():
        for result in (result for observation in observations for result in observation.results):
            if result.gpu_direct is False and not result.used_sockets:
                without[result.node].append(result)
    for node, results in without.items():
        devices = frozenset(result.device for result in results)
        networks = frozenset(str(result.network) for result in results)
        yield node, Finding("warning", NoGpuDirect(devices, networks))
