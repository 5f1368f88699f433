"""Logits upsampled to the size of their masks, a patch at a time."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product

import torch
from torch import Tensor

from segkit.core.interpolation import Axis, Taps, spans
from segkit.ops.dispatch import chunk_elements

PATCH_WIDTH = 128
MIN_PATCH_HEIGHT = 8

Patch = tuple[slice, slice, slice]
"""Which images, rows and columns."""


@cache  # never emptied, because a CUDA graph goes on reading these tensors
def linear_axis(source: int, target: int, align_corners: bool, device: torch.device, dtype: torch.dtype) -> Axis:
    taps = Taps.linear(source, target, align_corners)
    return Axis(taps, lambda block: torch.from_numpy(block).to(dtype).to(device))  # cast first: MPS has no float64


class Upsampled:
    """Logits [B,K,h,w] at a larger size, in patches: an index into [B,H,W], and a tensor [b,K,rows,columns].

    Each patch takes the memory of the last. Its rows lie outermost, so every pass over it shares it among threads in
    the same way, and each part stays in one core's cache.
    """

    def __init__(self, logits: Tensor, size: Sequence[int], align_corners: bool) -> None:
        self.logits = logits.contiguous()
        self.rows, self.columns = (
            linear_axis(small, large, align_corners, logits.device, logits.dtype)
            for small, large in zip(logits.shape[2:], size, strict=True)
        )

    def __iter__(self) -> Iterator[tuple[Patch, Tensor]]:
        buffer = self.logits.new_empty(0)
        for patch in self._patches():
            source, down, across = self._matrices(patch)
            taller = torch.tensordot(down.T, self.logits[source].movedim(2, 0), 1)
            buffer.resize_(*taller.shape[:3], across.shape[1])
            scores = torch.matmul(taller, across, out=buffer)
            yield patch, scores.movedim(0, 2)

    def add_gradient(self, patch: Patch, grad_patch: Tensor, grad: Tensor) -> None:
        """Carry a patch's gradient back to the small logits, and add it to theirs, `grad`."""
        source, down, across = self._matrices(patch)
        narrower = grad_patch.movedim(2, 0) @ across.T
        grad[source].add_(torch.tensordot(down, narrower, 1).movedim(0, 2))

    def _patches(self) -> Iterator[Patch]:
        batch, classes = self.logits.shape[:2]
        widest = PATCH_WIDTH if self.logits.is_cpu else 8 * PATCH_WIDTH  # a GPU wants fewer launches
        width = min(widest, self.columns.size)
        rows_that_fit = chunk_elements(self.logits.device) // (classes * width)
        height = max(rows_that_fit, MIN_PATCH_HEIGHT)
        images = max(rows_that_fit // self.rows.size, 1)
        return product(spans(batch, images), spans(self.rows.size, height), spans(self.columns.size, width))

    def _matrices(self, patch: Patch) -> tuple[tuple[slice, ...], Tensor, Tensor]:
        """The index of the small logits that a patch is made from, and the matrices that stretch them."""
        images, rows, columns = patch
        source_rows, down = self.rows.block(rows)
        source_columns, across = self.columns.block(columns)
        return (images, slice(None), source_rows, source_columns), down, across
