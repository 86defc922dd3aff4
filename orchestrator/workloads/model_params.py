"""Parameters that the workloads with a model share."""

import dataclasses
import math
from typing import ClassVar, Literal

from pydantic import Field, field_validator, model_validator

from orchestrator.compute.architecture import MODELS, Architecture
from orchestrator.util.errors import suggest
from orchestrator.util.units import Count, Text
from orchestrator.workloads.base import Params

DIMENSIONS = ("layers", "width", "heads", "kv_heads", "feed_forward", "vocab_size", "positions", "experts", "top_k")
TORCH_FOR_TRAINING = ("torch._dynamo", "torch.distributed.fsdp", "orchestrator.compute.trainer")


class ModelParams(Params):
    """Which model to build, and the shape of its input."""

    kinds: ClassVar[tuple[str, ...]] = ("gpt", "encoder", "llama", "moe", "hf")

    model: Text = Field("gpt-tiny", description=f"{', '.join(MODELS)}, or `hf:NAME_OR_FOLDER`.")
    layers: Count | None = Field(
        None, description="Transformer blocks. This and the next eight override the model's dimensions."
    )
    width: Count | None = None
    heads: Count | None = None
    kv_heads: Count | None = Field(None, description="Key and value heads.")
    feed_forward: Count | None = Field(None, description="Width of an MLP or expert.")
    vocab_size: Count | None = None
    positions: Count | None = Field(None, description="The longest sequence.")
    experts: Count | None = None
    top_k: Count | None = Field(None, description="Experts that each token visits.")
    seq_len: Count = Field(128, description="Tokens in a sequence.")
    batch_size: Count | None = Field(None, description="Sequences on each rank in one pass. Default: 4.")
    compile_backend: Text = Field(
        "inductor", description="The backend of torch.compile. `aot_eager` needs no compiler."
    )

    @field_validator("model")
    @classmethod
    def _is_known(cls, name: str) -> str:
        known = [key for key, size in MODELS.items() if size.kind in cls.kinds]
        if name.lower() in known:
            return name.lower()
        if name.startswith("hf:") and name[3:] and "hf" in cls.kinds:
            return name
        raise ValueError(f"unknown model '{name}' for this workload. {suggest(name, known)}")

    @model_validator(mode="after")
    def _dimensions_fit(self) -> "ModelParams":
        size = self.source
        if isinstance(size, str):
            if any(getattr(self, name) for name in DIMENSIONS):
                raise ValueError("an hf: model has its own dimensions. Set them in its config.json.")
        elif size.width % size.heads:
            raise ValueError(f"a width of {size.width} does not divide among {size.heads} heads. Change either.")
        elif self.kv_heads and not size.is_like_llama:
            raise ValueError(f"the heads of {self.model} share no keys and values. Remove kv_heads, or use a Llama.")
        elif size.kv_heads and size.heads % size.kv_heads:
            raise ValueError(f"{size.heads} heads do not divide among {size.kv_heads} kv_heads. Change either.")
        elif size.is_like_llama and size.head_width % 2:
            raise ValueError(f"rotary positions need an even width / heads, not {size.head_width}. Change either.")
        elif (self.experts or self.top_k) and size.kind != "moe":
            raise ValueError(f"{self.model} has no experts. Remove experts and top_k, or use a model like moe-tiny.")
        elif size.top_k > size.experts:
            raise ValueError(f"a token cannot visit {size.top_k} of {size.experts} experts. Change either.")
        elif size.kind != "encoder" and self.seq_len > size.positions:
            raise ValueError(f"{self.model} has {size.positions} positions. Lower seq_len, or raise positions.")
        return self

    @property
    def source(self) -> Architecture | str:
        if self.model.startswith("hf:"):
            return self.model[3:]
        given = {name: value for name in DIMENSIONS if (value := getattr(self, name))}
        if self.width:
            given.setdefault("feed_forward", 4 * self.width)
        size = MODELS[self.model]
        if self.heads and size.kv_heads:
            given.setdefault("kv_heads", math.gcd(self.heads, size.kv_heads))
        return dataclasses.replace(size, **given)

    @property
    def architecture(self) -> Architecture:
        assert isinstance(self.source, Architecture)
        return self.source

    @property
    def rows(self) -> int:
        return self.batch_size or 4


Precision = Literal["fp32", "bf16", "fp16"]
