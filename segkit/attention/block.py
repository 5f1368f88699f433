"""What the blocks have in common."""

from torch import Tensor, nn

from segkit.ops.layout import as_map


class AttentionBlock(nn.Module):
    def attends(self, x: Tensor, row: int, column: int) -> dict[str, Tensor]:
        """What one position of x [1,C,H,W] attends to: named weights over positions, [H,W], or channels, [C]."""
        return {}


def projection(channels: int, to: int) -> nn.Conv2d:
    return nn.Conv2d(channels, max(to, 1), 1)


def plus(new: Tensor, x: Tensor) -> Tensor:
    """x [B,C,H,W] plus a result that is [B,H,W,C] or [B,N,C]. On a CPU, where no op keeps its result, in its place."""
    if new.is_cpu and new.dtype == x.dtype:
        return as_map(new.add_(x.permute(0, 2, 3, 1).reshape(new.shape)), x)
    return x + as_map(new, x)
