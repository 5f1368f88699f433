"""Drafts as labelme, CVAT and Label Studio import them. All three show the same pixels."""

import base64
import json
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from segkit.core.counting import class_areas
from segkit.core.labels import IGNORE, LabelSpace, runs_of
from segkit.data.custom.formats.annotations import CHECKED
from segkit.inference.objects.regions import find_regions
from segkit.inference.objects.shapes import LABELME_VERSION
from segkit.review.outlines import Outline, name_of_class, unpainted_class

BRUSH_LENGTH_BITS = (3, 4, 8, 16)
"""The widths in which Label Studio's own encoder writes the length of a run."""


class Draft(NamedTuple):
    file_name: str
    """Of its image."""
    outlines: list[Outline]
    classes: np.ndarray
    """What the outlines paint."""


def as_labelme(draft: Draft, labels: LabelSpace) -> bytes:
    shapes = [
        {"label": name_of_class(index, labels), "shape_type": "polygon", "points": corners, "flags": {}}
        for index, corners in draft.outlines
    ]
    height, width = draft.classes.shape
    image = {"imagePath": draft.file_name, "imageData": None, "imageHeight": height, "imageWidth": width}
    return json.dumps({"version": LABELME_VERSION, "flags": {CHECKED: False}, "shapes": shapes, **image}).encode()


def cvat_image(draft: Draft, number: int, labels: LabelSpace) -> Element:
    """One mask for each region, which CVAT's brush can edit."""
    height, width = draft.classes.shape
    image = Element("image", id=str(number), name=draft.file_name, width=str(width), height=str(height))
    for region in find_regions(draft.classes, _drawn_classes(labels), min_area=1):
        values, lengths = runs_of(region.bitmap().reshape(1, -1))
        runs = [0] * int(values[0]) + lengths.tolist()  # the first run is outside the mask
        box = dict(zip(("left", "top", "width", "height"), map(str, region.box), strict=True))
        fields = {"source": "auto", "occluded": "0", "z_order": "0", "rle": ", ".join(map(str, runs)), **box}
        SubElement(image, "mask", fields, label=name_of_class(region.class_index, labels))
    return image


def as_cvat(images: list[Element], labels: LabelSpace) -> bytes:
    """The format "CVAT for images 1.1"."""
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    listed = SubElement(SubElement(SubElement(root, "meta"), "task"), "labels")
    for fields in cvat_labels(labels):
        label = SubElement(listed, "label")
        for key in ("name", "color", "type"):
            SubElement(label, key).text = fields[key]
    root.extend(images)
    indent(root)
    return tostring(root, "utf-8", xml_declaration=True)


def cvat_labels(labels: LabelSpace) -> list[dict[str, Any]]:
    """For the "Raw" tab of a new task. CVAT imports only shapes whose labels the task has."""
    classes = [{"name": name, "color": color, "type": "any"} for name, color in _names_and_colors(labels)]
    return [{**label, "attributes": []} for label in [*classes, {"name": CHECKED, "color": "#22aa55", "type": "tag"}]]


def label_studio_task(draft: Draft, jpeg: bytes, labels: LabelSpace) -> dict[str, Any]:
    """The image is inside the task, so that Label Studio needs no access to any folder."""
    height, width = draft.classes.shape
    areas = class_areas(draft.classes)
    results = [
        {
            "id": f"class{index}",
            "type": "brushlabels",
            "from_name": "classes",
            "to_name": "image",
            "original_width": width,
            "original_height": height,
            "image_rotation": 0,
            "value": {
                "format": "rle",
                "rle": brush_stroke(draft.classes == index),
                "brushlabels": [name_of_class(index, labels)],
            },
        }
        for index in _drawn_classes(labels)
        if areas[index]
    ]
    data = {"draft_of": draft.file_name, "image": f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"}
    return {"data": data, "predictions": [{"model_version": "segkit draft", "result": results}]}


def label_studio_config(labels: LabelSpace) -> bytes:
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image", zoom="true", zoomControl="true")
    brushes = SubElement(view, "BrushLabels", name="classes", toName="image")
    for name, color in _names_and_colors(labels):
        SubElement(brushes, "Label", value=name, background=color)
    indent(view)
    return tostring(view, "utf-8", xml_declaration=False)


def brush_stroke(covered: np.ndarray) -> list[int]:
    """RGBA bytes as a stream of bits, which `formats/label_studio.py` describes."""
    bits = [f"{4 * covered.size:032b}{8 - 1:05b}", *(f"{width - 1:04b}" for width in BRUSH_LENGTH_BITS)]
    values, lengths = runs_of(covered.reshape(1, -1))
    for value, pixels in zip(values.tolist(), lengths.tolist(), strict=True):
        for length in _no_longer_than(4 * pixels, 2 ** BRUSH_LENGTH_BITS[-1]):
            number, width = next(entry for entry in enumerate(BRUSH_LENGTH_BITS) if length <= 2 ** entry[1])
            bits.append(f"1{number:02b}{length - 1:0{width}b}{255 * value:08b}")
    return np.packbits(np.frombuffer("".join(bits).encode(), np.uint8) == ord("1")).tolist()


def _no_longer_than(length: int, longest: int) -> Iterator[int]:
    return (min(length - start, longest) for start in range(0, length, longest))


def _drawn_classes(labels: LabelSpace) -> list[int]:
    return [index for index in [*range(len(labels)), IGNORE] if index != unpainted_class(labels)]


def _names_and_colors(labels: LabelSpace) -> list[tuple[str, str]]:
    indices = [*range(len(labels)), IGNORE]
    colors = labels.paint(np.array(indices))
    return [
        (name_of_class(index, labels), f"#{bytes(color).hex()}") for index, color in zip(indices, colors, strict=True)
    ]
