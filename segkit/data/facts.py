"""What one read of an image or a mask tells. All later judgements of a dataset work from these facts."""

import hashlib
import math
from typing import NamedTuple

import cv2
import numpy as np

from segkit.core.labels import run_edges
from segkit.core.resize import resize_image, shrink_image
from segkit.core.value_stats import ValueStats, value_stats
from segkit.io.masks import MaskFile

THUMBNAIL_SIDE = 16
LONG_RUN = 10
MAX_VALUES = 512
"""Of a mask with more values, only the commonest are recorded. The rest are noise, or the ids of objects."""

# The columns of `MaskFacts.table`.
VALUE = 0
PIXELS = 1
COMPONENTS = 2  # about how many connected components the value has
INTERIOR = 3  # about how many of its pixels lie inside regions, and not in thin lines or specks
X_SUM = 4  # the sum of its pixels' x, from which its centroid follows


class ImageFacts(NamedTuple):
    size: tuple[int, int]
    content: str
    """A hash of the pixels."""
    thumbnail: np.ndarray
    """Grey, for finding near duplicates."""
    values: ValueStats


class MaskFacts(NamedTuple):
    size: tuple[int, int]
    is_lossy: bool
    comment: str
    table: np.ndarray
    """One row for each stored value, with the columns above."""

    def is_complete(self) -> bool:
        return len(self.table) < MAX_VALUES

    def nodata_pixels(self) -> int:
        """Those that a complete table leaves out."""
        return math.prod(self.size) - int(self.table[:, PIXELS].sum())


def inspect_image(pixels: np.ndarray, valid: np.ndarray | None = None) -> ImageFacts:
    """`pixels` are [H,W,C], as they are stored."""
    height, width, count = pixels.shape
    values = value_stats(pixels, valid)
    # In two steps, which reads few pixels and is still smooth.
    sparse_size = (4 * THUMBNAIL_SIDE, 4 * THUMBNAIL_SIDE)
    if values.dtype == "uint8" and (count in (1, 3) or (count in (2, 4) and values.ends_in_alpha)):
        # A photo is the same photo whether it is saved as grey, as RGB or with an alpha band.
        pixels = pixels if count == 3 else np.ascontiguousarray(pixels[..., [0, 1, 2] if count == 4 else [0, 0, 0]])
        grey = cv2.cvtColor(resize_image(pixels, sparse_size), cv2.COLOR_RGB2GRAY)
    else:
        grey = _mean_of_bands(pixels, values, sparse_size)
    return ImageFacts((height, width), hash_pixels(pixels), shrink_image(grey, (THUMBNAIL_SIDE,) * 2), values)


def hash_pixels(pixels: np.ndarray) -> str:
    return hashlib.sha1(np.ascontiguousarray(pixels).data, usedforsecurity=False).hexdigest()[:16]


def _mean_of_bands(pixels: np.ndarray, values: ValueStats, size: tuple[int, int]) -> np.ndarray:
    """As bytes, at this size. Each band is stretched over its own range, so that all count alike."""
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(pixels.shape, size, strict=False))
    low, high = np.array(values.low), np.array(values.high)
    with np.errstate(all="ignore"):  # nodata may be NaN or the largest float, and a band may be constant
        stretched = (pixels[np.ix_(rows, columns)] - low) / (high - low)
    return np.rint(255 * np.nan_to_num(stretched).clip(0, 1).mean(2)).astype(np.uint8)


def inspect_mask(mask: MaskFile) -> MaskFacts:
    """Everything is counted over runs of equal pixels, of which a mask has far fewer than pixels."""
    height, width = mask.pixels.shape
    flat = mask.pixels.ravel()
    edges = run_edges(mask.pixels)
    starts, ends = edges[:-1], edges[1:]
    lengths = ends - starts
    run_values = flat[starts]
    if run_values.dtype == np.uint8:  # a byte is its own index, which saves a sort
        values, value_index = np.arange(256), run_values
    else:
        values, value_index = np.unique(run_values, return_inverse=True)

    def sum_by_value(weights: np.ndarray | None, runs: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.bincount(value_index[runs], weights, len(values))

    pixels = sum_by_value(lengths)
    run_counts = sum_by_value(None)
    x_sums = sum_by_value(lengths * (starts % width + (lengths - 1) / 2))  # a run's length times its centre

    # Long runs, and many of them, are taken for one solid region. Only the other values need a closer look.
    components, interior = np.ones(len(values)), pixels
    may_be_thin = (pixels > 0) & (pixels < LONG_RUN * np.maximum(run_counts, LONG_RUN))
    if may_be_thin.any():
        runs = np.flatnonzero(may_be_thin[value_index])
        begins_component, is_interior = _shapes_of_runs(flat, width, starts[runs], ends[runs])
        components = np.where(may_be_thin, sum_by_value(begins_component, runs), components)
        interior = np.where(may_be_thin, sum_by_value(lengths[runs] * is_interior, runs), interior)

    if mask.valid is not None:  # the filler is no label
        is_filler = values == flat[mask.valid.argmin()]
        by_column = (~mask.valid).sum(0)
        pixels = pixels - is_filler * by_column.sum()
        x_sums = x_sums - is_filler * (by_column @ np.arange(width))
        interior = np.minimum(interior, pixels)

    table = np.array([mask.stored(values), pixels, components, interior, x_sums], np.int64).T[pixels > 0]
    if len(table) > MAX_VALUES:
        table = table[np.argsort(-table[:, PIXELS], kind="stable")[:MAX_VALUES]]
    return MaskFacts((height, width), mask.is_lossy, mask.comment, table)


def _shapes_of_runs(
    flat: np.ndarray, width: int, starts: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each run, whether nothing of its value touches it from above, and whether it lies inside a region."""
    values, middles = flat[starts], (starts + ends) // 2
    above = np.array([starts - 1, starts, ends - 1, ends, middles]) - width
    has_same_above = flat.take(above, mode="clip") == values
    has_same_below = flat.take(middles + width, mode="clip") == values
    begins_component = ~has_same_above.any(0) | (starts < width)
    is_interior = (ends - starts >= 3) & has_same_above[-1] & has_same_below
    return begins_component, is_interior
