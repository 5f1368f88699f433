"""Attention along each position's row and column, as batched matrix products. Maps are [B,H,W,C]."""

import torch
from torch import Tensor

from segkit.ops.hardware import at_least_float32, without_autocast


def criss_cross_weights(query: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
    """Each position's weights over its row, [B,H,W,W], and its column, [B,H,W,H], from one softmax."""
    height, width = query.shape[1:3]
    with without_autocast(query):  # the energies are unscaled, and too large for 16 bits to order
        query, key = at_least_float32(query), at_least_float32(key)
        in_row = query @ key.mT
        in_column = query.transpose(1, 2) @ key.permute(0, 2, 3, 1)
        index = torch.arange(height, device=query.device)
        in_column = in_column.masked_fill(index[:, None] == index, -torch.inf)  # the row has the position itself
        weights = torch.cat([in_row, in_column.transpose(1, 2)], -1).softmax(-1)
    return weights[..., :width], weights[..., width:]


def criss_cross_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    in_row, in_column = (weights.to(value.dtype) for weights in criss_cross_weights(query, key))
    return in_row @ value + (in_column.transpose(1, 2) @ value.transpose(1, 2)).transpose(1, 2)
