"""What the shapes of the values, and the files that they share, say about their meaning."""

from typing import NamedTuple

import cv2
import numpy as np

from segkit.core.errors import InputError
from segkit.core.labels import COLOR, MAX_CLASSES
from segkit.data.custom.appearance import colors_in
from segkit.data.custom.values.census import Census
from segkit.data.sample import Sample

WIDEST_OUTLINE = 4
"""In pixels from its middle. Pascal VOC's are 5 pixels wide."""
SEVERAL_OBJECTS, MANY_OBJECTS, VERY_MANY_OBJECTS = 4, 12, 40
FIRST_SPREAD_VALUE = 16
"""Lower values are class numbers. Higher ones were chosen to be seen, as 128 and 255 are."""
WHITE = COLOR | 0xFFFFFF


class Placement(NamedTuple):
    is_outline: bool
    """It runs round the objects, in a thin line."""
    border_share: float
    """How much of the images' borders it covers."""
    stands_out: bool
    """In the photos, it looks like a thing of its own. What is unlabelled looks like the rest."""


def placement_of(census: Census, value: int) -> Placement:
    """Where a value lies, in a few of the masks that have it."""
    pixels = thick_pixels = 0
    border_pixels = on_border = 0
    edge_pixels = touched_edge_pixels = 0
    colors = colors_in([])
    for sample, raw in census.read_masks(census.samples_with(value)):
        is_value = (raw == value).astype(np.uint8)
        border = np.concatenate([is_value[0], is_value[-1], is_value[:, 0], is_value[:, -1]])
        border_pixels += len(border)
        on_border += int(border.sum())
        pixels += int(is_value.sum())
        thick_pixels += int(np.count_nonzero(cv2.distanceTransform(is_value, cv2.DIST_C, 3) > WIDEST_OUTLINE))
        # The pixels at the edges of objects, and those of them that the value touches.
        is_object = ((raw != census.values[0]) & (raw != value)).astype(np.uint8)
        at_edge = is_object > cv2.erode(is_object, np.ones((3, 3), np.uint8))
        is_beside_value = cv2.dilate(is_value, np.ones((3, 3), np.uint8)) > 0
        edge_pixels += int(np.count_nonzero(at_edge))
        touched_edge_pixels += int(np.count_nonzero(at_edge & is_beside_value))
        colors += colors_in([(sample, raw == value)])
    is_outline = touched_edge_pixels > 0.6 * edge_pixels and thick_pixels < 0.25 * pixels
    inside, outside = colors
    stands_out = inside[inside > outside].sum() > 0.3 * inside.sum()  # its colours alone would find that much of it
    return Placement(is_outline, on_border / border_pixels, bool(stands_out))


def are_object_ids(census: Census) -> bool:
    """Whether these are instance masks, in which a value stands for one object and not for a class.

    Each value must be one connected component. There must also be a second sign: the files count 1, 2, 3 ... up to
    different totals, or there are very many values, or all the objects look alike in the photos.
    """
    background = max(census.values, key=census.share)
    by_file = [in_file - {background, 255} for in_file in census.values_by_file]
    counts = {len(ids) for ids in by_file if ids}
    values = len(census.values) - 1
    if values > MAX_CLASSES:
        return True
    are_counted = sum(ids == set(range(1, len(ids) + 1)) for ids in by_file) >= 0.9 * len(by_file)
    are_used_once = np.median([usage.files for usage in census.usage.values()]) == 1 and len(by_file) > 3
    are_too_many = values >= VERY_MANY_OBJECTS or (values >= MANY_OBJECTS and are_used_once)
    has_telling_counts = are_too_many or (are_counted and len(counts) >= 3)
    if not has_telling_counts and values < SEVERAL_OBJECTS:
        return False
    fullest = sorted(range(len(by_file)), key=lambda file: -len(by_file[file]))[: max(len(by_file) // 2, 1)]
    are_single, are_alike = [], []
    for sample, raw in census.read_masks([census.masks[file][0] for file in fullest]):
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
        photo = sample.read_picture()
    except InputError:
        return False
    if photo.shape[:2] != background.shape or not background.any():
        return False
    colors = np.array([photo[region].mean(0) for region in regions])
    spread_among_them = np.linalg.norm(colors - colors.mean(0), axis=1).mean()
    return bool(3 * spread_among_them < np.linalg.norm(colors.mean(0) - photo[background].mean(0)))


def two_encodings(census: Census, class_count: int) -> tuple[list[int], list[int]] | None:
    """Two groups of values that never share a file, as when two tools wrote the masks. Neither has the background.

    They are class numbers and other values, such as 1, 2 and 128, 255. Or they are one value and white, unless the
    class list, which has `class_count` names, is long enough for both.
    """
    if census.encoding == "layer":
        return None
    foreground = [value for value in census.values if value not in (0, COLOR)]
    if len(foreground) == 2 and foreground[1] in (255, WHITE) and class_count < 3 and len(census.values) == 3:
        return (foreground[:1], foreground[1:]) if _are_apart(census, foreground[:1], {foreground[1]}) else None
    numbers = [value for value in foreground if value < FIRST_SPREAD_VALUE]
    others = [value for value in foreground if value >= FIRST_SPREAD_VALUE]
    if not (numbers and others) or numbers[0] != 1 or others[0] <= 2 * numbers[-1]:
        return None
    files_with_255 = [in_file for in_file in census.values_by_file if 255 in in_file]
    if others[-1] >= COLOR:  # 255 among the numbers is not a colour
        others = [value for value in others if value >= COLOR]
    elif others != [255] and not all(in_file.isdisjoint(numbers) for in_file in files_with_255):
        # 255 marks what is unlabelled beside the numbers, and may still be a class beside the others.
        if not any(in_file.isdisjoint(numbers) for in_file in files_with_255):
            others = others[:-1]
        return (numbers, others) if _are_apart(census, numbers, set(others) - {255}) else None
    return (numbers, others) if _are_apart(census, numbers, set(others)) else None


def _are_apart(census: Census, numbers: list[int], others: set[int]) -> bool:
    return all(in_file.isdisjoint(numbers) or in_file.isdisjoint(others) for in_file in census.values_by_file)
