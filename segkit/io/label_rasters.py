"""Parts of a mask that is a TIFF: one of its windows, or what lies under a window of an image on another grid."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from segkit.core.errors import InputError
from segkit.io.geotiff import Grid, import_rasterio, is_georeferenced, open_raster
from segkit.io.ground import grid_of, transform_of, window_on
from segkit.io.images import MAX_PIXELS
from segkit.io.masks import MaskFile, mask_from_bands
from segkit.io.windows import Window


def read_mask_window(path: Path, window: Window) -> MaskFile:
    with open_raster(path) as raster:
        bands = raster.read(window=((window.top, window.bottom), (window.left, window.right)))
        has_palette = raster.colorinterp[0].name == "palette"
        colors = np.array([color[:3] for color in raster.colormap(1).values()]) if has_palette else None
        is_lossy = raster.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION", "").endswith("JPEG")
        description = raster.tags().get("TIFFTAG_IMAGEDESCRIPTION", "")
    return replace(mask_from_bands(np.moveaxis(bands, 0, -1), colors, description, path), is_lossy=is_lossy)


def read_mask_under(path: Path, image: Grid, window: Window) -> MaskFile:
    """Each of the image's pixels takes the label at its centre. Where the mask does not reach, it is not valid."""
    grid = grid_of(path)
    source = _source_window(grid, image, window)
    if not source.area:  # it is one pixel that is read, for the mask's type and palette
        corner = read_mask_window(path, Window(0, 0, 1, 1))
        return replace(corner, pixels=np.zeros(window.size, corner.pixels.dtype), valid=np.zeros(window.size, bool))
    if source.area > MAX_PIXELS:
        raise InputError(f"{path} has far smaller pixels than its image. Resample it with `gdalwarp -r mode -tr X Y`.")
    mask = read_mask_window(path, source)
    # The pixels' numbers are warped in place of their values. That suits any type, and leaves 0 for "outside".
    numbers = np.arange(1, source.area + 1, dtype=np.int32).reshape(source.size)
    warped = np.zeros(window.size, np.int32)
    rasterio = import_rasterio()
    crs = image.crs or grid.crs or "EPSG:3857"  # with neither, any will do: only the transforms count
    rasterio.warp.reproject(
        numbers,
        warped,
        src_transform=transform_of(grid, source),
        src_crs=grid.crs or crs,
        dst_transform=transform_of(image, window),
        dst_crs=crs,
        resampling=rasterio.enums.Resampling.nearest,
        tolerance=0,
    )
    return replace(mask, pixels=mask.pixels.take(warped - 1)).only_where(warped > 0)


def lies_on(mask: Path, image: Path) -> bool:
    """Whether two rasters are placed by transforms, and share some ground."""
    if not (is_georeferenced(mask) and is_georeferenced(image)):
        return False
    labels, scene = grid_of(mask), grid_of(image)
    under = window_on(labels, scene, Window.whole(scene.shape)) if labels.transform and scene.transform else None
    return bool(under and under.shared_with(Window.whole(labels.shape)).area)


def _source_window(mask: Grid, image: Grid, window: Window) -> Window:
    """The part of a mask that may lie under a window of an image. Its area is 0 if they are apart."""
    found = window_on(mask, image, window)
    return found.grown(2).shared_with(Window.whole(mask.shape)) if found else Window(0, 0, 0, 0)
