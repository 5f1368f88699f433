"""What an image's or a mask's header tells, before any pixel is read."""

from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from segkit.core.resize import Size
from segkit.io.files import digest, stamp
from segkit.io.geotiff import GeoTiff, is_georeferenced
from segkit.io.images import page_count, tiff_layout, upright_size
from segkit.io.masks import ARRAY_SUFFIXES, is_tiff, read_mask_file
from segkit.io.tiff import open_tiff

_GDAL_NODATA = 42113


class Header(NamedTuple):
    """Only plain values, so that it can be stored as JSON."""

    size: Size
    pages: int = 1
    block_width: int = 0
    """Of a TIFF's tiles or strips. It is 0 unless GDAL finds the same pixels in the file as the other readers do."""
    may_have_nodata: bool = False
    nodata: float | None = None
    """The value that it declares as such."""
    is_georeferenced: bool = False
    ground_resolution: float | None = None
    """In metres a pixel."""
    grid: str = ""
    """The same for two rasters whose pixels lie alike. Empty if no transform places them."""

    @property
    def has_windows(self) -> bool:
        """A part of it can be read without the rest."""
        return self.block_width > 0

    def without_georeferencing(self) -> "Header":
        return Header(self.size, self.pages, self.block_width)


def read_header(path: Path) -> Header:
    return _read_header(path, stamp(path) if path.is_file() else "")


@lru_cache(256)
def _read_header(path: Path, version: str) -> Header:
    if path.suffix.lower() in ARRAY_SUFFIXES:
        height, width = read_mask_file(path).pixels.shape
        return Header((height, width))
    pages = page_count(path)
    if not is_tiff(path):
        return Header(upright_size(path), pages)
    size = upright_size(path)  # which also names the file if it is damaged
    with path.open("rb") as file:
        tiff = open_tiff(file)
        first = tiff.pages.first
        block_width = first.tilewidth or first.imagewidth
        is_plain = tiff_layout(path).pages == [[0]] and _is_plain_raster(tiff)
    if (pages == 1 and is_georeferenced(path)) or (is_plain and _GDAL_NODATA in first.tags):
        return _of_raster(path, block_width)
    is_float = first.dtype is not None and first.dtype.kind == "f"
    return Header(size, pages, block_width if is_plain else 0, may_have_nodata=is_float)


def _of_raster(path: Path, block_width: int) -> Header:
    with GeoTiff(path) as raster:
        grid = raster.grid
        placement = digest([str(grid.shape), repr(grid.transform), str(grid.crs)]) if grid.transform else ""
        return Header(
            size=raster.shape,
            block_width=block_width,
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
