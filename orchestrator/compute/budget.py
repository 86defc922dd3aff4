"""What a training job would need, by arithmetic alone."""

from orchestrator.compute.architecture import Architecture
from orchestrator.core.units import GIB

# fp32 weight, gradient and two AdamW moments.
STATE_BYTES = 16


def activation_bytes(model: Architecture, seq_len: int, batch_size: int) -> int:
    """An estimate, for bf16 autocast and fused attention."""
    # Two fp32 residuals; two norms, q, k, v and attention's output in bf16; the MLP before and after its activation.
    block = (2 * 4 + 6 * 2) * model.width + 2 * 2 * model.feed_forward
    # bf16 logits, and their fp32 copy, log-softmax and gradient.
    head = (2 + 3 * 4) * model.vocab_size
    return batch_size * seq_len * (model.layers * block + head)


def memory_gib(model: Architecture, seq_len: int, batch_size: int, gpus: int) -> dict[str, float]:
    state = STATE_BYTES * model.parameters
    activations = activation_bytes(model, seq_len, batch_size)
    # FSDP holds the root's and one block's weights and gradients whole.
    root = model.parameters - model.layers * model.block_weights
    gathered = 8 * (root + model.block_weights) if gpus > 1 else 0
    return {"ddp": (state + activations) / GIB, "fsdp": (state / gpus + gathered + activations) / GIB}
