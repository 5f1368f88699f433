"""From an image's stored pixels to a model's input: converted where that is well defined, and otherwise refused."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from segkit.core.bands import LIMITS, Bands
from segkit.core.errors import InputError
from segkit.core.value_stats import ValueStats, describe_values, value_stats

OTHER_DEPTH_FACTOR = 8
"""An image that is this many times as bright as every training image, or as dark, has another depth."""
ODD_FACTOR = 3
"""From this factor on, the user is told."""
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
        low, high = (np.interp(end, bands.overall_range, value_range) for end in (bands.low, bands.high))
        return Conversion(bands, indices, tuple(low), tuple(high), note=note)
    if bands.divides_by_256 and _holds_16_bits(found):
        if not found.full_scale:
            note = (
                f"This model divides 16-bit values by 256, so it sees little of {name}. {_range_remedy(bands, found)}"
            )
        return Conversion(bands, indices, bands.low, bands.high, takes_high_byte=True, note=note)
    if found.dtype != bands.dtype and found.full_scale and bands.full_scale:
        low, high = (np.multiply(end, found.full_scale) / bands.full_scale for end in (bands.low, bands.high))
        return Conversion(bands, indices, tuple(low), tuple(high), note=note)

    peak = float(np.fmax.reduce([found.high[index] for index in indices]))
    if _has_other_units(bands, found, peak):
        raise InputError(
            f"{name} has {_describe(found)}, and the model learnt from {bands}. No rule converts one to the other. "
            + _hint_for_floats(bands, found)
            + _range_remedy(bands, found)
        )
    if _is_out_of_range(bands, peak, ODD_FACTOR):
        # Without the name, so that a folder of empty frames is mentioned once.
        note = "An image is far darker or brighter than any in training. If it has another depth, set --value-range."
    return Conversion(bands, indices, bands.low, bands.high, note=note)


def fit(bands: Bands, pixels: np.ndarray, name: object = "The image", valid: np.ndarray | None = None) -> np.ndarray:
    """A training image's stored pixels as fitted ones. Where `valid` is false they are 0, as in prediction."""
    if bands.is_8_bit_rgb and pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        fitted = pixels
    else:
        found = value_stats(pixels, valid)
        if found.dtype == bands.dtype:  # a user's dataset may give another crop each time, of any brightness
            bands = bands.model_copy(update={"peaks": (0, math.inf)})
        fitted = conversion_for(bands, found, name)(pixels)
    return fitted if valid is None or valid.all() else fitted * valid[..., None]


def _holds_16_bits(found: ValueStats) -> bool:
    is_wide_integer = found.dtype in ("int16", "int32", "uint32")
    return found.dtype == "uint16" or (is_wide_integer and min(found.low) >= 0 and max(found.high) <= 65535)


def _has_other_units(bands: Bands, found: ValueStats, peak: float) -> bool:
    """Whether the image's numbers cannot be taken as they are. `peak` is the top of its range."""
    if found.dtype == bands.dtype:
        # An empty frame is dark too, so darkness counts only if one of the two fills its type and the other does not.
        is_telling = peak > bands.peaks[1] or found.full_scale != bands.full_scale
        return is_telling and _is_out_of_range(bands, peak, OTHER_DEPTH_FACTOR)
    # The same numbers may come in another type, as int16 for uint16. Bytes and fractions were probably rescaled.
    if bands.dtype == "uint8" or (found.dtype == "uint8" and bands.peaks[1] > 255):
        return True
    return (found.full_scale == 1) != (bands.peaks[1] <= 1) or _is_out_of_range(bands, peak, ODD_FACTOR)


def _is_out_of_range(bands: Bands, peak: float, factor: float) -> bool:
    darkest, brightest = bands.peaks
    return 0 < peak < darkest / factor or peak > factor * brightest > 0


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


def _hint_for_floats(bands: Bands, found: ValueStats) -> str:
    if found.dtype != "float" or not bands.full_scale:
        return ""
    if np.fmin.reduce(found.low) < 0:
        return "Do not normalise an image: models do that. "
    return "Give a photo as floats from 0 to 1. " if np.fmax.reduce(found.high) <= 255 else ""


def _range_remedy(bands: Bands, found: ValueStats) -> str:
    low, high = np.fmin.reduce(found.low), np.fmax.reduce(found.high)
    ends = "black and white" if bands.dtype == "uint8" else "the model's {:.5g} and {:.5g}".format(*bands.overall_range)
    return (
        f"Say which of its values are {ends}, as in --value-range={low:.5g},{high:.5g} (in Python, value_range=), "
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
