"""A mask as polygons that a person can edit: few corners, and no holes.

`predict --shapes` keeps every pixel, which takes a corner at each step of an edge, and a bitmap for a shape with holes.
"""

from typing import NamedTuple

import cv2
import numpy as np

from segkit.core.counting import class_areas
from segkit.core.labels import IGNORE, LabelSpace
from segkit.data.custom.formats.annotations import IGNORED_NAME
from segkit.data.custom.formats.shapes import cover_with_pillow

TOLERANCE = 0.0015
"""How far a polygon may stray from the mask's edge, as a share of the image's longer side."""
SMALLEST_AREA = 0.00005
"""As a share of the image. Deleting specks would be most of the work."""


class Outline(NamedTuple):
    class_index: int
    corners: list[list[int]]


def name_of_class(index: int, labels: LabelSpace) -> str:
    return IGNORED_NAME if index == IGNORE else labels.names[index]


def unpainted_class(labels: LabelSpace) -> int:
    """That of a pixel which no shape covers."""
    return IGNORE if labels.background is None else labels.background


def outlines_of(classes: np.ndarray, labels: LabelSpace) -> tuple[list[Outline], np.ndarray]:
    """The polygons from the bottom up, and the mask that they paint. A hole is a polygon on top of another."""
    contours = []
    for index in np.flatnonzero(class_areas(classes)).tolist():
        found, hierarchy = cv2.findContours((classes == index).view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        contours += [(index, contour) for contour, (*_, parent) in zip(found, hierarchy[0], strict=True) if parent < 0]
    contours.sort(key=lambda entry: -_area(entry[1]))

    painted = np.full_like(classes, unpainted_class(labels))
    outlines = []
    for index, contour in contours:
        if _area(contour) < SMALLEST_AREA * classes.size:
            break
        corners = _simplified(contour, TOLERANCE * max(classes.shape))
        patch = cover_with_pillow(("polygon", corners), classes.shape)
        rows, columns = patch.covered.shape
        below = painted[patch.top : patch.top + rows, patch.left : patch.left + columns][patch.covered]
        if index != unpainted_class(labels) or 2 * np.count_nonzero(below != index) > below.size:
            patch.paint(painted, index)
            outlines.append(Outline(index, corners))
    return outlines, painted


def _area(contour: np.ndarray) -> float:
    """With the pixels on the outline, which are all that a thin line has."""
    return cv2.contourArea(contour) + cv2.arcLength(contour, closed=True) / 2 + 1


def _simplified(contour: np.ndarray, tolerance: float) -> list:
    """A thin shape strays less. labelme wants three corners or more."""
    thickness = 2 * _area(contour) / (cv2.arcLength(contour, closed=True) + 1)
    corners = cv2.approxPolyDP(contour, min(max(tolerance, 0.8), thickness / 4), closed=True).reshape(-1, 2).tolist()
    return corners + corners[-1:] * (3 - len(corners))
