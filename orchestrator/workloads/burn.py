import statistics
import time
from typing import Any, Literal

from pydantic import Field

from orchestrator.model.job import Metric
from orchestrator.model.scope import Scope
from orchestrator.util.units import Count, Duration, Percent
from orchestrator.workloads.base import FullRank, Params, Workload, against_peak, higher, lower

_CHECK_EVERY = 300.0


class BurnParams(Params):
    """The parameters of `burn`."""

    duration: Duration = Field(60, description="How long to hold the load.")
    check_every: Duration | None = Field(
        None, description="How often to check results and save for `resume`. Default: 5m."
    )
    idle: Percent | None = Field(
        None, le=99, description="In scope `node`, rest for this share of each `check_every`, to make power steps."
    )
    size: Count = Field(1024, description="Side of the square matrices.")
    dtype: Literal["fp32", "tf32", "bf16", "fp16"] = "fp32"


class Burn(Workload):
    """Holds a sustained load of matrix products.

    Every product must have the same checksum, also on other devices of the same model.
    """

    Params = BurnParams
    params: BurnParams
    scopes = ("device", "node")
    metrics = {
        "tflops": higher("Over all the time under load.", peak="fp32"),
        "final_tflops": higher("Over the last tenth of the steps."),
        "droop_pct": lower("The drop from the first tenth to the last."),
    }

    @classmethod
    def metrics_for(cls, params: Any) -> dict[str, Metric]:
        return against_peak(cls.metrics, params.dtype)

    @classmethod
    def scopes_for(cls, params: Any) -> tuple[Scope, ...]:
        # Only ranks of one group start together, and it is their joint step in power that tests the supply.
        return ("node",) if params.idle else cls.scopes

    def run(self, rank: FullRank) -> dict[str, float]:
        from orchestrator.compute.products import Products

        params = self.params
        began = time.monotonic()
        products = Products(params.size, params.dtype, params.seed, rank.hardware)

        def step() -> None:
            products.multiply()
            products.tally()

        with rank.watched_like(time.monotonic() - began), products.precision():
            spells = rank.time_in_stretches(
                step,
                products.verify,
                warmup_steps=2,
                duration=params.duration,
                every=params.check_every or _CHECK_EVERY,
                idle=(params.idle or 0) / 100,
            )
        products.verify_entries()
        rank.checksum = products.checksum
        steps = sum(len(spell.seconds) for spell in spells)
        tenth = max(1, steps // 10)
        # A GPU cools while a run is interrupted, so the worst end of any spell counts.
        first = statistics.fmean(spells[0].seconds[:tenth])
        last = max(statistics.fmean(spell.seconds[-tenth:]) for spell in spells)
        return {
            "tflops": products.flops * steps / sum(spell.total for spell in spells) / 1e12,
            "final_tflops": products.flops / last / 1e12,
            "droop_pct": max(0, 100 * (1 - first / last)),
        }
