"""A stack of results, written page by page; and any result read back in strips, so that no size is too large."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import tifffile
from PIL import Image, ImageOps

from segkit.core.errors import InputError
from segkit.core.interpolation import spans
from segkit.core.labels import Color
from segkit.io.geotiff import GeoTiff, is_georeferenced
from segkit.io.images import MAX_PIXELS, open_image, starts_as_tiff
from segkit.io.sources import WHOLE
from segkit.io.tiff import open_tiff

ROWS_AT_ONCE = 256
BYTES_OF_A_PLAIN_TIFF = 3_500_000_000
"""A file that might grow past this is BigTIFF, which fewer programs read."""
DESCRIPTION = "segkit"
"""What holds the place of a TIFF's comment while the file is written."""

_PAGE_NAME = 285


class StackWriter:
    """A compressed TIFF of several pages. Use it in a `with`."""

    def __init__(self, path: Path, pages: int | None, colors: Sequence[Color] = ()) -> None:
        """`pages` is about how many will come, if that is known. With `colors`, they hold indices into those."""
        self._path, self._pages = path, pages or math.inf
        self._tiff: tifffile.TiffWriter | None = None
        self._colormap = None
        if colors:
            self._colormap = np.zeros((3, 256), np.uint16)
            self._colormap[:, : len(colors)] = np.transpose(colors) * 257

    def write(self, pixels: np.ndarray, time: float | None) -> None:
        """`time` is that of a video's frame, in seconds. It becomes the page's name."""
        description = None
        if self._tiff is None:
            self._tiff = tifffile.TiffWriter(self._path, bigtiff=self._pages * pixels.nbytes > BYTES_OF_A_PLAIN_TIFF)
            description = DESCRIPTION
        plain = "rgb" if pixels.ndim == 3 else "minisblack"
        self._tiff.write(
            pixels,
            photometric=plain if self._colormap is None else "palette",
            colormap=self._colormap,
            compression="zlib",
            compressionargs={"level": 2},
            maxworkers=1,
            description=description,
            metadata=None,
            extratags=[] if time is None else [(_PAGE_NAME, "s", 0, f"{time:.4f} s", True)],
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._tiff is not None:
            self._tiff.close()


class Page(NamedTuple):
    width: int
    height: int
    strips: Iterator[Image.Image]
    """From the top down. Use them before asking for the next page."""
    time: float | None = None

    @classmethod
    def of(cls, image: Image.Image, time: float | None = None) -> Self:
        width, height = image.size
        strips = (image.crop((0, rows.start, width, rows.stop)) for rows in spans(height, ROWS_AT_ONCE))
        return cls(width, height, strips, time)


def read_result(path: Path) -> Iterator[Page]:
    """A picture that `predict` wrote, however it was saved since. One that cannot be decoded raises an InputError."""
    if is_georeferenced(path):
        with GeoTiff(path, indexed=True) as scene:
            height, width = scene.shape
            windows = (scene.read_window(rows, WHOLE) for rows in spans(height, ROWS_AT_ONCE))
            yield Page(width, height, (_as_picture(window, scene.colors, path) for window in windows))
    elif starts_as_tiff(path):
        yield from _read_stack(path)
    else:
        with open_image(path) as image:
            ImageOps.exif_transpose(image, in_place=True)
            image.load()
            yield Page.of(image)


def _read_stack(path: Path) -> Iterator[Page]:
    """Pillow's time to reach a page grows with the pages before it."""
    try:
        with path.open("rb") as file, open_tiff(file) as tiff:
            for page in (found.aspage() for found in tiff.pages):
                if page.imagelength * page.imagewidth > MAX_PIXELS:
                    raise ValueError("a page is too large")
                values = np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()
                colors = None if page.colormap is None else (page.colormap.T >> 8).astype(np.uint8)
                time = re.fullmatch(r"([0-9]+\.[0-9]+) s", str(page.tags.valueof(_PAGE_NAME)))
                yield Page.of(_as_picture(np.atleast_3d(values), colors, path), float(time[1]) if time else None)
    except InputError:
        raise
    except Exception as error:  # each codec has its own type
        raise InputError(f"{path} cannot be read ({error}). Replace it with a whole copy.") from None


def _as_picture(values: np.ndarray, colors: np.ndarray | None, path: Path) -> Image.Image:
    """Of [rows,columns,bands]."""
    if values.shape[2] == 1:
        values = values[..., 0] if values.dtype == np.uint8 else values[..., 0].astype(np.int32)
    elif values.dtype != np.uint8 or values.shape[2] > 4:
        raise InputError(f"{path} holds neither classes nor 8-bit colours. Save it with one band.")
    picture = Image.fromarray(values)
    if colors is not None and picture.mode == "L":
        picture.putpalette(colors.tobytes())
    return picture
