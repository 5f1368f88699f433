"""What an image's values are like. A model's scaling is learnt from these, and an input is judged by them."""

import math
from typing import NamedTuple

import numpy as np

SAMPLED_PIXELS = 1 << 16
TAIL = 0.0005
"""The share of a band's values that may lie beyond each end of its range, as hot and dead pixels do."""
FILL_VALUES = (-99999, -32768, -32767, -9999, 65535)
"""By convention these stand for "no data", in files that do not say so. So do floats beyond LARGEST."""
LARGEST = 1e30
FULL_SCALES = {"uint8": 255, "uint16": 65535, "float": 1}
"""White, where a type has a convention for it."""


class ValueStats(NamedTuple):
    """Only plain values, so that it can be stored as JSON."""

    dtype: str
    """NumPy's name, but "float" for floats of any width."""
    low: tuple[float, ...]
    high: tuple[float, ...]
    """The range of each band. It is NaN for a band with no data."""
    full_scale: int | None
    """The value of white, if the values bear out their type's convention. 11 bits in a 16-bit file do not."""
    ends_in_alpha: bool
    """The last of several bands looks like opacity."""
    is_grey: bool
    """There is one band, or the first three are the same."""

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.low)

    @classmethod
    def from_json(cls, fields: list) -> "ValueStats":
        dtype, low, high, *rest = fields
        return cls(dtype, tuple(low), tuple(high), *rest)


def value_stats(pixels: np.ndarray, valid: np.ndarray | None = None) -> ValueStats:
    """From an even sample of `pixels`, [H,W,C]. Where `valid`, [H,W], is false, they are left out."""
    dtype = "float" if pixels.dtype.kind == "f" else pixels.dtype.name
    # Bytes are never stretched, so a glance at them is enough.
    wanted = SAMPLED_PIXELS // 64 if dtype == "uint8" else SAMPLED_PIXELS
    stride = max(math.isqrt(pixels.shape[0] * pixels.shape[1] // wanted), 1)
    sample = pixels[::stride, ::stride]
    sample = sample.reshape(-1, pixels.shape[2]) if valid is None else sample[valid[::stride, ::stride]]
    bands = np.ascontiguousarray(sample.T)

    ends_in_alpha = len(bands) > 1 and _looks_like_alpha(bands[-1], FULL_SCALES.get(dtype))
    is_grey = len(bands) != 2 and all(np.array_equal(band, bands[0], equal_nan=True) for band in bands[1:3])
    if dtype == "uint8":
        return ValueStats(dtype, (0.0,) * len(bands), (255.0,) * len(bands), 255, ends_in_alpha, is_grey)
    low, high = zip(*map(_range_of, bands), strict=True)
    shown = len(bands) - (ends_in_alpha and len(bands) in (2, 4))
    full_scale = _full_scale(dtype, bands[:shown], low[:shown], high[:shown])
    return ValueStats(dtype, low, high, full_scale, ends_in_alpha, is_grey)


def finite_pixels(pixels: np.ndarray) -> np.ndarray | None:
    """Which pixels have no NaN or infinity in any band, as bool [H,W]. None if all of them."""
    if pixels.dtype.kind != "f" or (is_finite := np.isfinite(pixels)).all():
        return None
    return is_finite.all(2)


def describe_values(dtype: str, low: tuple[float, ...], high: tuple[float, ...]) -> str:
    """Such as "4 bands of uint16, from 0 to 2047"."""
    bands = f"{len(low)} band{'s' * (len(low) > 1)} of {dtype}"
    lowest, highest = np.fmin.reduce(low), np.fmax.reduce(high)
    return bands if dtype == "uint8" or np.isnan(lowest) else f"{bands}, from {lowest:.5g} to {highest:.5g}"


def _range_of(band: np.ndarray) -> tuple[float, float]:
    values = band.astype(np.float64)
    values = np.sort(values[np.abs(values) < LARGEST])  # which NaN is not
    measured = values[~np.isin(values, FILL_VALUES)]
    if not len(measured):
        return math.nan, math.nan
    skipped = int(TAIL * len(measured))
    low, high = measured[skipped], measured[-1 - skipped]
    # A flat band's range is in what little differs: a few spots, or the white of a drawing.
    return (float(low), float(high)) if low < high else (float(low), float(values[-1]))


def _full_scale(dtype: str, bands: np.ndarray, low: tuple[float, ...], high: tuple[float, ...]) -> int | None:
    lowest, highest = np.fmin.reduce(low), np.fmax.reduce(high)
    if dtype == "float":
        return None if lowest < -0.001 or highest > 1.001 else 1
    if dtype != "uint16":
        return None
    was_8_bits = not (bands % 257).any() or not (bands % 256).any()
    return 65535 if highest >= 1 << 14 or was_8_bits else None


def _looks_like_alpha(band: np.ndarray, opaque: int | None) -> bool:
    """Constant, or either clear or opaque but for soft edges."""
    if opaque is None or not len(band):
        return False
    opaque_count = int(np.count_nonzero(band == opaque))
    soft_count = np.count_nonzero(band) - opaque_count
    return bool((band == band[0]).all() or soft_count <= min(opaque_count, len(band) // 10))
