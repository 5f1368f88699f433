"""Giving a class to pixels whose value has none: specks, anti-aliased edges and JPEG noise."""

import cv2
import numpy as np

from segkit.core.labels import IGNORE, UNKNOWN, LabelSpace
from segkit.io.masks import channels_of

NEIGHBOURHOOD = np.ones((5, 5), np.uint8)
TOLERANCE = 16
"""A value this close to a class's, in each channel, is that class's."""


def encode_with_strays(raw: np.ndarray, labels: LabelSpace, how: str) -> np.ndarray:
    """A raw mask as uint8 classes. `how` is `data.strays`."""
    values, value_index = np.unique(raw, return_inverse=True)
    value_index = value_index.reshape(raw.shape)
    class_of_value = labels.classes_of(values)
    is_stray = (class_of_value == UNKNOWN)[value_index]
    classes = np.where(class_of_value == UNKNOWN, IGNORE, class_of_value).astype(np.uint8)[value_index]
    if how == "ignore" or not is_stray.any():
        return classes
    if how == "surrounding" and not is_stray.all():
        return _from_surroundings(classes, is_stray)
    return np.where(is_stray, _by_nearest_value(values, value_index, labels), classes)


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
        best = np.maximum(score, best)
    classes[is_stray] = chosen
    return classes


def _by_nearest_value(values: np.ndarray, value_index: np.ndarray, labels: LabelSpace) -> np.ndarray:
    """On an edge, only the classes that meet there compete: the grey between black and white is not a grey class."""
    channels = channels_of(values)
    # For each class, how far each value is from the closest of the class's own.
    distances: dict[int, np.ndarray] = {}
    for value, index in labels.table:
        distance = np.abs(channels - channels_of(np.array(value))).max(1)
        distances[index] = np.minimum(distances.get(index, distance), distance)
    indices = np.array(list(distances), np.uint8)
    nearest = indices[np.argmin(list(distances.values()), 0)][value_index]

    best = np.full(value_index.shape, np.inf, np.float32)
    nearest_nearby, classes_nearby = nearest.copy(), np.zeros(value_index.shape, np.uint8)
    for index in np.unique(nearest):
        distance = distances[index].astype(np.float32)[value_index]
        # Eroded, because a soft edge passes through other classes' values in thin lines.
        core = cv2.erode((distance <= TOLERANCE).astype(np.uint8), np.ones((2, 2), np.uint8))
        is_nearby = cv2.dilate(core, NEIGHBOURHOOD, iterations=2) > 0
        classes_nearby += is_nearby
        wins = (distance < best) & is_nearby
        nearest_nearby[wins], best[wins] = index, distance[wins]
    return np.where(classes_nearby > 1, nearest_nearby, nearest)
