"""Learning a model's bands and their scaling from its training images."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from segkit.core.bands import RGB, Bands
from segkit.core.conversion import conversion_for
from segkit.core.errors import InputError
from segkit.core.value_stats import ValueStats, describe_values, value_stats

ODD_IMAGES = 0.1
"""The share of the training images whose range may reach beyond the model's, at each end."""
ALIKE_RANGES = 4
"""Three bands are taken for colour, and stretched together, unless that narrows one of them more than this."""


def learn_bands(
    training: Mapping[str, ValueStats],
    validation: Mapping[str, ValueStats] | None = None,
    numbers: Sequence[int] | None = None,
) -> Bands:
    """The images' statistics are by name, and `numbers` is `data.bands`. An image that cannot fit is refused."""
    validation = validation or {}
    everything = {**training, **validation}
    stored_counts = _stored_counts(everything, numbers)
    numbers = tuple(numbers or range(1, stored_counts[0] + 1))
    dtype, full_scale = _common_type(everything)
    if dtype == "uint8":
        return _of_bytes(numbers, stored_counts)

    lows, highs = _ranges(training, numbers, dtype, full_scale)
    low, high = _quantile(lows, ODD_IMAGES), _quantile(highs, 1 - ODD_IMAGES)
    high = np.where(high > low, high, _quantile(highs, 1))  # a band that is empty in nearly all images
    is_color = numbers == RGB and stored_counts == (3,) and high.max() - low.min() <= ALIKE_RANGES * (high - low).min()
    is_mixed = any(found.dtype != dtype for found in everything.values())
    if full_scale == 1 and high.max() < 1 / 4 and not is_mixed:  # reflectances, say, and not a picture
        full_scale = None
    if full_scale == 1 and stored_counts in ((1,), (3,)):
        low, high = np.zeros_like(low), np.ones_like(high)  # a picture from 0 to 1 is already what models take
    elif is_color:
        low, high = np.full(3, low.min()), np.full(3, high.max())
    high = np.where(high > low, high, low + np.maximum(np.abs(low), 1))  # a constant band

    # Validation images are known to be of this kind, so none of them may be refused for being too bright.
    peaks = np.fmax.reduce(_ranges(everything, numbers, dtype, full_scale)[1], axis=1)
    darkest, brightest = np.nan_to_num([np.fmin.reduce(peaks), np.fmax.reduce(peaks)])
    bands = Bands(
        numbers=numbers,
        stored_counts=stored_counts,
        dtype=dtype,
        low=tuple(low),
        high=tuple(high),
        full_scale=full_scale,
        peaks=(darkest, brightest),
        is_color=bool(is_color),
    )
    for name, found in everything.items():
        try:
            conversion_for(bands, found)
        except InputError:
            raise _mixture(name, found, f"most have {bands}") from None
    return bands


def for_module(bands: Bands, count: int, training: Mapping[str, ValueStats]) -> Bands:
    """`bands` for a module that the user has built, which takes `count` of them."""
    if bands.dtype == "float" and all(found.full_scale for found in training.values()):
        # Its author expects fractions to arrive as they are, however dark.
        bands = bands.model_copy(update={"low": (0,) * bands.count, "high": (1,) * bands.count, "full_scale": 1})
    if count == bands.count:
        return bands
    is_grey = bands.count == 1 or (bands.is_color and all(found.is_grey for found in training.values()))
    if not is_grey or count not in (1, 3):
        raise InputError(
            f"The model takes {count} band{'s' * (count > 1)}, and the images have {bands}. "
            f"Build it with {bands.count} inputs, or choose {count} with data.bands."
        )
    first = {key: getattr(bands, key)[:1] * count for key in ("numbers", "low", "high")}
    stored_counts = bands.stored_counts if bands.count == 1 else (1,)
    return bands.model_copy(update={**first, "stored_counts": stored_counts, "is_color": False})


def picture_of(pixels: np.ndarray) -> np.ndarray:
    """Stored pixels as 8-bit RGB where there is no model: as they are if white is known, or else stretched."""
    found = value_stats(pixels)
    bands = Bands() if found.full_scale and found.count in (1, 3) else learn_bands({"": found})
    return conversion_for(bands, found).picture(pixels)


def _of_bytes(numbers: tuple[int, ...], stored_counts: tuple[int, ...]) -> Bands:
    """Grey images make a model of photos too, which then takes either kind."""
    if stored_counts == (1,):
        return Bands()
    count = len(numbers)
    return Bands(
        numbers=numbers, stored_counts=stored_counts, low=(0,) * count, high=(255,) * count, is_color=numbers == RGB
    )


def _stored_counts(images: Mapping[str, ValueStats], numbers: Sequence[int] | None) -> tuple[int, ...]:
    """Without `numbers`, one count: that of the images without their alpha, and 3 for grey among colour."""
    alpha_shares = {
        count: np.mean([found.ends_in_alpha for found in images.values() if found.count == count])
        for count in {2, 4} & {found.count for found in images.values()}
    }
    has_plain_photos = any(found.count in (1, 3) and found.dtype == "uint8" for found in images.values())

    def count_of(found: ValueStats) -> int:
        if found.count not in alpha_shares or (numbers and found.count in numbers):
            return found.count
        is_alpha = alpha_shares[found.count] >= 1 - ODD_IMAGES or (has_plain_photos and found.dtype == "uint8")
        return found.count - int(is_alpha)

    counts = {name: count_of(found) for name, found in images.items()}
    tally = Counter(counts.values())
    if tally.keys() == {1, 3} and tuple(numbers or RGB) == RGB:
        return (3,)
    for name, count in counts.items():
        if numbers and count < max(numbers):
            raise InputError(f"data.bands names band {max(numbers)}, and {name} has only {count}. They count from 1.")
    commonest = tally.most_common(1)[0][0]
    if not numbers and len(tally) > 1:
        name = next(name for name, count in counts.items() if count != commonest)
        raise InputError(
            f"{name} has {counts[name]} bands, and {tally[commonest]:,} other images have {commonest}. Move one kind "
            "away, or name the bands that all of them have, as in data.bands=1,2,3."
        )
    return tuple(sorted(tally))


def _common_type(images: Mapping[str, ValueStats]) -> tuple[str, int | None]:
    """The commonest type other than bytes, and its white, if most images bear that out."""
    deep = [found for found in images.values() if found.dtype != "uint8"]
    if not deep:
        return "uint8", 255
    dtype = Counter(found.dtype for found in deep).most_common(1)[0][0]
    scales = [found.full_scale for found in deep if found.dtype == dtype]
    return dtype, Counter(scales).most_common(1)[0][0]


def _ranges(
    images: Mapping[str, ValueStats], numbers: Sequence[int], dtype: str, full_scale: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each image's low and high ends, [images,bands], in the units of `dtype`."""
    ranges = []
    for name, found in images.items():
        factor = 1.0
        if found.dtype != dtype and found.full_scale and full_scale:
            factor = full_scale / found.full_scale
        elif found.dtype == "uint8":
            raise _mixture(name, found, f"others hold {dtype} whose white is not known")
        indices = [number - 1 if found.count >= max(numbers) else 0 for number in numbers]  # grey is repeated
        ranges.append(factor * np.array([found.low, found.high])[:, indices])
    lows, highs = np.swapaxes(ranges, 0, 1)
    return lows, highs


def _quantile(ends: np.ndarray, share: float) -> np.ndarray:
    """For each band, over the images that have data in it."""
    known = (band[~np.isnan(band)] for band in ends.T)
    return np.array([np.quantile(band, share, method="nearest") if len(band) else 0.0 for band in known])


def _mixture(name: str, found: ValueStats, others: str) -> InputError:
    return InputError(
        f"{name} has {describe_values(found.dtype, found.low, found.high)}, and of the images {others}. No rule "
        "converts one to the other. Save all images alike, or move one kind away."
    )
