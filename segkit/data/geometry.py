"""What some of the training masks tell of the shapes in a dataset: how fine they are, and whether they have an "up"."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from segkit.core.counting import class_areas
from segkit.core.labels import IGNORE
from segkit.core.resize import resize_image, shrink_image

STRIDES = (1, 2, 4, 8, 16, 32)
MAX_SIDE = 1536
"""Only the middle of a larger mask is redrawn, which bounds the time."""
MIN_HEIGHT_OFFSET = 0.1
"""A class whose mean height is this share of the image away from the middle lies high or low."""
MIN_STANDARD_ERRORS = 3
MIN_IMAGES = 4


@dataclass(frozen=True)
class Geometry:
    kept_iou: tuple[float, ...]
    """For each of STRIDES, the mean IoU of the masks with themselves, redrawn at that stride."""
    has_up: bool
    """Some class keeps to the top or to the bottom of the images."""

    @classmethod
    def of(cls, masks: Iterable[np.ndarray]) -> Self:
        overlaps = np.zeros((len(STRIDES), 2, IGNORE))
        heights = defaultdict(list)
        for mask in masks:
            middle = mask[tuple(slice(max(side - MAX_SIDE, 0) // 2, (side + MAX_SIDE) // 2) for side in mask.shape)]
            overlaps += [_overlap(middle, redrawn(middle, stride)) for stride in STRIDES]
            for label in _present(mask):
                pixels_by_row = np.count_nonzero(mask == label, axis=1)
                heights[label].append(np.average(np.arange(len(mask)) + 0.5, weights=pixels_by_row) / len(mask))
        return cls(_mean_iou_of_objects(overlaps), any(map(_lies_high_or_low, heights.values())))

    def iou_at(self, stride: float) -> float:
        return float(np.interp(stride, STRIDES, self.kept_iou))

    def stride_that_keeps(self, iou: float) -> float:
        """The coarsest stride at which the masks keep this IoU. It need not be a whole number."""
        falling = np.minimum.accumulate(self.kept_iou)
        return float(np.interp(-iou, -falling, STRIDES))


def redrawn(mask: np.ndarray, stride: int) -> np.ndarray:
    """What a faultless model would predict, if it gave each class's share of every square of `stride` pixels."""
    if stride == 1:
        return mask
    height, width = mask.shape
    coarse_size = max(round(height / stride), 1), max(round(width / stride), 1)
    result = np.full_like(mask, IGNORE)
    best_share = np.zeros_like(mask)
    for label in _present(mask):
        covered = (mask == label) * np.uint8(255)
        share = resize_image(shrink_image(covered, coarse_size), (height, width))
        np.putmask(result, share > best_share, label)
        best_share = np.maximum(best_share, share)
    return result


def _present(mask: np.ndarray) -> list[int]:
    return np.flatnonzero(class_areas(mask)[:IGNORE]).tolist()


def _overlap(truth: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """[2, classes]: intersections and unions."""
    drawn = np.where(truth == IGNORE, truth, drawn)
    intersection = class_areas(np.where(truth == drawn, truth, np.uint8(IGNORE)))
    union = class_areas(truth) + class_areas(drawn) - intersection
    return np.array([intersection[:IGNORE], union[:IGNORE]])


def _mean_iou_of_objects(overlaps: np.ndarray) -> tuple[float, ...]:
    """The commonest class is left out: it is mostly a background, which any stride draws well."""
    areas = overlaps[0, 0]
    objects = areas > 0
    objects[areas.argmax()] = False
    if not objects.any():
        return (1.0,) * len(STRIDES)
    intersections, unions = overlaps[:, 0, objects], overlaps[:, 1, objects]
    return tuple((intersections / unions).mean(1).tolist())


def _lies_high_or_low(heights: list[float]) -> bool:
    if len(heights) < MIN_IMAGES:
        return False
    offset = abs(np.mean(heights) - 0.5)
    standard_error = np.std(heights, ddof=1) / np.sqrt(len(heights))
    return bool(offset > max(MIN_HEIGHT_OFFSET, MIN_STANDARD_ERRORS * standard_error))
