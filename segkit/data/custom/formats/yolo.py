"""YOLO: X.txt for each image. A line is a class number and a polygon, in coordinates from 0 to 1."""

import re
from pathlib import Path

import numpy as np

from segkit.config.typed_yaml import MAX_BYTES, read_yaml
from segkit.core.errors import InputError
from segkit.data.custom.class_list import Entry
from segkit.data.custom.formats.annotations import Annotation, Document, Format, first_bytes, reading
from segkit.data.custom.formats.shapes import Shape, box, cover_normalised
from segkit.data.custom.text import read_text

_FIRST_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0+)?([ \t]+-?(\d?\.\d+|[01])(e-?\d+)?(?=\s|$)){4}")
MAX_COORDINATE = 2
"""A larger coordinate is in pixels."""


def _recognises(path: Path) -> bool:
    return bool(_FIRST_LINE.match(first_bytes(path)))


def _read(path: Path) -> Document:
    shapes = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if cells := line.split():
            with reading(f"{path}, line {number},", "YOLO"):
                shapes.append(_shape(np.array(cells, float)))
    return Document([Annotation(path.name, shapes)])


def _shape(numbers: np.ndarray) -> Shape:
    name, coordinates = str(int(numbers[0])), numbers[1:]
    coordinates = coordinates[: len(coordinates) // 2 * 2]  # a model's predictions end in their confidence
    if len(coordinates) < 4 or not np.abs(coordinates).max() <= MAX_COORDINATE:
        raise ValueError("it should hold a class number, then pairs of x and y from 0 to 1")
    if len(coordinates) > 4:
        return Shape(name, cover_normalised, [coordinates])
    centre, half = coordinates[:2], coordinates[2:] / 2
    return Shape(name, cover_normalised, [box(*(centre - half), *(centre + half))], is_outline=False)


def read_names(path: Path) -> list[Entry]:
    """The classes of a data.yaml, or none for another YAML file."""
    with path.open("rb") as file:
        text = file.read(MAX_BYTES + 1)
    if not re.search(rb"^(\xef\xbb\xbf)?names\s*:", text, re.MULTILINE):
        return []
    content = read_yaml(text, path)
    if isinstance(content, dict) and "kpt_shape" in content:
        raise InputError(
            f"{path} describes YOLO's key points, which are no outlines. Export the data for segmentation."
        )
    with reading(path, "YOLO"):
        names = content["names"]
        numbered = names.items() if isinstance(names, dict) else enumerate(list(names))
        return [Entry(str(name).strip(), int(number)) for number, name in numbered]


YOLO = Format("YOLO", ".txt", _recognises, _read, file_per_image=True)
