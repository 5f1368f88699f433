"""Telling a mask from a photo by its content: a mask has few values, or flat regions."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from segkit.core.errors import InputError
from segkit.io.images import read_image
from segkit.io.masks import RAW_BITS, brightness_of, channels_of, read_mask_file

T = TypeVar("T")

SAMPLED_ROWS = 128
FEW_VALUES = 32


class Traits(NamedTuple):
    """What a quick look at some rows of a picture shows."""

    size: tuple[int, ...] = ()
    """Empty for a file that cannot be read."""
    flatness: float = 0.0
    """The share of pixels that equal their left neighbour."""
    is_mask: bool = False
    is_binary: bool = False
    """It holds at most two values, perhaps with anti-aliased edges or JPEG noise."""
    top_value: int = 0
    """Of a binary mask. Any white is 255, and in an empty mask it is 0."""


def traits_of(path: Path) -> Traits:
    try:
        mask = read_mask_file(path)
    except InputError:
        return _traits_of_photo(path)
    rows = mask.pixels[:: max(len(mask.pixels) // SAMPLED_ROWS, 1)]
    values, counts = np.unique(rows, return_counts=True)
    is_flat = rows[:, 1:] == rows[:, :-1]
    flatness = float(is_flat.mean()) if is_flat.size else 0.0
    # Scans and microscopy can be flat too, but only in their black surround.
    is_content = rows[:, 1:] != values[counts.argmax()]
    has_flat_content = is_content.any() and is_flat[is_content].mean() >= 0.75

    raw = mask.stored(values) & RAW_BITS
    levels = brightness_of(raw)
    is_extreme = (levels < 32) | ((levels >= 224) & (levels <= 255))
    is_grey = np.ptp(channels_of(raw[:: max(len(raw) // 256, 1)]), axis=1).max() < 32
    is_mostly_extreme = counts[is_extreme].sum() >= 0.95 * rows.size
    is_black_and_white = is_grey and levels.max() >= 224 and is_mostly_extreme and flatness >= 0.4
    has_few_flat_values = len(values) <= FEW_VALUES and flatness >= 0.5
    is_mask = has_few_flat_values or flatness >= 0.9 or has_flat_content or is_black_and_white
    is_binary = len(values) <= 2 or (is_black_and_white and len(values) > 8)
    highest = int(raw.max()) if levels.max() else 0
    top_value = 255 if is_black_and_white else highest
    return Traits(mask.pixels.shape, flatness, bool(is_mask), bool(is_binary), top_value)


def _traits_of_photo(path: Path) -> Traits:
    """For what cannot be read as a mask, such as a photo in 16-bit colour."""
    try:
        return Traits(read_image(path).shape[:2])
    except InputError:
        return Traits()


def evenly_spaced(items: Sequence[T], count: int) -> list[T]:
    """Up to `count` of the items, evenly spaced."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(count, len(items))).astype(int)]
