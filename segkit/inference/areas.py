"""The area of each class in each predicted mask, as one CSV or JSON file."""

import json
from pathlib import Path

from segkit.counting import class_areas
from segkit.errors import InputError
from segkit.files import write_atomically
from segkit.images import read_mask
from segkit.labels import LabelSpace
from segkit.tables import as_csv
from segkit.threads import map_ahead

_COLUMNS = ("image", "class", "pixels", "share")
_OPENINGS = (as_csv([_COLUMNS]), b'[{"image": ', b"[]")


def areas_path(out: Path, kind: str) -> Path:
    path = out / f"areas.{kind}"
    if path.exists():
        with path.open("rb") as file:
            if not file.read(64).startswith(_OPENINGS):
                raise InputError(f"{path} exists and is not segkit's, so it is not overwritten. Choose another --out.")
    return path


def write_areas(path: Path, masks: dict[Path, Path], labels: LabelSpace) -> None:
    """One row for each image and class. `masks` gives each image's mask file."""
    counts = map_ahead(lambda mask: class_areas(read_mask(mask))[: len(labels)].tolist(), masks.values())
    rows = [
        (str(image), name, pixels, round(pixels / total, 6))
        for image, areas in zip(masks, counts, strict=True)
        if (total := sum(areas))
        for name, pixels in zip(labels.names, areas, strict=True)
    ]
    if path.suffix == ".csv":
        write_atomically(path, as_csv([_COLUMNS, *rows]))
    else:
        write_atomically(path, json.dumps([dict(zip(_COLUMNS, row, strict=True)) for row in rows]).encode())
