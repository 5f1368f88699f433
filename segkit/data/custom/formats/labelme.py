"""labelme: X.json beside X.jpg."""

import base64
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from segkit.data.custom.formats.annotations import (
    CHECKED,
    Annotation,
    Document,
    Format,
    first_bytes,
    reading,
    stated_size,
)
from segkit.data.custom.formats.shapes import Patch, Shape, Size, circle, cover_with_pillow
from segkit.data.custom.text import read_json


def _recognises(path: Path) -> bool:
    head = first_bytes(path)
    return b'"shapes"' in head or b'"imageData"' in head


def _read(path: Path) -> Document:
    content = read_json(path)
    with reading(path, "labelme"):
        size = stated_size(content.get("imageHeight"), content.get("imageWidth"))
        shapes = [_shape(shape) for shape in content["shapes"]]
        is_checked = isinstance(content.get("flags"), dict) and content["flags"].get(CHECKED) is True
        return Document([Annotation(path.name, shapes, size, is_checked=is_checked)])


def _shape(shape: dict[str, Any]) -> Shape:
    name, kind = str(shape["label"]).strip(), shape.get("shape_type") or "polygon"
    points = [(float(x), float(y)) for x, y in shape["points"]]
    xs, ys = zip(*points, strict=True)
    if kind in ("polygon", "oriented_rectangle"):
        return Shape(name, cover_with_pillow, ("polygon", points if len(points) > 1 else points * 2))
    if kind == "rectangle":  # it may have been dragged from any corner
        return Shape(name, cover_with_pillow, ("rectangle", [(min(xs), min(ys)), (max(xs), max(ys))]))
    if kind == "circle":
        return Shape(name, cover_with_pillow, circle(points[0], math.dist(*points)))
    if kind == "point":
        return Shape(name, cover_with_pillow, circle(points[0]))
    if kind in ("line", "linestrip"):
        return Shape(name, cover_with_pillow, ("line", points))
    if kind == "mask":
        return Shape(name, _cover_bitmap, (int(min(ys)), int(min(xs)), shape["mask"]))
    raise ValueError(f"segkit does not draw shapes of type '{kind}'")


def _cover_bitmap(geometry: tuple[int, int, str], size: Size) -> Patch:
    top, left, text = geometry
    bitmap = Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"])
    return Patch(top, left, np.asarray(bitmap.convert("L")) > 0)


LABELME = Format("labelme", ".json", _recognises, _read, file_per_image=True, overlap="later")
