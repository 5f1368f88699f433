"""Which raw values are no classes: specks, the fringe of a soft edge, and JPEG's ripple."""

from collections.abc import Collection

import cv2
import numpy as np

from segkit.data.custom.values.census import Census
from segkit.io.masks import brightness_of, channels_of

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
    if census.is_lossy:
        return set(census.values) - {*flat_levels(census), *listed}
    if _are_small_objects(census, names):
        return set()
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


def _are_small_objects(census: Census, names: int) -> bool:
    """Whether every value is in most files, and either has a name in the list or is there as several small blobs."""
    usages = census.usage.values()
    if not all(2 * usage.files >= len(census.masks) for usage in usages):
        return False
    small = [usage for usage in usages if usage.pixels < SPECK * usage.pieces or usage.solid < THIN * usage.pixels]
    are_blobs = all(4 * usage.pieces <= usage.pixels and usage.pieces >= 3 * usage.files for usage in small)
    return len(usages) == names or (len(small) == 1 and are_blobs)


def _last_number(census: Census, regions: list[int], specks: set[int]) -> int | None:
    """The highest class number, if the classes are numbered 0, 1, 2, perhaps with gaps, and not spread out."""
    numbers = [value for value in census.values if value not in specks and value not in (255, 65535)]
    if len(numbers) > 10 * len(regions):  # a soft edge has every level too
        numbers = [value for value in regions if value not in (255, 65535)]
    while len(numbers) > 2 and numbers[-1] > 3 * numbers[-2]:  # a stray that is large enough to pass for a class
        numbers.pop()
    return numbers[-1] if len(numbers) > 1 and numbers[-1] < 3 * len(numbers) else None


def flat_levels(census: Census) -> list[int]:
    """The commonest values that lie well apart, and fill regions or stand out."""
    ranked = sorted(census.values, key=lambda value: -census.usage[value].pixels)
    channels, is_free = channels_of(np.array(ranked)), np.ones(len(ranked), bool)
    levels = []
    for at, value in enumerate(ranked):
        usage = census.usage[value]
        if is_free[at] and (usage.solid >= THIN * usage.pixels or value == 255) and census.share(value) > 1e-4:
            levels.append(value)
            is_free &= np.abs(channels - channels[at]).max(1) > RIPPLE
    # A thin colour is never flat, but keeps its hue and most of its brightness.
    pixels = np.array([census.usage[value].pixels for value in ranked])
    for at in np.flatnonzero((channels.max(1) >= 200) & (np.ptp(channels, axis=1) >= 150)).tolist():
        if is_free[at]:
            is_near = np.abs(channels - channels[at]).max(1) <= 2 * RIPPLE
            is_apart = all(_distance(ranked[at], level) > 4 * RIPPLE for level in levels)
            levels += [ranked[at]] if is_apart and pixels[is_near].sum() > 1e-4 * census.pixels else []
            is_free &= ~is_near
    return levels + [peak for peak in grey_peaks(census) if all(_distance(peak, level) > RIPPLE for level in levels)]


def _fringe(census: Census, thin: set[int], regions: list[int]) -> set[int]:
    """Thin values are the blend of their neighbours if there are many, or if they lie between two greys."""
    is_between = not census.colors and len(regions) > 1 and all(regions[0] < value < regions[-1] for value in thin)
    if len(thin) < max(2 if is_between else 5, len(census.values) / 2):
        return set()
    # A thin class with soft edges still has far more pixels than any one blend.
    typical = np.median([census.usage[value].pixels for value in thin])
    standing_out = {value for value in thin if len(thin) > 3 * MANY and census.usage[value].pixels > 20 * typical}
    is_far = {value for value in standing_out if all(_distance(value, other) > 2 * RIPPLE for other in regions)}
    return thin - is_far - {255, *grey_peaks(census)}


def _twins(census: Census) -> set[int]:
    """Such as 127 in some files and 128 in others. Values that share a file with their like are a scale."""
    if len(census.values) > 4 * MANY:
        return set()
    twins = set()
    for value in census.values:
        for other in census.values:
            is_near = value > 60 and _distance(value, other) <= TWIN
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


def grey_peaks(census: Census) -> list[int]:
    """Greys that are a class, though too thin or small to stay flat. A soft edge has no peak, or lies beside white."""
    values = np.array(census.values)
    channels = channels_of(values)
    if len(values) < 3 * MANY or channels.max() > 255 or np.ptp(channels, axis=1).max() > RIPPLE:
        return []
    pixels = np.array([usage.pixels for usage in census.usage.values()])
    smooth = np.convolve(np.bincount(channels.max(1), pixels, 256), np.ones(13), "same")
    peaks: list[int] = []
    for level in sorted(range(48, 208), key=lambda level: -smooth[level]):
        stands_out = smooth[level] > 2 * max(smooth[level - 20], smooth[level + 20]) + 1e-4 * census.pixels
        if stands_out and all(abs(level - peak) > 2 * RIPPLE for peak in peaks):
            peaks.append(level)
    found = [int(values[(pixels * (np.abs(channels.max(1) - peak) <= 6)).argmax()]) for peak in peaks]
    return [value for value in found if census.is_lossy or not _lines_lighter_ones(census, value)]


def _lines_lighter_ones(census: Census, value: int) -> bool:
    beside = total = 0
    for _, raw in census.pictures(census.holders(value)):
        levels = brightness_of(raw).astype(np.uint8)
        has_lighter_beside = cv2.dilate(levels, np.ones((5, 5), np.uint8)) > levels.astype(int) + RIPPLE
        beside += int(np.count_nonzero(has_lighter_beside & (raw == value)))
        total += int(np.count_nonzero(raw == value))
    return beside > 0.8 * total
