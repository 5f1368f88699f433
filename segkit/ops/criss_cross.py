"""Attention along each position's row and column, as batched matrix products. Maps are [B,H,W,C]."""

from typing import Any

import torch
from torch import Tensor

from segkit.ops.hardware import at_least_float32, is_recorded, uses_triton, without_autocast
from segkit.ops.memory import fresh

MAX_KERNEL_DEPTH = 128
"""Of queries and keys: a tile of wider ones may not fit in a GPU's shared memory."""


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
    in_row, in_column = weights.split([width, height], -1)
    return in_row, in_column


def criss_cross_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if uses_triton(value) and not is_recorded() and query.shape[3] <= MAX_KERNEL_DEPTH:
        from segkit.ops.triton.criss_cross import CrissCrossKernel

        return CrissCrossKernel.apply(query.float(), key.float(), value)
    in_row, in_column = (weights.to(value.dtype) for weights in criss_cross_weights(query, key))
    if is_recorded() or value.is_meta:
        return in_row @ value + (in_column.transpose(1, 2) @ value.transpose(1, 2)).transpose(1, 2)
    return _Mix.apply(in_row, in_column.transpose(1, 2), value)


def _columns(image: Tensor) -> Tensor:
    """[W,H,C]. Float32 products read them where they lie. For 16 bits torch would make a slower copy than this."""
    columns = image.transpose(0, 1)
    return columns if image.element_size() > 2 else columns.contiguous()


def _mix(in_row: Tensor, in_column: Tensor, value: Tensor) -> Tensor:
    """Weights are [B,H,W,W] and [B,W,H,H]."""
    out = fresh(value, *value.shape)
    out.flatten(0, 1).baddbmm_(in_row.flatten(0, 1), value.flatten(0, 1), beta=0)
    for image in range(len(out)):
        out[image].transpose(0, 1).baddbmm_(in_column[image], _columns(value[image]))
    return out


class _Mix(torch.autograd.Function):
    """Autograd would copy the values to turn them, and sum a row's and a column's results in a third tensor."""

    @staticmethod
    def forward(ctx: Any, in_row: Tensor, in_column: Tensor, value: Tensor) -> Tensor:
        ctx.save_for_backward(in_row, in_column, value)
        return _mix(in_row, in_column, value)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (in_row, in_column, value), grad = ctx.saved_tensors, grad.contiguous()
        by_column = [_columns(own) @ _columns(image).mT for own, image in zip(grad, value, strict=True)]
        return grad @ value.mT, torch.stack(by_column), _mix(in_row.mT, in_column.mT, grad)
