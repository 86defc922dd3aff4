"""Computes a collective's bandwidth as nccl-tests does (its doc/PERFORMANCE.md)."""

from typing import Literal

from orchestrator.util.units import GB

Op = Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce", "send_recv"]
CHUNKED = ("all_gather", "reduce_scatter", "all_to_all")


def bandwidths(op: str, size: int, seconds: float, ranks: int) -> tuple[float, float]:
    """Algorithm and bus bandwidth in GB/s. For a chunked op, `size` is all the chunks together."""
    factor = 2 * (ranks - 1) / ranks if op == "all_reduce" else (ranks - 1) / ranks if op in CHUNKED else 1
    algorithm = size / seconds / GB
    return algorithm, algorithm * factor
