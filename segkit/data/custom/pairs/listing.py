"""Following the pair keys: from a folder to its samples, by split."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from segkit.config import DataConfig
from segkit.core.errors import InputError
from segkit.data.custom.folder import Folder, split_suffix
from segkit.data.custom.formats.annotations import Annotation, ShapeDrawing, Style, drawn_names
from segkit.data.custom.formats.known import FORMATS
from segkit.data.custom.formats.map_drawing import MapDrawing
from segkit.data.custom.pairs.by_documents import named_in_documents
from segkit.data.custom.pairs.by_patterns import paired_by_patterns
from segkit.data.custom.pairs.by_place import labelled_on_maps
from segkit.data.sample import Decoding, Sample
from segkit.io.files import stamp
from segkit.io.masks import MaskFile


@dataclass
class Listing:
    splits: dict[str, list[Sample]] = field(default_factory=lambda: defaultdict(list))
    """Those in no split are under ""."""
    unmasked: dict[str, list[Sample]] = field(default_factory=lambda: defaultdict(list))
    """The images that have no mask, each with the path where one is expected."""
    drawn_names: tuple[str, ...] = ()
    """Where the labels are shapes: the name of each raw value, with the background first."""
    annotations: list[tuple[Path, list[Annotation]]] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    """The pictures that are neither an image nor a mask."""
    label_files: set[Path] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


def list_samples(folder: Folder, config: DataConfig) -> Listing:
    layout = config.layout or "masks"
    listing = Listing()
    declared: list[str] = []
    if layout == "geojson":
        items = labelled_on_maps(folder, config, listing.notes)
    elif layout in FORMATS and not FORMATS[layout].file_per_image:
        items = named_in_documents(folder, config, layout, declared, listing.notes)
    else:
        items = paired_by_patterns(folder, config, layout)
    used = {file for item in items for file in (item.image, *item.label_files)}
    listing.passed_over = [file for file in folder.pictures if file not in used]

    drawn = {shape.name for item in items for annotation in item.annotations for shape in annotation.shapes}
    if any(item.annotations for item in items):
        in_order = sorted(drawn, key=lambda name: (int(name) if name.isdecimal() else -1, name))
        listing.drawn_names = drawn_names([*declared, *in_order], folder.root)
    title, overlap = (FORMATS[layout].title, FORMATS[layout].overlap) if layout in FORMATS else ("mask", "smaller")
    run_order = config.run_order if layout == "runlengths" else None
    style = Style(
        title,
        listing.drawn_names,
        config.overlap or overlap,
        config.boxes,
        run_order,
        config.class_property,
        config.labelled_area,
    )
    drawing = MapDrawing if layout == "geojson" else ShapeDrawing
    decoding = Decoding(config.mask_frame)
    for item in sorted(items, key=lambda item: split_suffix(item.image)[0]):
        image = folder.path(item.image)
        files = [folder.path(file) for file in item.label_files]
        listing.label_files.update(files)
        mask = files[0] if files else folder.path(item.expected)
        sample = Sample(split_suffix(item.image)[0], image, mask, decoding=decoding)
        if item.annotations:
            listing.annotations.append((image, item.annotations))
            sample = replace(sample, drawing=drawing(_chosen(item.annotations, config.annotator), files, style))
        elif len(files) > 1:
            sample = replace(sample, drawing=MergedMasks(files))
        by_split = listing.splits if files else listing.unmasked
        by_split[item.split or ""].append(sample)
    if not listing.splits:
        raise InputError(
            f"data.images={config.images} and data.masks={config.masks} pair no files in {folder.root}. Unset both to "
            "let segkit find the pairs, or give both a part such as {id}."
        )
    return listing


def _chosen(annotations: list[Annotation], annotator: str | None) -> Annotation:
    """That person's, or else the last."""
    return next((annotation for annotation in reversed(annotations) if annotation.author == annotator), annotations[-1])


@dataclass(frozen=True)
class MergedMasks:
    """Several masks of one image. Where they overlap, the higher value counts."""

    files: Sequence[Path]

    def draw(self, sample: Sample) -> MaskFile:
        masks = map(sample.read_picture_of_labels, self.files)  # one at a time: there may be one for each object
        first = next(masks)
        merged, valid = _where_valid(first)
        for mask, path in zip(masks, self.files[1:], strict=True):
            if mask.pixels.shape != merged.shape:
                raise InputError(f"{self.files[0]} and {path} differ in size. Export both at their image's size.")
            part, reach = _where_valid(mask)
            merged, valid = np.maximum(merged, part), valid | reach
        return MaskFile(merged).only_where(valid)

    def version(self) -> str:
        return str(list(map(stamp, self.files)))


def _where_valid(mask: MaskFile) -> tuple[np.ndarray, np.ndarray]:
    """Its raw values, and where it has any. The tiles of a label raster each reach over a part of the image."""
    if mask.valid is None:
        return mask.raw("colors"), np.ones(mask.pixels.shape, bool)
    return mask.raw("colors") * mask.valid, mask.valid
