"""Giving a class to pixels whose value has none: specks, soft edges and JPEG's ripple."""

import cv2
import numpy as np

from segkit.core.labels import IGNORE, UNKNOWN, LabelSpace
from segkit.io.masks import channels_of

NEIGHBOURHOOD = np.ones((5, 5), np.uint8)
RIPPLE = 16
"""A value this close to a class's, in each channel, is that class's."""


def encode_with_strays(raw: np.ndarray, labels: LabelSpace, how: str) -> np.ndarray:
    """A raw mask as uint8 classes. `how` is `data.strays`."""
    values, which = np.unique(raw, return_inverse=True)
    which = which.reshape(raw.shape)
    own = labels.classes_of(values)
    is_stray = (own == UNKNOWN)[which]
    classes = np.where(own == UNKNOWN, IGNORE, own).astype(np.uint8)[which]
    if how == "ignore" or not is_stray.any():
        return classes
    if how == "surrounding" and not is_stray.all():
        return _from_surroundings(classes, is_stray)
    return np.where(is_stray, _by_nearest_value(values, which, labels), classes)


def _from_surroundings(classes: np.ndarray, is_stray: np.ndarray) -> np.ndarray:
    """The class of most of a pixel's neighbours, or where all of those are stray, the class that lies closest."""
    best = np.full(np.count_nonzero(is_stray), -np.inf)
    chosen = np.zeros(len(best), np.uint8)
    for index in np.unique(classes[~is_stray]):
        region = ((classes == index) & ~is_stray).astype(np.uint8)
        neighbours = cv2.boxFilter(region, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT)
        distance = cv2.distanceTransform(1 - region, cv2.DIST_L2, 3)
        score = neighbours[is_stray] - distance[is_stray]
        chosen[score > best] = index
        best = np.maximum(best, score)
    classes[is_stray] = chosen
    return classes


def _by_nearest_value(values: np.ndarray, which: np.ndarray, labels: LabelSpace) -> np.ndarray:
    """On an edge, only the classes that meet there compete: the grey between black and white is not a grey class."""
    channels = channels_of(values)
    gaps: dict[int, np.ndarray] = {}
    for value, index in labels.table:
        gap = np.abs(channels - channels_of(np.array(value))).max(1)
        gaps[index] = np.minimum(gaps.get(index, gap), gap)
    indices = np.array(list(gaps), np.uint8)
    nearest = indices[np.argmin(list(gaps.values()), 0)][which]

    best = np.full(which.shape, np.inf, np.float32)
    local, classes_nearby = nearest.copy(), np.zeros(which.shape, np.uint8)
    for index in np.unique(nearest):
        gap = gaps[index].astype(np.float32)[which]
        # Eroded, because a soft edge passes through other classes' values in thin lines.
        core = cv2.erode((gap <= RIPPLE).astype(np.uint8), np.ones((2, 2), np.uint8))
        is_nearby = cv2.dilate(core, NEIGHBOURHOOD, iterations=2) > 0
        classes_nearby += is_nearby
        wins = (gap < best) & is_nearby
        local[wins], best[wins] = index, gap[wins]
    return np.where(classes_nearby > 1, local, nearest)
