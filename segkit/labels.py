"""Classes, their colours, and the one table from a mask's raw values to classes."""

from collections.abc import Iterable, Sequence
from colorsys import hsv_to_rgb
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from segkit.errors import InputError

IGNORE = 255
MAX_CLASSES = 255  # class masks are bytes, and one value means "ignore"
UNKNOWN = -1

# A raw value is a grey level or palette index, or a colour packed as COLOR + 0xRRGGBB.
COLOR = 1 << 24
Color = tuple[int, int, int]


def pack(color: Sequence[int]) -> int:
    """A grey colour is its level, so that a grey mask means the same saved as RGB."""
    red, green, blue = color
    return red if red == green == blue else COLOR | red << 16 | green << 8 | blue


def unpack(value: int) -> Color:
    return (value >> 16 & 255, value >> 8 & 255, value & 255) if value >= COLOR else (value, value, value)


def show_value(value: int) -> str:
    return f"colour {unpack(value)}" if value >= COLOR else f"value {value}"


def distinct_colors(count: int) -> tuple[Color, ...]:
    """Black, then hues a golden angle apart."""
    shades = (hsv_to_rgb(i * 0.618034 % 1, (0.85, 0.55)[i // 5 % 2], (1, 0.7)[i // 10 % 2]) for i in range(count - 1))
    return ((0, 0, 0), *((round(255 * r), round(255 * g), round(255 * b)) for r, g, b in shades))


@dataclass(frozen=True)
class LabelSpace:
    names: tuple[str, ...]
    colors: tuple[Color, ...]
    table: tuple[tuple[int, int], ...]
    """Pairs of a raw value and its class, or IGNORE. A class's first pair is the one that is written back."""

    def __post_init__(self) -> None:
        if not 0 < len(self) <= MAX_CLASSES:
            raise InputError(f"There are {len(self)} classes; segkit takes 1 to {MAX_CLASSES}. Merge or drop some.")
        if len(self.colors) != len(self):
            raise InputError(f"There are {len(self)} classes but {len(self.colors)} colours. Give one for each.")

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        colors: Iterable[Sequence[int]] | None = None,
        values: Iterable[int] | None = None,
        ignored: Iterable[int] = (IGNORE,),
    ) -> "LabelSpace":
        """Class i has the i-th of the raw `values`, by default i itself."""
        table = {value: index for index, value in enumerate(range(len(names)) if values is None else values)}
        table |= {value: IGNORE for value in ignored if value not in table}
        palette = distinct_colors(len(names)) if colors is None else tuple((r, g, b) for r, g, b in colors)
        return cls(tuple(names), palette, tuple(table.items()))

    @cached_property
    def _lookup(self) -> np.ndarray:
        # The last entry stands for every larger value.
        lookup = np.full(max((value for value, _ in self.table), default=0) + 2, UNKNOWN, np.int16)
        for value, index in self.table:
            lookup[value] = index
        return lookup

    def classes_of(self, raw: np.ndarray) -> np.ndarray:
        """For each raw value its class, IGNORE or UNKNOWN."""
        return self._lookup.take(raw, mode="clip")

    def encode(self, raw: np.ndarray, source: object) -> np.ndarray:
        """A raw mask as uint8 classes. `source` names the mask in the error."""
        classes = self.classes_of(raw)
        if classes.min() == UNKNOWN:
            values, pixels = np.unique(raw[classes == UNKNOWN], return_counts=True)
            raise InputError(self.describe_stray(source, int(values[0]), int(pixels[0])))
        return classes.astype(np.uint8)

    def describe_stray(self, source: object, value: int, pixels: int) -> str:
        return (
            f"{source}: {show_value(value)} ({pixels:,} pixels) is none of the {len(self)} classes and is not ignored. "
            "Correct the mask, check that the recipe or class list is this dataset's, or add it to data.ignore."
        )

    def decode(self, classes: np.ndarray) -> np.ndarray:
        """Classes as the dataset's raw values."""
        first = {index: value for value, index in reversed(self.table)}
        values = [first.get(index, index) for index in range(len(self))]
        return np.array(values, np.min_scalar_type(max(values)))[classes]

    def paint(self, classes: np.ndarray) -> np.ndarray:
        """Classes as RGB, and IGNORE as black."""
        palette = np.zeros((256, 3), np.uint8)
        palette[: len(self)] = self.colors
        return palette.take(classes, axis=0)


def match_names(names: Sequence[str], others: Sequence[str]) -> dict[int, int]:
    """The index in `others` of each name that it has too. Letter case and separators count only to break a tie."""

    def plain(name: str) -> str:
        return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())

    exact = {name: index for index, name in enumerate(others)}
    loose = {plain(name): index for index, name in enumerate(others)}
    found = {index: exact.get(name, loose.get(plain(name))) for index, name in enumerate(names)}
    return {index: other for index, other in found.items() if other is not None}
