"""Binary masks that hold more than two values, because of anti-aliased edges or JPEG noise."""

import cv2
import numpy as np

from segkit.data.custom.values.census import Census
from segkit.data.custom.values.noise import JPEG_NOISE, MANY_VALUES, flat_levels, grey_peaks
from segkit.io.masks import brightness_of, channels_of


def binary_threshold(census: Census) -> int | None:
    """The level halfway between black and white, or None if the masks hold anything else."""
    values = census.values
    channels = channels_of(np.array(values, np.int64))
    if len(values) < (3 if census.is_lossy else MANY_VALUES):
        return None
    is_grey = np.ptp(channels, axis=1).max() <= (JPEG_NOISE if census.is_lossy else 0)
    if not is_grey:
        return None
    levels = dict(zip(values, channels.max(1).tolist(), strict=True))
    high = max(levels.values())
    white = 255 if 224 <= high <= 255 else high
    dark, light = ([value for value in values if abs(levels[value] - end) < white / 8] for end in (0, white))
    between = [value for value in values if white / 8 <= levels[value] <= white * 7 / 8]
    if white < 64 or not dark or any(_is_region(census, value) for value in between) or grey_peaks(census):
        return None
    threshold = (white + 1) // 2
    if census.is_lossy:
        return threshold if len(flat_levels(census)) <= 2 else None
    black_and_white = [max(group, key=census.share) for group in (dark, light)]
    others = [value for value in values if value not in black_and_white]
    if any(
        _is_region(census, value) and census.share(value) > 0.1 * census.share(black_and_white[1]) for value in others
    ):
        return None
    is_noise = not between and len(light) > 2 and census.share(*others) > 0.02
    return threshold if is_noise or _lie_along_edges(census, black_and_white, threshold) else None


def _is_region(census: Census, value: int) -> bool:
    usage = census.usage[value]
    return usage.interior > 0.5 * usage.pixels and census.share(value) > 1e-4


def _lie_along_edges(census: Census, black_and_white: list[int], threshold: int) -> bool:
    """Whether the other values line the edge between dark and light, as strays would not."""
    edge = blended = blended_near_edge = 0
    for _, raw in census.read_masks(census.samples_with(black_and_white[1])):
        is_light = (brightness_of(raw) >= threshold).astype(np.uint8)
        on_edge = cv2.morphologyEx(is_light, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
        is_blend = ~np.isin(raw, black_and_white)
        edge += int(np.count_nonzero(on_edge))
        blended += int(np.count_nonzero(is_blend))
        blended_near_edge += int(np.count_nonzero(is_blend & (cv2.dilate(on_edge, np.ones((17, 17), np.uint8)) > 0)))
    return blended >= 0.5 * edge and blended_near_edge >= 0.9 * blended
