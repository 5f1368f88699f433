"""Telling a mask from a photo by its content: a mask has few values, or flat regions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from segkit.core.errors import InputError
from segkit.io.headers import Header, read_header
from segkit.io.images import page_count, upright_size
from segkit.io.label_rasters import read_mask_window
from segkit.io.masks import RAW_BITS, MaskFile, brightness_of, channels_of, is_tiff, read_mask_file
from segkit.io.sources import spread_windows
from segkit.io.windows import Window

T = TypeVar("T")

SAMPLED_ROWS = 128
FEW_VALUES = 32
SMALL = 25_000_000
READ_WHOLE = 4_000_000
"""A TIFF of more pixels is judged by patches of it."""
PATCH, PATCHES_ON_A_SIDE = 256, 6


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
    pages: int = 1

    @property
    def is_small(self) -> bool:
        """It can be read, and reading all of it for a closer look costs little."""
        return bool(self.size) and math.prod(self.size) <= SMALL


def traits_of(path: Path) -> Traits:
    try:
        header = read_header(path) if is_tiff(path) else None
        mask = _glimpse_of(path, header)
    except InputError:
        return _traits_of_photo(path)
    size, pages = (header.size, header.pages) if header else (mask.pixels.shape, 1)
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
    return Traits(size, flatness, bool(is_mask), bool(is_binary), top_value, pages)


def _glimpse_of(path: Path, header: Header | None) -> MaskFile:
    """The picture as a mask. Of a stack, the middle page; of a large TIFF, patches from all over it."""
    if not (header and header.has_windows and math.prod(header.size) > READ_WHOLE):
        return read_mask_file(path, header.pages // 2 if header else 0)
    windows = spread_windows(header.size, (PATCH, PATCH), PATCHES_ON_A_SIDE)
    patches = [read_mask_window(path, Window(rows.start, cols.start, rows.stop, cols.stop)) for rows, cols in windows]
    return replace(patches[0], pixels=np.hstack([patch.pixels for patch in patches]))


def _traits_of_photo(path: Path) -> Traits:
    """For what cannot be read as a mask, such as a photo in 16-bit colour, or with many bands."""
    try:
        return Traits(upright_size(path), pages=page_count(path))
    except InputError:
        return Traits()


def evenly_spaced(items: Sequence[T], count: int) -> list[T]:
    """Up to `count` of the items, evenly spaced."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(count, len(items))).astype(int)]
