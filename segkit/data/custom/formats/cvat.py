"""CVAT for images 1.1: one XML file."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from segkit.core.errors import InputError, first_few
from segkit.data.custom.formats.annotations import (
    CHECKED,
    Annotation,
    Document,
    Format,
    first_bytes,
    reading,
    stated_size,
)
from segkit.data.custom.formats.shapes import (
    Patch,
    Shape,
    Size,
    box,
    circle,
    cover_counts,
    cover_polygons,
    cover_with_pillow,
    ellipse,
    rotated,
)
from segkit.data.custom.text import MAX_JSON_MEGABYTES, read_text

_DRAWN = ("polygon", "mask", "ellipse", "box", "polyline", "points")


def _recognises(path: Path) -> bool:
    head = first_bytes(path)
    return b"<annotations" in head and b"<track " not in head


def _read(path: Path) -> Document:
    text = read_text(path, MAX_JSON_MEGABYTES)
    if "<!ENTITY" in text:  # a few lines of them can expand to gigabytes
        raise InputError(f"{path} defines XML entities, which CVAT never writes. Export it again.")
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML ({error}). Export it again.") from None
    if root.find("track") is not None:
        raise InputError(f"{path} holds CVAT's tracks, which segkit does not read. Export it as 'CVAT for images'.")
    with reading(path, "CVAT"):
        annotations = [_annotation(image) for image in root.iterfind("image")]
    labels = [label for label in root.iterfind("meta//labels/label") if label.findtext("type") != "tag"]
    others = sorted({element.tag for element in root.iterfind("image/*")} - {*_DRAWN, "tag"})
    notes = [f"Left out, as they cover no region: the shapes of type {first_few(others)} in {path}"] if others else []
    return Document(annotations, [label.findtext("name", "").strip() for label in labels], notes)


def _annotation(image: ElementTree.Element) -> Annotation:
    elements = sorted((element for element in image if element.tag in _DRAWN), key=lambda e: int(e.get("z_order", 0)))
    shapes = [
        shape._replace(layer=int(element.get("z_order", 0)))
        for element in elements
        for shape in _shapes(element.tag, element.attrib)
    ]
    size = stated_size(image.get("height"), image.get("width"))
    is_checked = any(tag.get("label") == CHECKED for tag in image.iterfind("tag"))
    return Annotation(image.attrib["name"], shapes, size, split=image.get("subset"), is_checked=is_checked)


def _shapes(kind: str, fields: dict[str, str]) -> list[Shape]:
    def numbers(*keys: str) -> list[float]:
        return [float(fields[key]) for key in keys]

    name, degrees = fields["label"].strip(), float(fields.get("rotation", 0))
    if kind == "mask":
        return [Shape(name, _cover_mask, (*map(int, numbers("top", "left", "height", "width")), fields["rle"]))]
    if kind == "ellipse":
        x, y, *radii = numbers("cx", "cy", "rx", "ry")
        return [Shape(name, cover_polygons, [ellipse((x, y), (radii[0], radii[1]), degrees)])]
    if kind == "box":
        corners = box(*numbers("xtl", "ytl", "xbr", "ybr"))
        return [Shape(name, cover_polygons, [rotated(corners, degrees, corners.mean(0))], is_outline=False)]
    points = np.array([point.split(",") for point in fields["points"].split(";")], float)
    if kind == "polygon":
        return [Shape(name, cover_polygons, [points.ravel().tolist()])]
    if kind == "polyline":
        return [Shape(name, cover_with_pillow, ("line", points), is_outline=False)]
    return [Shape(name, cover_with_pillow, circle(point), is_outline=False) for point in points]


def _cover_mask(geometry: tuple[int, int, int, int, str], size: Size) -> Patch:
    """Its runs go along the rows of its own box."""
    top, left, height, width, text = geometry
    if height * width > 4 * size[0] * size[1]:
        raise ValueError("a mask is far larger than its image")
    patch = cover_counts(np.array(text.split(","), np.int64), (width, height)).transposed()
    return Patch(top + patch.top, left + patch.left, patch.covered)


CVAT = Format("CVAT", ".xml", _recognises, _read)
