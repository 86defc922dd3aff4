"""Parallelism and activation checkpointing, applied to a model from outside."""

import contextlib
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.distributed_c10d import _set_pg_timeout
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from orchestrator.compute import old_fsdp
from orchestrator.compute.models import LanguageModel


def local(tensor: Tensor) -> Tensor:
    """This rank's shard."""
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def unsharded(tensor: Tensor) -> Tensor:
    """All of a tensor. If it is sharded this is a collective, which every rank must call."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def checkpoint_blocks(model: LanguageModel) -> None:
    for block in model.blocks:
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)


class Parallel:
    """A model under one strategy. Call `module`."""

    def __init__(
        self, model: LanguageModel, strategy: str, device: torch.device, shard_size: int, timeout: timedelta
    ) -> None:
        self.model = model
        self.module: nn.Module = model
        self.is_sharded = strategy in ("fsdp", "hsdp")
        self._replicas: Any = None
        world = dist.get_world_size()
        if strategy == "ddp":
            self.module = DistributedDataParallel(model, gradient_as_bucket_view=True)
            self._replicas = dist.group.WORLD
        elif self.is_sharded:
            if strategy == "hsdp":
                shape = (world // shard_size, shard_size)
                mesh = init_device_mesh(device.type, shape, mesh_dim_names=("replicate", "shard"))
                self._replicas = mesh.get_group("replicate")
            else:
                mesh = init_device_mesh(device.type, (world,))
            # A mesh's groups get torch's default timeout, ten minutes on NCCL, and not that of their parent.
            for group in mesh.get_all_groups():
                _set_pg_timeout(timeout, group)
            for part in (*model.blocks, model):
                fully_shard(part, mesh=mesh)
                if device.type == "cpu":
                    old_fsdp.fit_for_cpu(part)

    @property
    def shard_fraction(self) -> float:
        parameters = list(self.model.parameters())
        return sum(local(p).numel() for p in parameters) / sum(p.numel() for p in parameters)

    def accumulating(self) -> contextlib.AbstractContextManager[None]:
        """Around every pass but a step's last. FSDP reduces each pass, to keep gradients sharded."""
        return self.module.no_sync() if isinstance(self.module, DistributedDataParallel) else contextlib.nullcontext()

    @contextlib.contextmanager
    def isolated(self) -> Iterator[None]:
        """Passes that talk to no other rank, after the first. A sharded model stays gathered for good."""
        if self.is_sharded:
            root: Any = self.model
            root.set_requires_gradient_sync(False)
            old_fsdp.stay_gathered_after_forward(root)
            root.set_reshard_after_backward(False)
        with self.accumulating():
            yield

    @torch.no_grad()
    def replica_drift(self) -> float:
        """The mean gap between replicas' weights, on a sample of each. A collective."""
        if self._replicas is None:
            return 0.0
        shards = (local(parameter).flatten() for parameter in self.model.parameters())
        highest = torch.cat([shard[:: max(1, len(shard) // 1024)].float() for shard in shards])
        lowest = highest.clone()
        dist.all_reduce(highest, dist.ReduceOp.MAX, self._replicas)
        dist.all_reduce(lowest, dist.ReduceOp.MIN, self._replicas)
        return float((highest - lowest).mean())
