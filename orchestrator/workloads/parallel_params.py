"""How a job divides a model among its ranks, and which divisions a model and a group allow."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field, model_validator

from orchestrator.compute.strategies import SplitName
from orchestrator.util.errors import DoesNotDivide
from orchestrator.util.text import plural
from orchestrator.util.units import Count
from orchestrator.workloads.base import FullRank, Misfit, Workload
from orchestrator.workloads.model_params import TORCH_FOR_TRAINING, ModelParams

if TYPE_CHECKING:
    from orchestrator.compute.models import LanguageModel
    from orchestrator.compute.strategies.base import Placement


class ParallelParams(ModelParams):
    """A model, and how a parallel strategy divides it."""

    shard_size: Count | None = Field(None, description="Ranks that share one copy under `hsdp`. Default: one node's.")
    tensor_parallel: Count | None = Field(None, description="Ranks that split each block and share one batch.")
    expert_parallel: Count | None = Field(
        None,
        description="Ranks among which the experts are divided. They run in plain torch, slower than in tuned recipes.",
    )
    fit_to_group: bool = Field(False, description="Lower those two until they divide the group.")
    routing: Literal["seeded", "learned"] | None = Field(
        None, description="How tokens choose experts. Default: `seeded`, so that all groups do equal work."
    )

    @model_validator(mode="after")
    def _model_can_be_split(self) -> ParallelParams:
        kind = "hf" if isinstance(self.source, str) else self.source.kind
        if (self.routing or (self.expert_parallel or 1) > 1) and kind != "moe":
            name = "routing" if self.routing else "expert_parallel"
            raise ValueError(f"{name} is for the built-in mixtures of experts. Remove it, or use one like moe-tiny.")
        if (self.tensor_parallel or 1) > 1 and kind not in ("gpt", "llama"):
            raise ValueError(f"tensor_parallel cannot split {self.model}. Remove it, or use a Llama or a GPT.")
        if self.split:
            ranks = getattr(self, f"{self.split}_parallel")
            for name, count in self._what_is_split().items():
                if count % ranks:
                    raise ValueError(f"{name} {count} does not divide by {self.split}_parallel {ranks}. Change either.")
        return self

    def _what_is_split(self) -> dict[str, int]:
        size = self.architecture
        if self.split == "expert":
            return {"experts": size.experts}
        shared = {"kv_heads": size.kv_heads} if size.kv_heads else {}
        return {"heads": size.heads, **shared, "feed_forward": size.feed_forward, "seq_len": self.seq_len}

    @property
    def split(self) -> SplitName | None:
        if (self.tensor_parallel or 1) > 1:
            return "tensor"
        return "expert" if (self.expert_parallel or 1) > 1 else None

    def placement(self, rank: FullRank) -> Placement:
        from orchestrator.compute.strategies.base import Placement

        if misfit := ParallelWorkload.misfit(dict(self), rank.world_size):
            raise DoesNotDivide(misfit.message, misfit.remedy)
        split_size = split_size_on(dict(self), rank.world_size)
        if self.split:
            rank.details[f"{self.split}_parallel"] = split_size
        return Placement(rank.device, rank.local_world_size, rank.timeout, self.shard_size, split_size)

    def route_tokens(self, model: LanguageModel, sender: int) -> None:
        """`sender` is the rank's place among those that divide the experts."""
        from orchestrator.compute.experts import route_by_seed

        if self.routing != "learned":
            route_by_seed(model, self.seed, sender)


def _asked_for(params: Mapping[str, Any]) -> tuple[int, str]:
    """The size of the split, and its parameter. At most one of the two is above 1."""
    return max((params.get(name) or 1, name) for name in ("tensor_parallel", "expert_parallel"))


def split_size_on(params: Mapping[str, Any], world_size: int) -> int:
    return math.gcd(_asked_for(params)[0], world_size)


class ParallelWorkload(Workload):
    """A workload with `ParallelParams`, whose split of the model ties it to the size of its group."""

    imports: ClassVar[tuple[str, ...]] = TORCH_FOR_TRAINING

    @classmethod
    def fixed_params(cls, written: Mapping[str, Any]) -> set[str]:
        if written.get("expert_parallel") or written.get("route") == "expert":
            return {"model", "strategy"}
        return {"strategy"} if written.get("tensor_parallel") else set()

    @classmethod
    def misfit(cls, params: Mapping[str, Any], world_size: int) -> Misfit | None:
        size, name = _asked_for(params)
        if world_size % size == 0 or params.get("fit_to_group"):
            return None
        message = f"a group of {plural(world_size, 'rank')} does not divide by {name} {size}"
        return Misfit(name, message, "Change it or the job's scope, or set fit_to_group.", may_fit_more_ranks=True)

    @classmethod
    def params_for_part(cls, params: Mapping[str, Any], full_world_size: int) -> dict[str, Any]:
        """A group that has lost nodes, or a piece of one, splits the model as far as it can."""
        return {"fit_to_group": True} if _asked_for(params)[0] > 1 else {}
