"""The items of a folder whose labels are one or more files for each image."""

from collections.abc import Iterator
from itertools import product

from segkit.config import DataConfig
from segkit.core.errors import InputError
from segkit.data.custom.folder import Folder, folder_of, name_of, split_suffix
from segkit.data.custom.formats.annotations import FOREGROUND, Annotation
from segkit.data.custom.formats.known import FORMATS
from segkit.data.custom.formats.shapes import Shape, cover_picture
from segkit.data.custom.names import normalised, normalised_words, says_empty, split_name
from segkit.data.custom.pairs.item import Item
from segkit.data.custom.pairs.patterns import SEPARATOR, Fields, Pairing, Pattern, pair
from segkit.io.geotiff import is_georeferenced
from segkit.io.label_rasters import lies_on
from segkit.io.provenance import origin_of


def paired_by_patterns(folder: Folder, config: DataConfig, layout: str) -> list[Item]:
    """Images with their labels, images without, and labels whose image is missing."""
    label_files = folder.with_suffix(FORMATS[layout].suffix) if layout in FORMATS else folder.pictures
    items: dict[str, Item] = {}
    class_by_mask: dict[str, str] = {}
    orphans: dict[str, Item] = {}
    for images, masks in _pattern_pairs(folder, config):
        pairing = pair(folder, images, masks, label_files)
        if pairing.ambiguous and not images.names & masks.names and config.georeferenced is not False:
            pairing = _by_place(folder, pairing)
        if pairing.ambiguous:
            mask, one, other = pairing.ambiguous[0]
            raise InputError(f"{folder.path(mask)} fits both {one} and {other}. Make data.images fit only one of them.")
        for image, image_fields in pairing.images.items():
            item = items.setdefault(image, Item(image, None))
            matches = pairing.masks.get(image, [])
            first_file, first_fields = matches[0] if matches else (image, image_fields)
            item.split = item.split or _split_of(folder, image, first_file, first_fields)
            if not matches and not item.expected:
                item.expected = masks.fill(image_fields, ".png")
                if not masks.names and item.expected in label_files:  # it is there, and does not reach this image
                    item.expected += f": labels on {name_of(image)}"
            for mask, fields in matches:
                if mask not in item.label_files:
                    item.label_files.append(mask)
                if "class" in fields:
                    class_by_mask[mask] = fields["class"].strip()
        _, usual_extension = split_suffix(next(iter(pairing.images), ".jpg"))
        for mask, fields in pairing.orphans.items():
            missing_image = images.fill(fields, usual_extension)
            orphans[mask] = Item(missing_image, _split_of(folder, mask, mask, fields), [mask])

    paired_masks = {file for item in items.values() for file in item.label_files}
    found = [
        *_without_masks_as_images(folder, layout, items, paired_masks),
        *_with_missing_images(folder, layout, items, orphans, paired_masks),
        *_unmasked_elsewhere(folder, items, paired_masks | orphans.keys()),
    ]
    for item in found:
        if len(item.label_files) > 1:  # a person's mask comes before a prediction
            drawn = [file for file in item.label_files if not origin_of(folder.path(file))]
            item.label_files = drawn or item.label_files
        if item.label_files and (layout in FORMATS or class_by_mask):
            item.annotations = [_annotation_of(folder, layout, item, class_by_mask)]
    return found


def _by_place(folder: Folder, pairing: Pairing) -> Pairing:
    """Where the patterns share no name, a georeferenced mask goes with every image that it lies on."""
    masks = [mask for mask, _, _ in pairing.ambiguous]
    if not all(is_georeferenced(folder.path(mask)) for mask in masks):
        return pairing
    placed = Pairing({image: fields for image, fields in pairing.images.items() if image not in masks})
    for (image, fields), mask in product(placed.images.items(), masks):
        if lies_on(folder.path(mask), folder.path(image)):
            placed.masks[image].append((mask, fields))
    return placed


def _without_masks_as_images(folder: Folder, layout: str, items: dict[str, Item], masks: set[str]) -> Iterator[Item]:
    """`data.images` may also fit masks: those of another pattern, or of another kind that lie among the masks."""
    mask_folders = {folder_of(file) for file in masks} if layout == "masks" else set()
    for image, item in items.items():
        is_alone_among_masks = not item.label_files and folder_of(image) in mask_folders
        if image not in masks and not (is_alone_among_masks and folder.traits(image).is_mask):
            yield item


def _with_missing_images(
    folder: Folder, layout: str, items: dict[str, Item], orphans: dict[str, Item], paired_masks: set[str]
) -> list[Item]:
    """One item for each image that the orphaned masks lack, so that the check can name it."""
    if not orphans:
        return []
    stems = {normalised(split_suffix(image)[0]) for image, item in items.items() if item.label_files}
    by_image = {
        item.image: item
        for mask, item in orphans.items()
        if mask not in paired_masks and not _is_variant(item.image, stems)
    }
    return [item for item in by_image.values() if _is_labels(folder, layout, item.label_files[0])]


def _unmasked_elsewhere(folder: Folder, items: dict[str, Item], masks: set[str]) -> Iterator[Item]:
    """Photos that fit no pattern, but lie in a folder such as good/."""
    others = [file for file in folder.photos if file not in items and file not in masks]
    in_use = {word for name in set(map(folder_of, items)) for word in normalised_words(name)} if others else set()
    for file in others:
        if says_empty(set(normalised_words(folder_of(file))) - in_use) and not folder.traits(file).is_mask:
            yield Item(file, _split_of(folder, file, file, {}), expected=f"{split_suffix(file)[0]}_mask.png")


def _pattern_pairs(folder: Folder, config: DataConfig) -> Iterator[tuple[Pattern, Pattern]]:
    images, masks = ((text or "").split(SEPARATOR) for text in (config.images, config.masks))
    if len(images) != len(masks):  # each with each
        images, masks = [text for text in images for _ in masks], masks * len(images)
    for image, mask in zip(images, masks, strict=True):
        yield Pattern(image, folder), Pattern(mask, folder)


def _split_of(folder: Folder, image: str, mask: str, fields: Fields) -> str | None:
    if "split" in fields:
        return split_name(fields["split"])
    return folder.split_of(image) or folder.split_of(mask)


def _is_variant(image: str, stems: set[str]) -> bool:
    """Whether a missing image's name is another's with a word added. `a_color.png` is a second mask of `a.jpg`."""
    stem = normalised(split_suffix(image)[0])
    separators = [position for position, character in enumerate(stem) if character in " _.-"]
    return any(stem[:position] in stems and not stem[position + 1 :].isdigit() for position in separators)


def _is_labels(folder: Folder, layout: str, file: str) -> bool:
    return layout not in FORMATS or FORMATS[layout].recognises(folder.path(file))


def _annotation_of(folder: Folder, layout: str, item: Item, class_by_mask: dict[str, str]) -> Annotation:
    paths = [folder.path(file) for file in item.label_files]
    annotation = Annotation(item.image)
    if layout not in FORMATS:  # a mask for each class
        named = [class_by_mask[file] for file in item.label_files if file in class_by_mask] or [FOREGROUND]
        names = [class_by_mask.get(file, named[0]) for file in item.label_files]
        annotation.shapes = [Shape(name, cover_picture, path) for name, path in zip(names, paths, strict=True)]
        return annotation
    try:
        for path in paths:
            (in_file,) = FORMATS[layout].read(path).annotations
            annotation.shapes += in_file.shapes
            annotation.size, annotation.is_checked = in_file.size, in_file.is_checked
    except InputError as error:
        annotation.error = str(error)
    return annotation
