"""The pages and bands of a TIFF file, and their pixels at any depth."""

import math
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import tifffile

MOST_GUESSED_BANDS = 32
PILLOW_PIXELS = 80_000_000
"""Pillow warns about, or refuses, a TIFF that is much larger."""
_PLAIN_NUMBERS = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
_SAYS_ITS_AXES = ("ome", "imagej", "shaped")


class Layout(NamedTuple):
    """TIFF stores a list of *directories*. A page is one of them, or one for each of its bands."""

    pages: list[list[int]]
    """The numbers of each page's directories."""
    has_rows_as_directories: bool = False
    """tifffile writes an array [H,W,C] so, unless it is told that C counts bands."""
    offsets: tuple[int, ...] = ()
    """Where each directory lies in the file. To find one by its number takes a step for each before it."""


def open_tiff(file: BinaryIO) -> tifffile.TiffFile:
    return tifffile.TiffFile(file, _multifile=False)  # or an OME header could name other files to read


def find_layout(tiff: tifffile.TiffFile) -> Layout:
    return _find_pages(tiff)._replace(offsets=tuple(page.offset for page in tiff.pages))


def _find_pages(tiff: tifffile.TiffFile) -> Layout:
    """Overviews, thumbnails and transparency masks are not pages."""
    if any(getattr(tiff, f"is_{kind}") for kind in _SAYS_ITS_AXES) and len(tiff.series) == 1:
        series = tiff.series[0]
        if series.is_truncated and len(tiff.pages) == 1 and series.size > series.keyframe.size:
            raise ValueError("it is a stack that lists only its first page, as ImageJ writes those of over 4 GB")
        if (layout := _layout_of_series(series, len(tiff.pages))) is not None:
            return layout
    directories = [page.keyframe for page in tiff.pages]
    pages = [[number] for number, page in enumerate(directories) if not _is_auxiliary(page, directories[0])]
    return Layout(pages or [[0]])


def _layout_of_series(series: Any, directories: int) -> Layout | None:
    """None where each directory is a page, or the header does not account for them all."""
    outer_shape = series.shape[: len(series.shape) - len(series.keyframe.shape)]
    if math.prod(outer_shape) != directories or directories == 1:
        return None
    numbers = np.arange(directories).reshape(outer_shape)
    outer_axes = series.axes[: len(outer_shape)]
    # Unless it is told their axes, tifffile calls the pages of an ImageJ stack channels.
    is_mislabelled = series.kind == "imagej" and outer_axes == "C" and directories > MOST_GUESSED_BANDS
    if "C" in outer_axes and not is_mislabelled:
        by_page = np.moveaxis(numbers, outer_axes.index("C"), -1)
        return Layout(by_page.reshape(-1, by_page.shape[-1]).tolist())
    height, width, count = series.shape[-3:]
    if series.axes.endswith("QYX") and count <= MOST_GUESSED_BANDS and count < min(height, width):
        return Layout(numbers.reshape(-1, height).tolist(), has_rows_as_directories=True)
    return None


def _is_auxiliary(directory: Any, first: Any) -> bool:
    """Not every writer marks its overviews, so a much smaller directory is also taken for one."""
    is_smaller = 2 * directory.imagelength <= first.imagelength + 1 and 2 * directory.imagewidth <= first.imagewidth + 1
    return bool(directory.is_reduced or directory.is_mask or (is_smaller and directory.shape != first.shape))


class TiffPage:
    """One page, of which only the header is read so far."""

    def __init__(self, tiff: tifffile.TiffFile, layout: Layout, page: int) -> None:
        self.tiff, self.layout, self.numbers = tiff, layout, layout.pages[page]
        self.first = self._directory(self.numbers[0])
        self.orientation = int(self.first.tags.valueof("Orientation", 1))
        self.size = self.first.imagelength, self.first.imagewidth
        if layout.has_rows_as_directories:
            self.size = len(self.numbers), self.first.imagelength
        self.bytes = self.first.nbytes * len(self.numbers)

    def holds_plain_numbers(self) -> bool:
        """The others, such as palettes, CMYK and fax pages, are pictures that Pillow turns into RGB."""
        first = self.first
        if self._is_lzw_photo():  # which Pillow decodes faster
            return False
        if len(self.numbers) > 1 or (first.bitspersample > 8 and first.photometric != tifffile.PHOTOMETRIC.SEPARATED):
            return True
        return first.bitspersample == 8 and first.photometric in _PLAIN_NUMBERS

    def _is_lzw_photo(self) -> bool:
        first = self.first
        is_photo = first.dtype == np.uint8 and first.photometric == tifffile.PHOTOMETRIC.RGB and first.shape[2:] == (3,)
        is_small_single_page = self.layout.pages == [[0]] and math.prod(self.size) < PILLOW_PIXELS
        return is_photo and is_small_single_page and first.compression == tifffile.COMPRESSION.LZW

    def read(self) -> np.ndarray:
        """[H,W,C], as it is stored."""
        parts = [self._read_directory(number) for number in self.numbers]
        if self.layout.has_rows_as_directories:
            return np.stack(parts)[..., 0]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)

    def _directory(self, number: int) -> Any:
        if number == 0:
            return self.tiff.pages.first
        self.tiff.filehandle.seek(self.layout.offsets[number])
        return tifffile.TiffPage(self.tiff, index=number)

    def _read_directory(self, number: int) -> np.ndarray:
        directory = self._directory(number)
        planes, depth, height, width, samples = directory.shaped
        if depth > 1 or directory.dtype is None or directory.dtype.kind not in "uif":
            raise ValueError("it holds a volume in one directory, or numbers that are not real")
        values = directory.asarray(squeeze=False, maxworkers=1).reshape(planes, height, width, samples)
        return values[0] if planes == 1 else np.moveaxis(values[..., 0], 0, -1)
