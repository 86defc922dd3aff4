from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field

from orchestrator.model.scope import every_scope
from orchestrator.util.units import Count, Size
from orchestrator.workloads.base import FullRank, StepCheck, TimedParams, Workload, higher, lower, require_a_partner
from orchestrator.workloads.collective import connect

# Each section runs this often, in turn with the others, so that a GPU which warms up slows all three alike.
_TURNS = 2
_MOST_PRODUCTS = 1000


class OverlapParams(TimedParams):
    """The parameters of `overlap`."""

    op: Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all"] = "all_reduce"
    message_size: Size = Field(2**22, description="Bytes of the collective.")
    size: Count = Field(256, description="Side of the square matrices.")
    dtype: Literal["fp32", "tf32", "bf16", "fp16"] = "fp32"
    products: Count | None = Field(
        None, description="Products in a step. Default: enough to last as long as the collective."
    )


def hidden_pct(compute: float, communication: float, together: float) -> float:
    """100 if the shorter of the two is wholly hidden, 0 if they take turns, and less if they hinder each other."""
    return 100 * (compute + communication - together) / min(compute, communication)


class Overlap(Workload):
    """Measures how much of a collective hides behind matrix products.

    To compare nodes, set `products` and put the rule on `steps_per_sec`, which is less noisy.
    """

    Params = OverlapParams
    params: OverlapParams
    scopes = every_scope(default="node", without="device")
    metrics = {
        "overlap_pct": higher("(compute + communication − together) / the shorter of the two.", shared=True),
        "compute_time_ms": lower("The products alone.", shared=True),
        "communication_time_ms": lower("The collective alone.", shared=True),
        "together_time_ms": lower("Both at once.", shared=True),
        "steps_per_sec": higher("Both at once.", shared=True),
    }

    def run(self, rank: FullRank) -> dict[str, float]:
        from orchestrator.compute.exchange import Exchange
        from orchestrator.compute.products import Products

        require_a_partner(rank, "a collective needs two ranks")
        params = self.params
        began = time.monotonic()
        products = Products(params.size, params.dtype, params.seed, rank.hardware)
        set_up = max(rank.gather(time.monotonic() - began))
        exchange = Exchange(params.op, params.message_size, params.seed, rank.device, room=0, most_calls=1)
        first_call = connect(exchange, rank)
        count = params.products or 1

        def compute() -> None:
            for _ in range(count):
                products.multiply()
                products.tally()

        def verify() -> None:
            products.verify()
            exchange.verify()

        def together() -> None:
            with exchange.in_the_background():
                compute()

        check = StepCheck(verify, exchange.tally)

        def median(name: str, step: Callable[[], None], **length: Any) -> float:
            """The slowest rank's, since training waits for that one."""
            timing = rank.time(step, name=name, check=check, **params.length(3 * _TURNS) | length)
            return max(rank.gather(timing.percentile(50)))

        sections = {"compute": compute, "communication": exchange.call, "together": together}
        with rank.watched_like(first_call + count * set_up), products.precision():
            if not params.products:
                few = {"steps": 3, "duration": None, "warmup_steps": 1}
                ratio = median("first calls", exchange.call, **few) / median("first products", compute, **few)
                count = min(_MOST_PRODUCTS, max(1, round(ratio)))
            turns = [{name: median(name, step) for name, step in sections.items()} for _ in range(_TURNS)]
        products.verify_entries()
        rank.details["products"] = count
        seconds = {name: statistics.fmean(turn[name] for turn in turns) for name in sections}
        times = {f"{name}_time_ms": 1000 * value for name, value in seconds.items()}
        return {"overlap_pct": hidden_pct(**seconds), **times, "steps_per_sec": 1 / seconds["together"]}
