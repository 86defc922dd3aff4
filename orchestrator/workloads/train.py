from __future__ import annotations

import statistics
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from orchestrator.model.job import Metric
from orchestrator.util.units import GB, Count, Text
from orchestrator.workloads.base import FullRank, Timing, against_peak, higher, lower
from orchestrator.workloads.training import TrainingParams, TrainingWorkload, check_training, training

if TYPE_CHECKING:
    from orchestrator.compute.trainer import Trainer

_MOST_SOLO_STEPS = 10


class TrainParams(TrainingParams):
    """The parameters of `train`."""

    epochs: Count | None = Field(
        None, description="Repeat the steps or divide the duration, and save after each epoch."
    )
    checkpoint_dir: Text | None = Field(None, description="Default: the node's temporary folder.")


class Train(TrainingWorkload):
    """Trains a language model on synthetic tokens with AdamW.

    Losses and weights must stay finite, and replicas must stay equal.
    """

    Params = TrainParams
    params: TrainParams
    metrics = {
        "tokens_per_sec": higher("Trained by the whole group.", combine="sum"),
        "samples_per_sec": higher("Sequences trained by the whole group.", combine="sum"),
        "tflops": higher(
            "Per device. A token counts 6 × active weights + 12 × layers × seq_len × attention width.",
            shared=True,
            peak="fp32",
        ),
        "mfu_pct": higher("`tflops` / the GPU's dense peak for the dtype.", shared=True, peak="fp32"),
        "step_time_ms": lower("Mean.", combine="mean"),
        "step_time_p50_ms": lower("Median.", shared=True),
        "step_time_p90_ms": lower("90th percentile.", shared=True),
        "step_time_p99_ms": lower("99th percentile.", shared=True),
        "step_jitter_pct": lower("A step's largest deviation from the mean, over the mean.", shared=True),
        "step_spread_pct": lower("Interquartile range / median.", shared=True),
        "compute_time_ms": lower("A step on one rank, without communication."),
        "wait_time_ms": lower("The rest of the step.", shared=True),
        "data_wait_ms": lower("Waiting for tokens, in each step."),
        "peak_memory_gib": lower("Allocated."),
        "peak_reserved_gib": lower("Held by the allocator."),
        "first_loss": lower("Of the first step.", combine="mean"),
        "final_loss": lower("Of the last step.", combine="mean"),
        "devices_used_pct": higher("The node's GPUs that took part.", shared=True),
        "skipped_steps": lower("Overflows, with fp16.", shared=True),
        "checkpoint_time_sec": lower("Writing and flushing one, with `epochs`."),
        "checkpoint_gb_per_sec": higher("All writers together, with `epochs`.", combine="sum"),
    }

    @classmethod
    def metrics_for(cls, params: Any) -> dict[str, Metric]:
        absent = [] if params.epochs else ["checkpoint_time_sec", "checkpoint_gb_per_sec"]
        absent += [] if params.dtype == "fp16" else ["skipped_steps"]
        utilisation = {"peak": params.dtype, "gb_per_tflop": params.gb_per_tflop}
        metrics = against_peak(cls.metrics, params.dtype)
        metrics["mfu_pct"] = metrics["mfu_pct"].model_copy(
            update={"peak": None} if params.gb_per_tflop is None else utilisation
        )
        return {name: metric for name, metric in metrics.items() if name not in absent}

    def run(self, rank: FullRank) -> dict[str, float]:
        params = self.params
        with training(params, rank) as trainer:
            host_time = trainer.phase = rank.phases(synchronize=False)

            def step() -> None:
                if trainer.steps == params.warmup_steps:
                    trainer.tokens = trainer.samples = 0
                    host_time.seconds.clear()
                trainer.step()

            epochs = params.epochs or 1
            seconds: list[float] = []
            saves = []
            for epoch in range(epochs):
                seconds += rank.time(step, **params.length(epochs, warm_up=not epoch)).seconds
                if params.epochs:
                    saves.append(self._checkpoint(trainer, rank))
            timing = Timing(seconds)
            metrics = self._rates(trainer, timing, rank) | _step_statistics(timing) | _memory(rank)
            metrics["data_wait_ms"] = 1000 * host_time.seconds["data"] / len(seconds)
            check_training(trainer, rank)
            assert trainer.first_loss is not None
            metrics |= {"first_loss": float(trainer.first_loss), "final_loss": float(trainer.last_loss)}
            if params.dtype == "fp16":
                metrics["skipped_steps"] = trainer.skipped_steps
            return metrics | _checkpoint_metrics(saves) | self._own_time(trainer, timing, rank)

    def _rates(self, trainer: Trainer, timing: Timing, rank: FullRank) -> dict[str, float]:
        tokens = trainer.tokens / timing.total
        metrics = {
            "tokens_per_sec": tokens,
            "samples_per_sec": trainer.samples / timing.total,
            "tflops": tokens * trainer.strategy.model.flops_per_token / 1e12,
            "devices_used_pct": 100 * rank.local_world_size / (rank.node_gpus or rank.node_ranks),
        }
        if peak := rank.info.peaks.get(self.params.dtype):
            metrics["mfu_pct"] = 100 * metrics["tflops"] / peak
        return metrics

    def _checkpoint(self, trainer: Trainer, rank: FullRank) -> tuple[int, float]:
        """Saves a checkpoint, and returns this rank's bytes and seconds. Of replicas, one on each node writes."""
        from orchestrator.compute import checkpoint
        from orchestrator.compute.shards import local

        is_a_writer = trainer.strategy.is_sharded or rank.local_rank == 0
        state = {name: local(tensor) for name, tensor in trainer.state().items() if is_a_writer}
        with tempfile.TemporaryDirectory(prefix="checkpoint-", dir=self.params.checkpoint_dir) as folder:
            path = Path(folder, f"rank{rank.rank}.pt")
            timing = rank.time(lambda: checkpoint.write(state, path) if state else None, name="checkpoint")
            if not state:
                return 0, 0
            rank.check(checkpoint.matches(state, path), "the checkpoint read back differs from what was written")
            return path.stat().st_size, timing.total

    def _own_time(self, trainer: Trainer, timing: Timing, rank: FullRank) -> dict[str, float]:
        """Splits a step into compute and wait, by timing extra steps without communication.

        Call it last, since those steps make the replicas differ.
        """
        if not trainer.strategy.communicates or rank.world_size == 1:
            return {"compute_time_ms": 1000 * timing.mean, "wait_time_ms": 0}
        if not trainer.strategy.can_be_isolated:
            rank.details["compute_time"] = "not measured: a rank cannot compute a split model by itself"
            return {}
        if trainer.strategy.is_sharded:
            gathered = 3 * sum(parameter.numel() * parameter.element_size() for parameter in trainer.parameters)
            activations = rank.hardware.peak_memory_gib()[0] * 2**30
            free = rank.hardware.free_memory() / (1 if rank.hardware.is_gpu else rank.node_ranks)
            if min(rank.gather(free - gathered - activations)) < 0:
                rank.details["compute_time"] = "not measured: the unsharded model does not fit one device"
                return {}
        steps = min(_MOST_SOLO_STEPS, max(1, len(timing.seconds) // 4))
        rows = next(trainer.batches)
        update = rank.time(trainer.optimizer.step, steps=steps, name="own update")
        with trainer.strategy.isolated():
            warm = int(trainer.strategy.is_sharded)
            passes = rank.time(lambda: trainer.backward(rows), warmup_steps=warm, steps=steps, name="own pass")
        own = self.params.grad_accum_steps * passes.mean + update.mean
        return {"compute_time_ms": 1000 * own, "wait_time_ms": 1000 * max(0, timing.mean - own)}


def _checkpoint_metrics(saves: list[tuple[int, float]]) -> dict[str, float]:
    """Takes the bytes and seconds of each save. A rank that wrote nothing has no such metrics."""
    if not saves or not (size := saves[0][0]):
        return {}
    seconds = statistics.fmean(spent for _, spent in saves)
    return {"checkpoint_time_sec": seconds, "checkpoint_gb_per_sec": size / seconds / GB}


def _step_statistics(timing: Timing) -> dict[str, float]:
    mean = timing.mean
    return {
        "step_time_ms": 1000 * mean,
        **{f"step_time_p{percent}_ms": 1000 * timing.percentile(percent) for percent in (50, 90, 99)},
        "step_jitter_pct": 100 * max(abs(seconds - mean) for seconds in timing.seconds) / mean,
        "step_spread_pct": 100 * (timing.percentile(75) - timing.percentile(25)) / timing.percentile(50),
    }


def _memory(rank: FullRank) -> dict[str, float]:
    allocated, reserved = rank.hardware.peak_memory_gib()
    if reserved is None:
        rank.not_applicable("peak_reserved_gib", "the CPU's allocator reserves nothing")
        return {"peak_memory_gib": allocated}
    return {"peak_memory_gib": allocated, "peak_reserved_gib": reserved}
