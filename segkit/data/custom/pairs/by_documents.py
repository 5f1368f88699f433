"""The items of a folder whose labels are in a few files that name the images."""

from dataclasses import replace
from pathlib import PureWindowsPath

from segkit.config import DataConfig
from segkit.data.custom.folder import Folder, folder_of, name_of
from segkit.data.custom.formats.annotations import Annotation
from segkit.data.custom.pairs.documents import ImageLocator, read_brushes, read_document, split_of_document
from segkit.data.custom.pairs.item import Item
from segkit.data.custom.pairs.label_sets import files_of_layout, selected_by


def named_in_documents(
    folder: Folder, config: DataConfig, layout: str, declared: list[str], notes: list[str]
) -> list[Item]:
    """It adds the documents' classes to `declared`, and their remarks to `notes`."""
    brushes = selected_by(folder, folder.pictures, config.masks)
    documents = {file: read_document(folder, layout, file) for file in files_of_layout(folder, config, layout)}
    if brushes:
        documents = {brushes[0]: read_brushes(folder, brushes)}
    pictures = sorted(set(selected_by(folder, folder.photos, config.images)) - set(brushes))
    locator = ImageLocator(folder, pictures)
    items: dict[str, Item] = {}
    for file, document in documents.items():
        declared += document.classes
        notes += document.notes
        for annotation in document.annotations:
            image = locator.find(annotation, file) or _beside(file, annotation.image)
            by_document = folder.splits.of([annotation.split or ""]) or split_of_document(folder, file)
            by_folder = folder.split_of(image)
            # train.csv is often the only file, whatever splits the folders make.
            split = (by_folder or by_document) if len(documents) == 1 else (by_document or by_folder)
            item = items.setdefault(image, Item(image, split))
            _add(item, annotation, file)
            if brushes:
                item.label_files += [shape.geometry.relative_to(folder.root).as_posix() for shape in annotation.shapes]
    # A photo that lies among the annotated ones, but that no document names, is an image without a mask.
    folders = {folder_of(image) for image in items}
    for image in pictures:
        if image not in items and folder_of(image) in folders and not folder.traits(image).is_mask:
            expected = f"{next(iter(documents))}: {name_of(image)}"
            items[image] = Item(image, folder.split_of(image), expected=expected)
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
