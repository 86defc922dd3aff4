from torch import nn

from orchestrator.compute.strategies.base import Placement, Strategy


class Single(Strategy):
    """Each rank trains a model of its own, and talks to no other."""

    communicates = False

    def apply(self, placement: Placement) -> nn.Module:
        return self.model
