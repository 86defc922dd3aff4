"""Computes a collective's bandwidth as nccl-tests does (its doc/PERFORMANCE.md)."""

from typing import Literal

from orchestrator.util.units import GB

NcclOp = Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce", "send_recv"]
Op = Literal[NcclOp, "dispatch"]
TO_EVERY_RANK = ("all_to_all", "dispatch")
CHUNKED = ("all_gather", "reduce_scatter", *TO_EVERY_RANK)


def bandwidths(op: str, size: int, seconds: float, ranks: int) -> tuple[float, float]:
    """Algorithm and bus bandwidth in GB/s. For a chunked op, `size` is all the chunks together.

    The factor makes the bus bandwidth that of one link, whatever the number of ranks. `dispatch` is not in nccl-tests:
    its size is what a rank sends on average, and each call goes there and back.
    """
    factor = 2 * (ranks - 1) / ranks if op == "all_reduce" else (ranks - 1) / ranks if op in CHUNKED else 1
    trips = 2 if op == "dispatch" else 1
    algorithm = trips * size / seconds / GB
    return algorithm, algorithm * factor
