"""Label Studio: its JSON and JSON-MIN exports, and the PNGs of its brush."""

import base64
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from PIL import Image

from segkit.data.custom.formats.annotations import Annotation, Document, Format, first_bytes, reading, stated_size
from segkit.data.custom.formats.shapes import (
    Patch,
    Shape,
    Size,
    box,
    circle,
    cover_normalised,
    cover_polygons,
    cover_with_pillow,
    ellipse,
    rotated,
)
from segkit.data.custom.text import read_json
from segkit.io.images import IMAGE_SUFFIXES

BRUSH_FILE = re.compile(
    r"task-(?P<task>\d+)-annotation-(?P<annotation>\d+)-by-(?P<author>[^-]*)-(?P<tag>[^-]+)-(?P<name>.+)-\d+"
)
"""The stem of a brush PNG. It names a task, and only the JSON says which image that is."""

_UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")
_FIELDS = re.compile(rb'"(original_width|completed_by|annotation_id|file_upload|from_name|was_cancelled|draft_of)"')


def _recognises(path: Path) -> bool:
    head = first_bytes(path).lstrip(b"\xef\xbb\xbf \r\n\t")
    has_tasks = b'"data"' in head and b'"annotations"' in head
    return head.startswith(b"[") and (has_tasks or bool(_FIELDS.search(head)) or b'"rle"' in head)


def _read(path: Path) -> Document:
    tasks = read_json(path)
    with reading(path, "Label Studio"):
        return Document([annotation for task in tasks for annotation in _annotations(task)])


def images_by_task(path: Path) -> dict[str, str]:
    with reading(path, "Label Studio"):
        return {str(task["id"]): _image_of(task) for task in read_json(path)}


def names_for(stated: str) -> list[str]:
    """An upload gets eight hex digits before its name, which the user's own copy lacks."""
    return [stated, _UPLOAD_PREFIX.sub("", f"/{stated}").lstrip("/")]


def _image_of(task: dict[str, Any]) -> str:
    for value in task.get("data", task).values():
        if isinstance(value, str):
            # Such as /data/upload/1/x.jpg, /data/local-files/?d=x.jpg, or a signed address.
            address = unquote(value.partition("?d=")[2] or value.partition("?")[0])
            if address.lower().endswith(tuple(IMAGE_SUFFIXES)):
                return address
    raise ValueError(f"task {task.get('id')} names no image file")


def _annotations(task: dict[str, Any]) -> Iterator[Annotation]:
    """A task that was skipped, or not yet labelled, gives none."""
    if "data" not in task:  # JSON-MIN, which has one record for each annotation
        regions = [item for value in task.values() if isinstance(value, list) for item in value]
        if regions or task.get("annotation_id"):
            yield _annotation(_image_of(task), regions, task.get("annotator"))
        return
    records = task.get("annotations", task.get("completions", []))
    finished = [record for record in records if not record.get("was_cancelled")]
    ground_truth = [record for record in finished if record.get("ground_truth")]
    for record in ground_truth or finished:
        # A region and its label may be two results of one id.
        by_id: dict[object, dict[str, Any]] = {}
        for number, result in enumerate(record["result"]):
            by_id.setdefault(result.get("id", number), {}).update(result, **result.get("value", {}))
        author = record.get("completed_by")
        yield _annotation(_image_of(task), list(by_id.values()), author["id"] if isinstance(author, dict) else author)


def _annotation(image: str, regions: list[Any], author: object) -> Annotation:
    annotation = Annotation(image, author=str(author), is_checked=True)  # it exists only once it is submitted
    for region in regions:
        if isinstance(region, dict) and region.keys() & {"rle", "imageDataURL", "points", "x", "vertices"}:
            annotation.size = stated_size(region.get("original_height"), region.get("original_width"))
            annotation.shapes.append(_shape(region, annotation.size))
    return annotation


def _shape(region: dict[str, Any], size: Size | None) -> Shape:
    """Its coordinates are percentages of the width and height."""
    names = [name for key, value in region.items() if key.endswith("labels") for name in value]
    if len(names) > 1:
        raise ValueError(f"a region has the labels {names}, and a pixel can have only one")
    name = str(names[0]).strip() if names else "no_label"  # as Label Studio's own exports call it
    if "rle" in region:
        return Shape(name, _cover_brush, bytes(map(int, region["rle"])))
    if "imageDataURL" in region:
        return Shape(name, _cover_bitmask, region["imageDataURL"])
    if "points" in region:
        return Shape(name, cover_normalised, [np.array(region["points"], float) / 100])
    if "vertices" in region or size is None:
        raise ValueError("a region is a vector, or lacks the image's size")
    across, down = size[1] / 100, size[0] / 100  # the pixels in one percent
    x, y, degrees = region["x"] * across, region["y"] * down, region.get("rotation") or 0
    if "radiusX" in region:
        radii = region["radiusX"] * across, region["radiusY"] * down
        return Shape(name, cover_polygons, [ellipse((x, y), radii, degrees)])
    if "height" in region:
        corners = box(x, y, x + region["width"] * across, y + region["height"] * down)
        return Shape(name, cover_polygons, [rotated(corners, degrees, (x, y))], is_outline=False)
    return Shape(name, cover_with_pillow, circle((x, y)), is_outline=False)


def _cover_bitmask(address: str, size: Size) -> Patch:
    picture = Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2])), formats=["PNG"])
    return Patch(0, 0, np.asarray(picture.convert("RGBA").getchannel("A")) >= 128)


def _cover_brush(packed: bytes, size: Size) -> Patch:
    """The brush's RGBA bytes, of which alpha is the stroke, as a stream of bits.

    The header has the count of bytes (32 bits), the bits in a byte less 1 (5), and four widths less 1 (4 each). A run
    has a flag (1), the number of its width (2), and its length less 1. Then comes one byte to repeat if the flag is
    set, and otherwise every byte.
    """
    bits = (np.unpackbits(np.frombuffer(packed, np.uint8)) + ord("0")).tobytes()
    position = 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        return int(bits[position - count : position], 2)

    total, value_bits = take(32), take(5) + 1
    if total != 4 * size[0] * size[1]:
        raise ValueError("a brush stroke is not of its image's size")
    widths = [take(4) + 1 for _ in range(4)]
    rgba = bytearray()
    while len(rgba) < total:
        repeats = take(1)
        length = take(widths[take(2)]) + 1
        rgba += bytes([take(value_bits)]) * length if repeats else bytes(take(value_bits) for _ in range(length))
    alpha = np.frombuffer(rgba, np.uint8)[3:total:4].reshape(size)
    return Patch(0, 0, alpha > alpha.max() // 2)


LABEL_STUDIO = Format("Label Studio", ".json", _recognises, _read)
