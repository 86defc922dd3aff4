from __future__ import annotations

import copy
import statistics
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, get_args

from pydantic import Field, model_validator

from orchestrator.compute import strategies
from orchestrator.compute.strategies import DistributedName, SplitName
from orchestrator.model.job import Metric
from orchestrator.util.errors import NotApplicable
from orchestrator.workloads.base import FullRank, higher, lower, require_a_partner
from orchestrator.workloads.parallel_params import ParallelParams, ParallelWorkload

if TYPE_CHECKING:
    from torch import Tensor

    from orchestrator.compute.models import LanguageModel, TakeBlock

_ERRORS = ("gradient_error", "loss_error")
_METRICS_OF = {
    **dict.fromkeys((*get_args(DistributedName), *get_args(SplitName)), (*_ERRORS, "shard_fraction")),
    "compile": (*_ERRORS, "graph_breaks"),
    "checkpointing": (*_ERRORS, "saved_bytes", "added_flops_pct"),
    "flops": ("flops_error",),
}


class ParityParams(ParallelParams):
    """The parameters of `parity`."""

    kinds = ("gpt", "encoder", "llama", "moe")

    route: Literal[DistributedName, SplitName, "compile", "checkpointing", "flops"] = Field(
        "ddp", description="What to compare with one plain fp32 process."
    )
    tolerance: float = Field(1e-3, gt=0, description="The largest relative error that passes.")

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_the_route(cls, given: Any) -> Any:
        """Without a size, a model is split in two, which leaves FSDP a part to play on four ranks."""
        route = str(given.get("route")).lower() if isinstance(given, dict) else None
        if route not in get_args(SplitName):
            return given
        defaults: dict[str, Any] = {"model": "moe-tiny"} if route == "expert" else {}
        if not given.get(f"{route}_parallel"):
            return defaults | given | {f"{route}_parallel": 2, "fit_to_group": True}
        return defaults | given

    @model_validator(mode="after")
    def _is_split_as_the_route_says(self) -> ParityParams:
        if self.split and self.split != self.route:
            raise ValueError(f"{self.split}_parallel has no use in route {self.route}. Set route to {self.split}.")
        if self.route in get_args(SplitName) and not self.split:
            raise ValueError(f"route {self.route} would split nothing. Set {self.route}_parallel to 2 or more.")
        return self


class Parity(ParallelWorkload):
    """Computes one model's loss and gradients in two ways, which must agree."""

    Params = ParityParams
    params: ParityParams
    metrics = {
        "gradient_error": lower("The largest difference / the largest gradient."),
        "loss_error": lower("Relative difference."),
        "shard_fraction": lower("The share of the weights on a rank."),
        "graph_breaks": lower("With route `compile`."),
        "saved_bytes": higher("Activation memory saved, with route `checkpointing`."),
        "added_flops_pct": lower("With route `checkpointing`."),
        "flops_error": lower("Counted FLOPs against the formula, with route `flops`."),
    }

    @classmethod
    def metrics_for(cls, params: Any) -> dict[str, Metric]:
        return {name: cls.metrics[name] for name in _METRICS_OF[params.route]}

    def run(self, rank: FullRank) -> dict[str, float]:
        from orchestrator.compute.tokens import Tokens

        params = self.params
        plain = self._build(rank)
        tokens = Tokens(plain.vocab_size, params.seq_len, params.rows, params.seed)
        batches = tokens.draw(0, rank.world_size, params.rows).to(rank.device)
        rank.phase(params.route)
        if params.route == "flops":
            formula = plain.flops_per_token * params.rows * params.seq_len
            metrics = {"flops_error": abs(_cost(plain, batches[0])[0] / formula - 1)}
        elif params.route == "compile":
            metrics = self._compiled(plain, batches[rank.rank])
        elif params.route == "checkpointing":
            metrics = _checkpointed(plain, batches[rank.rank])
        else:
            metrics = self._distributed(params.route, plain, batches, rank)
        for name, value in metrics.items():
            if name.endswith("_error"):
                rank.check(
                    value <= params.tolerance,
                    f"{params.route}: {name} is {value:.3g}, over {params.tolerance:g}",
                )
        return metrics

    def _build(self, rank: FullRank, take_block: TakeBlock = lambda _: None) -> LanguageModel:
        import torch

        from orchestrator.compute import models

        torch.manual_seed(self.params.seed)
        model = models.build(self.params.source, self.params.seq_len, rank.device, take_block)
        self.params.route_tokens(model, sender=rank.rank % self.params.placement(rank).split_size)
        return model

    def _distributed(
        self, name: DistributedName | SplitName, plain: LanguageModel, batches: Tensor, rank: FullRank
    ) -> dict[str, float]:
        placement = self.params.placement(rank)
        if self.params.split and placement.split_size == 1:
            require_a_partner(rank, f"{name} parallelism needs two ranks")
            raise NotApplicable(f"{rank.world_size} ranks cannot be divided for {name} parallelism")
        strategy = strategies.find(name)(partial(self._build, rank), placement)
        together = strategy.ranks_to_a_batch
        batches = batches[::together]
        loss = statistics.fmean(rank.gather(_backward(strategy.module, batches[rank.rank // together])))
        strategy.finish_gradients()
        # The whole batch, a rank's share at a time, so that it fits whatever the group's size.
        expected = 0.0
        for index, rows in enumerate(batches):
            self.params.route_tokens(plain, sender=index % placement.split_size)
            expected += _backward(plain, rows, len(batches))
        return _errors(strategy.model, loss, plain, expected) | {"shard_fraction": strategy.shard_fraction}

    def _compiled(self, plain: LanguageModel, rows: Tensor) -> dict[str, float]:
        from orchestrator.compute.compiling import compiler

        other = copy.deepcopy(plain)
        with compiler(self.params.compile_backend) as compiled:
            loss = _backward(compiled(other), rows)
            return _errors(other, loss, plain, _backward(plain, rows)) | {"graph_breaks": compiled.graph_breaks}


def _checkpointed(plain: LanguageModel, rows: Tensor) -> dict[str, float]:
    other = copy.deepcopy(plain)
    other.checkpoint_blocks()
    errors = _errors(other, _backward(other, rows), plain, _backward(plain, rows))
    (flops, kept), (plain_flops, plain_kept) = _cost(other, rows), _cost(plain, rows)
    return errors | {"saved_bytes": plain_kept - kept, "added_flops_pct": 100 * (flops / plain_flops - 1)}


def _backward(model: Any, rows: Tensor, parts: int = 1) -> float:
    loss = model(rows) / parts
    loss.backward()
    return float(loss.detach())


def _errors(model: LanguageModel, loss: float, plain: LanguageModel, expected: float) -> dict[str, float]:
    import torch

    from orchestrator.compute.shards import unsharded

    gradients: list[Any] = [(a.grad, b.grad) for a, b in zip(model.parameters(), plain.parameters(), strict=True)]
    difference = torch.stack([(unsharded(got) - wanted).abs().max() for got, wanted in gradients]).max()
    largest = torch.stack([wanted.abs().max() for _, wanted in gradients]).max()
    return {"gradient_error": float(difference / largest), "loss_error": abs(loss / expected - 1)}


def _cost(model: LanguageModel, rows: Tensor) -> tuple[int, int]:
    """Returns the FLOPs of the forward and backward passes, and the bytes of activations kept between them."""
    from torch.autograd.graph import saved_tensors_hooks
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    kept = {}

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with saved_tensors_hooks(note, lambda tensor: tensor):
        model(rows)
    # The counter cannot see inside every fused attention kernel.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        _backward(model, rows)
    weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    return counter.get_total_flops(), sum(size for address, size in kept.items() if address not in weights)
