"""What the blocks have in common."""

from torch import Tensor, nn


class AttentionBlock(nn.Module):
    """A module that maps [B,C,H,W] to the same shape, and can tell what a position attends to."""

    def attends(self, x: Tensor, row: int, column: int) -> dict[str, Tensor]:
        """What one position of x [1,C,H,W] attends to: named weights over positions, [H,W], or channels, [C]."""
        return {}


def projection(channels: int, out_channels: int) -> nn.Conv2d:
    """A 1x1 convolution, to at least one channel."""
    return nn.Conv2d(channels, max(out_channels, 1), 1)
