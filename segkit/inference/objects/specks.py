"""`--min-area`, applied to a mask."""

import cv2
import numpy as np

from segkit.core.counting import class_areas
from segkit.core.labels import IGNORE, LabelSpace


def remove_specks(mask: np.ndarray, labels: LabelSpace, min_area: int) -> None:
    """In place. Each pixel of a smaller object takes the class of the nearest pixel that stays."""
    is_speck = np.zeros(mask.shape, bool)
    for index in np.flatnonzero(class_areas(mask)[: len(labels)]):
        if index != labels.background:
            _, numbers, stats, _ = cv2.connectedComponentsWithStats((mask == index).view(np.uint8), connectivity=8)
            is_small = stats[:, cv2.CC_STAT_AREA] < min_area
            is_small[0] = False  # the other classes
            is_speck |= is_small[numbers]
    stays = ~is_speck & (mask != IGNORE)
    if not (is_speck.any() and stays.any()):
        return
    # The pixels that stay are numbered from 1, row by row.
    _, nearest = cv2.distanceTransformWithLabels(
        (~stays).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    mask[is_speck] = mask[stays][nearest[is_speck] - 1]
