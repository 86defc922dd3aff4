"""Sets up training as `train` and `profile` describe it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, model_validator

from orchestrator.compute import strategies
from orchestrator.compute.strategies import StrategyName
from orchestrator.util.errors import DoesNotDivide
from orchestrator.util.units import GB, Count, Duration
from orchestrator.workloads.base import FullRank, Misfit, TimedParams, Workload
from orchestrator.workloads.model_params import TORCH_FOR_TRAINING, ModelParams, Precision, ShardingParams

if TYPE_CHECKING:
    from orchestrator.compute.models import LanguageModel, TakeBlock
    from orchestrator.compute.trainer import Trainer


class TrainingParams(ShardingParams, ModelParams, TimedParams):
    """How a model is trained: its strategy, batch, precision, optimizer and data."""

    strategy: StrategyName = "ddp"
    global_batch_size: Count | None = Field(None, description="Sequences in a step over all ranks and passes.")
    grad_accum_steps: Count = Field(1, description="Passes in each optimizer step.")
    dtype: Precision = Field("fp32", description="By autocast over fp32 weights; fp16 scales the loss.")
    cast_weights: bool = Field(False, description="Keep weights and optimizer state in dtype, without autocast.")
    learning_rate: float = Field(3e-4, gt=0)
    fused_optimizer: bool = True
    grad_clip: float | None = Field(None, gt=0, description="Clip to this norm; a non-finite norm fails.")
    activation_checkpointing: bool = False
    recompute_every: Count | None = Field(None, description="With activation_checkpointing, only one block in so many.")
    compile: bool = False
    attention: Literal["fused", "reference"] = "fused"
    data: Literal["resident", "loader"] = Field("resident", description="On the device, or through a DataLoader.")
    loader_workers: int = Field(2, ge=0, le=256)
    settle: Duration | None = Field(None, description="Multiply matrices for this long first, so that clocks settle.")

    @model_validator(mode="after")
    def _one_batch_size(self) -> TrainingParams:
        if self.batch_size and self.global_batch_size:
            raise ValueError("batch_size and global_batch_size are both set. Keep one.")
        if self.compile and not self.warmup_steps:
            raise ValueError("compilation would be timed as a step. Set warmup_steps to 1 or more.")
        return self

    @property
    def weight_bytes(self) -> int:
        return 2 if self.cast_weights and self.dtype != "fp32" else 4

    @property
    def gb_per_tflop(self) -> float | None:
        """The most GB that a rank sends for each TFLOP it computes. None if the model or batch is not known yet."""
        if isinstance(self.source, str) or self.global_batch_size:
            return None
        # Sharding gathers the weights twice and scatters the gradients once, and no strategy sends more.
        sent = 3 * self.source.parameters * self.weight_bytes
        flops = self.rows * self.seq_len * self.source.flops_per_token(self.seq_len)
        return 0 if self.strategy == "single" else sent / GB / (flops / 1e12)

    def rows_on(self, world_size: int) -> int:
        if not self.global_batch_size:
            return self.rows
        if misfit := TrainingWorkload.misfit(dict(self), world_size):
            raise DoesNotDivide(misfit.message, misfit.remedy)
        return self.global_batch_size // (world_size * self.grad_accum_steps)


class TrainingWorkload(Workload):
    """A workload with `TrainingParams`, whose global batch ties it to the size of its group."""

    imports = TORCH_FOR_TRAINING

    @classmethod
    def misfit(cls, params: Mapping[str, Any], world_size: int) -> Misfit | None:
        """Refuses a global batch that does not divide evenly among the ranks and their passes."""
        batch, passes = params.get("global_batch_size"), params.get("grad_accum_steps", 1)
        if not batch or batch % (world_size * passes) == 0:
            return None
        parts = f"{world_size} ranks" + (f" x {passes} accumulation steps" if passes > 1 else "")
        return Misfit(
            "global_batch_size",
            f"a global batch of {batch} does not divide among {parts}",
            f"Use a multiple of {world_size * passes}, or batch_size, which is per rank.",
        )

    @classmethod
    def params_for_part(cls, params: Mapping[str, Any], full_world_size: int) -> dict[str, Any]:
        """Replaces a global batch by the batch that each rank would have had in the full group."""
        if not (batch := params.get("global_batch_size")):
            return {}
        parts = full_world_size * params.get("grad_accum_steps", 1)
        return {"global_batch_size": None, "batch_size": math.ceil(batch / parts)}


@contextlib.contextmanager
def training(params: TrainingParams, rank: FullRank) -> Iterator[Trainer]:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    from orchestrator.compute import models
    from orchestrator.compute.compiling import compiler
    from orchestrator.compute.device import DTYPES
    from orchestrator.compute.tokens import Tokens
    from orchestrator.compute.trainer import Recipe, Trainer

    rank.hardware.require(params.dtype)
    rows = params.rows_on(rank.world_size)
    strategy = strategies.find(params.strategy)

    def build(take_block: TakeBlock) -> LanguageModel:
        torch.manual_seed(params.seed)  # The same weights on every rank.
        cast_to = DTYPES[params.dtype] if params.cast_weights else None
        model = models.build(params.source, params.seq_len, rank.device, take_block, cast_to)
        if params.activation_checkpointing:
            model.checkpoint_blocks(params.recompute_every or 1)
        if params.compile:
            for part in strategy.parts_to_compile(model):
                part.compile(backend=params.compile_backend)
        return model

    with contextlib.ExitStack() as stack:
        if params.compile:
            stack.enter_context(compiler(params.compile_backend))
        spread = strategy(build, params.placement(rank))
        if params.attention == "reference":
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        tokens = Tokens(spread.model.vocab_size, params.seq_len, rows, params.seed, rank.rank, rank.world_size)
        if params.data == "loader":
            batches = tokens.loaded(rank.device, params.loader_workers, pin=rank.hardware.is_gpu)
        else:
            batches = tokens.resident(rank.device)
        stack.callback(batches.close)
        recipe = Recipe(
            dtype=params.dtype,
            autocast=params.dtype != "fp32" and not params.cast_weights,
            learning_rate=params.learning_rate,
            fused=params.fused_optimizer,
            passes=params.grad_accum_steps,
            clip=params.grad_clip,
        )
        trainer = Trainer(spread, batches, recipe, rank.device)
        if params.settle:
            _settle(params, rank)
        yield trainer


def _settle(params: TrainingParams, rank: FullRank) -> None:
    """Multiplies matrices until the GPU's clocks have settled, since a cold GPU runs faster than it can sustain."""
    from orchestrator.compute.gemm import Gemm

    gemm = Gemm(params.seq_len, params.dtype, params.seed, rank.hardware)
    rank.time(gemm.multiply, duration=params.settle, name="settling", each_step=False)


def check_training(trainer: Trainer, rank: FullRank) -> None:
    """Ends the trial as a wrong result if a loss, norm or weight is not finite, or if replicas have drifted apart."""
    rank.phase("checks")
    drift = trainer.strategy.replica_drift()
    rank.check(math.isfinite(trainer.loss_sum), "the loss was not finite")
    rank.check(math.isfinite(trainer.norm_sum), "the gradient norm was not finite")
    rank.check(trainer.scaler.get_scale() >= 1, "gradients overflow even without loss scaling")
    rank.check(trainer.weights_are_finite(), "the weights are not finite")
    # One unsynchronised step moves replicas about a learning rate apart.
    rank.check(
        drift <= trainer.recipe.learning_rate / 100,
        "replicas' weights differ: gradients were not synchronised",
    )
