"""Laying shapes in map coordinates over a georeferenced image, and drawing them a window at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from segkit.core.errors import InputError
from segkit.data.custom.formats.annotations import ShapeDrawing
from segkit.data.custom.formats.geojson import Figure
from segkit.data.custom.formats.shapes import LINE_WIDTH, Shape, circle, cover_with_pillow
from segkit.data.sample import Sample
from segkit.io.geotiff import Grid, import_rasterio
from segkit.io.ground import bounds_of, boxes_overlap, reproject, transformed
from segkit.io.images import MAX_PIXELS
from segkit.io.masks import MaskFile
from segkit.io.windows import Window

EDGE = 0.5
"""A shape that reaches no further into an image than this many pixels only touches it."""


class MapShapes:
    """Shapes whose geometry is a `Figure` in map coordinates, indexed by their bounds."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.shapes = shapes
        self.is_placed = np.zeros(len(shapes), bool)
        """Which of them lie on an image that `over` was asked about."""
        self._bounds = np.array([shape.geometry.bounds() for shape in shapes]).reshape(-1, 4)

    def over(self, grid: Grid) -> list[Shape]:
        """Those that lie on the image, in its pixels."""
        height, width = grid.shape
        placed = []
        for crs, numbers in self._by_crs:
            # Those far away are not projected, as the image's projection may not be defined there.
            near = numbers[boxes_overlap(self._bounds[numbers], bounds_of(grid, crs))]
            figures = _in_pixels([self.shapes[number].geometry for number in near], crs, grid)
            bounds = np.array([figure.bounds() for figure in figures]).reshape(-1, 4)
            for index in np.flatnonzero(boxes_overlap(bounds, (EDGE, EDGE, width - EDGE, height - EDGE))):
                placed.append(self.shapes[near[index]]._replace(geometry=figures[index]))
                self.is_placed[near[index]] = True
        return placed

    @cached_property
    def _by_crs(self) -> list[tuple[Any, np.ndarray]]:
        """Each file's CRS, with the numbers of its shapes."""
        by_file = groupby(range(len(self.shapes)), lambda number: self.shapes[number].geometry.file)
        numbers_by_file = [np.array(list(numbers)) for _, numbers in by_file]
        return [(self.shapes[numbers[0]].geometry.crs, numbers) for numbers in numbers_by_file]


def extent_of(shapes: Sequence[Shape]) -> Window:
    """The box round shapes that are in an image's pixels."""
    if not shapes:
        return Window(0, 0, 0, 0)
    bounds = np.array([shape.geometry.bounds() for shape in shapes])
    left, top, right, bottom = map(round, [*bounds[:, :2].min(0), *bounds[:, 2:].max(0)])
    return Window(top, left, bottom, right)


def _in_pixels(figures: list[Figure], crs: Any, grid: Grid) -> list[Figure]:
    if not figures:
        return []
    rings = [ring for figure in figures for ring in figure.rings]
    points = transformed(reproject(np.concatenate(rings), crs, grid.crs, figures[0].file), ~grid.transform)
    moved = iter(np.split(points, np.cumsum([len(ring) for ring in rings])[:-1]))
    return [figure._replace(rings=[next(moved) for _ in figure.rings]) for figure in figures]


@dataclass(frozen=True)
class MapDrawing(ShapeDrawing):
    """The `Drawing` of a sample whose shapes are `Figure`s in its image's pixels."""

    def draw(self, sample: Sample) -> MaskFile:
        if self.annotation.error:
            raise InputError(self.annotation.error)
        window = sample.window or Window.whole(sample.image_size())
        if window.area > MAX_PIXELS:
            raise InputError(f"{sample.image} is too large to be labelled in one piece. Set data.window=1024.")
        shapes, bounds = self._in_painting_order
        reach = window.grown(LINE_WIDTH)
        is_near = boxes_overlap(bounds, (reach.left, reach.top, reach.right, reach.bottom))
        canvas = np.zeros(window.size, np.uint8)
        near = (shapes[index] for index in np.flatnonzero(is_near))
        for are_polygons, run in groupby(near, lambda shape: shape.is_outline):
            paint = self._paint_polygons if are_polygons else self._paint_strokes
            paint(list(run), canvas, np.array([window.left, window.top]))
        if self.style.labelled_area != "shapes":
            return MaskFile(canvas)
        is_labelled = np.zeros(window.size, bool)
        is_labelled[self._extent.shared_with(window).within(window).slices] = True
        return MaskFile(canvas).only_where(is_labelled)

    @cached_property
    def _extent(self) -> Window:
        return extent_of(self.annotation.shapes)

    @cached_property
    def _in_painting_order(self) -> tuple[list[Shape], np.ndarray]:
        """With their bounds. Sizes are those of the whole shapes, so that all windows agree on what lies on top."""
        shapes = [shape for shape in self.annotation.shapes if shape.is_outline or self.style.boxes != "skip"]
        if self.style.overlap == "smaller":
            shapes.sort(key=lambda shape: -_area(shape.geometry))
        return shapes, np.array([shape.geometry.bounds() for shape in shapes]).reshape(-1, 4)

    def _paint_polygons(self, shapes: list[Shape], canvas: np.ndarray, corner: np.ndarray) -> None:
        """A polygon covers the pixels whose centres it holds, as in gdal_rasterize."""
        import_rasterio()
        from rasterio.features import rasterize

        polygons = []
        for shape in shapes:
            rings = [np.vstack([ring, ring[:1]]) - corner for ring in shape.geometry.rings]  # closed, if they were not
            if len(rings[0]) > 3:
                polygons.append(({"type": "Polygon", "coordinates": rings}, self.style.value_of(shape)))
        if polygons:
            rasterize(polygons, out=canvas)

    def _paint_strokes(self, shapes: list[Shape], canvas: np.ndarray, corner: np.ndarray) -> None:
        """Lines and points, as wide as in the other formats."""
        for shape in shapes:
            points = (np.floor(shape.geometry.rings[0]) - corner).tolist()
            stroke = ("line", points) if len(points) > 1 else circle(points[0])
            cover_with_pillow(stroke, canvas.shape).paint(canvas, self.style.value_of(shape))


def _area(figure: Figure) -> float:
    """Of a polygon's outline, by the shoelace formula."""
    if figure.kind != "Polygon":
        return 0.0
    x, y = (figure.rings[0] - figure.rings[0][0]).T
    return abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2
