"""Sets up training as `train`, `profile` and `checkpoint` describe it."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, model_validator

from orchestrator.compute import budget, strategies
from orchestrator.compute.strategies import StrategyName
from orchestrator.util import text
from orchestrator.util.errors import DoesNotDivide, NotApplicable
from orchestrator.util.units import GB, GIB, Count, Duration
from orchestrator.workloads.base import FullRank, Misfit, TimedParams
from orchestrator.workloads.model_params import Precision
from orchestrator.workloads.parallel_params import ParallelParams, ParallelWorkload, split_size_on

if TYPE_CHECKING:
    from orchestrator.compute.models import LanguageModel, TakeBlock
    from orchestrator.compute.trainer import Trainer


class TrainingParams(ParallelParams, TimedParams):
    """How a model is trained: its strategy, batch, precision, optimizer and data."""

    strategy: StrategyName = Field("ddp", description="Tensor and expert parallelism use `fsdp`.")
    global_batch_size: Count | None = Field(None, description="Sequences in a step, over all ranks and passes.")
    grad_accum_steps: Count = Field(1, description="Passes in each optimizer step.")
    dtype: Precision = Field("fp32", description="Applied by autocast over fp32 weights.")
    cast_weights: bool = Field(False, description="Keep weights and optimizer state in `dtype` too.")
    learning_rate: float = Field(3e-4, gt=0)
    fused_optimizer: bool = True
    grad_clip: float | None = Field(None, gt=0, description="Clip gradients to this norm.")
    activation_checkpointing: bool = False
    recompute_every: Count | None = Field(
        None, description="With `activation_checkpointing`, recompute only one block in this many."
    )
    compile: bool = False
    attention: Literal["fused", "reference"] = "fused"
    data: Literal["resident", "loader"] = Field(
        "resident", description="Keep tokens on the device, or use a DataLoader."
    )
    loader_workers: int = Field(2, ge=0, le=256)
    settle: Duration | None = Field(None, description="Multiply matrices for this long first, so that clocks settle.")
    only_if_it_fits: bool = Field(False, description="Count the job as not applicable where memory is too small.")

    @model_validator(mode="before")
    @classmethod
    def _splits_under_fsdp(cls, given: Any) -> Any:
        is_split = isinstance(given, dict) and (given.get("tensor_parallel") or given.get("expert_parallel"))
        return {"strategy": "fsdp"} | given if is_split else given

    @model_validator(mode="after")
    def _settings_go_together(self) -> TrainingParams:
        if self.split and self.strategy != "fsdp":
            raise ValueError(f"{self.split}_parallel works with fsdp, not {self.strategy}. Set strategy to fsdp.")
        if self.only_if_it_fits and isinstance(self.source, str):
            raise ValueError("an hf: model's memory cannot be estimated. Remove only_if_it_fits.")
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
        model, tokens = self.source, self.rows * self.seq_len
        sent = 3 * model.parameters * self.weight_bytes
        # In each block a token is gathered and scattered twice, or visits its experts and returns. So is its gradient.
        trips = {"tensor": 8, "expert": 4 * model.top_k, None: 0}[self.split]
        sent += trips * model.layers * tokens * model.width * self.weight_bytes
        flops = tokens * model.flops_per_token(self.seq_len) / (self.tensor_parallel or 1)
        return 0 if self.strategy == "single" else sent / GB / (flops / 1e12)

    def rows_on(self, world_size: int) -> int:
        if not self.global_batch_size:
            return self.rows
        if misfit := TrainingWorkload.misfit(dict(self), world_size):
            raise DoesNotDivide(misfit.message, misfit.remedy)
        return self.global_batch_size // _batches_in_a_step(dict(self), world_size)

    def estimated_bytes(self, world_size: int, shards: int | None) -> int:
        """Estimates one rank's peak memory, where `shards` ranks share a copy of the model."""
        model, split_size = self.architecture, split_size_on(dict(self), world_size)
        recomputed = range(0, model.layers, self.recompute_every or 1) if self.activation_checkpointing else ()
        step = budget.Step(
            self.seq_len,
            self.rows_on(world_size),
            shards,
            has_buckets=self.strategy == "ddp",
            weight_bytes=self.weight_bytes,
            compute_bytes=4 if self.dtype == "fp32" else 2,
            recomputed_blocks=len(recomputed),
            fused_attention=self.attention == "fused",
            fused_optimizer=self.fused_optimizer,
            tensor_parallel=split_size if self.split == "tensor" else 1,
            expert_parallel=split_size if self.split == "expert" else 1,
        )
        return budget.peak_bytes(model, step)


def _ranks_to_a_batch(params: Mapping[str, Any], world_size: int) -> int:
    return math.gcd(params.get("tensor_parallel") or 1, world_size)


def _batches_in_a_step(params: Mapping[str, Any], world_size: int) -> int:
    passes: int = params.get("grad_accum_steps", 1)
    return passes * world_size // _ranks_to_a_batch(params, world_size)


class TrainingWorkload(ParallelWorkload):
    """A workload with `TrainingParams`, whose global batch ties it to the size of its group."""

    @classmethod
    def misfit(cls, params: Mapping[str, Any], world_size: int) -> Misfit | None:
        """Refuses a split of the model or a global batch that does not divide evenly among the ranks."""
        batch, batches = params.get("global_batch_size"), _batches_in_a_step(params, world_size)
        if (misfit := super().misfit(params, world_size)) or not batch or batch % batches == 0:
            return misfit
        passes, together = params.get("grad_accum_steps", 1), _ranks_to_a_batch(params, world_size)
        parts = f"{world_size} ranks" if together == 1 else f"{world_size // together} tensor-parallel groups"
        parts += f" x {passes} accumulation steps" if passes > 1 else ""
        return Misfit(
            "global_batch_size",
            f"a global batch of {batch} does not divide among {parts}",
            f"Use a multiple of {batches}, or batch_size, which is per rank.",
        )

    @classmethod
    def params_for_part(cls, params: Mapping[str, Any], full_world_size: int) -> dict[str, Any]:
        """Gives each rank the batch that it would have had in the full group, and a split that the part allows."""
        changes = super().params_for_part(params, full_world_size)
        if batch := params.get("global_batch_size"):
            rows = math.ceil(batch / _batches_in_a_step(params, full_world_size))
            changes |= {"global_batch_size": None, "batch_size": rows}
        return changes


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
    placement, rows = params.placement(rank), params.rows_on(rank.world_size)
    strategy = strategies.find(params.split or params.strategy)
    if params.only_if_it_fits:
        require_memory(params, rank, strategy.shards(placement))

    def build(take_block: TakeBlock) -> LanguageModel:
        torch.manual_seed(params.seed)  # The same weights on every rank.
        cast_to = DTYPES[params.dtype] if params.cast_weights else None
        model = models.build(params.source, params.seq_len, rank.device, take_block, cast_to)
        params.route_tokens(model, sender=rank.rank % placement.split_size)
        if params.activation_checkpointing:
            model.checkpoint_blocks(params.recompute_every or 1)
        if params.compile:
            for part in strategy.parts_to_compile(model):
                part.compile(backend=params.compile_backend)
        return model

    with contextlib.ExitStack() as stack:
        if params.compile:
            stack.enter_context(compiler(params.compile_backend))
        spread = strategy(build, placement)
        if params.attention == "reference":
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stream, streams = rank.rank // spread.ranks_to_a_batch, rank.world_size // spread.ranks_to_a_batch
        tokens = Tokens(spread.model.vocab_size, params.seq_len, rows, params.seed, stream, streams)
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


def require_memory(params: TrainingParams, rank: FullRank, shards: int | None) -> None:
    """Raises NotApplicable if the model would not fit.

    It goes by total memory, so a device that has lost some to a fault or to a tenant is still tested.
    """
    # Nodes may differ, and a rank that went on alone would hang.
    needed = max(rank.gather(params.estimated_bytes(rank.world_size, shards)))
    total = min(rank.gather(_total_memory(rank)))
    if needed > budget.USABLE_SHARE * total:
        raise NotApplicable(
            f"{params.model} on {text.plural(rank.world_size, 'device')} needs about {text.number(needed / GIB)}"
            f" GiB a device, and may use {budget.USABLE_SHARE:.0%} of {text.number(total / GIB)} GiB"
        )


def _total_memory(rank: FullRank) -> float:
    """Returns the bytes of a GPU, or a CPU rank's share of the node's memory."""
    if gib := rank.hardware.describe().memory_gib:
        return gib * GIB
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / rank.node_ranks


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
