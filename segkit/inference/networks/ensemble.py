"""Several networks as one, by the mean of their logits."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from segkit.core.bands import Bands
from segkit.core.interpolation import Taps
from segkit.core.resize import Size, fit_inside, resize_image
from segkit.core.spec import ModelSpec
from segkit.inference.networks import Array, Arrays, Network


class Member(NamedTuple):
    network: Network
    spec: ModelSpec


class EnsembleNetwork:
    """It takes the input of its first member. The others may have learnt at another zoom or with another scaling."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.members = members
        self.first, self.spec = members[0]
        self.arrays, self.device, self.precision = self.first.arrays, self.first.device, self.first.precision

    def __call__(self, images: np.ndarray) -> Array:
        each = [network(self._as_seen_by(spec, images)) for network, spec in self.members]
        finest = max(tuple(logits.shape[2:]) for logits in each)
        first, *others = (self._resized(logits, finest) for logits in each)
        return sum(others, first) / len(each)

    def attends(self, *arguments: Any) -> dict[str, np.ndarray]:
        """The first member's. Each has channels of its own, so a mean of their maps would mean nothing."""
        return self.first.attends(*arguments)  # type: ignore[attr-defined]

    def _as_seen_by(self, member: ModelSpec, images: np.ndarray) -> np.ndarray:
        if member.zoom != self.spec.zoom:
            size = fit_inside(images.shape[1:3], None, member.zoom / self.spec.zoom)
            images = np.stack([resize_image(image, size) for image in images])
        return with_scaling(images, self.spec.bands, member.bands)

    def _resized(self, logits: Array, size: Size) -> Array:
        if tuple(logits.shape[2:]) == size:
            return logits
        corners = self.spec.architecture.align_corners
        down, across = (
            _matrix(old, new, corners, self.arrays) for old, new in zip(logits.shape[2:], size, strict=True)
        )
        return self.arrays.matmul(down.T, self.arrays.matmul(logits, across))


def with_scaling(images: np.ndarray, old: Bands, new: Bands) -> np.ndarray:
    """Pixels fitted to one model, as another takes them. Each one's range comes from its own training images."""
    if old.is_8_bit_rgb or (old.low, old.high) == (new.low, new.high):
        return images
    stored = old.low + images * np.subtract(old.high, old.low)
    return ((stored - new.low) / np.subtract(new.high, new.low)).astype(np.float32)


@lru_cache(32)
def _matrix(old: int, new: int, align_corners: bool, arrays: Arrays) -> Array:
    """Linear interpolation, as [old,new]."""
    inputs, block = Taps.linear(old, new, align_corners).block(slice(0, new))
    return arrays.from_numpy(np.pad(block, ((inputs.start, old - inputs.stop), (0, 0))))
