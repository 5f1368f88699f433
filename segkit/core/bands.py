"""The bands of a model's input, and their scaling.

Pixels are *stored*, in a file's own type and bands, until they are *fitted* to a model. Fitted pixels have one of two
forms: uint8 RGB, for a model of 8-bit photos, or float32 with the model's bands, already scaled to about 0..1.
"""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from segkit.core.value_stats import describe_values

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
RGB = (1, 2, 3)
LIMITS = (-2.0, 8.0)
"""Scaled values are kept far beyond 0..1, where rare bright objects lie. A fill value such as -9999 is clipped."""


class Bands(BaseModel):
    """The defaults describe a model of 8-bit photos."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    numbers: tuple[PositiveInt, ...] = Field(default=RGB, min_length=1)
    """Which of an image's bands the model takes, in its order, counting from 1."""
    stored_counts: tuple[PositiveInt, ...] = Field(default=(3,), min_length=1)
    """How many bands its training images have."""
    dtype: str = "uint8"
    """The type of their values."""
    low: tuple[float, ...] = (0, 0, 0)
    high: tuple[float, ...] = (255, 255, 255)
    """For each of the model's bands, the stored values that it sees as 0 and as 1."""
    full_scale: PositiveInt | None = 255
    """The stored value of white, if that is known. Images of another type can then be converted."""
    peaks: tuple[float, float] = (255, 255)
    """The top of the range of the darkest training image, and of the brightest."""
    is_color: bool = True
    """The bands are red, green and blue."""
    divides_by_256: bool = False
    """The rule of format 1, whose models learnt from the high byte of any 16-bit image."""

    @model_validator(mode="after")
    def _has_a_range_for_each_band(self) -> Self:
        if not all(low < high for _, low, high in zip(self.numbers, self.low, self.high, strict=True)):
            raise ValueError("a band's range is empty")
        return self

    @classmethod
    def of_fractions(cls, count: int) -> Self:
        """For a module that segkit did not train, which takes `count` bands from 0 to 1."""
        if count == 3:
            return cls()
        numbers, low, high = tuple(range(1, count + 1)), (0,) * count, (1,) * count
        unit = {"dtype": "float", "low": low, "high": high, "full_scale": 1, "peaks": (0, 1)}
        return cls.model_validate({"numbers": numbers, "stored_counts": (count,), "is_color": False, **unit})

    @property
    def count(self) -> int:
        return len(self.numbers)

    @property
    def overall_range(self) -> tuple[float, float]:
        return min(self.low), max(self.high)

    @property
    def is_8_bit_rgb(self) -> bool:
        """Whether fitted pixels are uint8."""
        return self.is_color and self.dtype == "uint8"

    @property
    def fitted_dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.is_8_bit_rgb else np.float32)

    def picture(self, fitted: np.ndarray) -> np.ndarray:
        """Fitted pixels as 8-bit RGB, to look at. `stretch` says how."""
        if self.is_8_bit_rgb:
            return fitted
        shown = fitted[..., self._shown]
        np.clip(shown, 0, 1, out=shown)
        shown *= 255
        return np.ascontiguousarray(np.rint(shown, out=shown), np.uint8)

    def stretch(self) -> str:
        """A caption for `picture`. It is empty for 8-bit photos, which are shown as they are."""
        if self.is_8_bit_rgb:
            return ""
        colors = {1: ["grey"], 2: ["magenta", "green"]}.get(len(set(self.numbers)), ["red", "green", "blue"])
        shown = zip(colors, self.numbers, self.low, self.high, strict=False)
        parts = (f"band {number} as {color}, {low:.5g} to {high:.5g}" for color, number, low, high in shown)
        return f"Shown: {'; '.join(parts)}"

    @property
    def _shown(self) -> list[int]:
        """Which of the model's bands give red, green and blue."""
        return [index % self.count for index in range(3)]

    def __str__(self) -> str:
        distinct = tuple(dict.fromkeys(self.numbers))
        values = describe_values(self.dtype, self.low[: len(distinct)], self.high[: len(distinct)])
        most = max(self.stored_counts)
        if distinct == tuple(range(1, most + 1)):
            return "8-bit RGB" if self.is_8_bit_rgb else values
        return f"{values} (numbers {','.join(map(str, distinct))} of {most})"


PHOTOS = Bands()
