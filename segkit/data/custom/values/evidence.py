"""What the shapes of the values, and the files that they share, say about their meaning."""

from typing import NamedTuple

import cv2
import numpy as np

from segkit.core.errors import InputError
from segkit.core.labels import COLOR, MAX_CLASSES
from segkit.data.custom.appearance import colors_in
from segkit.data.custom.values.census import Census
from segkit.data.sample import Sample
from segkit.io.images import read_image

WIDEST_OUTLINE = 4
"""In pixels from its middle. Pascal VOC's are 5 pixels wide."""
SEVERAL_OBJECTS, MANY_OBJECTS, VERY_MANY_OBJECTS = 4, 12, 40
FIRST_SPREAD_VALUE = 16
WHITE = COLOR | 0xFFFFFF


class Placement(NamedTuple):
    is_outline: bool
    """It runs round the objects, in a thin line."""
    border_share: float
    """How much of the images' borders it covers."""
    stands_out: bool
    """In the photos, it looks like a thing of its own. What is unlabelled looks like the rest."""


def placement_of(census: Census, value: int) -> Placement:
    on_border = border = inside_thick = pixels = touched = edges = 0
    colors = colors_in([])
    for sample, raw in census.pictures(census.holders(value)):
        is_value = (raw == value).astype(np.uint8)
        rim = np.concatenate([is_value[0], is_value[-1], is_value[:, 0], is_value[:, -1]])
        on_border, border = on_border + int(rim.sum()), border + len(rim)
        pixels += int(is_value.sum())
        inside_thick += int(np.count_nonzero(cv2.distanceTransform(is_value, cv2.DIST_C, 3) > WIDEST_OUTLINE))
        # The pixels at the edges of objects, and those of them that the value touches.
        is_object = ((raw != census.values[0]) & (raw != value)).astype(np.uint8)
        at_edge = is_object > cv2.erode(is_object, np.ones((3, 3), np.uint8))
        edges += int(np.count_nonzero(at_edge))
        touched += int(np.count_nonzero(at_edge & (cv2.dilate(is_value, np.ones((3, 3), np.uint8)) > 0)))
        colors += colors_in([(sample.image, raw == value)])
    is_outline = touched > 0.6 * edges and inside_thick < 0.25 * pixels
    own, rest = colors
    stands_out = own[own > rest].sum() > 0.3 * own.sum()  # its colours alone would find that much of it
    return Placement(is_outline, on_border / border, bool(stands_out))


def are_object_ids(census: Census) -> bool:
    """Whether each value is one blob, and the files number their blobs, have very many, or show them all alike."""
    background = max(census.values, key=census.share)
    by_file = [own - {background, 255} for own in census.values_by_file]
    counts = {len(own) for own in by_file if own}
    values = len(census.values) - 1
    if values > MAX_CLASSES:
        return True
    are_counted = sum(own == set(range(1, len(own) + 1)) for own in by_file) >= 0.9 * len(by_file)
    are_used_once = np.median([usage.files for usage in census.usage.values()]) == 1 and len(by_file) > 3
    are_too_many = values >= VERY_MANY_OBJECTS or (values >= MANY_OBJECTS and are_used_once)
    has_telling_counts = are_too_many or (are_counted and len(counts) >= 3)
    if not has_telling_counts and values < SEVERAL_OBJECTS:
        return False
    fullest = sorted(range(len(by_file)), key=lambda file: -len(by_file[file]))[: max(len(by_file) // 2, 1)]
    are_single, are_alike = [], []
    for sample, raw in census.pictures([census.masks[file][0] for file in fullest]):
        present = [value for value in np.unique(raw).tolist() if value != background and value in census.usage]
        regions = [raw == value for value in present[:MANY_OBJECTS]]
        for region in regions:
            areas = cv2.connectedComponentsWithStats(region.astype(np.uint8))[2][1:, cv2.CC_STAT_AREA]
            are_single.append(areas.max() >= 0.8 * areas.sum())
        if len(regions) > 1 and not has_telling_counts:
            are_alike.append(_look_alike(sample, regions, raw == background))
    is_likely = has_telling_counts or sum(are_alike) >= max(0.8 * len(are_alike), 1)
    return is_likely and sum(are_single) >= max(0.8 * len(are_single), 1)


def _look_alike(sample: Sample, regions: list[np.ndarray], background: np.ndarray) -> bool:
    """Whether, in the photo, the regions differ far less from each other than from the background."""
    try:
        photo = read_image(sample.image)
    except InputError:
        return False
    if photo.shape[:2] != background.shape or not background.any():
        return False
    colors = np.array([photo[region].mean(0) for region in regions])
    spread_among_them = np.linalg.norm(colors - colors.mean(0), axis=1).mean()
    return bool(3 * spread_among_them < np.linalg.norm(colors.mean(0) - photo[background].mean(0)))


def two_encodings(census: Census, names: int) -> tuple[list[int], list[int]] | None:
    """Class numbers, and other values that never share a file with them, each without the background.

    Or white and one other value, unless the class list has `names` enough for both.
    """
    if census.encoding == "layer":
        return None
    foreground = [value for value in census.values if value not in (0, COLOR)]
    if len(foreground) == 2 and foreground[1] in (255, WHITE) and names < 3 and len(census.values) == 3:
        return (foreground[:1], foreground[1:]) if _are_apart(census, foreground[:1], {foreground[1]}) else None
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
