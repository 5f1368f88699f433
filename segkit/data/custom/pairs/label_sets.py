"""Everything in a folder that could be its labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath

from segkit.config import DataConfig
from segkit.core.errors import InputError
from segkit.data.choice import Choice, Keys, Reading
from segkit.data.custom.folder import Folder, folder_of, name_of, split_suffix, stem_of
from segkit.data.custom.formats.known import FORMATS
from segkit.data.custom.names import normalised, normalised_words, says_derived
from segkit.data.custom.pairs.documents import ImageLocator, images_by_task, is_brush_file, read_brushes, read_document
from segkit.data.custom.pairs.maps import are_in_pixels, describe_apart, georeferenced_photos, images_under, shapes_in
from segkit.data.custom.pairs.patterns import SEPARATOR, Pattern, escape, is_pattern
from segkit.data.custom.pairs.search import Found, PairFilter, distinct_words, find_rules
from segkit.data.custom.traits import evenly_spaced
from segkit.io.geotiff import is_georeferenced
from segkit.io.label_rasters import lies_on
from segkit.io.masks import ARRAY_SUFFIXES
from segkit.io.provenance import origin_of

SAMPLED_FILES = 8
MAX_TIFFS_BY_PLACE = 200
"""Among more, a label raster that shares no name with the images must be named in `data.masks`."""
_EXTENT_WORDS = {"aoi", "extent", "bounds", "bbox", "index", "tiles", "grid"}
"""In the name of a GeoJSON file that says where the images are, and not what they show."""


@dataclass(frozen=True, eq=False)
class LabelSet:
    """Masks or annotation files that could be the labels, with the keys that select them."""

    layout: str
    images: str | None
    """None where the labels' file names the images."""
    masks: str
    pairs: list[tuple[str, str]] = field(repr=False)
    is_derived: bool = False
    """Overlays, boxes, arrays and the like are the labels only where there is nothing else."""
    is_predicted: bool = False

    @cached_property
    def image_files(self) -> set[str]:
        return {image for image, _ in self.pairs}

    @cached_property
    def mask_files(self) -> set[str]:
        return {mask for _, mask in self.pairs}

    def keys(self) -> Keys:
        return {"layout": self.layout, "masks": self.masks} | ({"images": self.images} if self.images else {})


def keys_of(label_sets: Sequence[LabelSet]) -> Keys:
    """The keys that select all of them."""
    keys = label_sets[0].keys() | {"masks": SEPARATOR.join(label_set.masks for label_set in label_sets)}
    if label_sets[0].images:
        images = [label_set.images or "" for label_set in label_sets]
        keys["images"] = images[0] if len(set(images)) == 1 else SEPARATOR.join(images)
    return keys


def find_label_sets(folder: Folder, config: DataConfig) -> list[LabelSet]:
    images = selected_by(folder, folder.photos, config.images)
    label_sets: list[LabelSet] = []
    for layout in ["masks", *FORMATS]:
        if config.layout not in (None, layout):
            continue
        if layout == "masks":
            label_sets += list(_pictures(folder, config, images)) or _rasters_by_place(folder, config, images)
        elif layout == "geojson":
            label_sets += _maps(folder, config, images)
        elif FORMATS[layout].file_per_image:
            label_sets += _files_beside(folder, config, layout, images)
        else:
            label_sets += _documents(folder, config, layout, images)
    if config.layout in (None, "labelstudio") and not any(
        label_set.layout == "labelstudio" for label_set in label_sets
    ):
        label_sets += _brushes(folder, config, images)
    return label_sets


def selected_by(folder: Folder, files: list[str], key: str | None) -> list[str]:
    """Those that `data.images` or `data.masks` allows, as patterns or as the name of a folder at any depth."""
    if not key:
        return files
    if is_pattern(key) and not any(file.startswith(f"{key}/") for file in files):
        patterns = [Pattern(text, folder) for text in key.split(SEPARATOR)]
        return [file for file in files if any(pattern.match(file) is not None for pattern in patterns)]
    path = normalised(key.replace("\\", "/").removeprefix(str(folder.root)).removeprefix("./").strip("/"))
    name = PurePosixPath(path).name

    def is_below_path(candidate: str) -> bool:
        return path == "." or candidate == path == "" or f"/{path}/" in f"/{normalised(candidate)}/"

    def has_name(part: str) -> bool:
        """`masks` also names `train_masks`."""
        split = folder.splits.find(part)
        without_split = (part[: split.start()] + part[split.end() :]).strip(" _.-") if split else part
        return name in (part, without_split)

    folders = {folder_of(file) for file in files}
    chosen = set(filter(is_below_path, folders))
    if not chosen or path == name:
        chosen |= {candidate for candidate in folders if any(map(has_name, normalised(candidate).split("/")))}
    return [file for file in files if folder_of(file) in chosen]


def files_of_layout(folder: Folder, config: DataConfig, layout: str) -> list[str]:
    """The annotation files of this format that `data.masks` allows."""
    files = selected_by(folder, folder.with_suffix(FORMATS[layout].suffix), config.masks)
    return [file for file in files if FORMATS[layout].recognises(folder.path(file))]


def _pictures(folder: Folder, config: DataConfig, images: list[str]) -> Iterator[LabelSet]:
    labels = [file for file in selected_by(folder, folder.pictures, config.masks) if not is_brush_file(file)]
    if config.mask_suffix:
        labels = [file for file in labels if normalised(stem_of(file)).endswith(normalised(config.mask_suffix))]
    # One name for both says only where to look.
    are_apart = config.images != config.masks
    knows_images = bool(config.images) and are_apart
    knows_labels = bool((config.masks and are_apart) or config.mask_suffix)
    pair_filter = PairFilter(folder, knows_images, knows_labels)
    for rule, pairing, _ in _rules(pair_filter, images, labels):
        pairs = pairing.pairs()
        image_name, mask_name = (normalised(stem_of(file)) for file in pairs[0])
        if config.mask_suffix is not None and mask_name != image_name + normalised(config.mask_suffix):
            continue
        is_predicted = all(origin_of(folder.path(mask)) for _, mask in evenly_spaced(pairs, SAMPLED_FILES))
        is_array = pairs[0][1].lower().endswith(ARRAY_SUFFIXES)
        if is_array and not any(folder.traits(mask).is_mask for _, mask in evenly_spaced(pairs, SAMPLED_FILES)):
            continue
        _, mask_words = distinct_words(*pairs[0])
        is_derived = (is_array or says_derived(mask_words)) and not is_predicted
        yield LabelSet("masks", *rule, pairs, is_derived, is_predicted)


def _rasters_by_place(folder: Folder, config: DataConfig, images: list[str]) -> Iterator[LabelSet]:
    """A label raster that no name pairs, such as a land cover map, labels the scenes that it lies on."""
    tiffs = [
        file for file in selected_by(folder, folder.pictures, config.masks) if file.lower().endswith((".tif", ".tiff"))
    ]
    if config.georeferenced is False or config.mask_suffix or len(tiffs) > MAX_TIFFS_BY_PLACE:
        return
    placed = [file for file in tiffs if is_georeferenced(folder.path(file))]
    masks = [file for file in placed if config.masks or folder.traits(file).is_mask]
    photos = georeferenced_photos(folder, [file for file in images if file not in masks]) if masks else []
    for mask in masks:
        if under := [image for image in photos if lies_on(folder.path(mask), folder.path(image))]:
            patterns = {escape(file.removesuffix(name_of(file))) + "{id}" + split_suffix(file)[1] for file in under}
            yield LabelSet("masks", SEPARATOR.join(sorted(patterns)), escape(mask), [(image, mask) for image in under])


def _files_beside(folder: Folder, config: DataConfig, layout: str, images: list[str]) -> Iterator[LabelSet]:
    format, labels = FORMATS[layout], files_of_layout(folder, config, layout)
    for rule, pairing, _ in _rules(PairFilter(folder, bool(config.images), knows_labels=True), images, labels):
        pairs = pairing.pairs()
        try:
            documents = [format.read(folder.path(file)) for _, file in evenly_spaced(pairs, 8 * SAMPLED_FILES)]
            shapes = [shape for document in documents for shape in document.annotations[0].shapes]
        except InputError:  # the check names the file
            shapes = []
        has_only_boxes = bool(shapes) and not any(shape.is_outline for shape in shapes)
        yield LabelSet(layout, *rule, pairs, is_derived=has_only_boxes)


def _maps(folder: Folder, config: DataConfig, images: list[str]) -> list[LabelSet]:
    """GeoJSON files are paired by their names where each image has its own, and otherwise by where their shapes lie."""
    files = files_of_layout(folder, config, "geojson")
    placed = georeferenced_photos(folder, images) if files and config.georeferenced is not False else []
    if not placed:  # plain images, whose shapes can only be in pixels
        photos = [file for file in images if not folder.traits(file).is_mask] if files else []
        named = _files_beside(folder, config, "geojson", photos)
        return [
            found
            for found in named
            if any(are_in_pixels(shapes_in(folder, file), folder, image) for image, file in found.pairs)
        ]
    images = placed
    by_name = [found for found in _files_beside(folder, config, "geojson", images) if len(found.image_files) > 1]
    if by_name:
        return by_name
    label_sets = []
    for file in files:
        if under := images_under(folder, file, images):
            is_extent = not _EXTENT_WORDS.isdisjoint(normalised_words(stem_of(file)))
            label_sets.append(LabelSet("geojson", None, escape(file), [(image, file) for image in under], is_extent))
        elif shapes := shapes_in(folder, file):
            folder.notes.append(describe_apart(folder, shapes, images[0]))
    return label_sets


def _rules(pair_filter: PairFilter, images: list[str], labels: list[str]) -> list[Found]:
    if not (images and labels):
        return []
    return find_rules(pair_filter, images, labels) or find_rules(
        replace(pair_filter, takes_flat_images=True), images, labels
    )


def _documents(folder: Folder, config: DataConfig, layout: str, images: list[str]) -> Iterator[LabelSet]:
    files = files_of_layout(folder, config, layout)
    files = [file for file in files if "keypoints" not in name_of(file)] or files  # COCO's repeat its instances
    locator = ImageLocator(folder, images if files else [])
    for file in files:
        annotations = read_document(folder, layout, file).annotations
        shapes = [shape for annotation in annotations for shape in annotation.shapes]
        pairs = [(image, file) for annotation in annotations if (image := locator.find(annotation, file))]
        if shapes and pairs:
            has_only_boxes = not any(shape.is_outline for shape in shapes)
            yield LabelSet(layout, None, escape(file), pairs, is_derived=has_only_boxes)
        elif shapes:
            folder.notes.append(f"Left out, as none of its images is here, such as '{annotations[0].image}': {file}")


def _brushes(folder: Folder, config: DataConfig, images: list[str]) -> Iterator[LabelSet]:
    files = list(filter(is_brush_file, selected_by(folder, folder.pictures, config.masks)))
    if not files:
        return
    locator = ImageLocator(folder, images)
    found = [locator.find(annotation, files[0]) for annotation in read_brushes(folder, files).annotations]
    patterns = {f"{escape(file.removesuffix(name_of(file)))}task-*{split_suffix(file)[1]}" for file in files}
    pairs = [(image, files[0]) for image in found if image]
    label_set = LabelSet("labelstudio", None, SEPARATOR.join(sorted(patterns)), pairs)
    if config.masks or images_by_task(folder) or (pairs and "task" in normalised_words(stem_of(pairs[0][0]))):
        yield label_set
        return
    question = (
        f"{folder.path(files[0])} and the like are Label Studio's brush strokes, which name a task and not an image. "
        "Export the project as JSON too, into this folder."
    )
    if not pairs:
        raise InputError(question)
    raise Choice(question, [Reading("Each image has its task's number in its name.", label_set.keys())])
