"""zoo.tsv: the published files, and what each one is.

The config text inside them is not read. Nearly all are older than mmsegmentation's first release, whose names for the
settings they need not share. The table has the values of its 1.2.2 configs, with which these files are listed.
"""

import csv
import hashlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

# What all the published models have in common.
_SHARED_MODEL_KEYS = {
    "output_stride": 8,
    "width": 512,
    "recurrence": 2,
    "nonlocal_mode": "embedded_gaussian",
    "nonlocal_scale": True,
    "nonlocal_reduction": 2,
    "position_reduction": 8,
}


@dataclass(frozen=True)
class Published:
    """One row of the table."""

    name: str
    miou: str
    encoder: str
    head: str
    align_corners: str
    fit: str
    window: str
    stride: str
    path: str
    """On the server."""

    @property
    def file_name(self) -> str:
        return PurePosixPath(self.path).name

    def has_hash(self, sha256: str) -> bool:
        """The file's name ends in eight digits of a SHA-256, which is usually that of the file itself."""
        return self.file_name.endswith(f"-{sha256[:8]}.pth")

    def config_tree(self) -> dict[str, Any]:
        model = {"encoder": self.encoder, "head": self.head, "align_corners": self.align_corners == "true"}
        return {
            "name": self.name,
            "data": {"format": self.name.split("/")[0]},
            "model": _SHARED_MODEL_KEYS | model,
            "test": {"fit": _size(self.fit), "window": _size(self.window), "stride": _size(self.stride)},
        }


def published() -> dict[str, Published]:
    with Path(__file__).with_name("zoo.tsv").open() as table:
        return {f"zoo/{row['name']}": Published(**row) for row in csv.DictReader(table, delimiter="\t")}


def recognise(file_name: str, sha256: str) -> Published | None:
    """The published model that a file is: by its content, or else by its name."""
    models = published().values()
    by_content = [model for model in models if model.has_hash(sha256)]
    by_name = [model for model in models if model.file_name == file_name]
    return next(iter(by_content + by_name), None)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _size(cell: str) -> tuple[int, ...] | None:
    return None if cell == "-" else tuple(map(int, cell.split(",")))
