"""Where rasters lie on the ground, and coordinates from one CRS to another."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from segkit.core.errors import InputError
from segkit.io.files import stamp
from segkit.io.geotiff import GeoTiff, Grid, import_rasterio
from segkit.io.windows import Window

LONGITUDE_AND_LATITUDE = "EPSG:4326"
"""What GeoJSON's coordinates are, unless a file says otherwise. The longitude always comes first."""
POINTS_ON_A_SIDE = 9
"""A straight side is curved in another projection."""


def grid_of(path: Path) -> Grid:
    return _grid_of(path, stamp(path))


@lru_cache(256)
def _grid_of(path: Path, version: str) -> Grid:
    with GeoTiff(path) as raster:
        return raster.grid


def reproject(points: np.ndarray, source: Any, target: Any, name: object) -> np.ndarray:
    """[points,2], as x and y. Where either CRS is unknown, they are taken to be the same."""
    if not (source and target) or source == target:
        return points
    rasterio = import_rasterio()
    try:
        with rasterio.Env():
            return np.transpose(rasterio.warp.transform(source, target, points[:, 0], points[:, 1]))
    except Exception as error:  # GDAL's errors have no public type
        raise InputError(
            f"The coordinates of {name} cannot be converted from {source} to {target} ({error}). "
            "Check that the image and its labels each state their true CRS."
        ) from None


def transformed(points: np.ndarray, transform: Any) -> np.ndarray:
    """[points,2] through an `affine.Affine`: from columns and rows to map coordinates, or by its inverse back."""
    matrix = np.reshape(transform[:6], (2, 3))
    return points @ matrix[:, :2].T + matrix[:, 2]


def outline_of(grid: Grid, window: Window) -> np.ndarray:
    """Points along a window's four sides, in the grid's own coordinates."""
    columns = np.linspace(window.left, window.right, POINTS_ON_A_SIDE)
    rows = np.linspace(window.top, window.bottom, POINTS_ON_A_SIDE)
    on_sides = [(x, y) for x in columns for y in rows[[0, -1]]] + [(x, y) for x in columns[[0, -1]] for y in rows]
    return transformed(np.array(on_sides), grid.transform)


def transform_of(grid: Grid, window: Window) -> Any:
    """That of an image which is this window."""
    whole = grid.transform
    ((x, y),) = transformed(np.array([[window.left, window.top]]), whole)
    return type(whole)(whole.a, whole.b, x, whole.d, whole.e, y)


def bounds_of(grid: Grid, crs: Any) -> tuple[float, ...]:
    """The least x and y of an image in this CRS, then the greatest. NaN if the CRS does not reach there."""
    try:
        points = reproject(outline_of(grid, Window.whole(grid.shape)), grid.crs, crs, "an image")
    except InputError:
        return (np.nan,) * 4
    return *points.min(0), *points.max(0)


def window_on(target: Grid, source: Grid, window: Window) -> Window | None:
    """The pixels of `target` that bound a window of `source`. They may lie outside it. None if its CRS ends before."""
    try:
        points = reproject(outline_of(source, window), source.crs, target.crs, "an image")
    except InputError:
        return None
    columns, rows = transformed(points, ~target.transform).T
    edges = [rows.min(), columns.min(), rows.max(), columns.max()]
    return Window(*map(round, edges)) if np.isfinite(edges).all() else None


def boxes_overlap(boxes: np.ndarray, box: Sequence[float]) -> np.ndarray:
    """For each row of `boxes`, whether it meets `box`. A box is its least x and y, then its greatest."""
    return np.logical_and((boxes[:, :2] <= box[2:]).all(1), (boxes[:, 2:] >= box[:2]).all(1))
