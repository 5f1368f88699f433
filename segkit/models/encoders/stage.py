"""One stage of a ResNet: a run of residual blocks at one resolution."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


class Stage(nn.Sequential):
    """A Sequential with a switch for activation checkpointing."""

    checkpointed = False

    def forward(self, x: Tensor) -> Tensor:
        for block in self:
            x = self.run(block, x)
        return x

    def run(self, block: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        if self.checkpointed and torch.is_grad_enabled():
            return checkpoint(block, x, use_reentrant=False)
        return block(x)
