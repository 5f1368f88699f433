"""Logits upsampled to the size of their masks, a patch at a time."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product

import torch
from torch import Tensor

from segkit.core.interpolation import Axis, Taps, spans
from segkit.ops.hardware import band_elements

BLOCK = 128
Patch = tuple[slice, slice, slice]


@lru_cache(16)
def linear_axis(source: int, target: int, align_corners: bool, device: torch.device, dtype: torch.dtype) -> Axis:
    return Axis(Taps.linear(source, target, align_corners), lambda block: torch.from_numpy(block).to(dtype).to(device))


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
        (batch, classes), device = self.logits.shape[:2], self.logits.device
        width = min(BLOCK if self.logits.is_cpu else 8 * BLOCK, self.columns.size)  # a GPU wants fewer launches
        together = max(band_elements(device) // (classes * width * self.rows.size), 1)
        bands = row_bands(self.rows.size, classes * width, device)
        memory = self.logits.new_empty(0)
        for patch in product(spans(batch, together), bands, spans(self.columns.size, width)):
            source, down, across = self._matrices(patch)
            tall = torch.tensordot(down.T, self.logits[source].movedim(2, 0), 1)
            scores = torch.matmul(tall, across, out=memory.resize_(*tall.shape[:3], across.shape[1]))
            yield patch, scores.movedim(0, 2)

    def add_gradient(self, patch: Patch, grad_patch: Tensor, grad: Tensor) -> None:
        source, down, across = self._matrices(patch)
        grad[source].add_(torch.tensordot(down, grad_patch.movedim(2, 0) @ across.T, 1).movedim(0, 2))

    def _matrices(self, patch: Patch) -> tuple[tuple[slice, ...], Tensor, Tensor]:
        (rows, down), (columns, across) = self.rows.block(patch[1]), self.columns.block(patch[2])
        return (patch[0], slice(None), rows, columns), down, across


def row_bands(height: int, elements_a_row: int, device: torch.device) -> Iterator[slice]:
    return spans(height, max(band_elements(device) // elements_a_row, 8))
