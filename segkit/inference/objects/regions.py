"""The connected regions of a mask, as outlines along the edges of their pixels."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from segkit.io.geotiff import import_rasterio
from segkit.io.ground import transformed


@dataclass(frozen=True)
class Region:
    """Pixels of one class that touch, if only at a corner."""

    class_index: int
    rings: list[np.ndarray]
    """The outline, then the holes. Each is [corners,2] as x and y, where a pixel spans from one integer to the next."""

    @cached_property
    def box(self) -> list[int]:
        """Left, top, width and height."""
        least, greatest = self.rings[0].min(0), self.rings[0].max(0)
        return [*least.tolist(), *(greatest - least).tolist()]

    @cached_property
    def area(self) -> int:
        outline, *holes = (abs(signed_area(ring)) for ring in self.rings)
        return round(outline - sum(holes))

    @property
    def centre(self) -> np.ndarray:
        """The centre of mass, as x and y."""
        outline, *holes = map(_moment, self.rings)
        return (outline - sum(holes)) / self.area

    def bitmap(self) -> np.ndarray:
        """Which pixels of its box it covers."""
        left, top, width, height = self.box
        return _numbered([self], left, top, (height, width)) > 0

    @cached_property
    def geometry(self) -> dict[str, Any]:
        return {"type": "Polygon", "coordinates": [closed(ring) for ring in self.rings]}


def closed(ring: np.ndarray) -> list[list[float]]:
    """As GeoJSON has it: ending in its first point."""
    points = ring.tolist()
    return [*points, points[0]]


def signed_area(ring: np.ndarray) -> float:
    """Positive if the ring turns from the x axis to the y axis."""
    return float(_triangles(ring - ring[0]).sum())


def _triangles(ring: np.ndarray) -> np.ndarray:
    """The signed area between the origin and each edge: the terms of the shoelace formula."""
    following = np.roll(ring, -1, axis=0)
    return (ring[:, 0] * following[:, 1] - ring[:, 1] * following[:, 0]) / 2


def _moment(ring: np.ndarray) -> np.ndarray:
    """The ring's area times its centre."""
    areas = _triangles(ring)
    centres = (ring + np.roll(ring, -1, axis=0)) / 3
    return areas @ centres * np.sign(areas.sum())


def find_regions(mask: Any, classes: Collection[int], min_area: int) -> list[Region]:
    """From the top down. `mask` is an array, or a band of an open raster, which GDAL reads a row at a time."""
    is_array = isinstance(mask, np.ndarray)
    regions = []
    # The background would be traced too, with a hole for every object.
    wanted = np.isin(np.arange(256), list(classes))[mask] if is_array else None
    for geometry, value in import_rasterio().features.shapes(mask, wanted, connectivity=8):
        if int(value) not in classes:
            continue
        rings = [np.array(ring[:-1]) for ring in geometry["coordinates"]]
        if not is_array:  # a raster's outlines come in its map's coordinates
            rings = [transformed(ring, ~mask.ds.transform) for ring in rings]
        region = Region(int(value), [np.rint(ring).astype(np.int64) for ring in rings])
        if region.area >= min_area:
            regions.append(region)
    return sorted(regions, key=lambda region: (region.box[1], region.box[0]))


def mean_values(regions: Sequence[Region], strips: Iterable[np.ndarray]) -> np.ndarray:
    """Each region's mean of a picture that comes in strips, from the top down."""
    _, tops, _, heights = np.reshape([region.box for region in regions], (-1, 4)).T
    sums = np.zeros(len(regions))
    top = 0
    for strip in strips:
        reached = np.flatnonzero((tops < top + len(strip)) & (tops + heights > top))
        if len(reached):
            numbers = _numbered([regions[index] for index in reached.tolist()], 0, top, strip.shape)
            sums[reached] += np.bincount(numbers.ravel(), strip.ravel(), 1 + len(reached))[1:]
        top += len(strip)
    return sums / [region.area for region in regions]


def _numbered(regions: Sequence[Region], left: int, top: int, size: Sequence[int]) -> np.ndarray:
    """A window in which each region's pixels hold its number, from 1."""
    rasterio = import_rasterio()
    shapes = [(region.geometry, number) for number, region in enumerate(regions, 1)]
    window = rasterio.Affine.translation(left, top)
    return rasterio.features.rasterize(shapes, tuple(size), transform=window, dtype="int32")
