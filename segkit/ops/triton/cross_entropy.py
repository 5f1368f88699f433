"""Upsampling, cross-entropy and its gradient in one kernel.

A program takes one cell: the pixels that lie between the same four coarse logits. It writes what each of the four
corners receives, so no two programs write to one place, and the result is the same on every run.
"""

from functools import cache

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from segkit.core.interpolation import Taps

PIXELS = 8  # of a row at a time: one cell's at stride 8


@triton.jit
def _score_cell(
    logits: tl.tensor, target: tl.tensor, weights: tl.tensor, losses: tl.tensor, corners: tl.tensor,
    row_starts: tl.tensor, row_fractions: tl.tensor, column_starts: tl.tensor, column_fractions: tl.tensor,
    rows: int, columns: int, height: int, width: int, classes: int, CLASSES: tl.constexpr, PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    cell = tl.program_id(0).to(tl.int64)
    image, row, column = cell // (rows * columns), cell // columns % rows, cell % columns
    k = tl.arange(0, CLASSES)
    real, here = k < classes, logits + cell * classes + k
    down, across = tl.where(row + 1 < rows, columns * classes, 0), tl.where(column + 1 < columns, classes, 0)
    top_left, top_right = tl.load(here, real, other=0.0), tl.load(here + across, real, other=0.0)
    bottom_left, bottom_right = tl.load(here + down, real, other=0.0), tl.load(here + down + across, real, other=0.0)

    corner = tl.arange(0, 4)[:, None]
    first_x, end_x = tl.load(column_starts + column), tl.load(column_starts + column + 1)
    loss, received = tl.zeros((PIXELS,), tl.float32), tl.zeros((4, CLASSES), tl.float32)
    for y in range(tl.load(row_starts + row), tl.load(row_starts + row + 1)):
        v = tl.load(row_fractions + y)
        left, right = top_left + v * (bottom_left - top_left), top_right + v * (bottom_right - top_right)
        for start in range(first_x, end_x, PIXELS):
            x = start + tl.arange(0, PIXELS)
            pixel, inside = (image * height + y) * width + x, x < end_x
            u, weight = tl.load(column_fractions + x, inside, other=0.0), tl.load(weights + pixel, inside, other=0.0)
            is_true = tl.load(target + pixel, inside, other=0).to(tl.int32)[:, None] == k
            z = left + u[:, None] * (right - left)
            z -= tl.max(tl.where(real, z, -float("inf")), 1)[:, None]
            exponentials = tl.exp(tl.where(real, z, -float("inf")))
            total = tl.sum(exponentials, 1)
            loss += weight * (tl.log(total) - tl.sum(tl.where(is_true, z, 0.0), 1))
            grad = weight[:, None] * (exponentials / total[:, None] - is_true.to(tl.float32))
            to_left, to_right = tl.sum((1 - u[:, None]) * grad, 0), tl.sum(u[:, None] * grad, 0)
            received += tl.where(corner < 2, 1 - v, v) * tl.where(corner % 2 == 0, to_left[None, :], to_right[None, :])
    tl.store(losses + cell, tl.sum(loss, 0))
    tl.store(corners + (cell * 4 + corner) * classes + k, received, real[None, :])


@cache  # never emptied, because a CUDA graph goes on reading these tensors
def _cells(source: int, target: int, align_corners: bool, device: torch.device) -> tuple[Tensor, Tensor]:
    """Along one axis: the pixel at which each cell starts, and how far through its cell each pixel lies."""
    taps = Taps.linear(source, target, align_corners)
    starts = np.searchsorted(taps.sources[0], np.arange(source + 1))
    return torch.from_numpy(starts).int().to(device), torch.from_numpy(taps.weights[1]).float().to(device)


def loss_and_gradient(logits: Tensor, target: Tensor, weights: Tensor, align_corners: bool) -> tuple[Tensor, Tensor]:
    batch, classes, rows, columns = logits.shape
    height, width = target.shape[1:]
    losses = logits.new_empty(batch * rows * columns)
    corners = logits.new_empty(batch, rows, columns, 4, classes)
    with torch.cuda.device_of(logits):  # Triton launches on the current device
        _score_cell[(len(losses),)](
            *(logits.permute(0, 2, 3, 1).contiguous(), target.contiguous(), weights.float().contiguous()),
            *(losses, corners),
            *_cells(rows, height, align_corners, logits.device),
            *_cells(columns, width, align_corners, logits.device),
            *(rows, columns, height, width, classes),
            CLASSES=triton.next_power_of_2(classes),
            PIXELS=PIXELS,
        )
    # The far corners of the last row and column of cells receive nothing.
    grad, top_right, bottom_left, bottom_right = corners.unbind(3)
    grad[:, :, 1:] += top_right[:, :, :-1]
    grad[:, 1:] += bottom_left[:, :-1]
    grad[:, 1:, 1:] += bottom_right[:, :-1, :-1]
    return losses.sum(), grad.permute(0, 3, 1, 2)
