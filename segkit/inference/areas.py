"""The area of each class in each mask of an output folder, as one CSV or JSON file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from segkit.core.counting import class_areas
from segkit.core.errors import InputError
from segkit.core.labels import Color, LabelSpace
from segkit.inference.file_memo import FileMemo
from segkit.inference.outputs import was_edited
from segkit.inference.table_files import TableFiles
from segkit.io.files import digest
from segkit.io.geotiff import is_georeferenced
from segkit.io.provenance import class_indices, origin_of
from segkit.io.results import Page, read_result
from segkit.io.tables import as_table
from segkit.runtime.threads import map_ahead

_COLUMNS = ("image", "class", "pixels", "share")
_FRAME_COLUMNS = ("frame", "seconds")
_OPENINGS = (",".join(_COLUMNS).encode(), b'[{"image": ', b"[]")

Row = tuple[Any, ...]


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


class Areas:
    """One row for each mask, page and class. Rows are made as they are written, for a long video has millions."""

    def __init__(self, images: dict[Path, Path], labels: LabelSpace, memo: FileMemo) -> None:
        """`images` gives the image of each mask file."""
        self._images, self._labels, self._memo = images, labels, memo
        self._stacks = {mask for mask in images if mask.suffix == ".tif" and not is_georeferenced(mask)}
        self._columns = _COLUMNS + _FRAME_COLUMNS if self._stacks else _COLUMNS
        self._notes: dict[Path, str] = {}

    @property
    def notes(self) -> list[str]:
        """On masks that `encode` could not count in full."""
        return [self._notes[mask] for mask in self._images if mask in self._notes]

    def encode(self, file_format: str) -> Iterator[bytes]:
        rows = (row[: len(self._columns)] for row in self._rows())
        return as_table(self._columns, rows, file_format)

    def _rows(self) -> Iterator[Row]:
        def count_ahead(mask: Path) -> Iterator[Row]:
            rows = self._rows_of(mask)
            return rows if mask in self._stacks else iter(list(rows))

        for rows in map_ahead(count_ahead, self._images):
            yield from rows

    def _rows_of(self, mask: Path) -> Iterator[Row]:
        origin = origin_of(mask)
        # A corrected mask outlives its model, and keeps that model's classes.
        classes = origin if origin and origin.kind == "masks" else self._labels
        all_strays = 0
        try:
            for (*counts, strays), frame, seconds in self._count(mask, classes.colors):
                if strays and not origin:
                    self._notes[mask] = f"{mask} does not hold the model's classes, so it is left out of the areas."
                    return
                all_strays += strays
                total = sum(counts) or 1
                for name, pixels in zip(classes.names, counts, strict=True):
                    yield str(self._images[mask]), name, pixels, round(pixels / total, 6), frame, seconds
            # segkit itself gives no class only where the image has no data.
            if all_strays and origin and was_edited(mask, origin, self._memo):
                self._notes[mask] = f"{mask} has {all_strays:,} pixels of no class, which the areas leave out."
        except (InputError, OSError):
            self._notes[mask] = f"{mask} cannot be read to its end, so the areas lack some or all of it."

    def _count(self, mask: Path, colors: tuple[Color, ...]) -> Iterator[tuple[list[int], int | None, float | None]]:
        """Each page's counts, and its number and time if it has them."""
        counted = ((_count_pixels(page, colors), page.time) for page in read_result(mask))
        if mask in self._stacks:
            yield from ((counts, number, time) for number, (counts, time) in enumerate(counted))
        else:
            yield self._memo.recall(f"areas {digest([str(colors)])}", mask, lambda: next(counted)[0]), None, None


def _count_pixels(page: Page, colors: tuple[Color, ...]) -> list[int]:
    """The pixels of each class, and last those of no class."""
    counts = np.sum([class_areas(class_indices(strip, colors)) for strip in page.strips], axis=0).tolist()
    return [*counts[: len(colors)], sum(counts[len(colors) :])]
