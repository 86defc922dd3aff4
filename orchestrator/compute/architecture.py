"""Model sizes and their arithmetic, without torch."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Architecture:
    """A transformer's dimensions, from which its parameters and FLOPs follow."""

    kind: Literal["gpt", "encoder", "llama"]
    layers: int
    width: int
    heads: int
    feed_forward: int
    vocab_size: int
    positions: int = 0
    tied_head: bool = False
    kv_heads: int | None = None
    """None where every head has keys and values of its own."""
    rotary_stretch: float = 1
    """How many times slower the slowest rotary frequencies turn, for a longer context."""

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def kv_width(self) -> int:
        return (self.kv_heads or self.heads) * self.head_width

    @property
    def block_weights(self) -> int:
        mlp_matrices = 3 if self.kind == "llama" else 2
        return self.width * (2 * self.width + 2 * self.kv_width + mlp_matrices * self.feed_forward)

    @property
    def matmul_weights(self) -> int:
        return self.layers * self.block_weights + self.vocab_size * self.width

    @property
    def parameters(self) -> int:
        biases_and_norms = 2 * self.width if self.kind == "llama" else 9 * self.width + self.feed_forward
        embedding = 0 if self.tied_head else self.vocab_size * self.width
        rest = {"gpt": (self.positions + 2) * self.width, "encoder": self.vocab_size, "llama": self.width}[self.kind]
        return self.matmul_weights + self.layers * biases_and_norms + embedding + rest

    def flops_per_token(self, seq_len: int) -> int:
        return flops_per_token(self.matmul_weights, self.layers, self.width, seq_len)


def flops_per_token(matmul_weights: int, layers: int, width: int, seq_len: int) -> int:
    """Counts the FLOPs of the forward and backward passes, with attention over the whole sequence."""
    return 6 * matmul_weights + 12 * layers * seq_len * width


MODELS = {
    "gpt-tiny": Architecture("gpt", 2, 64, 4, 256, 512, positions=1024),
    "gpt2-124m": Architecture("gpt", 12, 768, 12, 3072, 50_257, positions=1024, tied_head=True),
    "gpt-135m": Architecture("gpt", 12, 768, 12, 3072, 32_000, positions=1024),
    "encoder-1.5b": Architecture("encoder", 6, 4096, 32, 16_384, 32_000),
    "llama-1b": Architecture(
        "llama", 16, 2048, 32, 8192, 128_256, positions=131_072, tied_head=True, kv_heads=8, rotary_stretch=32
    ),
    "llama-8b": Architecture("llama", 32, 4096, 32, 14_336, 128_256, positions=8192, kv_heads=8),
}
