"""From an image's stored pixels to a model's input: converted where that is well defined, and otherwise refused."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from segkit.core.bands import LIMITS, RGB, Bands
from segkit.core.errors import InputError
from segkit.core.value_stats import FULL_SCALES, ValueStats, describe_values, value_stats

TOO_BRIGHT = 8
"""An image whose peak is this many times that of any training image has more bits than the model learnt."""
TOO_DARK = 4
ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class Conversion:
    """It is chosen once for an image, and then treats every window of that image alike."""

    bands: Bands
    indices: tuple[int, ...]
    """Of the image's bands, one for each of the model's."""
    low: tuple[float, ...]
    high: tuple[float, ...]
    """The image's values that the model sees as 0 and 1."""
    takes_high_byte: bool = False
    note: str = ""
    """What the user should be told, if anything."""

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Stored pixels [H,W,C] as fitted ones."""
        if self.takes_high_byte:
            return _chosen_bytes((pixels >> 8).astype(np.uint8), self.indices)
        if pixels.dtype == np.uint8 and self.bands.is_8_bit_rgb and (self.low[0], self.high[0]) == (0, 255):
            return _chosen_bytes(pixels, self.indices)
        fitted = np.empty((*pixels.shape[:2], len(self.indices)), self.bands.fitted_dtype)
        for top in range(0, len(pixels), ROWS_AT_ONCE):  # which keeps the steps' arrays in the processor's cache
            fitted[top : top + ROWS_AT_ONCE] = self._scaled(pixels[top : top + ROWS_AT_ONCE])
        return fitted

    def picture(self, pixels: np.ndarray) -> np.ndarray:
        """Stored pixels as 8-bit RGB, with the stretch that `bands.stretch()` states."""
        if self.bands.is_8_bit_rgb:
            return self(pixels)
        starts = range(0, len(pixels), ROWS_AT_ONCE)
        return np.concatenate([self.bands.picture(self(pixels[top : top + ROWS_AT_ONCE])) for top in starts])

    def _scaled(self, pixels: np.ndarray) -> np.ndarray:
        if self.indices != tuple(range(pixels.shape[2])):
            pixels = pixels.take(self.indices, axis=2)
        # float32 would lose the last bits of 32-bit integers and of float64, before the offset is taken off.
        exact = np.result_type(pixels.dtype, np.float32)
        # NumPy is slow along an axis as short as the bands', so rows are made flat.
        width = pixels.shape[1]
        low = np.tile(np.array(self.low, exact), width)
        span = np.tile(np.subtract(self.high, self.low).astype(exact), width)
        with np.errstate(over="ignore"):
            values = pixels.reshape(len(pixels), -1) - low
            values /= span
        if pixels.dtype.kind == "f":
            values[np.isnan(values)] = 0
        if self.bands.is_8_bit_rgb:
            return np.rint(255 * values.clip(0, 1)).reshape(pixels.shape)
        return values.clip(*LIMITS, out=values).reshape(pixels.shape)


def conversion_for(
    bands: Bands,
    found: ValueStats,
    name: object = "The image",
    numbers: Sequence[int] | None = None,
    value_range: tuple[float, float] | None = None,
) -> Conversion:
    """`numbers` and `value_range` are the user's answers to a refusal: `test.bands` and `test.value_range`."""
    indices, note = (_given_indices(bands, found, name, numbers), "") if numbers else _indices(bands, found, name)
    if value_range:
        return Conversion(bands, indices, *((end,) * bands.count for end in value_range), note=note)
    if bands.divides_by_256 and found.dtype == "uint16":
        if not found.full_scale:
            note = f"This model divides 16-bit values by 256, so it sees little of {name}. {_range_remedy(found)}"
        return Conversion(bands, indices, bands.low, bands.high, takes_high_byte=True, note=note)

    peak = float(np.fmax.reduce([found.high[index] for index in indices]))
    darkest, brightest = bands.peaks
    is_too_bright = peak > TOO_BRIGHT * brightest > 0
    is_too_dark = 0 < peak < darkest / TOO_DARK
    factor = 1.0
    if found.dtype != bands.dtype and found.full_scale and bands.full_scale:
        factor = found.full_scale / bands.full_scale
    elif found.dtype == bands.dtype and not is_too_bright:
        if is_too_dark:  # which an empty frame also is
            note = f"{name} is far darker than the model's training images. If it has fewer bits, set --value-range."
    elif is_too_bright or is_too_dark or _are_units_in_doubt(bands, found):
        raise InputError(
            f"{name} has {_describe(found)}, and the model learnt from {bands}. No rule converts one to the other. "
            + _hint_for_floats(bands, found)
            + _range_remedy(found)
        )
    low, high = (tuple(factor * value for value in end) for end in (bands.low, bands.high))
    return Conversion(bands, indices, low, high, note=note)


def fit(bands: Bands, pixels: np.ndarray, name: object = "The image", valid: np.ndarray | None = None) -> np.ndarray:
    """A whole image's stored pixels as fitted ones."""
    if bands.is_8_bit_rgb and bands.numbers == RGB and pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return pixels
    return conversion_for(bands, value_stats(pixels, valid), name)(pixels)


def _indices(bands: Bands, found: ValueStats, name: object) -> tuple[tuple[int, ...], str]:
    """Which of the image's bands the model takes, and a note if one with content is left out."""
    own = tuple(number - 1 for number in bands.numbers)
    distinct = tuple(dict.fromkeys(own))
    takes_the_first = distinct == tuple(range(len(distinct)))
    counts = {*bands.stored_counts, len(distinct)} if takes_the_first else set(bands.stored_counts)
    if found.count in counts:
        return own, ""
    # In 8 bits, a second or fourth band is opacity, unless a model has learnt otherwise.
    has_alpha = found.ends_in_alpha or (found.count in (2, 4) and (found.dtype == "uint8" or bands.divides_by_256))
    count = found.count - has_alpha
    is_plain_alpha = found.ends_in_alpha or not has_alpha
    note = "" if is_plain_alpha else f"Band {found.count} of {name} is taken for opacity. --bands chooses others."
    if count in counts:
        return own, note
    if count == 1 and bands.is_color and takes_the_first:
        return (0, 0, 0), note
    if count == 3 and found.is_grey and counts == {1}:
        return own, note
    remedy = "Give images like those, or train a model on these."
    if found.count >= len(distinct):
        example = ",".join(str(number + 1) for number in range(len(distinct)))
        remedy = f"Say which bands are the model's, as in --bands {example} (in Python, bands=), or train on these."
    raise InputError(f"{name} has {_describe(found)}, and the model learnt from {bands}. {remedy}")


def _given_indices(bands: Bands, found: ValueStats, name: object, numbers: Sequence[int]) -> tuple[int, ...]:
    if max(numbers) > found.count:
        raise InputError(f"{name} has {_describe(found)}, so no band {max(numbers)}. Change --bands.")
    if len(numbers) == 1 and (bands.is_color or len(set(bands.numbers)) == 1):
        numbers = list(numbers) * bands.count
    if len(numbers) != bands.count:
        raise InputError(f"--bands names {len(numbers)}, and the model takes {bands}. Name one for each of those.")
    return tuple(number - 1 for number in numbers)


def _are_units_in_doubt(bands: Bands, found: ValueStats) -> bool:
    """The same numbers may come in another type, as int16 for uint16. Bytes and fractions were probably rescaled."""
    if bands.dtype == "uint8" or (found.dtype == "uint8" and bands.peaks[1] > 255):
        return True
    return (found.full_scale == FULL_SCALES["float"]) != (bands.peaks[1] <= 1)


def _hint_for_floats(bands: Bands, found: ValueStats) -> str:
    if found.dtype != "float" or not bands.full_scale:
        return ""
    if np.fmin.reduce(found.low) < 0:
        return "Do not normalise an image: models do that. "
    return "Give a photo as floats from 0 to 1. " if np.fmax.reduce(found.high) <= 255 else ""


def _range_remedy(found: ValueStats) -> str:
    low, high = np.fmin.reduce(found.low), np.fmax.reduce(found.high)
    return (
        f"Say which values are black and white, as in --value-range={low:.5g},{high:.5g} (in Python, value_range=), "
        "or train a model on such images."
    )


def _describe(found: ValueStats) -> str:
    return describe_values(found.dtype, found.low, found.high)


def _chosen_bytes(pixels: np.ndarray, indices: tuple[int, ...]) -> np.ndarray:
    """OpenCV does the common cases several times as fast as NumPy."""
    if (pixels.shape[2], indices) == (3, (0, 1, 2)):
        return pixels
    if (pixels.shape[2], indices) == (4, (0, 1, 2)):
        return cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB)
    if pixels.shape[2] == 1:
        return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    return pixels.take(indices, axis=2)
