"""One page or window of an image, with the pixels of it that hold data."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from segkit.core.interpolation import spans
from segkit.io.files import stamp
from segkit.io.geotiff import GeoTiff
from segkit.io.headers import Header
from segkit.io.images import read_pixels
from segkit.io.sources import WHOLE
from segkit.io.spill import window_of_whole
from segkit.io.windows import Window

WIDE_STRIPS = 4
"""A TIFF whose strips are this many windows wide is decoded once, and not again for each of them."""
PIXELS_A_READ = 1 << 21


def read_part(
    path: Path, header: Header | None, page: int, window: Window | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """[H,W,C] as they are stored, and where they are valid, as bool [H,W]. That is None if the file has no nodata."""
    if header and header.has_windows and (window or header.is_georeferenced or header.nodata is not None):
        return _read_raster(path, header, window or Window.whole(header.size))
    if window:
        pixels, _ = window_of_whole(stamp(path), lambda: ([read_pixels(path)], None), window)
    else:
        pixels = read_pixels(path, page)
    return pixels, np.all(np.isfinite(pixels), axis=2) if header and header.may_have_nodata else None


def _read_raster(path: Path, header: Header, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
    if header.block_width < WIDE_STRIPS * window.size[1]:
        with GeoTiff(path) as raster:
            if header.may_have_nodata:
                return raster.read_with_valid(*window.slices)
            return raster.read_window(*window.slices), None
    both, _ = window_of_whole(f"strips {stamp(path)} {header}", lambda: (_rows_with_valid(path), None), window)
    return np.ascontiguousarray(both[..., :-1]), both[..., -1] > 0 if header.may_have_nodata else None


def _rows_with_valid(path: Path) -> Iterator[np.ndarray]:
    """A few at a time, with one more band that is 1 where they hold data."""
    with GeoTiff(path) as raster:
        height, width = raster.shape
        for rows in spans(height, max(PIXELS_A_READ // width, 1)):
            yield np.dstack(raster.read_with_valid(rows, WHOLE))
