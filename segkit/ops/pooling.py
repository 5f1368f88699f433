"""Adaptive average pooling that works at any size on any device."""

import torch
from torch import Tensor

from segkit.ops.precision import at_least_float32, without_autocast


def adaptive_average(x: Tensor, height: int, width: int) -> Tensor:
    """`adaptive_avg_pool2d`, as a matrix along each axis. On Apple's MPS, torch's own needs sizes that divide."""
    with without_autocast(x):
        precise = at_least_float32(x)
        down = _averaging_matrix(x.shape[2], height, precise)
        across = _averaging_matrix(x.shape[3], width, precise)
        return (down @ precise @ across.T).to(x.dtype)


def _averaging_matrix(size: int, bins: int, like: Tensor) -> Tensor:
    """[bins,size]. Bin i averages every sample that it overlaps: floor(i size / bins) to ceil((i + 1) size / bins)."""
    sample = torch.arange(size, device=like.device)
    index = torch.arange(bins, device=like.device)[:, None]
    overlaps = ((sample + 1) * bins > index * size) & (sample * bins < (index + 1) * size)
    weights = overlaps.to(like.dtype)
    return weights / weights.sum(1, keepdim=True)
