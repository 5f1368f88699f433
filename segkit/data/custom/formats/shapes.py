"""Shapes, and the pixels that they cover. Each is drawn within its own box, so a small one costs little."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask

from segkit.io.masks import MaskFile, brightness_of

# As labelme's own export draws them.
LINE_WIDTH, POINT_RADIUS = 10, 5
ELLIPSE_CORNERS = 90

Size = tuple[int, int]
Point = tuple[float, float]


class Patch(NamedTuple):
    """A rasterised shape: a boolean mask of its bounding box, and where that lies in the image."""

    top: int
    left: int
    covered: np.ndarray

    def transposed(self) -> "Patch":
        return Patch(self.left, self.top, self.covered.T)

    def paint(self, canvas: np.ndarray, value: int) -> None:
        top, left = max(self.top, 0), max(self.left, 0)
        covered = self.covered[top - self.top :, left - self.left :]
        window = canvas[top : top + covered.shape[0], left : left + covered.shape[1]]
        np.copyto(window, np.uint8(value), where=covered[: window.shape[0], : window.shape[1]])


NOTHING = Patch(0, 0, np.zeros((0, 0), bool))


class Shape(NamedTuple):
    name: str
    cover: Callable[[Any, Size], Patch]
    """Rasterises `geometry`, given the image's size. It runs only when the mask is needed."""
    geometry: Any
    is_outline: bool = True
    """False for a box, line or point, which marks an object without saying which pixels are its."""
    layer: int = 0
    """A higher one lies on top, whatever its size."""


def cover_polygons(polygons: Sequence[Sequence[float]], size: Size) -> Patch:
    """Each polygon is x, y, x, y ... in pixels. It covers the pixels whose centres it holds, as in COCO."""
    polygons = [list(map(float, points)) for points in polygons if len(points) >= 6]  # 4 would be taken for a box
    if not polygons:
        return NOTHING
    if not all(max(map(abs, points)) <= 10 * sum(size) for points in polygons):
        raise ValueError("a polygon lies far outside its image")
    outlines = coco_mask.frPyObjects(polygons, *size)
    merged = outlines[0] if len(outlines) == 1 else coco_mask.merge(outlines)
    return cover_counts(unpack_counts(merged["counts"]), size)


def cover_normalised(polygons: Sequence[ArrayLike], size: Size) -> Patch:
    """Polygons in normalised coordinates, which go from 0 to 1 across the width and height."""
    height, width = size
    in_pixels = [np.array(points, float).reshape(-1, 2) * (width, height) for points in polygons]
    return cover_polygons([points.ravel().tolist() for points in in_pixels], size)


def cover_counts(counts: np.ndarray, size: Size) -> Patch:
    """`counts` are the lengths of runs down the columns, outside and inside in turn."""
    height = size[0]
    if (counts < 0).any() or counts.sum() != math.prod(size):
        raise ValueError("a mask's run lengths do not add up to its size")
    if len(counts) < 2:
        return NOTHING
    # Leave out the empty columns on both sides.
    counts = counts.copy() if len(counts) % 2 else np.append(counts, 0)
    left, counts[0] = divmod(int(counts[0]), height)
    counts[-1] %= height
    is_inside = np.zeros(len(counts), bool)
    is_inside[1::2] = True
    columns = is_inside.repeat(counts).reshape(-1, height)
    rows = np.flatnonzero(columns.any(0))
    return Patch(int(rows[0]), left, columns[:, rows[0] : rows[-1] + 1].T) if len(rows) else NOTHING


def unpack_counts(text: bytes) -> np.ndarray:
    """COCO's compressed run lengths. pycocotools can only turn them into a whole image for each object.

    A number is written in groups of 5 bits, lowest first. Bit 5 of a character says that more follow, and the last
    group is signed. From the fourth on, each is the difference from the number two before it.
    """
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - 48
    lasts = np.flatnonzero(codes < 32)
    firsts = np.concatenate([[0], lasts[:-1] + 1])
    groups = codes & 31
    groups[lasts] -= (groups[lasts] & 16) << 1
    places = np.arange(len(codes)) - firsts.repeat(lasts - firsts + 1)
    counts = np.add.reduceat(groups << 5 * places, firsts)
    counts[1::2], counts[2::2] = counts[1::2].cumsum(), counts[2::2].cumsum()
    return counts


def cover_with_pillow(geometry: tuple[str, Sequence[Point]], size: Size) -> Patch:
    """A polygon, rectangle, ellipse or line, with the pixels on its outline, as Pillow and so labelme draw it."""
    kind, points = geometry
    corners = np.array(points, float).reshape(-1, 2).astype(int)
    left, top = np.clip(corners.min(0) - LINE_WIDTH, 0, size[::-1]).tolist()
    right, bottom = np.clip(corners.max(0) + LINE_WIDTH, 0, size[::-1]).tolist()
    canvas = Image.new("1", (right - left, bottom - top))
    options = {"width": LINE_WIDTH} if kind == "line" else {}
    getattr(ImageDraw.Draw(canvas), kind)((corners - (left, top)).ravel().tolist(), fill=1, **options)
    return Patch(top, left, np.asarray(canvas.convert("L")) > 0)


def circle(centre: Point, radius: float = POINT_RADIUS) -> tuple[str, list[Point]]:
    """The geometry for `cover_with_pillow`."""
    x, y = centre
    return "ellipse", [(x - radius, y - radius), (x + radius, y + radius)]


def cover_picture(mask: MaskFile, size: Size) -> Patch:
    """A mask of one class: all that is not black or clear. In black and white, what is nearer to white.

    The shape's geometry is the file's path, and `ShapeDrawing` reads the sample's part of it.
    """
    strokes = mask.raw("layer")
    is_layer = (strokes == 0).any()
    levels = brightness_of(mask.raw("colors"))
    threshold = 128 if levels.max() >= 224 else 1
    return Patch(0, 0, strokes > 0 if is_layer else levels >= threshold)


def ellipse(centre: Point, radii: Point, degrees: float) -> list[float]:
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_CORNERS, endpoint=False)
    return rotated(np.stack([np.cos(angles), np.sin(angles)], 1) * radii + centre, degrees, centre)


def box(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], float)


def rotated(points: np.ndarray, degrees: float, pivot: Point) -> list[float]:
    """Clockwise on the screen, as x, y, x, y ..."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return ((points - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot).ravel().tolist()
