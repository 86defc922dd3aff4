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
        for result in (result for one in observations for result in one.results):
            if result.gpu_direct is False and not result.used_sockets:
                without[result.node].append(result)
    for node, results in without.items():
        cause = NoGpuDirect(frozenset(r.device for r in results), frozenset(str(r.network) for r in results))
        yield node, Finding("warning", cause)
