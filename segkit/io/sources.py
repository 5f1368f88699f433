"""Where pixels come from, and where results go, a window at a time. Tiling knows these, and no file format."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from segkit.core.resize import Size, resize_image
from segkit.io.images import ImageLike, read_image

WHOLE = slice(None)


@runtime_checkable
class Source(Protocol):
    @property
    def shape(self) -> Size:
        """The height and width."""

    def read_window(self, rows: slice, columns: slice) -> np.ndarray:
        """The pixels, [rows,columns,bands]."""


class Sink(Protocol):
    def write_window(self, rows: slice, columns: slice, values: np.ndarray) -> None:
        """`values` are [rows,columns], or [K,rows,columns]. Each pixel comes once, from the top down."""


@dataclass(frozen=True)
class ArraySource:
    pixels: np.ndarray

    @property
    def shape(self) -> Size:
        return self.pixels.shape[0], self.pixels.shape[1]

    def read_window(self, rows: slice, columns: slice) -> np.ndarray:
        return self.pixels[rows, columns]


@dataclass(frozen=True)
class MirroredSource:
    source: Source

    @property
    def shape(self) -> Size:
        return self.source.shape

    def read_window(self, rows: slice, columns: slice) -> np.ndarray:
        width = self.shape[1]
        left, right, _ = columns.indices(width)
        return self.source.read_window(rows, slice(width - right, width - left))[:, ::-1]


@dataclass(frozen=True)
class ArraySink:
    values: np.ndarray

    def write_window(self, rows: slice, columns: slice, values: np.ndarray) -> None:
        self.values[..., rows, columns] = values


def open_source(image: "ImageLike | Source") -> Source:
    return image if isinstance(image, Source) else ArraySource(read_image(image))


def resized(source: Source, size: Size) -> Source:
    """A source that must be resized is read whole."""
    return source if size == source.shape else ArraySource(resize_image(source.read_window(WHOLE, WHOLE), size))
