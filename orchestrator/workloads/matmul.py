from typing import Any, Literal

from pydantic import Field, model_validator

from orchestrator.model.job import Metric
from orchestrator.model.scope import every_scope
from orchestrator.util.units import Count
from orchestrator.workloads.base import FullRank, StepCheck, TimedParams, Workload, against_peak, higher, lower


class MatmulParams(TimedParams):
    """The parameters of `matmul`."""

    size: Count = Field(1024, description="Side of the square matrices.")
    dtype: Literal["fp32", "tf32", "bf16", "fp16", "half", "fp8"] = Field(
        "fp32", description="`half` is bf16, or fp16 on a GPU without bf16 units. `fp32` never uses TF32."
    )

    @model_validator(mode="after")
    def _fits_fp8_tiles(self) -> "MatmulParams":
        if self.dtype == "fp8" and self.size % 16:
            raise ValueError(f"fp8 cannot multiply matrices of size {self.size}. Use a multiple of 16.")
        return self


class Matmul(Workload):
    """Multiplies dense matrices of random data.

    Every repeat of a product must have the same checksum, and be close to the product in higher precision.
    """

    Params = MatmulParams
    params: MatmulParams
    scopes = every_scope(default="device")
    metrics = {
        "tflops": higher("2 × size³ / mean time, per device.", peak="fp32"),
        "step_time_ms": lower("Mean time of a product.", combine="mean"),
    }

    @classmethod
    def metrics_for(cls, params: Any) -> dict[str, Metric]:
        return against_peak(cls.metrics, params.dtype)

    def run(self, rank: FullRank) -> dict[str, float]:
        from orchestrator.compute.products import Products

        dtype: str = self.params.dtype
        if dtype == "half":
            dtype = rank.details["dtype"] = rank.hardware.half_precision()
        products = Products(self.params.size, dtype, self.params.seed, rank.hardware)
        check = StepCheck(products.verify, products.tally)
        with products.precision():
            timing = rank.time(products.multiply, check=check, **self.params.length())
        products.verify_entries()
        return {"tflops": products.flops / timing.mean / 1e12, "step_time_ms": 1000 * timing.mean}
