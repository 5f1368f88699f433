"""Softmax attention, a chunk of queries at a time. The backward pass computes the weights again, and so stores none.

Queries are [B,N,d], and keys and values [B,M,d].
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
from torch import Tensor

from segkit.core.interpolation import spans
from segkit.ops.dispatch import chunk_elements, is_eager_on_cpu
from segkit.ops.precision import at_least_float32, without_autocast

MIN_QUERIES_A_CHUNK = 128
"""Matrix products with fewer rows are slow."""

Chunk = tuple[slice, slice]
"""Which images, and which of their queries."""


def chunked_attention(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """softmax(scale * Q K') V. The energies Q K' are in float32 or more, except that a CPU keeps bf16."""
    keeps_precision = is_eager_on_cpu(query) and query.dtype == key.dtype == value.dtype
    if not keeps_precision:
        query, key = at_least_float32(query), at_least_float32(key)
    with without_autocast(query):
        return _ChunkedAttention.apply(query, key, value, scale)


def _products(
    left: Tensor, right: Tensor, scale: float = 1.0, offset: Tensor | None = None
) -> Iterator[tuple[Chunk, Tensor]]:
    """scale * left @ right' + offset, in chunks of rows. Each chunk overwrites the one before."""
    batch, all_rows, _ = left.shape
    columns = right.shape[1]
    elements = 8 * chunk_elements(left.device) // min(left.element_size(), 4)
    rows = max(elements // columns, MIN_QUERIES_A_CHUNK)
    rows = min(rows, max(all_rows // 4, 1))  # so that even a small map never has its whole matrix
    images = min(max(elements // (rows * columns), 1), batch)
    buffer = left.new_empty(images * rows * columns)
    # With beta=0 the first argument should be ignored, but MPS lets its NaNs through. So it is not the buffer.
    zero = left.new_zeros(())
    for chunk in product(spans(batch, images), spans(all_rows, rows)):
        left_rows = left[chunk]
        shape = (*left_rows.shape[:2], columns)
        out = buffer[: shape[0] * shape[1] * columns].view(shape)
        if offset is None:
            torch.baddbmm(zero, left_rows, right[chunk[0]].mT, beta=0, alpha=scale, out=out)
        else:
            torch.baddbmm(offset[chunk], left_rows, right[chunk[0]].mT, alpha=scale, out=out)
        yield chunk, out


def _bf16_offset(query: Tensor, key: Tensor, scale: float) -> Tensor:
    """Minus each query's largest energy, [B,N,1].

    bf16 cannot tell 288 from 289, but to a softmax they differ by a factor of e. A matrix product sums in float32 and
    rounds only its result. So if the product itself adds this offset, the energies that matter are near 0 by the time
    they are rounded. A softmax does not change under an offset, which therefore need not be exact.
    """
    largest = query.new_empty(*query.shape[:2], 1)
    for chunk, energy in _products(query, key, scale):
        largest[chunk] = energy.amax(-1, keepdim=True)
    return -largest


def _weights(query: Tensor, key: Tensor, scale: float, offset: Tensor | None) -> Iterator[tuple[Chunk, Tensor]]:
    for chunk, energy in _products(query, key, scale, offset):
        yield chunk, torch.softmax(energy, -1, out=energy)


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    if total.dtype == left.dtype:
        total.baddbmm_(left, right)
    else:
        total += torch.bmm(left, right)  # for one image, `@` would copy a transposed matrix


class _ChunkedAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        offset = _bf16_offset(query, key, scale) if query.dtype == torch.bfloat16 else None
        result = value.new_empty(*query.shape[:2], value.shape[2])
        for chunk, weights in _weights(query, key, scale, offset):
            result[chunk] = weights.to(value.dtype) @ value[chunk[0]]
        ctx.scale = scale
        ctx.save_for_backward(query, key, value, offset)
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        query, key, value, offset = ctx.saved_tensors
        grad = grad.to(query.dtype).contiguous()
        value = value.to(query.dtype)
        sum_dtype = torch.promote_types(query.dtype, torch.float32)  # over many chunks, 16 bits drop the later terms
        grad_query = query.new_empty(query.shape)
        grad_key = key.new_zeros(key.shape, dtype=sum_dtype)
        grad_value = value.new_zeros(value.shape, dtype=sum_dtype)
        with without_autocast(query):
            chunks = zip(_weights(query, key, ctx.scale, offset), _products(grad, value), strict=True)
            for (chunk, weights), (_, grad_weights) in chunks:
                images = chunk[0]
                # Through the softmax, in place: w g - w sum(w g).
                grad_energy = grad_weights.mul_(weights)
                grad_energy.addcmul_(weights, grad_energy.sum(-1, keepdim=True), value=-1)
                grad_query[chunk] = grad_energy @ key[images]
                _add_product(grad_key[images], grad_energy.mT, query[chunk])
                _add_product(grad_value[images], weights.mT, grad[chunk])
        return grad_query.mul_(ctx.scale), grad_key.mul_(ctx.scale), grad_value, None
