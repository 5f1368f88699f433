"""Bilinear upsampling as a matrix along each axis, so that full-size logits can be made a part at a time."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from segkit.ops.hardware import band_elements

BLOCK = 128
Patch = tuple[slice, slice, slice]


class Taps(NamedTuple):
    """A sparse linear map: output i is the sum over t of `weights[t, i]` times input `sources[t, i]`."""

    sources: np.ndarray
    weights: np.ndarray

    @classmethod
    def linear(cls, source: int, target: int, align_corners: bool = False) -> "Taps":
        """Linear interpolation, with the coordinates of torch's `interpolate`."""
        index = np.arange(target)
        at = index * (source - 1) / max(target - 1, 1) if align_corners else (index + 0.5) * source / target - 0.5
        at = at.clip(0, source - 1)
        before = at.astype(np.int64)
        return cls(np.stack([before, np.minimum(before + 1, source - 1)]), np.stack([1 - at + before, at - before]))

    def then(self, second: "Taps") -> "Taps":
        size = second.sources.shape[1]
        weights = self.weights[:, second.sources] * second.weights
        return Taps(self.sources[:, second.sources].reshape(-1, size), weights.reshape(-1, size))

    def reversed(self) -> "Taps":
        return Taps(self.sources[:, ::-1], self.weights[:, ::-1])


class Axis:
    """Taps applied as matrix products, block by block along the diagonal."""

    def __init__(self, taps: Taps, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        self.taps, self.device, self.dtype = taps, device, dtype
        self.size = taps.sources.shape[1]
        self._parts: dict[tuple[int, int], tuple[slice, Tensor]] = {}

    def part(self, target: slice) -> tuple[slice, Tensor]:
        """The inputs that the outputs `target` draw on, and the [inputs, outputs] matrix between them."""
        if (key := (target.start, target.stop)) not in self._parts:
            taps, outputs = self.taps.weights[:, target].nonzero()
            sources, weights = (array[:, target][taps, outputs] for array in self.taps)
            first, end = int(sources.min()), int(sources.max()) + 1
            matrix = np.zeros((end - first, target.stop - target.start))
            np.add.at(matrix, (sources - first, outputs), weights)
            self._parts[key] = slice(first, end), torch.from_numpy(matrix).to(self.dtype).to(self.device)
        return self._parts[key]

    def spread(self, x: Tensor) -> Tensor:
        """[..., inputs] to [..., outputs]."""
        return torch.cat([x[..., source] @ matrix for source, matrix in map(self.part, spans(self.size, BLOCK))], -1)


@lru_cache(16)
def linear_axis(source: int, target: int, align_corners: bool, device: torch.device, dtype: torch.dtype) -> Axis:
    return Axis(Taps.linear(source, target, align_corners), device, dtype)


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
        (rows, down), (columns, across) = self.rows.part(patch[1]), self.columns.part(patch[2])
        return (patch[0], slice(None), rows, columns), down, across


def spans(size: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, size)) for start in range(0, size, step))


def row_bands(height: int, elements_a_row: int, device: torch.device) -> Iterator[slice]:
    return spans(height, max(band_elements(device) // elements_a_row, 8))


def best_class(scores: Tensor) -> Tensor:
    """`argmax(0)` as uint8. On a CPU torch's own is not vectorised, and these passes are. Overwrites `scores`."""
    if not scores.is_cpu:
        return scores.argmax(0).byte()
    countdown = torch.arange(len(scores), 0, -1, dtype=scores.dtype)[:, None, None]
    return (len(scores) - scores.eq_(scores.amax(0)).mul_(countdown).amax(0)).byte()
