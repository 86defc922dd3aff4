"""Model sizes and their arithmetic, without torch."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Architecture:
    """A transformer's dimensions, from which its parameters and FLOPs follow."""

    kind: Literal["gpt", "encoder"]
    layers: int
    width: int
    heads: int
    feed_forward: int
    vocab_size: int
    positions: int = 0
    tied_head: bool = False

    @property
    def block_weights(self) -> int:
        return 4 * self.width**2 + 2 * self.width * self.feed_forward

    @property
    def matmul_weights(self) -> int:
        return self.layers * self.block_weights + self.vocab_size * self.width

    @property
    def parameters(self) -> int:
        biases_and_norms = 9 * self.width + self.feed_forward
        embedding = 0 if self.tied_head else self.vocab_size * self.width
        rest = (self.positions + 2) * self.width if self.kind == "gpt" else self.vocab_size
        return self.matmul_weights + self.layers * biases_and_norms + embedding + rest

    def flops_per_token(self, seq_len: int) -> int:
        return flops_per_token(self.matmul_weights, self.layers, self.width, seq_len)


def flops_per_token(matmul_weights: int, layers: int, width: int, seq_len: int) -> int:
    """Forward and backward, with attention counted over the whole sequence."""
    return 6 * matmul_weights + 12 * layers * seq_len * width


MODELS = {
    "gpt-tiny": Architecture("gpt", 2, 64, 4, 256, 512, positions=1024),
    "gpt2-124m": Architecture("gpt", 12, 768, 12, 3072, 50_257, positions=1024, tied_head=True),
    "gpt-135m": Architecture("gpt", 12, 768, 12, 3072, 32_000, positions=1024),
    "encoder-1.5b": Architecture("encoder", 6, 4096, 32, 16_384, 32_000),
}
