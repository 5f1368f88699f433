"""Criss-cross attention that stores no weights.

A program takes a block of positions on one line of the map. Each kernel is launched along the rows, then along the
columns, and the second launch carries on the first one's softmax or sums. Tensors are contiguous [B,H,W,C].

In the kernels, `own` are the program's places on its line and `other` a block of places that they attend to. `at` and
`there` are the same as offsets into the map, and `inside` and `present` mask those that lie past the line's end.
"""

from collections.abc import Iterator
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

POSITIONS, CHANNELS = 32, 64  # in a tile


@triton.jit
def _own_block(height: int, width: int, COLUMN: tl.constexpr, POSITIONS: tl.constexpr) -> tuple:
    """This program's line, as its first position, step and length, and its places on that line."""
    lines, length = (width, height) if COLUMN else (height, width)
    blocks = tl.cdiv(length, POSITIONS)
    line = tl.program_id(0).to(tl.int64) // blocks
    first = line // lines * height * width + line % lines * (1 if COLUMN else width)
    return first, width if COLUMN else 1, length, tl.program_id(0) % blocks * POSITIONS + tl.arange(0, POSITIONS)


@triton.jit
def _load(source: tl.tensor, at: tl.tensor, inside: tl.tensor, channels: tl.tensor, count: int) -> tl.tensor:
    return tl.load(source + at[:, None] * count + channels, inside[:, None] & (channels < count), other=0.0)


@triton.jit
def _store(
    target: tl.tensor, at: tl.tensor, inside: tl.tensor, channels: tl.tensor, count: int, tile: tl.tensor
) -> None:
    tl.store(target + at[:, None] * count + channels, tile, inside[:, None] & (channels < count))


@triton.jit
def _product(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """In the precision of `right`. Triton's default would round float32 to 10 bits."""
    return tl.dot(left.to(right.dtype), right, input_precision="ieee")


@triton.jit
def _energy(
    left: tl.tensor, right: tl.tensor, own: tl.tensor, other: tl.tensor, length: int, COLUMN: tl.constexpr
) -> tl.tensor:
    counts = (own[:, None] < length) & (other < length)
    if COLUMN:  # the row has the position itself
        counts &= own[:, None] != other
    return tl.where(counts, _product(left, tl.trans(right)), -float("inf"))


@triton.jit
def _attend(
    query: tl.tensor, key: tl.tensor, value: tl.tensor, out: tl.tensor, log_sum_before: tl.tensor, log_sum: tl.tensor,
    height: int, width: int, depth: int, channels: int,
    COLUMN: tl.constexpr, POSITIONS: tl.constexpr, DEPTH: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    first, step, length, own = _own_block(height, width, COLUMN, POSITIONS)
    at, inside = first + own * step, own < length
    d, c = tl.arange(0, DEPTH), tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    queries = _load(query, at, inside, d, depth)
    # The result so far is `total / mass`, and its weights sum to `mass * exp(peak)`.
    if COLUMN:
        peak, total = tl.load(log_sum_before + at, inside, other=0.0), _load(out, at, inside, c, channels)
    else:
        peak, total = tl.where(inside, -float("inf"), 0.0), tl.zeros((POSITIONS, CHANNELS), tl.float32)
    mass = tl.full((POSITIONS,), 1.0, tl.float32)
    for start in range(0, length, POSITIONS):
        other = start + tl.arange(0, POSITIONS)
        keys = _load(key, first + other * step, other < length, d, depth)
        values = _load(value, first + other * step, other < length, c, channels)
        energy = _energy(queries, keys, own, other, length, COLUMN)
        higher = tl.maximum(peak, tl.max(energy, 1))
        rescale = tl.exp(peak - higher)
        weights = tl.exp(energy - higher[:, None])
        mass = mass * rescale + tl.sum(weights, 1)
        total = total * rescale[:, None] + _product(weights, values)
        peak = higher
    _store(out, at, inside, c, channels, total / mass[:, None])
    if tl.program_id(1) == 0:  # every group of channels has the same sums
        tl.store(log_sum + at, peak + tl.log(mass), inside)


@triton.jit
def _value_gradient(
    query: tl.tensor, key: tl.tensor, grad: tl.tensor, log_sum: tl.tensor, result: tl.tensor,
    height: int, width: int, depth: int, channels: int,
    COLUMN: tl.constexpr, POSITIONS: tl.constexpr, DEPTH: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    first, step, length, own = _own_block(height, width, COLUMN, POSITIONS)
    at, inside = first + own * step, own < length
    d, c = tl.arange(0, DEPTH), tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    keys = _load(key, at, inside, d, depth)
    total = _load(result, at, inside, c, channels) if COLUMN else tl.zeros((POSITIONS, CHANNELS), tl.float32)
    for start in range(0, length, POSITIONS):
        other = start + tl.arange(0, POSITIONS)
        there, present = first + other * step, other < length
        energy = _energy(keys, _load(query, there, present, d, depth), own, other, length, COLUMN)
        weights = tl.exp(energy - tl.load(log_sum + there, present, other=0.0))
        total += _product(weights, _load(grad, there, present, c, channels))
    _store(result, at, inside, c, channels, total)


@triton.jit
def _energy_gradient(
    left: tl.tensor, right: tl.tensor, left_wide: tl.tensor, right_wide: tl.tensor,
    log_sum: tl.tensor, expected: tl.tensor, result: tl.tensor, height: int, width: int, depth: int, channels: int,
    OF_QUERY: tl.constexpr, COLUMN: tl.constexpr, POSITIONS: tl.constexpr, DEPTH: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """The gradient of `left`. Of the two wide tensors, the incoming gradient goes with the queries."""
    first, step, length, own = _own_block(height, width, COLUMN, POSITIONS)
    at, inside = first + own * step, own < length
    d = tl.arange(0, DEPTH)
    lefts = _load(left, at, inside, d, depth)
    total = _load(result, at, inside, d, depth) if COLUMN else tl.zeros((POSITIONS, DEPTH), tl.float32)
    for start in range(0, length, POSITIONS):
        other = start + tl.arange(0, POSITIONS)
        there, present = first + other * step, other < length
        grad_weights = tl.zeros((POSITIONS, POSITIONS), tl.float32)
        for channel in range(0, channels, CHANNELS):
            c = channel + tl.arange(0, CHANNELS)
            theirs = _load(right_wide, there, present, c, channels)
            grad_weights += _product(_load(left_wide, at, inside, c, channels), tl.trans(theirs))
        queries, real = (at[:, None], inside[:, None]) if OF_QUERY else (there[None, :], present[None, :])
        rights = _load(right, there, present, d, depth)
        energy = _energy(lefts, rights, own, other, length, COLUMN)
        weights = tl.exp(energy - tl.load(log_sum + queries, real, other=0.0))
        total += _product(weights * (grad_weights - tl.load(expected + queries, real, other=0.0)), rights)
    _store(result, at, inside, d, depth, total)


def _directions(query: Tensor, value: Tensor) -> Iterator[tuple[tuple[int, int], dict[str, int]]]:
    """For the rows, then the columns: the grid of programs, and the arguments that all kernels share."""
    batch, height, width, depth = query.shape
    channels = value.shape[3]
    sizes = {"height": height, "width": width, "depth": depth, "channels": channels}
    tiles = {"POSITIONS": POSITIONS, "CHANNELS": CHANNELS, "DEPTH": max(triton.next_power_of_2(depth), 16)}
    for column, (lines, length) in enumerate([(height, width), (width, height)]):
        grid = batch * lines * triton.cdiv(length, POSITIONS), triton.cdiv(channels, CHANNELS)
        yield grid, {**sizes, **tiles, "COLUMN": bool(column)}


class CrissCrossKernel(torch.autograd.Function):
    """Takes float32 queries and keys, and values of 16 or 32 bits."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key, value = query.contiguous(), key.contiguous(), value.contiguous()
        out = query.new_empty(value.shape)
        log_sums = query.new_empty(2, *query.shape[:3])  # of the softmax, after the rows and after the columns
        with torch.cuda.device_of(query):  # Triton launches on the current device
            for (grid, shared), log_sum in zip(_directions(query, value), log_sums, strict=True):
                _attend[grid](query, key, value, out, log_sums[0], log_sum, **shared)
        ctx.save_for_backward(query, key, value, out, log_sums[1])
        return out.to(value.dtype, copy=True)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        query, key, value, out, log_sum = ctx.saved_tensors
        grad = grad.contiguous()
        expected = (grad * out).sum(-1)  # of the weights' gradient, under the weights
        grad_query, grad_key, grad_value = map(torch.empty_like, (query, key, out))
        for grid, shared in _directions(query, value):
            _value_gradient[grid](query, key, grad, log_sum, grad_value, **shared)
            _energy_gradient[grid[:1]](query, key, grad, value, log_sum, expected, grad_query, OF_QUERY=True, **shared)
            _energy_gradient[grid[:1]](key, query, value, grad, log_sum, expected, grad_key, OF_QUERY=False, **shared)
        return grad_query, grad_key, grad_value
