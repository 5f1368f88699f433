"""Which raw values are no classes: specks, the blends along anti-aliased edges, and JPEG noise."""

from collections.abc import Collection

import cv2
import numpy as np

from segkit.data.custom.values.census import Census
from segkit.io.masks import brightness_of, channels_of

SPECK_PIXELS = 8
"""A value whose connected components have fewer pixels than this, on average, is scattered."""
THIN_SHARE = 0.2
"""A value with a smaller share of its pixels in regions forms lines."""
JPEG_NOISE = 24
"""How far lossy compression moves a flat colour, in each channel."""
ROUNDING_ERROR = 3
"""Two tools can round one grey or colour this far apart."""
MANY_VALUES = 8
"""Anti-aliasing leaves at least this many values. The other limits on the count of values are multiples of it."""


def find_noise(census: Census, listed: Collection[int], class_count: int) -> set[int]:
    """`listed` are the values that a list or key names, and `class_count` is the length of the class list."""
    if len(census.values) < 3:
        return set()
    if census.is_lossy:
        return set(census.values) - {*flat_levels(census), *listed}
    if _are_small_objects(census, class_count):
        return set()
    thin = [value for value, usage in census.usage.items() if usage.interior < THIN_SHARE * usage.pixels]
    scattered = {value for value, usage in census.usage.items() if usage.pixels < SPECK_PIXELS * usage.components}
    specks = {value for value in scattered if census.share(value) < 0.03}
    regions = [value for value in census.values if value not in specks and value not in thin]

    if last := _highest_class_number(census, regions, specks):
        # Small and thin classes are common among numbers, so only the faintest are doubted.
        numbered = {value for value in census.values if value <= max(last, class_count - 1) or value == last + 1}
        doubted = {value for value in specks if census.share(value) < 0.002 and value >= class_count}
        noise = (specks - numbered) | doubted | _stray_marks(census, numbered)
    else:
        noise = (
            specks
            | _edge_blends(census, set(thin) | scattered, regions)
            | _rounded_duplicates(census)
            | _stray_marks(census, set())
        )
    # Whatever their shape, the two commonest values are the background and a class.
    commonest = sorted(census.values, key=census.share)[-2:]
    return noise - set(listed) - set(commonest)


def _are_small_objects(census: Census, class_count: int) -> bool:
    """Whether every value is in most files, and either has a name in the list or is there as several small blobs."""
    usages = census.usage.values()
    if not all(2 * usage.files >= len(census.masks) for usage in usages):
        return False
    small = [
        usage
        for usage in usages
        if usage.pixels < SPECK_PIXELS * usage.components or usage.interior < THIN_SHARE * usage.pixels
    ]
    are_blobs = all(4 * usage.components <= usage.pixels and usage.components >= 3 * usage.files for usage in small)
    return len(usages) == class_count or (len(small) == 1 and are_blobs)


def _highest_class_number(census: Census, regions: list[int], specks: set[int]) -> int | None:
    """The highest class number, if the classes are numbered 0, 1, 2, perhaps with gaps, and not spread out."""
    numbers = [value for value in census.values if value not in specks and value not in (255, 65535)]
    if len(numbers) > 10 * len(regions):  # a soft edge has every level too
        numbers = [value for value in regions if value not in (255, 65535)]
    while len(numbers) > 2 and numbers[-1] > 3 * numbers[-2]:  # a stray that is large enough to pass for a class
        numbers.pop()
    return numbers[-1] if len(numbers) > 1 and numbers[-1] < 3 * len(numbers) else None


def flat_levels(census: Census) -> list[int]:
    """The values that lossy masks had before they were compressed.

    They are found by non-maximum suppression: each, from the commonest down, claims the values within the noise of it.
    """
    ranked = sorted(census.values, key=lambda value: -census.usage[value].pixels)
    channels, is_unclaimed = channels_of(np.array(ranked)), np.ones(len(ranked), bool)
    levels = []
    for rank, value in enumerate(ranked):
        usage = census.usage[value]
        if (
            is_unclaimed[rank]
            and (usage.interior >= THIN_SHARE * usage.pixels or value == 255)
            and census.share(value) > 1e-4
        ):
            levels.append(value)
            is_unclaimed &= np.abs(channels - channels[rank]).max(1) > JPEG_NOISE
    # A thin colour is never flat, but keeps its hue and most of its brightness.
    pixels = np.array([census.usage[value].pixels for value in ranked])
    for rank in np.flatnonzero((channels.max(1) >= 200) & (np.ptp(channels, axis=1) >= 150)).tolist():
        if is_unclaimed[rank]:
            is_near = np.abs(channels - channels[rank]).max(1) <= 2 * JPEG_NOISE
            is_apart = all(_distance(ranked[rank], level) > 4 * JPEG_NOISE for level in levels)
            if is_apart and pixels[is_near].sum() > 1e-4 * census.pixels:
                levels.append(ranked[rank])
            is_unclaimed &= ~is_near
    return levels + [
        peak for peak in grey_peaks(census) if all(_distance(peak, level) > JPEG_NOISE for level in levels)
    ]


def _edge_blends(census: Census, thin: set[int], regions: list[int]) -> set[int]:
    """Thin values are the blend of their neighbours if there are many, or if they lie between two greys."""
    is_between = not census.colors and len(regions) > 1 and all(regions[0] < value < regions[-1] for value in thin)
    if len(thin) < max(2 if is_between else 5, len(census.values) / 2):
        return set()
    # A thin class with soft edges still has far more pixels than any one blend.
    typical = np.median([census.usage[value].pixels for value in thin])
    standing_out = {
        value for value in thin if len(thin) > 3 * MANY_VALUES and census.usage[value].pixels > 20 * typical
    }
    is_far = {value for value in standing_out if all(_distance(value, other) > 2 * JPEG_NOISE for other in regions)}
    return thin - is_far - {255, *grey_peaks(census)}


def _rounded_duplicates(census: Census) -> set[int]:
    """Such as 127 in some files and 128 in others. Close values within one file are meant to differ."""
    if len(census.values) > 4 * MANY_VALUES:
        return set()
    duplicates = set()
    for value in census.values:
        for other in census.values:
            is_near = value > 60 and _distance(value, other) <= ROUNDING_ERROR
            if is_near and (census.share(value), value) < (census.share(other), other):
                share_a_file = any({value, other} <= in_file for in_file in census.values_by_file)
                if not share_a_file:
                    duplicates.add(value)
    return duplicates


def _stray_marks(census: Census, numbered: set[int]) -> set[int]:
    """A few pixels of an odd value, in a few files."""
    few = max(len(census.masks) // 4, 1)
    rare = (value for value, usage in census.usage.items() if usage.files <= few and usage.pixels <= 32 * usage.files)
    return set(rare) - numbered if len(census.values) <= 2 * MANY_VALUES else set()


def _distance(one: int, other: int) -> int:
    """In the channel in which they differ most."""
    return int(np.abs(np.diff(channels_of(np.array([one, other])), axis=0)).max())


def grey_peaks(census: Census) -> list[int]:
    """Greys that are a class, though too thin or small to stay flat. A soft edge has no peak, or lies beside white."""
    values = np.array(census.values)
    channels = channels_of(values)
    if len(values) < 3 * MANY_VALUES or channels.max() > 255 or np.ptp(channels, axis=1).max() > JPEG_NOISE:
        return []
    pixels = np.array([usage.pixels for usage in census.usage.values()])
    histogram = np.bincount(channels.max(1), pixels, 256)
    smooth = np.convolve(histogram, np.ones(13), "same")
    peaks: list[int] = []
    for level in sorted(range(48, 208), key=lambda level: -smooth[level]):
        stands_out = smooth[level] > 2 * max(smooth[level - 20], smooth[level + 20]) + 1e-4 * census.pixels
        if stands_out and all(abs(level - peak) > 2 * JPEG_NOISE for peak in peaks):
            peaks.append(level)
    found = []
    for peak in peaks:  # the commonest value near it
        is_near = np.abs(channels.max(1) - peak) <= 6
        found.append(int(values[(pixels * is_near).argmax()]))
    return [value for value in found if census.is_lossy or not _borders_lighter_values(census, value)]


def _borders_lighter_values(census: Census, value: int) -> bool:
    beside = total = 0
    for _, raw in census.read_masks(census.samples_with(value)):
        levels = brightness_of(raw).astype(np.uint8)
        has_lighter_beside = cv2.dilate(levels, np.ones((5, 5), np.uint8)) > levels.astype(int) + JPEG_NOISE
        beside += int(np.count_nonzero(has_lighter_beside & (raw == value)))
        total += int(np.count_nonzero(raw == value))
    return beside > 0.8 * total
