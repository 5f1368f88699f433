"""`objects.csv` and `shapes/` of an output folder. They are made from the masks as those are on disk."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import yaml

from segkit.core.errors import InputError, first_few, suggest
from segkit.core.labels import LabelSpace
from segkit.inference.file_memo import FileMemo
from segkit.inference.objects import shapes
from segkit.inference.objects.measures import COLUMNS, FRAME_COLUMNS, GROUND_COLUMNS, measures
from segkit.inference.objects.tracing import ResultMask, TracedPage
from segkit.inference.outputs import path_from
from segkit.inference.table_files import TableFiles
from segkit.io.files import write_atomically
from segkit.io.tables import as_table
from segkit.runtime.console import progress

RECORD = ".segkit-objects.json"
TABLE_FORMATS = ("csv", "json")
SHAPE_FORMATS = ("geojson", "coco", "labelme", "yolo")
COCO_FILE = "_annotations.coco.json"


@dataclass(frozen=True)
class ObjectRequest:
    tables: tuple[str, ...] = ()
    shapes: tuple[str, ...] = ()
    min_area: int = 1

    @classmethod
    def of(cls, objects: str | None, shapes: str | None, min_area: int | None, out: Path) -> "ObjectRequest":
        """With what earlier commands asked for in this folder, which would otherwise be left outdated."""
        for option, value, known in (("--objects", objects, TABLE_FORMATS), ("--shapes", shapes, SHAPE_FORMATS)):
            if value not in (None, *known):
                raise InputError(f"{option} cannot be {value!r}. {suggest(str(value), known)}")
        earlier = cls._recorded_in(out)
        if min_area is None:
            min_area = 1 if objects or shapes else earlier.min_area
        elif min_area < 0:
            raise InputError(f"--min-area is {min_area}. Give a number of pixels, such as 20.")
        return cls(
            tuple(name for name in TABLE_FORMATS if name in (objects, *earlier.tables)),
            tuple(name for name in SHAPE_FORMATS if name in (shapes, *earlier.shapes)),
            min_area,
        )

    @classmethod
    def _recorded_in(cls, out: Path) -> "ObjectRequest":
        """Without the formats whose files have since been deleted."""
        with suppress(OSError, ValueError, TypeError, KeyError):
            record = json.loads((out / RECORD).read_bytes())
            tables = tuple(name for name in record["tables"] if (out / f"objects.{name}").exists())
            return cls(tables, tuple(record["shapes"]) if (out / "shapes").exists() else (), int(record["min_area"]))
        return cls()

    def __bool__(self) -> bool:
        return bool(self.tables or self.shapes)


class ObjectFiles:
    def __init__(self, request: ObjectRequest, out: Path, images: dict[Path, Path], memo: FileMemo) -> None:
        """`images` gives the image of each mask file."""
        self.request, self.out = request, out
        self.notes: list[str] = []
        self.masks: list[ResultMask] = []
        self._counts: dict[Path, Counter[str]] = {}
        """Of each traced mask, the objects of each class."""
        for path, image in images.items():
            with self._skipping_if_unreadable(path):
                if mask := ResultMask.open(path, image, memo):
                    self.masks.append(mask)
                else:
                    self.notes.append(f"{path} is not marked as segkit's mask, so its objects are left out.")

    def write(self, labels: LabelSpace, tables: TableFiles) -> None:
        write_atomically(self.out / RECORD, json.dumps(asdict(self.request)).encode())
        places = []
        for file_format in self.request.tables:
            name = f"objects.{file_format}"
            written = tables.write(name, as_table(("image", *self._columns()), self._rows(), file_format))
            places.append(written)
            if written.name != name:
                self.notes.append(f"{self.out / name} may hold your changes, so it is kept. The new one is {written}.")
        if self.request.shapes:
            files = (file for file_format in self.request.shapes for file in self._shape_files(file_format, labels))
            if kept := TableFiles(self.out / "shapes").replace_all(files):
                self.notes.append(
                    f"Kept, as they may hold your changes: {first_few(kept)}. For new ones, move them away."
                )
            places.append(self.out / "shapes")
        self.notes.append(f"{self._describe_counts()} They are in {' and '.join(map(str, places))}.")

    def _describe_counts(self) -> str:
        total = sum(self._counts.values(), Counter[str]())
        least = f" of at least {self.request.min_area:,} pixels" if self.request.min_area > 1 else ""
        by_class = first_few([f"{name} {count:,}" for name, count in total.most_common()])
        return f"Objects{least}: {by_class or 'none'}."

    @contextmanager
    def _skipping_if_unreadable(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError):
            self.notes.append(f"{path} cannot be read to its end, so some or all of its objects are left out.")

    def _pages(self, mask: ResultMask) -> Iterator[TracedPage]:
        counts = self._counts[mask.path] = Counter()
        with self._skipping_if_unreadable(mask.path):
            for page in mask.pages(self.request.min_area):
                counts.update(mask.labels.names[region.class_index] for region in page.regions)
                yield page

    def _counting(self, masks: list[ResultMask]) -> Iterator[ResultMask]:
        with progress("Tracing", len(masks)) as advance:
            for mask in masks:
                yield mask
                advance()

    def _columns(self) -> tuple[str, ...]:
        has_scenes = any(mask.grid for mask in self.masks)
        has_pages = any(mask.has_pages for mask in self.masks)
        return COLUMNS + GROUND_COLUMNS * has_scenes + FRAME_COLUMNS * has_pages

    def _rows(self) -> Iterator[list[object]]:
        columns = self._columns()
        for mask in self._counting(self.masks):
            for page in self._pages(mask):
                yield from ([str(mask.image), *map(row.get, columns)] for row in measures(mask, page))

    def _shape_files(self, file_format: str, labels: LabelSpace) -> Iterator[tuple[str, Iterable[bytes]]]:
        """Each file's name and content."""
        if file_format == "geojson":
            for mask in self._counting(self.masks):
                # A video may share its name with a photo.
                name = mask.path.stem + ".frames" * mask.has_pages
                yield f"{name}.geojson", shapes.as_geojson(mask, self._pages(mask))
            return
        if stacks := [mask.image for mask in self.masks if mask.has_pages]:
            self.notes.append(f"{file_format} has no frames, so {first_few(stacks)} got no shapes. geojson has them.")
        stills = [mask for mask in self.masks if not mask.has_pages]
        pages = ((mask, page) for mask in self._counting(stills) for page in self._pages(mask))
        # A corrected mask outlives its model, and may have other classes.
        all_labels = [labels, *(mask.labels for mask in stills)]
        names = list(dict.fromkeys(name for one in all_labels for name in shapes.object_names(one)))
        if file_format == "coco":
            folder = _common_folder([mask.image for mask in stills])
            yield (
                COCO_FILE,
                shapes.as_coco(((path_from(folder, mask.image), mask, page) for mask, page in pages), names),
            )
        elif file_format == "labelme":
            for mask, page in pages:
                yield (
                    f"{mask.path.stem}.json",
                    [shapes.as_labelme(mask, page, path_from(self.out / "shapes", mask.image))],
                )
        else:
            yield "data.yaml", [yaml.safe_dump({"names": dict(enumerate(names))}, allow_unicode=True).encode()]
            for mask, page in pages:
                yield f"{mask.path.stem}.txt", [shapes.as_yolo(mask, page, names)]


def _common_folder(images: list[Path]) -> Path:
    return Path(os.path.commonpath([image.parent.resolve() for image in images] or [Path()]))
