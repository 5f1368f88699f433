"""Annotation files that add to a dataset's labels, whatever form those have: finding them, and reading them."""

import mmap
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from segkit.config import DataConfig
from segkit.core.errors import InputError, first_few
from segkit.core.labels import BACKGROUND, IGNORE, LabelSpace, match_names
from segkit.data.custom.draft_names import MARK, DraftName
from segkit.data.custom.folder import Folder, name_of, split_suffix, stem_of
from segkit.data.custom.formats.annotations import IGNORED_NAME, Annotation, ShapeDrawing, Style, drawn_names
from segkit.data.custom.formats.known import FORMATS
from segkit.data.custom.names import normalised_words
from segkit.data.custom.pairs.documents import read_document
from segkit.data.sample import Decoding, Sample
from segkit.io.files import stamp
from segkit.io.masks import MaskFile

LAYOUTS = ("labelstudio", "labelme", "cvat", "coco")
_OF_A_REVIEW = re.compile(r"review(-\d+)?\.(html|json)|labels\.json|config\.xml")
"""What comes along when the whole output folder is copied."""


@dataclass(frozen=True)
class Exported:
    """One image's shapes in an export. It is the `Drawing` of the sample that it labels."""

    path: Path
    annotation: Annotation
    style: Style

    @classmethod
    def of(cls, path: Path, annotation: Annotation, layout: str, config: DataConfig) -> "Exported":
        names = drawn_names((shape.name for shape in annotation.shapes), path)
        if not config.boxes and (marks := [shape.name for shape in annotation.shapes if not shape.is_outline]):
            raise InputError(
                f"{path} marks '{marks[0]}' in {annotation.image} with only a box, line or point. Draw its outline, "
                "or set data.boxes to fill, ignore or skip."
            )
        format = FORMATS[layout]
        return cls(path, annotation, Style(format.title, names, format.overlap, config.boxes))

    def draw(self, sample: Sample) -> MaskFile:
        """The tool was shown only the sample's own page or window, so the shapes cover just that."""
        annotation = replace(self.annotation, size=self.annotation.size or sample.size())
        return ShapeDrawing(annotation, [self.path], self.style).draw(Sample(sample.id, sample.image))

    def version(self) -> str:
        return str([self.style, self.annotation.image, self.annotation.author, stamp(self.path)])

    def laid_over(self, sample: Sample, labels: LabelSpace, config: DataConfig) -> Sample:
        decoding = Decoding(own_labels=self.own_labels(labels, config))
        return replace(sample, mask=self.path, drawing=self, decoding=decoding, mask_header=None, is_predicted=False)

    def own_labels(self, labels: LabelSpace, config: DataConfig) -> LabelSpace:
        """The dataset's classes, with a table for the drawn values. With no background, what is bare is ignored."""
        names = self.style.names
        ignored = [item for item in config.ignore or () if isinstance(item, str)]
        matches = match_names(names, labels.names) | dict.fromkeys(match_names(names, ignored), IGNORE)
        matches.setdefault(names.index(BACKGROUND), IGNORE)
        if unknown := [f"'{name}'" for value, name in enumerate(names) if value not in matches]:
            raise InputError(
                f"{self.path} has shapes named {first_few(unknown)}, and the dataset's classes are "
                f"{first_few(labels.names, 20)}. Rename the shapes, or add the name to the class list. A shape named "
                f"{IGNORED_NAME} is left out of training."
            )
        return replace(labels, table=(*matches.items(), (IGNORE, IGNORE)))

    def classes(self, sample: Sample, labels: LabelSpace, config: DataConfig) -> np.ndarray:
        return self.own_labels(labels, config).encode(self.draw(sample).pixels, self.path)


def read_exports(folder: Folder, config: DataConfig) -> Iterator[Exported]:
    """The corrections, and what labelme has saved beside unlabelled images. The latest round comes last."""
    beside_images = {f"{split_suffix(file)[0]}.json" for file in folder.unlabelled if not file.endswith(".json")}
    for file in sorted([*folder.corrections, *beside_images.intersection(folder.unlabelled)], key=_natural_order):
        if layout := _layout_of(folder, file):
            for annotation in read_document(folder, layout, file).annotations:
                yield Exported.of(folder.path(file), annotation, layout, config)


def unread_corrections(folder: Folder) -> list[str]:
    """Without pictures that have an export above them, which may be the images that it labels."""
    exports = {file for file in folder.corrections if _layout_of(folder, file)}
    explained = set(_below(exports, folder.photos_among(folder.corrections))) | exports
    return [file for file in folder.corrections if file not in explained and not _OF_A_REVIEW.fullmatch(name_of(file))]


def exports_of_drafts(folder: Folder) -> list[str]:
    """Wherever they lie, the annotation files that are about drafts alone, and the copies of those drafts' images."""
    picture_stems = set(map(stem_of, folder.pictures))
    exports, drafts = [], set()
    for file in folder.with_suffix((".json", ".xml")):
        is_about_another_image = stem_of(file) in picture_stems and MARK not in name_of(file)
        if is_about_another_image or not _mentions_a_draft(folder.path(file)):
            continue
        if layout := _layout_of(folder, file):
            named = {DraftName.parse(one.image) for one in read_document(folder, layout, file).annotations}
            if None not in named:
                exports.append(file)
                drafts |= named
    return exports + [file for file in _below(exports, folder.pictures) if DraftName.parse(file) in drafts]


def _below(exports: Iterable[str], files: list[str]) -> list[str]:
    folders = tuple({export.removesuffix(name_of(export)) for export in exports})
    return [file for file in files if file.startswith(folders)]


def _mentions_a_draft(path: Path) -> bool:
    if MARK in path.name or not path.stat().st_size:
        return MARK in path.name
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(MARK.encode()) >= 0


def _layout_of(folder: Folder, file: str) -> str | None:
    formats = {layout: FORMATS[layout] for layout in LAYOUTS if file.lower().endswith(FORMATS[layout].suffix)}
    return next((layout for layout, format in formats.items() if format.recognises(folder.path(file))), None)


def _natural_order(file: str) -> list[list[str]]:
    """So that round-10 comes after round-9, and review-2 after review."""
    return [[word.zfill(12) if word.isdigit() else word for word in normalised_words(name)] for name in file.split("/")]
