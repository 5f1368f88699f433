"""Views of a map [B,C,H,W] with its channels last. For a channels-last tensor they copy nothing."""

from torch import Tensor

from segkit.ops.memory import fresh


def as_positions(x: Tensor) -> Tensor:
    """[B,N,C]."""
    return x.permute(0, 2, 3, 1).flatten(1, 2)


def as_rows(x: Tensor) -> Tensor:
    """[B N,C]."""
    return as_positions(x).flatten(0, 1)


def as_map(positions: Tensor, like: Tensor) -> Tensor:
    """Either of those, back as [B,C,H,W]."""
    return positions.reshape(like.shape[0], like.shape[2], like.shape[3], positions.shape[-1]).permute(0, 3, 1, 2)


def fresh_map(like: Tensor, channels: int | None = None) -> Tensor:
    """An unwritten channels-last map, which is no view."""
    batch, own, height, width = like.shape
    return fresh(like, batch, height, width, channels or own).permute(0, 3, 1, 2).detach()
