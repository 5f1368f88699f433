"""What the shapes of the values, and the files that they share, say about their meaning."""

import cv2
import numpy as np

from segkit.data.custom.values.census import Census
from segkit.labels import COLOR, MAX_CLASSES

WIDEST_OUTLINE = 4
"""In pixels from its middle. Pascal VOC's are 5 pixels wide."""
MANY_OBJECTS = 12
FIRST_SPREAD_VALUE = 16


def marks_unlabelled(census: Census, value: int) -> bool:
    """Whether it lies as a mark for "unlabelled" does: as an outline round objects, or as a frame round the image."""
    on_border = border = inside_thick = pixels = touched = edges = 0
    for raw in census.pictures(census.holders(value)):
        is_value = (raw == value).astype(np.uint8)
        rim = np.concatenate([is_value[0], is_value[-1], is_value[:, 0], is_value[:, -1]])
        on_border, border = on_border + int(rim.sum()), border + len(rim)
        pixels += int(is_value.sum())
        inside_thick += np.count_nonzero(cv2.distanceTransform(is_value, cv2.DIST_C, 3) > WIDEST_OUTLINE)
        # The pixels at the edges of objects, and those of them that the value touches.
        is_object = ((raw != census.values[0]) & (raw != value)).astype(np.uint8)
        at_edge = is_object > cv2.erode(is_object, np.ones((3, 3), np.uint8))
        edges += np.count_nonzero(at_edge)
        touched += np.count_nonzero(at_edge & (cv2.dilate(is_value, np.ones((3, 3), np.uint8)) > 0))
    is_outline = touched > 0.6 * edges and inside_thick < 0.25 * pixels
    return is_outline or on_border > 0.25 * border


def are_object_ids(census: Census) -> bool:
    """Whether each value is one blob, and the files count their blobs, or have far more values than classes would."""
    background = max(census.values, key=census.share)
    by_file = [own - {background, 255} for own in census.values_by_file]
    counts = {len(own) for own in by_file if own}
    values = len(census.values) - 1
    if values > MAX_CLASSES:
        return True
    are_counted = sum(own == set(range(1, len(own) + 1)) for own in by_file) >= 0.9 * len(by_file)
    are_used_once = np.median([usage.files for usage in census.usage.values()]) == 1 and len(by_file) > 3
    if not ((are_counted and len(counts) >= 3) or (values >= MANY_OBJECTS and (are_counted or are_used_once))):
        return False
    fullest = sorted(range(len(by_file)), key=lambda file: -len(by_file[file]))[: max(len(by_file) // 2, 1)]
    are_single = []
    for raw in census.pictures([census.masks[file][0] for file in fullest]):
        for value in [value for value in np.unique(raw).tolist() if value != background][:MANY_OBJECTS]:
            areas = cv2.connectedComponentsWithStats((raw == value).astype(np.uint8))[2][1:, cv2.CC_STAT_AREA]
            are_single.append(areas.max() >= 0.8 * areas.sum())
    return np.mean(are_single) >= 0.8


def two_encodings(census: Census) -> tuple[list[int], list[int]] | None:
    """Class numbers, and other values that never share a file with them, each without the background."""
    if census.encoding == "layer":
        return None
    foreground = [value for value in census.values if value not in (0, COLOR)]
    numbers = [value for value in foreground if value < FIRST_SPREAD_VALUE]
    others = [value for value in foreground if value >= FIRST_SPREAD_VALUE]
    if not (numbers and others) or numbers[0] != 1 or others[0] <= 2 * numbers[-1]:
        return None
    if others[-1] >= COLOR:  # 255 among the numbers is not a colour
        others = [value for value in others if value >= COLOR]
    elif any(255 in own and not own.isdisjoint(numbers) for own in census.values_by_file) and others != [255]:
        # 255 marks what is unlabelled beside the numbers, and may still be a class beside the others.
        others = others if any(255 in own and own.isdisjoint(numbers) for own in census.values_by_file) else others[:-1]
        return (numbers, others) if _are_apart(census, numbers, set(others) - {255}) else None
    return (numbers, others) if _are_apart(census, numbers, set(others)) else None


def _are_apart(census: Census, numbers: list[int], others: set[int]) -> bool:
    return all(own.isdisjoint(numbers) or own.isdisjoint(others) for own in census.values_by_file)
