from __future__ import annotations

import contextlib
from typing import Any

from pydantic import Field, model_validator

from orchestrator.model.job import Metric
from orchestrator.util.units import Count
from orchestrator.workloads.base import FullRank, TimedParams, Workload, higher, lower
from orchestrator.workloads.model_params import ModelParams, Precision

_TOLERANCE = {"fp32": 1e-3, "fp16": 2e-2, "bf16": 1e-1}


class DecodeParams(ModelParams, TimedParams):
    """The parameters of `decode`."""

    kinds = ("gpt", "llama")

    prompt_len: Count = Field(32, description="Tokens given; the rest of seq_len is generated in each step.")
    dtype: Precision = "fp32"
    compile: bool = False

    @model_validator(mode="after")
    def _leaves_room(self) -> DecodeParams:
        if self.prompt_len >= self.seq_len:
            raise ValueError("the prompt leaves nothing to generate. Raise seq_len, or lower prompt_len.")
        return self


class Decode(Workload):
    """Greedy generation with a KV cache; its logits must equal the uncached ones."""

    Params = DecodeParams
    params: DecodeParams
    scopes = ("device", "node")
    imports = ("torch._dynamo",)
    metrics = {
        "tokens_per_sec": higher("Generated, by the whole group.", combine="sum"),
        "token_time_ms": lower("From one token to the next."),
        "logit_error": lower("The largest difference over the largest logit."),
        "recompilations": lower("Graphs compiled after the first token; with compile."),
    }

    @classmethod
    def metrics_for(cls, params: Any) -> dict[str, Metric]:
        return {name: metric for name, metric in cls.metrics.items() if params.compile or name != "recompilations"}

    def run(self, rank: FullRank) -> dict[str, float]:
        import torch

        from orchestrator.compute import models
        from orchestrator.compute.compiling import compiler
        from orchestrator.compute.device import DTYPES

        params = self.params
        rank.hardware.require(params.dtype)
        torch.manual_seed(params.seed)
        model: Any = models.build(params.source, params.seq_len, rank.device, cast_to=DTYPES[params.dtype]).network
        model.eval()
        with rank.device:
            tokens = torch.randint(model.size.vocab_size, (params.rows, params.seq_len + 1))
            positions = torch.arange(params.seq_len)
        cache = model.empty_cache(params.rows, params.seq_len)
        start, generated = params.prompt_len, params.seq_len - params.prompt_len
        logits: list[torch.Tensor] = []
        with (
            torch.no_grad(),
            compiler(params.compile_backend) if params.compile else contextlib.nullcontext() as compiled,
        ):
            forward = compiled(model) if compiled else model
            tokens[:, start] = model(tokens[:, :start], positions[:start], cache)[:, -1].argmax(-1)

            def generate(count: int = generated) -> None:
                logits.clear()
                for at in range(start, start + count):
                    logits.append(forward(tokens[:, at : at + 1].clone(), positions[at : at + 1].clone(), cache))
                    tokens[:, at + 1] = logits[-1][:, 0].argmax(-1)

            generate(1)
            graphs = compiled.graphs if compiled else 0
            timing = rank.time(generate, **params.length())
            metrics: dict[str, float] = {"recompilations": compiled.graphs - graphs} if compiled else {}
            expected = model(tokens[:, :-1])[:, start:].float()
        error = float((torch.cat(logits, dim=1).float() - expected).abs().max() / expected.abs().max())
        rank.check(error <= _TOLERANCE[params.dtype], f"cached logits are {error:.3g} away from uncached ones")
        return metrics | {
            "tokens_per_sec": params.rows * generated / timing.mean,
            "token_time_ms": 1000 * timing.mean / generated,
            "logit_error": error,
        }
