"""What one read of an image or a mask tells. All later judgements of a dataset work from these facts."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from segkit.core.resize import resize_image, shrink_image
from segkit.io.images import read_image
from segkit.io.masks import MaskFile

THUMBNAIL_SIDE = 16
LONG_RUN = 10
MAX_VALUES = 512
"""Of a mask with more values, only the commonest are recorded. The rest are noise, or the ids of objects."""

# The columns of a mask's table.
VALUE, PIXELS, PIECES, SOLID, X_SUM = range(5)


class ImageFacts(NamedTuple):
    size: tuple[int, int]
    content: str
    """A hash of the pixels."""
    thumbnail: np.ndarray
    """Grey, for finding near copies."""


class MaskFacts(NamedTuple):
    size: tuple[int, int]
    is_lossy: bool
    comment: str
    table: np.ndarray
    """For each stored value: the value, its pixels, about how many pieces it lies in, about how many of its pixels lie
    in regions and not in lines, and the sum of its pixels' x."""

    def is_complete(self) -> bool:
        return len(self.table) < MAX_VALUES


def inspect_image(path: Path) -> ImageFacts:
    image = read_image(path)
    height, width = image.shape[:2]
    content = hashlib.sha1(image.data, usedforsecurity=False).hexdigest()[:16]
    # In two steps, which reads few pixels and is still smooth.
    sparse = resize_image(image, (4 * THUMBNAIL_SIDE, 4 * THUMBNAIL_SIDE))
    grey = cv2.cvtColor(sparse, cv2.COLOR_RGB2GRAY)
    thumbnail = shrink_image(grey, (THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    return ImageFacts((height, width), content, thumbnail)


def inspect_mask(mask: MaskFile) -> MaskFacts:
    """Everything is counted over runs of equal pixels, of which a mask has far fewer than pixels."""
    height, width = mask.pixels.shape
    flat = mask.pixels.ravel()
    is_edge = np.empty(flat.size + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=is_edge[1:-1])
    is_edge[::width] = True
    edges = np.flatnonzero(is_edge)
    starts, ends = edges[:-1], edges[1:]
    lengths, runs = ends - starts, flat[starts]
    values, which = (np.arange(256), runs) if runs.dtype == np.uint8 else np.unique(runs, return_inverse=True)

    def total(weights: np.ndarray | None, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.bincount(which[among], weights, len(values))

    pixels = total(lengths)
    x_sums = total(lengths * (starts % width + (lengths - 1) / 2))
    pieces, solid = np.ones(len(values)), pixels
    # Long runs, and many of them, are a region. Only the other values need a closer look.
    is_doubtful = (pixels > 0) & (pixels < LONG_RUN * np.maximum(total(None), LONG_RUN))
    if is_doubtful.any():
        looked_at = np.flatnonzero(is_doubtful[which])
        begins_piece, is_solid = _shapes_of_runs(flat, width, starts[looked_at], ends[looked_at])
        pieces = np.where(is_doubtful, total(begins_piece, looked_at), pieces)
        solid = np.where(is_doubtful, total(lengths[looked_at] * is_solid, looked_at), solid)

    table = np.array([mask.stored(values), pixels, pieces, solid, x_sums], np.int64).T[pixels > 0]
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
    return ~has_same_above.any(0) | (starts < width), (ends - starts >= 3) & has_same_above[-1] & has_same_below
