"""Interpolation as a matrix along each axis, so that full-size logits can be made a part at a time."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

LANCZOS_LOBES = 3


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

    @classmethod
    def lanczos(cls, source: int, target: int) -> "Taps":
        """Shrinking that keeps the detail which the target can hold, and filters out the rest, as Pillow's does."""
        step = max(source / target, 1)
        at = (np.arange(target) + 0.5) * source / target - 0.5
        reach = math.ceil(LANCZOS_LOBES * step)
        sources = np.floor(at).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
        distance = (sources - at) / step
        counts = (np.abs(distance) < LANCZOS_LOBES) & (sources >= 0) & (sources < source)
        weights = counts * np.sinc(distance) * np.sinc(distance / LANCZOS_LOBES)
        return cls(sources.clip(0, source - 1), weights / weights.sum(0))

    def then(self, second: "Taps") -> "Taps":
        size = second.sources.shape[1]
        weights = self.weights[:, second.sources] * second.weights
        return Taps(self.sources[:, second.sources].reshape(-1, size), weights.reshape(-1, size))

    def reversed(self) -> "Taps":
        return Taps(self.sources[:, ::-1], self.weights[:, ::-1])

    def only(self, outputs: slice) -> "Taps":
        return Taps(self.sources[:, outputs], self.weights[:, outputs])

    def inputs(self) -> slice:
        """The span that the outputs draw on."""
        used = self.sources[self.weights != 0]
        return slice(int(used.min()), int(used.max()) + 1)

    def block(self, outputs: slice) -> tuple[slice, np.ndarray]:
        """The inputs that these outputs draw on, and the [inputs, outputs] matrix between them."""
        taps, columns = self.weights[:, outputs].nonzero()
        sources = self.sources[:, outputs][taps, columns]
        weights = self.weights[:, outputs][taps, columns]
        first = int(sources.min())
        end = int(sources.max()) + 1
        matrix = np.zeros((end - first, outputs.stop - outputs.start))
        np.add.at(matrix, (sources - first, columns), weights)
        return slice(first, end), matrix


class Axis:
    """Taps as a matrix. It is zero away from its diagonal, so only blocks along that are ever made."""

    def __init__(self, taps: Taps, convert: Callable[[np.ndarray], Any]) -> None:
        """`convert` makes of a float64 block the array or tensor that the caller multiplies with."""
        self.taps, self.convert = taps, convert
        self.size = taps.sources.shape[1]
        self._blocks: dict[tuple[int, int], tuple[slice, Any]] = {}

    def block(self, outputs: slice) -> tuple[slice, Any]:
        """The inputs that these outputs draw on, and the [inputs, outputs] matrix between them."""
        key = outputs.start, outputs.stop
        if key not in self._blocks:
            inputs, matrix = self.taps.block(outputs)
            self._blocks[key] = inputs, self.convert(matrix)
        return self._blocks[key]


def spans(size: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, size)) for start in range(0, size, step))
