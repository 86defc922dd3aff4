import math
import statistics
import time
from typing import Any

from pydantic import Field

from orchestrator.compute.bandwidth import Op, bandwidths
from orchestrator.core import text
from orchestrator.core.errors import NotApplicable
from orchestrator.core.plan import Metric
from orchestrator.core.scope import every_scope
from orchestrator.core.units import Size
from orchestrator.workloads.base import FullRank, TimedParams, Workload, higher, lower

_CHECK_EVERY = 10.0
"""Seconds. A check between all calls would be timed with them."""
_SLOWEST_LINK = 1e5
"""Bytes a second, for each rank."""


class CollectiveParams(TimedParams):
    """The parameters of `collective`."""

    op: Op = "all_reduce"
    sizes: list[Size] = Field([2**10, 2**24], min_length=1, max_length=100, description="Bytes, as nccl-tests counts.")


class Collective(Workload):
    """One collective over a sweep of sizes, with nccl-tests' conventions; results are checked."""

    Params = CollectiveParams
    params: CollectiveParams
    scopes = every_scope(default="node", without="device")
    metrics = {
        "busbw_gb_per_sec": higher("Bus bandwidth at the largest size.", shared=True, peak="busbw"),
        "algbw_gb_per_sec": higher("Size / time at the largest size.", shared=True, peak="algbw"),
        "latency_us": lower("Time of a call at the smallest size.", shared=True),
    }

    @classmethod
    def metrics_for(cls, params: Any) -> dict[str, Metric]:
        of_op = {"collective": params.op}
        return {name: one.model_copy(update=of_op) if one.peak else one for name, one in cls.metrics.items()}

    def run(self, rank: FullRank) -> dict[str, float]:
        if rank.world_size == 1:
            raise NotApplicable("a collective needs two ranks")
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
        from orchestrator.compute.exchange import Exchange

        params = self.params
        exchange = Exchange(params.op, size, params.seed, rank.device)
        name = f"{params.op} of {text.size(exchange.size)}"

        def verify() -> None:
            wrong = exchange.count_wrong()
            rank.check(not wrong, f"{name} gave {wrong} wrong values")

        rank.phase(name)
        began = time.monotonic()
        # NCCL connects at a collective's first call, and only that call can show how slow the link is.
        with rank.watched_while_connecting(exchange.size / _SLOWEST_LINK):
            exchange.fill()
            exchange.call()
            verify()
        stretches = math.ceil(params.duration / sizes / _CHECK_EVERY) if params.duration else 1
        calls, spent = 0, 0.0
        with rank.watched_like(time.monotonic() - began):
            for _ in range(stretches):
                exchange.fill()
                timing = rank.time(exchange.call, name=name, each_step=False, **params.length(sizes * stretches))
                calls, spent = calls + len(timing.seconds), spent + timing.total
                if exchange.is_in_place and params.op != "broadcast":
                    # Sums of sums outgrow exact arithmetic, so check one more call on fresh data.
                    exchange.fill()
                    exchange.call()
                verify()
            seconds = statistics.fmean(rank.gather(spent / calls))
        algorithm, bus = bandwidths(params.op, exchange.size, seconds, rank.world_size)
        return {
            "bytes": exchange.size,
            "time_us": 1e6 * seconds,
            "algbw_gb_per_sec": algorithm,
            "busbw_gb_per_sec": bus,
        }
