from __future__ import annotations

import statistics
import time
from typing import TYPE_CHECKING, Any

from pydantic import Field, model_validator

from orchestrator.compute.bandwidth import Op, bandwidths
from orchestrator.model.job import Metric
from orchestrator.model.scope import every_scope
from orchestrator.util.units import Size
from orchestrator.workloads.base import FullRank, StepCheck, TimedParams, Workload, higher, lower, require_a_partner

if TYPE_CHECKING:
    from orchestrator.compute.exchange import Bursts

_LONGEST_BURST = 256
"""Calls. Each call of a burst has buffers of its own, which are checked when the burst is over."""
_ROOM_ON_A_GPU, _ROOM_ON_A_CPU = 0.25, 2**22
"""For those buffers: a share of the free memory, and bytes. One call's are allowed whatever their size.

On a CPU more would leave the cache, and read up to a sixth slower than a plain loop.
"""
_WARM_UP_SHARE = 0.25
"""The most of a duration that warm-up calls may add to it."""
_SLOWEST_LINK = 1e5
"""Bytes a second, for each rank."""
# What a rank of Mixtral 8x7B sends in one block: for 128 tokens in decoding, and for 4,096 in training.
_DISPATCH_SIZES = [2**21, 2**26]
# Uneven all-to-alls have been seen to be fast on two nodes and slow on four (deepseek-ai/DeepEP, issue 493).
_NODES_FOR_DISPATCH = 4


class CollectiveParams(TimedParams):
    """The parameters of `collective`."""

    op: Op = Field(
        "all_reduce", description="`dispatch` is the uneven all-to-all of expert parallelism, there and back."
    )
    sizes: list[Size] = Field(
        [2**10, 2**24],
        min_length=1,
        max_length=100,
        description="Bytes, as nccl-tests counts them. For `dispatch` the default is 2MiB and 64MiB.",
    )

    @model_validator(mode="before")
    @classmethod
    def _sizes_of_dispatch(cls, given: Any) -> Any:
        is_dispatch = isinstance(given, dict) and str(given.get("op")).lower() == "dispatch"
        return {"sizes": _DISPATCH_SIZES} | given if is_dispatch else given


class Collective(Workload):
    """Times one collective at several sizes, as nccl-tests does, and checks every call.

    To test a lone node's NICs, set `NCCL_P2P_DISABLE` and `NCCL_SHM_DISABLE` to 1 in the job's `env`. That needs a
    network whose rails are connected; on any other, `--skip` the job `nic-loopback` of `acceptance`.
    """

    Params = CollectiveParams
    params: CollectiveParams
    scopes = every_scope(default="node", without="device")
    metrics = {
        "busbw_gb_per_sec": higher(
            "On n ranks, algbw × 2(n−1)/n for all_reduce, × 1 for broadcast, reduce and send_recv, "
            "and otherwise × (n−1)/n.",
            shared=True,
            peak="busbw",
        ),
        "algbw_gb_per_sec": higher(
            "The largest size / the mean time of a call; doubled for dispatch.", shared=True, peak="algbw"
        ),
        "latency_us": lower("A call at the smallest size.", shared=True),
    }

    @classmethod
    def metrics_for(cls, params: Any) -> dict[str, Metric]:
        of_op = {"collective": params.op}
        return {
            name: metric.model_copy(update=of_op) if metric.peak else metric for name, metric in cls.metrics.items()
        }

    @classmethod
    def fewest_nodes(cls, params: Any) -> int:
        return _NODES_FOR_DISPATCH if params.op == "dispatch" else super().fewest_nodes(params)

    def run(self, rank: FullRank) -> dict[str, float]:
        require_a_partner(rank, "a collective needs two ranks")
        sizes = sorted(set(self.params.sizes))
        sweep = [self._measure(rank, size, len(sizes)) for size in sizes]
        if rank.rank == 0:
            rank.details["sweep"] = sweep
        return {
            "busbw_gb_per_sec": sweep[-1]["busbw_gb_per_sec"],
            "algbw_gb_per_sec": sweep[-1]["algbw_gb_per_sec"],
            "latency_us": sweep[0]["time_us"],
        }

    def _measure(self, rank: FullRank, size: int, sizes: int) -> dict[str, float]:
        from orchestrator.compute.dispatch import Dispatch
        from orchestrator.compute.exchange import Exchange

        params, length = self.params, self.params.length(sizes)
        with rank.watched_while_connecting():
            room = rank.hardware.free_memory() * _ROOM_ON_A_GPU if rank.hardware.is_gpu else _ROOM_ON_A_CPU
            room = min(rank.gather(room))
        most_calls = _LONGEST_BURST if params.duration else min(_LONGEST_BURST, length["steps"])
        layout = size, params.seed, rank.device, int(room), most_calls
        exchange = Dispatch(*layout) if params.op == "dispatch" else Exchange(params.op, *layout)
        first_call = connect(exchange, rank)
        if params.duration:
            length["warmup_steps"] = min(params.warmup_steps, int(_WARM_UP_SHARE * length["duration"] / first_call))
        with rank.watched_like(first_call):
            check = StepCheck(exchange.verify, exchange.tally, every=exchange.burst)
            timing = rank.time(exchange.call, name=exchange.name, check=check, **length)
            seconds = statistics.fmean(rank.gather(timing.mean))
        algorithm, bus = bandwidths(params.op, exchange.size, seconds, rank.world_size)
        return {
            "bytes": exchange.size,
            "time_us": 1e6 * seconds,
            "algbw_gb_per_sec": algorithm,
            "busbw_gb_per_sec": bus,
        }


def connect(exchange: Bursts, rank: FullRank) -> float:
    """Makes the first call, and returns its seconds. NCCL connects in it, and only it can show how slow the link is."""
    rank.phase(exchange.name)
    began = time.monotonic()
    with rank.watched_while_connecting(exchange.size / _SLOWEST_LINK):
        exchange.call()
        exchange.tally()
        exchange.verify()
        return max(rank.gather(time.monotonic() - began))
