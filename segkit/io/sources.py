"""Where pixels come from, and where results go, a window at a time. Tiling knows these, and no file format."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Protocol, runtime_checkable

import numpy as np

from segkit.core.interpolation import Axis, Taps, spans
from segkit.core.resize import Size, fit_inside, resize_image

WHOLE = slice(None)
UNNAMED = "The image"
HELD_BYTES = 1 << 27
"""An image of up to this size is resized whole, and a larger one as its windows are read."""
VALUES_A_READ = 1 << 23
MOST_ROWS_A_READ = 128
COLUMNS_A_BLOCK = 64
"""Resampling is a matrix along each axis. Small blocks of it leave out most of its zeros."""
MOST_BILINEAR_SHRINKING = 4
"""Training shrinks images bilinearly, so a model's own resizing does too. Past this factor that skips most pixels."""


@runtime_checkable
class Source(Protocol):
    @property
    def shape(self) -> Size:
        """The height and width."""

    def read_window(self, rows: slice, columns: slice) -> np.ndarray:
        """The pixels, [rows,columns,bands]."""


class Scene(Source, Protocol):
    """A Source that also knows where it has data, and how large its pixels are."""

    @property
    def ground_resolution(self) -> float | None:
        """In metres a pixel."""

    @property
    def may_have_nodata(self) -> bool: ...

    def read_with_valid(self, rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray]:
        """The pixels, and which of them hold data, as bool [rows,columns]."""


class Sink(Protocol):
    def write_window(self, rows: slice, columns: slice, values: np.ndarray) -> None:
        """`values` are [rows,columns], or [K,rows,columns]. Each pixel comes once, from the top down. A very wide
        image comes in panels, from left to right."""


@dataclass(frozen=True)
class ArraySource:
    pixels: np.ndarray
    valid: np.ndarray | None = None
    """Which pixels hold data. One that is not finite never does."""
    ground_resolution: float | None = None
    name: str = UNNAMED

    @property
    def shape(self) -> Size:
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def may_have_nodata(self) -> bool:
        return self.valid is not None or self.pixels.dtype.kind == "f"

    def read_window(self, rows: slice, columns: slice) -> np.ndarray:
        return self.pixels[rows, columns]

    def read_with_valid(self, rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray]:
        pixels = self.read_window(rows, columns)
        finite = np.isfinite(pixels).all(2)
        return pixels, finite if self.valid is None else finite & self.valid[rows, columns]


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


class ResampledSource:
    """A source at another size. However large a window is in the original, that is read a few rows at a time."""

    def __init__(self, source: Source, size: Size, kernel: Callable[[int, int], Taps]) -> None:
        self.source, self.shape = source, size
        self.pixel = first_pixel(source)
        self.rows, self.columns = (kernel(old, new) for old, new in zip(source.shape, size, strict=True))

    def read_window(self, rows: slice, columns: slice) -> np.ndarray:
        down, across = self.rows.only(rows), self.columns.only(columns)
        source_rows, source_columns = down.inputs(), across.inputs()
        shifted = Taps(across.sources - source_columns.start, across.weights)
        horizontal = Axis(shifted, lambda matrix: matrix.astype(np.float32))
        bands = len(self.pixel)
        result = np.zeros((down.sources.shape[1], horizontal.size, bands), np.float32)
        values_a_row = (source_columns.stop - source_columns.start) * bands
        rows_a_read = min(max(VALUES_A_READ // values_a_row, 1), MOST_ROWS_A_READ)
        for top in range(source_rows.start, source_rows.stop, rows_a_read):
            read = slice(top, min(top + rows_a_read, source_rows.stop))
            made, vertical = _drawing_on(down, read)
            if not vertical.size:
                continue
            pixels = self.source.read_window(read, source_columns)
            new_rows = vertical @ pixels.reshape(len(pixels), -1).astype(np.float32)
            planes = new_rows.reshape(len(new_rows), -1, bands).swapaxes(1, 2).reshape(len(new_rows) * bands, -1)
            for outputs in spans(horizontal.size, COLUMNS_A_BLOCK):
                inputs, matrix = horizontal.block(outputs)
                result[made, outputs] += (planes[:, inputs] @ matrix).reshape(len(new_rows), bands, -1).swapaxes(1, 2)
        if self.pixel.dtype.kind == "f":
            return result
        limits = np.iinfo(self.pixel.dtype)
        return np.rint(result, out=result).clip(limits.min, limits.max, out=result).astype(self.pixel.dtype)


def _drawing_on(taps: Taps, inputs: slice) -> tuple[slice, np.ndarray]:
    """The outputs that draw on these inputs, and the [outputs, inputs] matrix between them."""
    is_hit = (taps.sources >= inputs.start) & (taps.sources < inputs.stop) & (taps.weights != 0)
    outputs = is_hit.nonzero()[1]
    made = slice(outputs.min(), outputs.max() + 1) if len(outputs) else slice(0, 0)
    matrix = np.zeros((made.stop - made.start, inputs.stop - inputs.start), np.float32)
    np.add.at(matrix, (outputs - made.start, taps.sources[is_hit] - inputs.start), taps.weights[is_hit])
    return made, matrix


@dataclass(frozen=True)
class ArraySink:
    values: np.ndarray

    def write_window(self, rows: slice, columns: slice, values: np.ndarray) -> None:
        self.values[..., rows, columns] = values


def first_pixel(source: Source) -> np.ndarray:
    """[bands], which tells their number and type."""
    return source.read_window(slice(0, 1), slice(0, 1))[0, 0]


def spread_windows(shape: Size, size: Size, most_a_side: int) -> list[tuple[slice, slice]]:
    """The rows and columns of windows that sample an image evenly, and do not overlap. They are shuffled, always
    alike, so that the first few are a sample too."""

    def along(length: int, side: int) -> list[slice]:
        side = min(side, length)
        count = min(length // side, most_a_side)
        starts = ((2 * number + 1) * length // (2 * count) - side // 2 for number in range(count))
        return [slice(start, start + side) for start in starts]

    windows = list(product(along(shape[0], size[0]), along(shape[1], size[1])))
    random.Random(0).shuffle(windows)
    return windows


def rescaled(source: Source, factor: float) -> Source:
    size = fit_inside(source.shape, None, factor)
    return shrunk(source, size) if factor < 1 else resized(source, size)


def resized(source: Source, size: Size) -> Source:
    """Bilinearly, as a model saw its images in training."""
    if size == source.shape:
        return source
    if any(old > MOST_BILINEAR_SHRINKING * (new + 1) for old, new in zip(source.shape, size, strict=True)):
        return shrunk(source, size)
    if _can_be_held(source, source.shape) and _can_be_held(source, size):
        return ArraySource(resize_image(source.read_window(WHOLE, WHOLE), size))
    return ResampledSource(source, size, Taps.linear)


def shrunk(source: Source, size: Size) -> Source:
    """Without aliasing, by any factor."""
    if size == source.shape:
        return source
    smaller = ResampledSource(source, size, Taps.lanczos)
    return ArraySource(smaller.read_window(WHOLE, WHOLE)) if _can_be_held(source, size) else smaller


def _can_be_held(source: Source, size: Size) -> bool:
    return size[0] * size[1] * first_pixel(source).nbytes <= HELD_BYTES
