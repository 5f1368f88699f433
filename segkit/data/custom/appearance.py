"""How differently two sets of regions look in their photos."""

from collections.abc import Iterable

import cv2
import numpy as np

from segkit.core.errors import InputError
from segkit.data.sample import Sample

LEVELS = 6
"""Of each channel. With more, two samples of one thing would differ by chance."""


def colors_in(regions: Iterable[tuple[Sample, np.ndarray]]) -> np.ndarray:
    """[2, colours]: the histogram inside these boolean regions of these photos, and the one outside them."""
    counts = np.zeros((2, LEVELS**3))
    for sample, region in regions:
        try:
            photo = sample.read_picture()
        except InputError:  # the check reports it
            continue
        if photo.shape[:2] == region.shape:
            for row, chosen in enumerate((region, ~region)):
                found = cv2.calcHist([photo], [0, 1, 2], chosen.astype(np.uint8), [LEVELS] * 3, [0, 256] * 3)
                counts[row] += found.ravel()
    return counts


def difference(one: np.ndarray, other: np.ndarray) -> float:
    """The total variation distance between two histograms: 0 for the same colours, and 1 for none in common."""
    if not (one.any() and other.any()):
        return 0.0
    return float(np.abs(one / one.sum() - other / other.sum()).sum() / 2)
