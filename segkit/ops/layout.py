"""Views of a feature map [B,C,H,W] with its channels last. For a channels-last tensor they copy nothing."""

from torch import Tensor


def as_positions(x: Tensor) -> Tensor:
    """[B,N,C], where N is H times W."""
    return x.permute(0, 2, 3, 1).flatten(1, 2)


def as_rows(x: Tensor) -> Tensor:
    """[B*N,C]."""
    return as_positions(x).flatten(0, 1)


def as_map(positions: Tensor, like: Tensor) -> Tensor:
    """Either of those, back as [B,C,H,W] with the B, H and W of `like`."""
    batch, _, height, width = like.shape
    return positions.reshape(batch, height, width, positions.shape[-1]).permute(0, 3, 1, 2)
