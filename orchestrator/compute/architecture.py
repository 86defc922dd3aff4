"""Model sizes and their arithmetic, without torch."""

from dataclasses import dataclass
from typing import Literal

# An expert's load over the mean is spread evenly over this range, which is our choice for a nearly balanced router.
LEAST_POPULAR, MOST_POPULAR = 0.75, 1.25


@dataclass(frozen=True)
class Architecture:
    """A transformer's dimensions, from which its parameters and FLOPs follow."""

    kind: Literal["gpt", "encoder", "llama", "moe"]
    """A mixture of experts (`moe`) is a Llama with many MLPs in each block, of which a token visits a few."""
    layers: int
    width: int
    heads: int
    feed_forward: int
    """The width of an MLP, or of one expert."""
    vocab_size: int
    positions: int = 0
    tied_head: bool = False
    kv_heads: int | None = None
    """None where every head has keys and values of its own."""
    rotary_base: float = 500_000
    rotary_stretch: float = 1
    """How many times slower the slowest rotary frequencies turn, for a longer context."""
    norm_epsilon: float = 1e-5
    attention_widening: int = 1
    """How many times wider than the model all heads are together."""
    has_head_norms: bool = False
    """Each head's queries and keys are normalised."""
    experts: int = 1
    top_k: int = 1
    """How many experts each token visits."""

    @property
    def is_like_llama(self) -> bool:
        return self.kind in ("llama", "moe")

    @property
    def attention_width(self) -> int:
        return self.attention_widening * self.width

    @property
    def head_width(self) -> int:
        return self.attention_width // self.heads

    @property
    def kv_width(self) -> int:
        return (self.kv_heads or self.heads) * self.head_width

    @property
    def mlp_weights(self) -> int:
        """Of one MLP or expert."""
        return (3 if self.is_like_llama else 2) * self.width * self.feed_forward

    @property
    def block_weights(self) -> int:
        router = self.experts * self.width if self.kind == "moe" else 0
        return 2 * self.width * (self.attention_width + self.kv_width) + router + self.experts * self.mlp_weights

    @property
    def matmul_weights(self) -> int:
        return self.layers * self.block_weights + self.vocab_size * self.width

    @property
    def active_weights(self) -> int:
        """The weights that one token is multiplied by."""
        return self.matmul_weights - self.layers * (self.experts - self.top_k) * self.mlp_weights

    @property
    def parameters(self) -> int:
        if self.is_like_llama:
            biases_and_norms, rest = 2 * self.width + 2 * self.head_width * self.has_head_norms, self.width
        else:
            biases_and_norms = 9 * self.width + self.feed_forward
            rest = (self.positions + 2) * self.width if self.kind == "gpt" else self.vocab_size
        embedding = 0 if self.tied_head else self.vocab_size * self.width
        return self.matmul_weights + self.layers * biases_and_norms + embedding + rest

    def flops_per_token(self, seq_len: int) -> int:
        return flops_per_token(self.active_weights, self.layers, self.attention_width, seq_len)


def flops_per_token(active_weights: int, layers: int, attention_width: int, seq_len: int) -> int:
    """Counts the FLOPs of the forward and backward passes, with attention over the whole sequence.

    A weight costs 2 FLOPs forward and 4 backward. So does each entry of attention's two products. Recomputed blocks
    do not count twice, so activation checkpointing lowers MFU.
    """
    return 6 * active_weights + 12 * layers * seq_len * attention_width


MODELS = {
    "gpt-tiny": Architecture("gpt", 2, 64, 4, 256, 512, positions=1024),
    "gpt2-124m": Architecture("gpt", 12, 768, 12, 3072, 50_257, positions=1024, tied_head=True),
    "gpt-135m": Architecture("gpt", 12, 768, 12, 3072, 32_000, positions=1024),
    "encoder-1.5b": Architecture("encoder", 6, 4096, 32, 16_384, 32_000),
    "llama-1b": Architecture(
        "llama", 16, 2048, 32, 8192, 128_256, positions=131_072, tied_head=True, kv_heads=8, rotary_stretch=32
    ),
    "llama-8b": Architecture("llama", 32, 4096, 32, 14_336, 128_256, positions=8192, kv_heads=8),
    "moe-tiny": Architecture("moe", 2, 64, 4, 64, 512, positions=1024, kv_heads=2, rotary_base=1e6, experts=8, top_k=2),
    "mixtral-8x7b": Architecture(
        "moe", 32, 4096, 32, 14_336, 32_000, positions=32_768, kv_heads=8, rotary_base=1e6, experts=8, top_k=2
    ),
    "qwen3-30b-a3b": Architecture(
        "moe",
        48,
        2048,
        32,
        768,
        151_936,
        positions=40_960,
        kv_heads=4,
        rotary_base=1e6,
        norm_epsilon=1e-6,
        attention_widening=2,
        has_head_norms=True,
        experts=128,
        top_k=8,
    ),
}
