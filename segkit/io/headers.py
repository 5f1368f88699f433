"""What an image's or a mask's header tells, before any pixel is read."""

from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from segkit.core.resize import Size
from segkit.io.files import digest, stamp
from segkit.io.geotiff import GeoTiff, is_georeferenced
from segkit.io.images import page_count, tiff_directories, upright_size
from segkit.io.masks import ARRAY_SUFFIXES, is_tiff, read_mask_file

_GDAL_NODATA = 42113


class Header(NamedTuple):
    """Only plain values, so that it can be stored as JSON."""

    size: Size
    pages: int = 1
    has_windows: bool = False
    """GDAL can read a part of it, and finds the same pixels there as the other readers do."""
    may_have_nodata: bool = False
    nodata: float | None = None
    """The value that it declares as such."""
    is_georeferenced: bool = False
    ground_resolution: float | None = None
    """In metres a pixel."""
    grid: str = ""
    """The same for two rasters whose pixels lie alike. Empty if no transform places them."""

    def without_georeferencing(self) -> "Header":
        return Header(self.size, self.pages, self.has_windows)


def read_header(path: Path) -> Header:
    return _read_header(path, stamp(path) if path.is_file() else "")


@lru_cache(256)
def _read_header(path: Path, version: str) -> Header:
    if path.suffix.lower() in ARRAY_SUFFIXES:
        height, width = read_mask_file(path).pixels.shape
        return Header((height, width))
    pages = page_count(path)
    if pages == 1 and is_georeferenced(path):
        return _of_raster(path)
    if not is_tiff(path):
        return Header(upright_size(path), pages)
    import tifffile

    size = upright_size(path)  # which also names the file if it is damaged
    with tifffile.TiffFile(path) as tiff:
        first = tiff.pages.first
        has_windows = tiff_directories(path) == [[0]] and _is_plain_raster(tiff)
        if has_windows and _GDAL_NODATA in first.tags:
            return _of_raster(path)
        return Header(size, pages, has_windows, may_have_nodata=first.dtype is not None and first.dtype.kind == "f")


def _of_raster(path: Path) -> Header:
    with GeoTiff(path) as raster:
        grid = raster.grid
        placement = digest([str(grid.shape), repr(grid.transform), str(grid.crs)]) if grid.transform else ""
        return Header(
            size=raster.shape,
            has_windows=True,
            may_have_nodata=raster.may_have_nodata,
            nodata=raster.nodata,
            is_georeferenced=grid.is_placed,
            ground_resolution=raster.ground_resolution,
            grid=placement,
        )


def _is_plain_raster(tiff: Any) -> bool:
    """GDAL ignores a rotation, leaves CMYK and inverted grey as they are, and takes a bare thumbnail for a page."""
    first, *others = (page.keyframe for page in tiff.pages)
    is_upright = first.tags.valueof("Orientation", 1) == 1
    has_plain_values = first.photometric.name in ("MINISBLACK", "RGB", "PALETTE", "YCBCR")
    return is_upright and has_plain_values and all(page.is_reduced or page.is_mask for page in others)
