"""Random scaling and cropping in one step. The crop is chosen first, so no pixel is resized to be thrown away."""

import math

import numpy as np

from segkit.config import Config
from segkit.core.counting import class_areas
from segkit.core.labels import IGNORE
from segkit.core.resize import crop_of_scaled_image, crop_of_scaled_mask, fit_inside

REDRAWS = 10
LOOKED_AT = 100_000
"""About how many pixels are read to aim a crop."""
SPECK = 0.003
"""A class with a smaller share of the image is aimed at no more often than one with this share."""


def random_scaled_crop(
    image: np.ndarray, mask: np.ndarray, config: Config, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """At most `train.crop` in size: smaller where the scaled image is."""
    crop, augment = config.train.crop, config.augment
    scaled = fit_inside(mask.shape, augment.fit, rng.uniform(min(augment.scale), max(augment.scale)) * config.data.zoom)
    size = min(crop[0], scaled[0]), min(crop[1], scaled[1])
    aim = _spot_on_a_small_class(mask, rng) if augment.aimed_share and rng.random() < augment.aimed_share else None
    for _ in range(1 + REDRAWS):
        if aim is None:
            corner = int(rng.integers(scaled[0] - size[0] + 1)), int(rng.integers(scaled[1] - size[1] + 1))
        else:  # anywhere but near the crop's edge, so that the model cannot learn where to look
            top, left = (aim * scaled - rng.uniform(1 / 8, 7 / 8, 2) * size).clip(0, np.subtract(scaled, size))
            corner = int(top), int(left)
        part = crop_of_scaled_mask(mask, scaled, corner, size)
        if size == scaled or augment.max_class_share == 1 or _largest_share(part) < augment.max_class_share:
            break
    return crop_of_scaled_image(image, scaled, corner, size), part


def _spot_on_a_small_class(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """As shares of the height and width. The odds of each class present are its area to the power -1/2."""
    stride = max(math.isqrt(mask.size // LOOKED_AT), 1)
    sparse = np.ascontiguousarray(mask[::stride, ::stride])
    areas = class_areas(sparse)[:IGNORE]
    if not areas.any():
        return None
    odds = (areas > 0) / np.sqrt(np.maximum(areas, SPECK * sparse.size))
    index = rng.choice(np.flatnonzero(sparse == rng.choice(IGNORE, p=odds / odds.sum())))
    return (stride * np.array(divmod(index, sparse.shape[1])) + 0.5) / mask.shape


def _largest_share(mask: np.ndarray) -> float:
    counts = class_areas(mask)[:IGNORE]
    return counts.max() / counts.sum() if counts.any() else 1.0
