"""The items of a folder whose labels are one or more files for each image."""

from collections.abc import Iterator
from contextlib import suppress

from segkit.config import DataConfig
from segkit.core.errors import InputError
from segkit.data.custom.folder import Folder, folder_of, split_suffix
from segkit.data.custom.formats.annotations import FOREGROUND, Annotation
from segkit.data.custom.formats.known import FORMATS
from segkit.data.custom.formats.shapes import Shape, cover_picture
from segkit.data.custom.names import plain, plain_words, says_empty, split_name
from segkit.data.custom.pairs.item import Item
from segkit.data.custom.pairs.patterns import SEPARATOR, Fields, Pattern, pair
from segkit.io.images import upright_size
from segkit.io.provenance import origin_of


def paired_by_patterns(folder: Folder, config: DataConfig, layout: str) -> list[Item]:
    label_files = folder.with_suffix(FORMATS[layout].suffix) if layout in FORMATS else folder.pictures
    items: dict[str, Item] = {}
    classes: dict[str, str] = {}
    orphans: dict[str, Item] = {}
    for images, masks in _pattern_pairs(folder, config):
        pairing = pair(folder, images, masks, label_files)
        for mask, one, other in pairing.rivals[:1]:
            raise InputError(f"{folder.path(mask)} fits both {one} and {other}. Make data.images fit only one of them.")
        extension = split_suffix(next(iter(pairing.images), ".jpg"))[1]
        for image, fields in pairing.images.items():
            own = pairing.masks.get(image, [])
            item = items.setdefault(image, Item(image, None))
            item.split = item.split or _split_of(folder, image, *own[0] if own else (image, fields))
            item.label_files += [mask for mask, _ in own if mask not in item.label_files]
            item.expected = item.expected or ("" if own else masks.fill(fields, ".png"))
            classes |= {mask: fields["class"].strip() for mask, fields in own if "class" in fields}
        for mask, fields in pairing.orphans.items():
            orphans[mask] = Item(images.fill(fields, extension), _split_of(folder, mask, mask, fields), [mask])

    taken = {file for item in items.values() for file in item.label_files}
    mask_folders = {folder_of(file) for file in taken} if layout == "masks" else set()
    # A picture without a mask that lies among masks may be a mask of another kind.
    found = [
        item
        for item in items.values()
        if item.image not in taken
        and (item.label_files or folder_of(item.image) not in mask_folders or not folder.look(item.image).is_mask)
    ]
    stems = {plain(split_suffix(file)[0]) for file, item in items.items() if item.label_files} if orphans else set()
    lost = {
        item.image: item for mask, item in orphans.items() if mask not in taken and not _is_variant(item.image, stems)
    }
    found += [item for item in lost.values() if _is_labels(folder, layout, item.label_files[0])]
    found += _unmasked_elsewhere(folder, items, taken | orphans.keys())
    for item in found:
        if len(item.label_files) > 1:  # a person's mask comes before a prediction
            drawn = [file for file in item.label_files if not origin_of(folder.path(file))]
            item.label_files = drawn or item.label_files
        if item.label_files and (layout in FORMATS or classes):
            item.annotations = [_annotation_of(folder, layout, item, classes)]
    return found


def _unmasked_elsewhere(folder: Folder, items: dict[str, Item], masks: set[str]) -> Iterator[Item]:
    """Photos that fit no pattern, but lie in a folder such as good/."""
    others = [file for file in folder.photos if file not in items and file not in masks]
    in_use = {word for name in set(map(folder_of, items)) for word in plain_words(name)} if others else set()
    for file in others:
        if says_empty(set(plain_words(folder_of(file))) - in_use) and not folder.look(file).is_mask:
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
    return folder.splits.of(folder_of(image).split("/")) or folder.splits.of(folder_of(mask).split("/"))


def _is_variant(image: str, stems: set[str]) -> bool:
    """Whether a missing image's name is another's with a word added. `a_color.png` is a second mask of `a.jpg`."""
    stem = plain(split_suffix(image)[0])
    return any(stem[:at] in stems and not stem[at + 1 :].isdigit() for at, mark in enumerate(stem) if mark in " _.-")


def _is_labels(folder: Folder, layout: str, file: str) -> bool:
    return layout not in FORMATS or FORMATS[layout].recognises(folder.path(file))


def _annotation_of(folder: Folder, layout: str, item: Item, classes: dict[str, str]) -> Annotation:
    paths = [folder.path(file) for file in item.label_files]
    annotation = Annotation(item.image)
    if layout not in FORMATS:  # a mask for each class
        named = [classes[file] for file in item.label_files if file in classes] or [FOREGROUND]
        names = [classes.get(file, named[0]) for file in item.label_files]
        annotation.shapes = [Shape(name, cover_picture, path) for name, path in zip(names, paths, strict=True)]
        with suppress(InputError):
            annotation.size = upright_size(paths[0])
        return annotation
    try:
        for path in paths:
            (own,) = FORMATS[layout].read(path).annotations
            annotation.shapes += own.shapes
            annotation.size = own.size
    except InputError as error:
        annotation.error = str(error)
    return annotation
