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
from segkit.data.custom.looks import spread
from segkit.data.custom.names import plain, plain_words, says_by_product
from segkit.data.custom.pairs.documents import Locator, images_by_task, is_brush_file, read_brushes, read_document
from segkit.data.custom.pairs.patterns import SEPARATOR, Pattern, escape, is_pattern
from segkit.data.custom.pairs.search import Found, Judge, find_rules, own_words
from segkit.io.masks import ARRAY_SUFFIXES
from segkit.io.provenance import origin_of

FILES_LOOKED_AT = 8


@dataclass(frozen=True, eq=False)
class Source:
    layout: str
    images: str | None
    """None where the labels' file names the images."""
    masks: str
    pairs: list[tuple[str, str]] = field(repr=False)
    is_by_product: bool = False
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


def keys_of(sources: Sequence[Source]) -> Keys:
    """For following all of them."""
    keys = sources[0].keys() | {"masks": SEPARATOR.join(source.masks for source in sources)}
    if sources[0].images:
        images = [source.images or "" for source in sources]
        keys["images"] = images[0] if len(set(images)) == 1 else SEPARATOR.join(images)
    return keys


def find_sources(folder: Folder, config: DataConfig) -> list[Source]:
    images = narrowed(folder, folder.photos, config.images)
    sources: list[Source] = []
    for layout in ["masks", *FORMATS]:
        if config.layout not in (None, layout):
            continue
        if layout == "masks":
            sources += _pictures(folder, config, images)
        elif FORMATS[layout].file_per_image:
            sources += _files_beside(folder, config, layout, images)
        else:
            sources += _documents(folder, config, layout, images)
    if config.layout in (None, "labelstudio") and not any(source.layout == "labelstudio" for source in sources):
        sources += _brushes(folder, config, images)
    return sources


def narrowed(folder: Folder, files: list[str], key: str | None) -> list[str]:
    """Those that `data.images` or `data.masks` allows, as patterns or as the name of a folder at any depth."""
    if not key:
        return files
    if is_pattern(key) and not any(file.startswith(f"{key}/") for file in files):
        patterns = [Pattern(text, folder) for text in key.split(SEPARATOR)]
        return [file for file in files if any(pattern.match(file) is not None for pattern in patterns)]
    path = plain(key.replace("\\", "/").removeprefix(str(folder.root)).removeprefix("./").strip("/"))
    name = PurePosixPath(path).name

    def has_name(own: str) -> bool:
        found = folder.splits.find(own)
        return name in (own, found and (own[: found.start()] + own[found.end() :]).strip(" _.-"))

    folders = {folder_of(file) for file in files}
    chosen = {own for own in folders if f"/{path}/" in f"/{plain(own)}/" or own == path == "" or path == "."}
    if len(chosen) == 0 or path == name:
        chosen |= {own for own in folders if any(map(has_name, plain(own).split("/")))}
    return [file for file in files if folder_of(file) in chosen]


def _pictures(folder: Folder, config: DataConfig, images: list[str]) -> Iterator[Source]:
    labels = [file for file in narrowed(folder, folder.pictures, config.masks) if not is_brush_file(file)]
    if config.mask_suffix:
        labels = [file for file in labels if plain(stem_of(file)).endswith(plain(config.mask_suffix))]
    # One name for both says only where to look.
    are_apart = config.images != config.masks
    judge = Judge(folder, bool(config.images) and are_apart, bool((config.masks and are_apart) or config.mask_suffix))
    for rule, pairing, _ in _rules(judge, images, labels):
        pairs = pairing.pairs()
        image_name, mask_name = (plain(stem_of(file)) for file in pairs[0])
        if config.mask_suffix is not None and mask_name != image_name + plain(config.mask_suffix):
            continue
        is_predicted = all(origin_of(folder.path(mask)) for _, mask in spread(pairs, FILES_LOOKED_AT))
        is_array = pairs[0][1].lower().endswith(ARRAY_SUFFIXES)
        if is_array and not any(folder.look(mask).is_mask for _, mask in spread(pairs, FILES_LOOKED_AT)):
            continue
        is_by_product = (is_array or says_by_product(own_words(*pairs[0])[1])) and not is_predicted
        yield Source("masks", *rule, pairs, is_by_product, is_predicted)


def _files_beside(folder: Folder, config: DataConfig, layout: str, images: list[str]) -> Iterator[Source]:
    format = FORMATS[layout]
    files = narrowed(folder, folder.with_suffix(format.suffix), config.masks)
    labels = [file for file in files if format.recognises(folder.path(file))]
    for rule, pairing, _ in _rules(Judge(folder, bool(config.images), knows_labels=True), images, labels):
        pairs = pairing.pairs()
        try:
            documents = [format.read(folder.path(file)) for _, file in spread(pairs, 8 * FILES_LOOKED_AT)]
            shapes = [shape for document in documents for shape in document.annotations[0].shapes]
        except InputError:  # the check names the file
            shapes = []
        yield Source(layout, *rule, pairs, bool(shapes) and not any(shape.is_outline for shape in shapes))


def _rules(judge: Judge, images: list[str], labels: list[str]) -> list[Found]:
    if not (images and labels):
        return []
    return find_rules(judge, images, labels) or find_rules(replace(judge, takes_flat_images=True), images, labels)


def _documents(folder: Folder, config: DataConfig, layout: str, images: list[str]) -> Iterator[Source]:
    format = FORMATS[layout]
    files = narrowed(folder, folder.with_suffix(format.suffix), config.masks)
    files = [file for file in files if format.recognises(folder.path(file))]
    files = [file for file in files if "keypoints" not in name_of(file)] or files  # COCO's repeat its instances
    locator = Locator(folder, images if files else [])
    for file in files:
        annotations = read_document(folder, layout, file).annotations
        shapes = [shape for annotation in annotations for shape in annotation.shapes]
        pairs = [(image, file) for annotation in annotations if (image := locator.find(annotation, file))]
        if shapes and pairs:
            yield Source(layout, None, escape(file), pairs, not any(shape.is_outline for shape in shapes))
        elif shapes:
            folder.notes.append(f"Left out, as none of its images is here, such as '{annotations[0].image}': {file}")


def _brushes(folder: Folder, config: DataConfig, images: list[str]) -> Iterator[Source]:
    files = list(filter(is_brush_file, narrowed(folder, folder.pictures, config.masks)))
    if not files:
        return
    locator = Locator(folder, images)
    found = [locator.find(annotation, files[0]) for annotation in read_brushes(folder, files).annotations]
    patterns = {f"{escape(file.removesuffix(name_of(file)))}task-*{split_suffix(file)[1]}" for file in files}
    pairs = [(image, files[0]) for image in found if image]
    source = Source("labelstudio", None, SEPARATOR.join(sorted(patterns)), pairs)
    if config.masks or images_by_task(folder) or (pairs and "task" in plain_words(stem_of(pairs[0][0]))):
        yield source
        return
    question = (
        f"{folder.path(files[0])} and the like are Label Studio's brush strokes, which name a task and not an image. "
        "Export the project as JSON too, into this folder."
    )
    if not pairs:
        raise InputError(question)
    raise Choice(question, [Reading("Each image has its task's number in its name.", source.keys())])
