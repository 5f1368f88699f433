"""The items of a folder whose labels are in a few files that name the images."""

from dataclasses import replace
from pathlib import PureWindowsPath

from segkit.config import DataConfig
from segkit.data.custom.folder import Folder, folder_of, name_of
from segkit.data.custom.formats.annotations import Annotation
from segkit.data.custom.formats.known import FORMATS
from segkit.data.custom.pairs.documents import Locator, read_brushes, read_document, split_of_document
from segkit.data.custom.pairs.item import Item
from segkit.data.custom.pairs.sources import narrowed


def named_in_documents(
    folder: Folder, config: DataConfig, layout: str, declared: list[str], notes: list[str]
) -> list[Item]:
    """It adds the documents' classes to `declared`, and their remarks to `notes`."""
    brushes = narrowed(folder, folder.pictures, config.masks)
    files = narrowed(folder, folder.with_suffix(FORMATS[layout].suffix), config.masks)
    documents = {
        file: read_document(folder, layout, file) for file in files if FORMATS[layout].recognises(folder.path(file))
    }
    if brushes:
        documents = {brushes[0]: read_brushes(folder, brushes)}
    pictures = sorted(set(narrowed(folder, folder.photos, config.images)) - set(brushes))
    locator = Locator(folder, pictures)
    items: dict[str, Item] = {}
    for file, document in documents.items():
        declared += document.classes
        notes += document.notes
        for annotation in document.annotations:
            image = locator.find(annotation, file) or _beside(file, annotation.image)
            split = folder.splits.of([annotation.split or ""]) or split_of_document(folder, file)
            by_folder = folder.splits.of(folder_of(image).split("/"))
            # train.csv is often the only file, whatever splits the folders make.
            item = items.setdefault(
                image, Item(image, by_folder or split if len(documents) == 1 else split or by_folder)
            )
            _add(item, annotation, file)
            if brushes:
                item.label_files += [shape.geometry.relative_to(folder.root).as_posix() for shape in annotation.shapes]
    folders = {folder_of(image) for image in items}
    for image in pictures:
        if image not in items and folder_of(image) in folders and not folder.look(image).is_mask:
            expected = f"{next(iter(documents))}: {name_of(image)}"
            items[image] = Item(image, folder.splits.of(folder_of(image).split("/")), expected=expected)
    return list(items.values())


def _beside(document: str, image: str) -> str:
    """Where a missing image is looked for."""
    return document.removesuffix(name_of(document)) + (PureWindowsPath(image).name or "unnamed")


def _add(item: Item, annotation: Annotation, file: str) -> None:
    if file not in item.label_files:
        item.label_files.append(file)
    if item.annotations and annotation.author is None:  # listed twice, each time with some of its shapes
        item.annotations = [replace(annotation, shapes=item.annotations[0].shapes + annotation.shapes)]
    else:
        item.annotations.append(annotation)
