from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field, field_validator

from orchestrator.compute.strategies import StrategyName
from orchestrator.model.scope import every_scope
from orchestrator.util.units import Count
from orchestrator.workloads.base import FullRank, Phases, higher, lower
from orchestrator.workloads.training import TrainingParams, TrainingWorkload, check_training, training

if TYPE_CHECKING:
    from torch import nn

    from orchestrator.compute.trainer import Trainer

PHASES = {
    "data": "Getting the batch.",
    "attention": "In the forward pass.",
    "mlp": "In the forward pass.",
    "head": "The output layer, forward.",
    "loss": "In the forward pass.",
    "backward": "The whole backward pass.",
    "optimizer": "Updating the weights.",
    "other": "The rest of the step.",
}
_MODULE_NAMES = {
    "attention": ("attention", "attn", "self_attn"),
    "mlp": ("mlp", "linear1", "linear2"),
    "head": ("head", "lm_head"),
    "loss": ("loss",),
}
_OPERATORS = ("aten::", "c10d::", "record_param_comms")  # NCCL's kernels are charged to the last.
_TOP_OPERATORS = 10


class ProfileParams(TrainingParams):
    """The parameters of `profile`."""

    strategy: StrategyName = "single"
    compile: bool = Field(False, description="Must stay off.")
    ceiling_size: Count | None = Field(
        None, description="Matrix size for `ceiling_tflops`. Default: 8192, or 512 on CPUs."
    )

    @field_validator("compile")
    @classmethod
    def _is_off(cls, compiled: bool) -> bool:
        if compiled:
            raise ValueError("a compiled model has no phases to time. Remove it, or use the train workload.")
        return compiled


class Profile(TrainingWorkload):
    """Shows where a training step's time goes, and leaves a Chrome trace in the run's `traces/`."""

    Params = ProfileParams
    params: ProfileParams
    scopes = every_scope(default="device")
    burdens_gpu_process = True  # CUPTI stays attached.
    metrics = {
        "step_time_ms": lower("Without instrumentation.", combine="mean"),
        "profiled_step_time_ms": lower("With instrumentation. The phases add up to this.", combine="mean"),
        "overhead_pct": lower("What the instrumentation adds.", combine="mean"),
        **{f"{name}_ms": lower(meaning, combine="mean") for name, meaning in PHASES.items()},
        "copy_ms": lower("Copy operators, which the phases include.", combine="mean"),
        "tflops": higher("As in `train`.", shared=True),
        "ceiling_tflops": higher("This device's matmul rate."),
        "of_ceiling_pct": higher("`tflops` / `ceiling_tflops`.", shared=True),
    }

    def run(self, rank: FullRank) -> dict[str, float]:
        from orchestrator.compute.gemm import Gemm

        params = self.params
        with training(params, rank) as trainer:
            plain = rank.time(trainer.step, **params.length(2))
            tflops = trainer.tokens / trainer.steps * trainer.strategy.model.flops_per_token / plain.mean / 1e12
            phases = rank.phases(synchronize=True)

            def profiled_step() -> None:
                with phases("other"):
                    trainer.step()

            with _instrumented(trainer, phases):
                profiled = rank.time(profiled_step, name="profiled step", **params.length(2, warm_up=False))
            copy_ms = _trace(trainer, rank)
            check_training(trainer, rank)
        # Embeddings, norms and residuals are what is left of the forward pass.
        phases.seconds["other"] += phases.seconds["forward"]
        per_step = {name: 1000 * phases.seconds.get(name, 0) / len(profiled.seconds) for name in PHASES}
        rank.details["phases_ms"] = per_step
        gemm = Gemm(params.ceiling_size or (8192 if rank.hardware.is_gpu else 512), params.dtype, 0, rank.hardware)
        ceiling = gemm.flops / rank.time(gemm.multiply, warmup_steps=3, steps=10, name="ceiling").mean / 1e12
        return {
            "step_time_ms": 1000 * plain.mean,
            "profiled_step_time_ms": 1000 * profiled.mean,
            "overhead_pct": 100 * (profiled.mean / plain.mean - 1),
            **{f"{name}_ms": value for name, value in per_step.items()},
            "copy_ms": copy_ms,
            "tflops": tflops,
            "ceiling_tflops": ceiling,
            "of_ceiling_pct": 100 * tflops / ceiling,
        }


@contextlib.contextmanager
def _instrumented(trainer: Trainer, phases: Phases) -> Iterator[None]:
    forward = False

    @contextlib.contextmanager
    def phase(name: str) -> Iterator[None]:
        # Recomputed activations belong to the backward pass, and their hooks do not come in pairs.
        nonlocal forward
        forward = name == "forward"
        with phases(name):
            yield

    def hook(module: nn.Module, name: str) -> None:
        stack.enter_context(module.register_forward_pre_hook(lambda *_: phases.enter(name) if forward else None))
        stack.enter_context(module.register_forward_hook(lambda *_: phases.leave() if forward else None))

    with contextlib.ExitStack() as stack:
        for path, module in trainer.strategy.model.named_modules():
            for name, endings in _MODULE_NAMES.items():
                if path.rpartition(".")[2] in endings:
                    hook(module, name)
        trainer.phase = phase
        yield
    trainer.phase = contextlib.nullcontext


def _trace(trainer: Trainer, rank: FullRank) -> float:
    """Profiles one more step, and returns its milliseconds in copy operators."""
    from torch.profiler import profile, record_function

    rank.phase("trace")
    trainer.phase = record_function
    with profile(activities=rank.hardware.activities) as profiler:
        trainer.step()
        rank.hardware.synchronize()
    field = "self_device_time_total" if rank.hardware.is_gpu else "self_cpu_time_total"
    events = [event for event in profiler.key_averages() if event.key.startswith(_OPERATORS)]
    operators = [
        {"name": e.key, "calls": e.count, "ms": getattr(e, field) / 1000, "overlaps_phases": "copy" in e.key}
        for e in sorted(events, key=lambda event: -getattr(event, field))
    ]
    copies = [operator for operator in operators if operator["overlaps_phases"]]
    rank.details |= {"top_operators": operators[:_TOP_OPERATORS], "copy_operators": copies}
    if rank.local_rank == 0:
        with tempfile.TemporaryDirectory() as folder:
            profiler.export_chrome_trace(f"{folder}/trace.json")
            rank.attach("trace.json", Path(folder, "trace.json").read_bytes())
    return float(sum(operator["ms"] for operator in copies))
