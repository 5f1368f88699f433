"""Exact histograms of byte masks."""

from collections.abc import Sequence

import cv2
import numpy as np

_EXACT = 2**24  # OpenCV counts in floats


def joint_counts(masks: Sequence[np.ndarray], values: int) -> np.ndarray:
    """How many pixels have each combination of values below `values`. int64, with one axis for each mask."""
    axes = len(masks)
    counts = np.zeros((values,) * axes, np.int64)
    for start in range(0, masks[0].size, _EXACT):
        parts = [mask.reshape(1, -1)[:, start : start + _EXACT] for mask in masks]
        found = cv2.calcHist(parts, list(range(axes)), None, [values] * axes, [0, values] * axes)
        counts += found.reshape(counts.shape).astype(np.int64)
    return counts


def class_areas(mask: np.ndarray) -> np.ndarray:
    """The pixels of each of the 256 values."""
    return joint_counts([mask], 256)
