"""Boundary IoU (Cheng et al., 2021): IoU among the pixels that lie near the edge of their own region."""

import math

import cv2
import numpy as np

from segkit.core.counting import class_areas
from segkit.core.labels import IGNORE

WIDTH = 0.02
"""Of the image's diagonal."""


def boundary_counts(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Each class's intersection and union, [2,K]."""
    distance = max(round(WIDTH * math.hypot(*truth.shape)), 1)
    # What is predicted where the truth is ignored must make no difference.
    predicted = cv2.max(predicted, cv2.inRange(truth, np.array(IGNORE), np.array(IGNORE)))
    true_band, predicted_band = _near_edges(truth, distance), _near_edges(predicted, distance)
    both = class_areas(true_band | cv2.compare(true_band, predicted_band, cv2.CMP_NE))
    return np.stack([both, class_areas(true_band) + class_areas(predicted_band) - both])[:, :classes]


def _near_edges(mask: np.ndarray, distance: int) -> np.ndarray:
    """The mask, with IGNORE where the square around a pixel lies in the image and holds one class."""
    interior = np.zeros_like(mask)
    square = np.ones((2 * distance + 1,) * 2, np.uint8)
    inner = (slice(distance, -distance),) * 2
    interior[inner] = cv2.compare(cv2.erode(mask, square), cv2.dilate(mask, square), cv2.CMP_EQ)[inner]
    return mask | interior
