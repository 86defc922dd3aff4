"""Tensors that may be sharded over ranks."""

from torch import Tensor
from torch.distributed.tensor import DTensor


def local(tensor: Tensor) -> Tensor:
    """This rank's shard."""
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def unsharded(tensor: Tensor) -> Tensor:
    """All of a tensor. If it is sharded this is a collective, which every rank must call."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
