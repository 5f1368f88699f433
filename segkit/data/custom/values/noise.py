"""Which raw values are no classes: specks, the fringe of a soft edge, and JPEG's ripple."""

from collections.abc import Collection

import cv2
import numpy as np

from segkit.data.custom.values.census import Census
from segkit.masks import brightness_of, channels_of

SPECK = 8
"""A value whose pieces have fewer pixels than this, on average, is scattered."""
THIN = 0.2
"""A value with a smaller share of its pixels in regions forms lines."""
RIPPLE = 24
"""How far lossy compression moves a flat colour, in each channel."""
TWIN = 3
"""Two tools can round one grey or colour this far apart."""
MANY = 8


def find_noise(census: Census, listed: Collection[int], names: int) -> set[int]:
    """`listed` are the values that a list or key names, and `names` is the length of the class list."""
    if len(census.values) < 3:
        return set()
    if census.is_lossy and len(levels := _flat_levels(census)) > 1:
        return set(census.values) - set(levels) - set(listed)
    thin = [value for value, usage in census.usage.items() if usage.solid < THIN * usage.pixels]
    scattered = {value for value, usage in census.usage.items() if usage.pixels < SPECK * usage.pieces}
    specks = {value for value in scattered if census.share(value) < 0.03}
    regions = [value for value in census.values if value not in specks and value not in thin]

    if last := _last_number(census, regions, specks):
        # Small and thin classes are common among numbers, so only the faintest are doubted.
        numbered = {value for value in census.values if value <= max(last, names - 1) or value == last + 1}
        doubted = {value for value in specks if census.share(value) < 0.002 and value >= names}
        noise = (specks - numbered) | doubted | _slips(census, numbered)
    else:
        noise = specks | _fringe(census, set(thin) | scattered, regions) | _twins(census) | _slips(census, set())
    # Whatever their shape, the two commonest values are the background and a class.
    commonest = sorted(census.values, key=census.share)[-2:]
    return noise - set(listed) - set(commonest)


def _last_number(census: Census, regions: list[int], specks: set[int]) -> int | None:
    """The highest class number, if the classes are numbered 0, 1, 2, perhaps with gaps, and not spread out."""
    numbers = [value for value in census.values if value not in specks and value not in (255, 65535)]
    if len(numbers) > 10 * len(regions):  # a soft edge has every level too
        numbers = [value for value in regions if value not in (255, 65535)]
    while len(numbers) > 2 and numbers[-1] > 3 * numbers[-2]:  # a stray that is large enough to pass for a class
        numbers.pop()
    return numbers[-1] if len(numbers) > 1 and numbers[-1] < 3 * len(numbers) else None


def _flat_levels(census: Census) -> list[int]:
    """The commonest values that lie well apart, and fill regions or stand out."""
    ranked = sorted(census.values, key=lambda value: -census.usage[value].pixels)
    channels, is_free = channels_of(np.array(ranked)), np.ones(len(ranked), bool)
    levels = []
    for at, value in enumerate(ranked):
        usage = census.usage[value]
        if is_free[at] and (usage.solid >= THIN * usage.pixels or value == 255) and census.share(value) > 1e-4:
            levels.append(value)
            is_free &= np.abs(channels - channels[at]).max(1) > RIPPLE
    return levels


def _fringe(census: Census, thin: set[int], regions: list[int]) -> set[int]:
    """Thin values are the blend of their neighbours if there are many, or if they lie between two greys."""
    is_between = not census.colors and len(regions) > 1 and all(regions[0] < value < regions[-1] for value in thin)
    if len(thin) < max(2 if is_between else 5, len(census.values) / 2):
        return set()
    # A thin class with soft edges still has far more pixels than any one blend.
    typical = np.median([census.usage[value].pixels for value in thin])
    standing_out = {value for value in thin if len(thin) > 3 * MANY and census.usage[value].pixels > 20 * typical}
    is_far = {value for value in standing_out if all(_distance(value, other) > 2 * RIPPLE for other in regions)}
    return thin - is_far - {255}


def _twins(census: Census) -> set[int]:
    """Such as 127 in some files and 128 in others. Values that share a file with their like are a scale."""
    if len(census.values) > 4 * MANY:
        return set()
    twins = set()
    for value in census.values:
        for other in census.values:
            is_near = value > 15 and _distance(value, other) <= TWIN
            if is_near and (census.share(value), value) < (census.share(other), other):
                twins |= set() if any({value, other} <= own for own in census.values_by_file) else {value}
    return twins


def _slips(census: Census, numbered: set[int]) -> set[int]:
    """A few pixels of an odd value, in a few files."""
    few = max(len(census.masks) // 4, 1)
    rare = (value for value, usage in census.usage.items() if usage.files <= few and usage.pixels <= 32 * usage.files)
    return set(rare) - numbered if len(census.values) <= 2 * MANY else set()


def _distance(one: int, other: int) -> int:
    return int(np.abs(np.diff(channels_of(np.array([one, other])), axis=0)).max())


def soft_pair_threshold(census: Census) -> int | None:
    """The level halfway between two greys, if the masks are those two with soft edges or ripple, and nothing else."""
    values = census.values
    channels = channels_of(np.array(values, np.int64))
    if len(values) < (3 if census.is_lossy else MANY) or np.ptp(channels, axis=1).max() > RIPPLE * census.is_lossy:
        return None
    levels = dict(zip(values, channels.max(1).tolist(), strict=True))
    high = max(levels.values())
    white = 255 if 224 <= high <= 255 else high
    dark, light = ([value for value in values if abs(levels[value] - end) < white / 8] for end in (0, white))
    between = [value for value in values if white / 8 <= levels[value] <= white * 7 / 8]
    if white < 64 or not dark or any(_is_region(census, value) for value in between):
        return None
    threshold = (white + 1) // 2
    if census.is_lossy:
        return threshold if len(_flat_levels(census)) <= 2 else None
    ends = [max(group, key=census.share) for group in (dark, light)]
    others = [value for value in values if value not in ends]
    if any(
        _is_region(census, value) and census.usage[value].pixels > 200 * census.usage[value].pieces for value in others
    ):
        return None
    is_ripple = not between and len(light) > 2 and census.share(*others) > 0.02
    return threshold if is_ripple or _lie_along_edges(census, ends, threshold) else None


def _is_region(census: Census, value: int) -> bool:
    usage = census.usage[value]
    return usage.solid > 0.5 * usage.pixels and census.share(value) > 1e-4


def _lie_along_edges(census: Census, ends: list[int], threshold: int) -> bool:
    """Whether the other values line the edge between dark and light, as strays would not."""
    edge = blended = blended_near_edge = 0
    for raw in census.pictures(census.holders(ends[1])):
        is_light = (brightness_of(raw) >= threshold).astype(np.uint8)
        on_edge = cv2.morphologyEx(is_light, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
        is_blend = ~np.isin(raw, ends)
        edge += int(np.count_nonzero(on_edge))
        blended += int(np.count_nonzero(is_blend))
        blended_near_edge += int(np.count_nonzero(is_blend & (cv2.dilate(on_edge, np.ones((17, 17), np.uint8)) > 0)))
    return blended >= 0.5 * edge and blended_near_edge >= 0.9 * blended
