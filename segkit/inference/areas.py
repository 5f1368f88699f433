"""The area of each class in each mask of an output folder, as one CSV or JSON file."""

import json
from dataclasses import dataclass
from pathlib import Path

from segkit.core.counting import class_areas
from segkit.core.errors import InputError
from segkit.core.labels import Color, LabelSpace
from segkit.inference.file_memo import FileMemo
from segkit.inference.table_files import TableFiles
from segkit.io.files import digest
from segkit.io.images import open_image
from segkit.io.provenance import class_indices, origin_of
from segkit.io.tables import as_csv
from segkit.runtime.threads import map_ahead

_COLUMNS = ("image", "class", "pixels", "share")
_OPENINGS = (",".join(_COLUMNS).encode(), b'[{"image": ', b"[]")

Row = tuple[str, str, int, float]


@dataclass
class Areas:
    rows: list[Row]
    notes: list[str]
    """On masks that could not be counted in full."""

    def encode(self, file_format: str) -> bytes:
        if file_format == "csv":
            return as_csv([_COLUMNS, *self.rows])
        return json.dumps([dict(zip(_COLUMNS, row, strict=True)) for row in self.rows]).encode()


def areas_tables(out: Path, asked_format: str | None, tables: TableFiles) -> list[str]:
    """The names to write: the one asked for, and those of earlier commands, which would otherwise be outdated."""
    names = {file_format: f"areas.{file_format}" for file_format in ("csv", "json")}
    return [
        name
        for file_format, name in names.items()
        if file_format == asked_format or tables.versions(name) or looks_like_areas(out / name)
    ]


def looks_like_areas(path: Path) -> bool:
    """For a table that is in no record, such as one of release 0.1."""
    try:
        with path.open("rb") as file:
            return file.read(64).startswith(_OPENINGS)
    except OSError:
        return False


def count_areas(images: dict[Path, Path], labels: LabelSpace, memo: FileMemo) -> Areas:
    """One row for each mask and class. `images` gives the image of each mask file."""
    areas = Areas([], [])
    for part in map_ahead(lambda mask: _count_mask(mask, images[mask], labels, memo), images):
        areas.rows += part.rows
        areas.notes += part.notes
    return areas


def _count_mask(mask: Path, image: Path, labels: LabelSpace, memo: FileMemo) -> Areas:
    origin = origin_of(mask)
    # A corrected mask outlives its model, and keeps that model's classes.
    classes = origin if origin and origin.kind == "masks" else labels
    try:
        question = f"areas {digest([str(classes.colors)])}"
        *counts, strays = memo.recall(question, mask, lambda: _count_pixels(mask, classes.colors))
    except (InputError, OSError):
        return Areas([], [f"{mask} cannot be read, so it is left out of the areas."])
    total = sum(counts)
    if not total or (strays and not origin):
        return Areas([], [f"{mask} does not hold the model's classes, so it is left out of the areas."])
    rows = [
        (str(image), name, pixels, round(pixels / total, 6)) for name, pixels in zip(classes.names, counts, strict=True)
    ]
    return Areas(rows, [f"{mask} has {strays:,} pixels of no class, which the areas leave out."] if strays else [])


def _count_pixels(mask: Path, colors: tuple[Color, ...]) -> list[int]:
    """The pixels of each class, and last those of no class."""
    with open_image(mask) as image:
        counts = class_areas(class_indices(image, colors)).tolist()
    return [*counts[: len(colors)], sum(counts[len(colors) :])]
