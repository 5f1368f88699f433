"""Random scaling and cropping in one step. The crop is chosen first, so no pixel is resized to be thrown away."""

import math

import numpy as np

from segkit.config import Config
from segkit.core.counting import class_areas
from segkit.core.labels import IGNORE
from segkit.core.resize import Size, crop_of_scaled_image, crop_of_scaled_mask, fit_inside

REDRAWS = 10
SAMPLED_PIXELS = 100_000
"""About how many pixels are read to aim a crop."""
MIN_CLASS_SHARE = 0.003
"""A class with a smaller share of the image is aimed at no more often than one with this share."""


def random_scaled_crop(
    image: np.ndarray, mask: np.ndarray, config: Config, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """At most `train.crop` in size: smaller where the scaled image is."""
    crop = config.train.crop
    if not config.augment.turn:
        return _crop_of_size(image, mask, crop, config, rng)
    quarter_turns = int(rng.integers(4))
    image, mask = _crop_of_size(image, mask, crop[::-1] if quarter_turns % 2 else crop, config, rng)
    return np.rot90(image, quarter_turns).copy(), np.rot90(mask, quarter_turns).copy()


def _crop_of_size(
    image: np.ndarray, mask: np.ndarray, crop: Size, config: Config, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    augment = config.augment
    scale = rng.uniform(min(augment.scale), max(augment.scale)) * config.data.zoom
    scaled = fit_inside(mask.shape, augment.fit, scale)
    size = min(crop[0], scaled[0]), min(crop[1], scaled[1])
    is_aimed = augment.aimed_share and rng.random() < augment.aimed_share
    aim = _point_on_a_small_class(mask, rng) if is_aimed else None
    for _ in range(1 + REDRAWS):
        if aim is None:
            corner = int(rng.integers(scaled[0] - size[0] + 1)), int(rng.integers(scaled[1] - size[1] + 1))
        else:  # anywhere but near the crop's edge, so that the model cannot learn where to look
            place_in_crop = rng.uniform(1 / 8, 7 / 8, 2) * size
            top, left = (aim * scaled - place_in_crop).clip(0, np.subtract(scaled, size))
            corner = int(top), int(left)
        mask_crop = crop_of_scaled_mask(mask, scaled, corner, size)
        if size == scaled or augment.max_class_share == 1 or _largest_share(mask_crop) < augment.max_class_share:
            break
    return crop_of_scaled_image(image, scaled, corner, size), mask_crop


def _point_on_a_small_class(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """As shares of the height and width. The odds of each class present are its area to the power -1/2."""
    stride = max(math.isqrt(mask.size // SAMPLED_PIXELS), 1)
    sparse = np.ascontiguousarray(mask[::stride, ::stride])
    areas = class_areas(sparse)[:IGNORE]
    if not areas.any():
        return None
    odds = (areas > 0) / np.sqrt(np.maximum(areas, MIN_CLASS_SHARE * sparse.size))
    chosen_class = rng.choice(len(odds), p=odds / odds.sum())
    pixel = rng.choice(np.flatnonzero(sparse == chosen_class))
    row_and_column = stride * np.array(divmod(pixel, sparse.shape[1]))
    return (row_and_column + 0.5) / mask.shape


def _largest_share(mask: np.ndarray) -> float:
    counts = class_areas(mask)[:IGNORE]
    return counts.max() / counts.sum() if counts.any() else 1.0
