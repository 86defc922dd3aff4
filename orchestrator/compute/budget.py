"""Estimates the memory of a training job, without running it."""

from dataclasses import dataclass

from orchestrator.compute.architecture import MOST_POPULAR, Architecture
from orchestrator.util.units import GIB

USABLE_SHARE = 0.8
"""Of a device's memory. The rest is for the CUDA context, NCCL's buffers, workspaces and the allocator's fragments."""


@dataclass(frozen=True)
class Step:
    """The settings of an AdamW step that affect a rank's memory. The defaults are those of bf16 autocast."""

    seq_len: int
    batch_size: int
    shards: int | None = None
    """How many ranks share one copy of the model. None without FSDP."""
    has_buckets: bool = False
    """DDP's, which are as large as the weights."""
    weight_bytes: int = 4
    compute_bytes: int = 2
    recomputed_blocks: int = 0
    fused_attention: bool = True
    fused_optimizer: bool = True
    tensor_parallel: int = 1
    expert_parallel: int = 1


def peak_bytes(model: Architecture, step: Step) -> int:
    """An estimate of the most that one rank's tensors take without compilation. It errs on the high side."""
    # Weights, gradients and two moments. An unfused update needs one more copy, and so do buckets.
    copies = 4 + (not step.fused_optimizer) + step.has_buckets
    held = copies * model.parameters // (step.shards or 1)
    # The weights of a block that this rank computes with.
    experts_elsewhere = model.experts - model.experts // step.expert_parallel
    block = (model.block_weights - experts_elsewhere * model.mlp_weights) // step.tensor_parallel
    if step.shards:
        # The root's weights, their gradients and the buffer that scatters those; and so for a block, with the next.
        held += 3 * (model.parameters - model.layers * model.block_weights) + 4 * block
    # Autocast keeps its copy of every matrix for the backward pass, and FSDP does not shard that.
    matrices = model.layers * block + model.vocab_size * model.width
    cast = step.compute_bytes * matrices if step.compute_bytes < step.weight_bytes else 0
    training = step.weight_bytes * held + cast + step.batch_size * step.seq_len * _activation_bytes(model, step)
    # Each block is drawn whole in fp32, and cast, before it is sharded.
    building = step.weight_bytes * model.parameters // (step.shards or 1) + 8 * model.block_weights
    return max(training, building)


def _activation_bytes(model: Architecture, step: Step) -> int:
    """Estimates the bytes of activations for one token."""
    residual = step.weight_bytes * model.width
    # The outputs of two norms; q, k, v and attention's output.
    block = step.compute_bytes * (2 * model.width + 4 * model.attention_width)
    if model.is_like_llama:
        # An unfused RMSNorm keeps two fp32 tensors.
        normed = 2 * model.width + model.has_head_norms * (model.attention_width + model.kv_width)
        block += 2 * 4 * normed + _mlp_bytes(model, step)
    else:
        # The inputs of two norms; the MLP before and after its activation.
        block += 2 * residual + 2 * step.compute_bytes * model.feed_forward
    if not step.fused_attention:
        # It works in fp32, on copies of q, k and v, and keeps every score.
        block += 4 * (3 * model.attention_width + model.heads * step.seq_len)
    # Tensor parallelism divides all of this, but attention and the MLP each keep their whole input.
    gathered = 2 * residual if step.tensor_parallel > 1 else 0
    block, residual = block // step.tensor_parallel + gathered, residual // step.tensor_parallel
    kept = (model.layers - step.recomputed_blocks) * block + step.recomputed_blocks * residual
    # The logits, and their fp32 copy, log-softmax and gradient.
    head = (step.compute_bytes + 3 * 4) * model.vocab_size // step.tensor_parallel
    # The logits are gone before any block is recomputed or has gradients.
    return kept + max(head, 3 * block)


def _mlp_bytes(model: Architecture, step: Step) -> int:
    # SwiGLU keeps both projections, the activation and the product.
    swiglu = 4 * step.compute_bytes * model.feed_forward
    if model.kind != "moe":
        return swiglu
    # Each visit also keeps the expert's input and output, and the most popular experts get more visits.
    return int(MOST_POPULAR * model.top_k * (swiglu + 2 * step.compute_bytes * model.width))


def memory_gib(model: Architecture, seq_len: int, batch_size: int, gpus: int) -> dict[str, float]:
    steps = {"ddp": Step(seq_len, batch_size, has_buckets=True), "fsdp": Step(seq_len, batch_size, shards=gpus)}
    return {name: peak_bytes(model, step) / GIB for name, step in steps.items()}
