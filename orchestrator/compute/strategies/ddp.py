import contextlib

from torch import distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from orchestrator.compute.strategies.base import Placement, Strategy


class Ddp(Strategy):
    """Every rank holds all the weights, and gradients are averaged in each step."""

    module: DistributedDataParallel

    def apply(self, placement: Placement) -> nn.Module:
        self.replicas = dist.group.WORLD
        return DistributedDataParallel(self.model, gradient_as_bucket_view=True)

    def accumulating(self) -> contextlib.AbstractContextManager[None]:
        return self.module.no_sync()
