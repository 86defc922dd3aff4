import statistics
import time
from typing import Any, Literal

from pydantic import Field

from orchestrator.core import text
from orchestrator.core.plan import Metric
from orchestrator.core.units import Count, Duration
from orchestrator.workloads.base import FullRank, Params, Workload, against_peak, higher, lower

_CHECK_EVERY = 300.0


class BurnParams(Params):
    """The parameters of `burn`."""

    duration: Duration = Field(60, description="How long to hold the load.")
    check_every: Duration | None = Field(None, description="Check the products, and save for `resume`; default 5m.")
    size: Count = Field(1024, description="Side of the square matrices.")
    dtype: Literal["fp32", "tf32", "bf16", "fp16"] = "fp32"


class Burn(Workload):
    """Sustained load. Every product must have the same checksum, here and on every like device."""

    Params = BurnParams
    params: BurnParams
    scopes = ("device", "node")
    metrics = {
        "tflops": higher("Over the whole duration, checksums included.", peak="fp32"),
        "final_tflops": higher("Over the last tenth of the steps."),
        "droop_pct": lower("How far the last tenth's rate is below the first tenth's."),
    }

    @classmethod
    def metrics_for(cls, params: Any) -> dict[str, Metric]:
        return against_peak(cls.metrics, params.dtype)

    def run(self, rank: FullRank) -> dict[str, float]:
        import torch

        from orchestrator.compute.gemm import Gemm

        # One stream and one shape: cuBLAS and MKL then repeat their results bit for bit.
        gemm = Gemm(self.params.size, self.params.dtype, self.params.seed, rank.hardware)
        began = time.monotonic()
        with rank.hardware.tf32(self.params.dtype == "tf32"):
            gemm.multiply()
        # Every later product must have the checksum of this one.
        rank.check(not gemm.count_wrong(), "the product is wrong")
        expected = gemm.checksum()
        corrupted = torch.zeros_like(expected)

        def step() -> None:
            gemm.multiply()
            corrupted.add_(gemm.checksum() != expected)

        def check() -> None:
            rank.check(not corrupted, f"{text.plural(int(corrupted), 'product')} had another checksum")

        with rank.watched_like(time.monotonic() - began), rank.hardware.tf32(self.params.dtype == "tf32"):
            every = self.params.check_every or _CHECK_EVERY
            spells = rank.time_in_stretches(step, check, warmup_steps=2, duration=self.params.duration, every=every)
        rank.check(not gemm.count_wrong(), "the product is wrong")
        rank.checksum = f"{int(expected) % 2**64:016x}"
        steps = sum(len(spell.seconds) for spell in spells)
        tenth = max(1, steps // 10)
        # A GPU cools while a run is interrupted, so the worst end of any spell counts.
        first = statistics.fmean(spells[0].seconds[:tenth])
        last = max(statistics.fmean(spell.seconds[-tenth:]) for spell in spells)
        return {
            "tflops": gemm.flops * steps / sum(spell.total for spell in spells) / 1e12,
            "final_tflops": gemm.flops / last / 1e12,
            "droop_pct": max(0, 100 * (1 - first / last)),
        }
