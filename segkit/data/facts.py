"""What one read of an image or a mask tells. All later judgements of a dataset work from these facts."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from segkit.images import read_image
from segkit.masks import MaskFile

THUMBNAIL_SIDE = 16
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
    sparse = cv2.resize(image, (4 * THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_LINEAR)
    grey = cv2.cvtColor(sparse, cv2.COLOR_RGB2GRAY)
    thumbnail = cv2.resize(grey, (THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    return ImageFacts((height, width), content, thumbnail)


def inspect_mask(mask: MaskFile) -> MaskFacts:
    """Everything is counted over runs of equal pixels, of which a mask has far fewer than pixels."""
    height, width = mask.pixels.shape
    flat = mask.pixels.ravel()
    is_start = np.empty(flat.size, bool)
    np.not_equal(flat[1:], flat[:-1], out=is_start[1:])
    is_start[::width] = True
    starts = np.flatnonzero(is_start)
    ends = np.append(starts[1:], flat.size)
    lengths, runs = ends - starts, flat[starts]

    middles = (starts + ends) >> 1
    is_solid = (lengths >= 3) & (flat.take(middles + width, mode="clip") == runs)
    has_same_above = flat.take(middles - width, mode="clip") == runs
    # A line may also go on at a corner of its run. Few runs are left to ask about.
    loose = np.flatnonzero(~has_same_above)
    corners = np.array([starts[loose] - 1, starts[loose], ends[loose] - 1, ends[loose]]) - width
    begins_piece = ~has_same_above | (starts < width)
    begins_piece[loose] &= (flat.take(corners, mode="clip") != runs[loose]).all(0)
    x_sums = lengths * (2 * (starts - starts // width * width) + lengths - 1) >> 1

    values, which = (np.arange(256), runs) if runs.dtype == np.uint8 else np.unique(runs, return_inverse=True)
    which = which.astype(np.intp, copy=False)
    columns = (lengths, begins_piece, lengths * (is_solid & has_same_above), x_sums)
    table = np.array([mask.stored(values), *(np.bincount(which, own, len(values)) for own in columns)], np.int64).T
    table = table[table[:, PIXELS] > 0]
    if len(table) > MAX_VALUES:
        table = table[np.argsort(-table[:, PIXELS], kind="stable")[:MAX_VALUES]]
    return MaskFacts((height, width), mask.is_lossy, mask.comment, table)
