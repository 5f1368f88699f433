"""Classes, their colours, and the one table from a mask's raw values to classes."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from colorsys import hsv_to_rgb
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from segkit.core.errors import InputError

IGNORE = 255
MAX_CLASSES = 255  # class masks are bytes, and one value means "ignore"
UNKNOWN = -1
BACKGROUND = "background"

# A raw value is a grey level or palette index, or a colour packed as COLOR + 0xRRGGBB.
COLOR = 1 << 24
COLOR_TOLERANCE = 2  # in each channel: paint programs and colour profiles shift colours that much
Color = tuple[int, int, int]


def pack(color: Sequence[int]) -> int:
    return COLOR | color[0] << 16 | color[1] << 8 | color[2]


def unpack(value: int) -> Color:
    return value >> 16 & 255, value >> 8 & 255, value & 255


def run_edges(raw: np.ndarray) -> np.ndarray:
    """Where the runs of equal pixels start, as flat indices, and then the end of the last. No run spans two rows."""
    flat = raw.ravel()
    is_edge = np.empty(flat.size + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=is_edge[1:-1])
    is_edge[:: raw.shape[-1]] = True
    return np.flatnonzero(is_edge)


def runs_of(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value and length of each run of equal pixels. A mask has far fewer runs than pixels."""
    edges = run_edges(raw)
    return raw.ravel()[edges[:-1]], np.diff(edges)


def show_value(value: int) -> str:
    return f"colour {unpack(value)}" if value >= COLOR else f"value {value}"


def distinct_colors(count: int) -> tuple[Color, ...]:
    """Black, then hues a golden angle apart. Those that come close again differ in shade."""
    shades = (hsv_to_rgb(i * 0.618034 % 1, *((0.85, 1), (0.45, 1), (0.9, 0.65))[i % 3]) for i in range(count - 1))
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

    @classmethod
    def numbered(cls, count: int) -> "LabelSpace":
        return cls.of([str(index) for index in range(count)])

    @property
    def background(self) -> int | None:
        """The class of that name, if there are others too."""
        named = [index for index, name in enumerate(self.names) if is_background(name)]
        return named[0] if named and len(self) > 1 else None

    @property
    def positive(self) -> int | None:
        """Of two classes, the one that is sought: the second, unless that is the background."""
        if len(self) != 2:
            return None
        return 0 if self.background == 1 else 1

    @cached_property
    def _lookup(self) -> dict[int, int]:
        return dict(self.table)

    @cached_property
    def _listed_colors(self) -> list[int]:
        return [value for value, _ in self.table if value >= COLOR]

    def class_of(self, value: int) -> int:
        """The class of a raw value, IGNORE or UNKNOWN."""
        if value in self._lookup or value < COLOR:
            return self._lookup.get(value, UNKNOWN)
        color = unpack(value)
        if not self._listed_colors:  # a grey mask that was saved as RGB
            return self.class_of(color[0]) if len(set(color)) == 1 else UNKNOWN
        nearest = min(self._listed_colors, key=lambda listed: math.dist(unpack(listed), color))
        if max(abs(found - listed) for found, listed in zip(color, unpack(nearest), strict=True)) > COLOR_TOLERANCE:
            return UNKNOWN
        return self._lookup.setdefault(value, self._lookup[nearest])

    def classes_of(self, values: np.ndarray) -> np.ndarray:
        """`class_of` for each of many values, most of which may be far from any in the table."""
        classes = np.full(len(values), UNKNOWN)
        is_candidate = np.isin(values, list(self._lookup))
        red, green, blue = (values.astype(np.int64) >> shift & 255 for shift in (16, 8, 0))
        if not self._listed_colors:
            is_candidate |= (red == green) & (green == blue)
        for listed in map(unpack, self._listed_colors):
            is_candidate |= np.abs([red - listed[0], green - listed[1], blue - listed[2]]).max(0) <= COLOR_TOLERANCE
        classes[is_candidate] = [self.class_of(value) for value in values[is_candidate].tolist()]
        return classes

    def encode(self, raw: np.ndarray, source: object) -> np.ndarray:
        """A raw mask as uint8 classes. `source` names the mask in the error."""
        runs, lengths = runs_of(raw)
        values, which = np.unique(runs, return_inverse=True)
        classes = []
        for value in values.tolist():
            classes.append(self.class_of(value))
            if classes[-1] == UNKNOWN:
                raise InputError(self.describe_stray(source, value, int(lengths[runs == value].sum())))
        return np.array(classes, np.uint8)[which].repeat(lengths).reshape(raw.shape)

    def describe_stray(self, source: object, value: int, pixels: int) -> str:
        return (
            f"{source}: {show_value(value)} ({pixels:,} pixels) is none of the {len(self)} classes and is not ignored. "
            "Correct the mask, or check that the recipe or class list is this dataset's. If it means unlabelled, add "
            "it to data.ignore."
        )

    def decode(self, classes: np.ndarray) -> np.ndarray:
        """Classes as the dataset's raw values: [H,W], or [H,W,3] where those are colours."""
        first = {index: value for value, index in reversed(self.table)}
        values = [first.get(index, index) for index in range(len(self))]
        if max(values) >= COLOR:
            return np.array([unpack(value) for value in values], np.uint8)[classes]
        return np.array(values, np.min_scalar_type(max(values)))[classes]

    def paint(self, classes: np.ndarray) -> np.ndarray:
        """Classes as RGB, and IGNORE as white, because black is so often the background."""
        palette = np.full((256, 3), 255, np.uint8)
        palette[: len(self)] = self.colors
        return palette.take(classes, axis=0)


def match_names(names: Sequence[str], others: Sequence[str]) -> dict[int, int]:
    """The index in `others` of each name that it has too. Letter case and separators count only to break a tie."""

    def plain(name: str) -> str:
        return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").replace("-", " ").split())

    exact = {name: index for index, name in enumerate(others)}
    loose = {plain(name): index for index, name in enumerate(others)}
    found = {index: exact.get(name, loose.get(plain(name))) for index, name in enumerate(names)}
    return {index: other for index, other in found.items() if other is not None}


def is_background(name: str) -> bool:
    return bool(match_names([name], [BACKGROUND]))
