"""Attention along each position's row and column, as batched matrix products. Feature maps are [B,C,H,W]."""

import torch
from torch import Tensor

from segkit.ops.dispatch import is_tracing, uses_triton
from segkit.ops.precision import at_least_float32, without_autocast

MAX_KERNEL_DEPTH = 128
"""The channels of queries and keys. A tile of wider ones may not fit in a GPU's shared memory."""


def criss_cross_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """sum_j softmax_j(q_i . k_j) v_j, over the H + W - 1 positions j in the row and the column of each position i."""
    if uses_triton(value) and not is_tracing() and query.shape[1] <= MAX_KERNEL_DEPTH:
        from segkit.ops.triton.criss_cross import CrissCrossKernel

        result = CrissCrossKernel.apply(_by_row(query).float(), _by_row(key).float(), _by_row(value))
        return result.permute(0, 3, 1, 2)
    row_weights, column_weights = criss_cross_weights(query, key)
    from_row = row_weights.to(value.dtype) @ _by_row(value)
    from_column = column_weights.to(value.dtype).transpose(1, 2) @ _by_column(value)
    return (from_row + from_column.transpose(1, 2)).permute(0, 3, 1, 2)


def criss_cross_weights(query: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
    """Each position's weights over its row, [B,H,W,W], and its column, [B,H,W,H], from one softmax."""
    height, width = query.shape[2:]
    with without_autocast(query):  # the energies are unscaled, and too large for 16 bits to tell apart
        query, key = at_least_float32(query), at_least_float32(key)
        row_energy = _by_row(query) @ _by_row(key).mT
        column_energy = _by_column(query) @ _by_column(key).mT
        index = torch.arange(height, device=query.device)
        is_itself = index[:, None] == index
        column_energy = column_energy.masked_fill(is_itself, -torch.inf)  # the row already has the position itself
        weights = torch.cat([row_energy, column_energy.transpose(1, 2)], -1).softmax(-1)
    row_weights, column_weights = weights.split([width, height], -1)
    return row_weights, column_weights


def _by_row(x: Tensor) -> Tensor:
    """[B,H,W,C]."""
    return x.permute(0, 2, 3, 1)


def _by_column(x: Tensor) -> Tensor:
    """[B,W,H,C]."""
    return x.permute(0, 3, 2, 1)
