"""Run lengths in a CSV file, as on Kaggle: pairs of a start, counted from 1, and a length."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from segkit.data.custom.formats.annotations import (
    FOREGROUND,
    Annotation,
    Document,
    Format,
    first_bytes,
    reading,
    stated_size,
)
from segkit.data.custom.formats.shapes import NOTHING, Patch, Shape, Size, cover_counts
from segkit.data.custom.text import MAX_JSON_MEGABYTES, read_text
from segkit.io.images import read_image

# For each column, its headings without spaces and underscores, the most telling first.
_HEADINGS = {
    "runs": (
        r"encodedpixels|rle(mask|masks|encoding)?|maskrle|runlengths?|encoding",
        r"segmentation|annotation|pixels|masks?|runs",
    ),
    "image": (r"(image|img|file)(id|name|path)?(classid|label)?", r"id|name"),
    "class": (
        r"(class(es)?|category|labels?)(name|id)?",
        r".*(class|category|type|kind)(name|id)?|organ|object|defect",
    ),
    "height": (r"(image|img)?height",),
    "width": (r"(image|img)?width",),
}
_RUNS = re.compile(rb"[,;\t\"']\s?\d+ \d+\s?[,;\t\"'\r\n]|\d,? \d+,? \d+,? \d")
_IMAGE_AND_CLASS = re.compile(r"(.+\.[A-Za-z]{3,4})_(.+)")  # a column such as ImageId_ClassId
TITLE_LINES = 10
"""The header is looked for in this many lines."""
CLEAR_RATIO = 1.3
"""One order is taken if it scores this many times the other."""


def _recognises(path: Path) -> bool:
    head = first_bytes(path)
    if "submission" in path.name.lower():  # its run lengths are only an example
        return False
    header = _find_header(head.decode(errors="replace").splitlines())
    return header is not None and (bool(_RUNS.search(head)) or b"encodedpixels" in head.lower())


def _find_header(lines: Sequence[str]) -> tuple[int, str, dict[str, int]] | None:
    """Its line, its separator, and the index of each column."""
    for number, line in enumerate(lines[:TITLE_LINES]):
        separator = max(",;\t|", key=line.count)
        cells = [re.sub(r"[\W_]", "", cell).casefold() for cell in line.split(separator)]
        columns: dict[str, int] = {}
        for column, headings in _HEADINGS.items():
            matches = [index for words in headings for index, cell in enumerate(cells) if re.fullmatch(words, cell)]
            matches = [index for index in matches if index not in columns.values()]
            if matches:
                columns[column] = matches[0]
        if "runs" in columns and "image" in columns:
            return number, separator, columns
    return None


def _read(path: Path) -> Document:
    text = read_text(path, MAX_JSON_MEGABYTES)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # one mask's runs can be megabytes
    images: dict[str, Annotation] = {}
    header = _find_header(text[: 1 << 16].splitlines())
    assert header, "it was recognised by its header"
    start, separator, columns = header
    lines = io.StringIO(text).readlines()[start + 1 :]
    for number, row in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), start + 2):
        if any(map(str.strip, row)):
            with reading(f"{path}, line {number},", "run-length"):
                if len(row) <= columns["image"] or len(row) < max(columns.values()):
                    raise ValueError("it has too few cells")
                _add_row({column: [*row, ""][index].strip() for column, index in columns.items()}, images)
    return Document(list(images.values()))


def _add_row(cells: dict[str, str], images: dict[str, Annotation]) -> None:
    image, name = cells["image"], cells.get("class", FOREGROUND).removesuffix(".0")
    if "class" not in cells and (both := _IMAGE_AND_CLASS.fullmatch(image)):
        image, name = both.groups()
    annotation = images.setdefault(image, Annotation(image, size=stated_size(cells.get("height"), cells.get("width"))))
    cells["runs"] = cells["runs"].strip("[]").replace(",", " ")
    if cells["runs"].casefold() not in ("", "-1", "0", "nan", "na", "n/a", "null", "none"):
        if not (image and name):
            raise ValueError("it names no image, or no class")
        annotation.shapes.append(Shape(name, _cover_runs, cells["runs"]))


def _cover_runs(text: str, size: Size) -> Patch:
    starts, lengths = np.array(text.split(), np.int64).reshape(-1, 2).T
    if not len(starts):
        return NOTHING
    starts = starts - (starts[0] > 0)  # a file that counts from 0 shows it only here
    edges = np.stack([starts, starts + lengths], 1).ravel()
    counts = np.diff(edges, prepend=0, append=size[0] * size[1])
    if (counts < 0).any():
        raise ValueError("its runs overlap, or go past the end of the image")
    return cover_counts(counts, size)


def likely_order(examples: Sequence[tuple[Path, Annotation]]) -> str | None:
    """Whether the runs go down the `columns` or along the `rows`, which a file never says, or None if it is unclear.

    The wrong order tears a shape into stripes or, in a square image, moves it away from the photo's own edges.
    """
    outline, contrast = np.ones(2), np.ones(2)
    for path, annotation in examples:
        grey = cv2.cvtColor(read_image(path), cv2.COLOR_RGB2GRAY)
        edges = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        for order, photo in enumerate((edges, edges.T)):
            mask = np.zeros(photo.shape, np.uint8)
            for shape in annotation.shapes:
                with reading(f"{annotation.image}'s row", "run-length"):
                    _cover_runs(shape.geometry, photo.shape).paint(mask, 1)
            on_outline = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
            outline[order] += on_outline.sum()
            contrast[order] += photo[on_outline].sum()
    compactness, edge_strength = 1 / outline, contrast / outline
    for by_columns, by_rows in (compactness, edge_strength):
        if max(by_columns, by_rows) > CLEAR_RATIO * min(by_columns, by_rows):
            return "columns" if by_columns > by_rows else "rows"
    return None


RUN_LENGTHS = Format("run-length", ".csv", _recognises, _read)
