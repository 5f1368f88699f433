"""The items of a folder whose labels are GeoJSON. A file is paired by name, or labels every image that it lies on."""

from collections.abc import Iterator
from dataclasses import replace

from segkit.config import DataConfig
from segkit.core.errors import InputError, first_few
from segkit.data.custom.folder import Folder, folder_of, name_of
from segkit.data.custom.formats.annotations import Annotation
from segkit.data.custom.formats.map_drawing import MapShapes
from segkit.data.custom.pairs.by_patterns import paired_by_patterns
from segkit.data.custom.pairs.documents import read_document, split_of_document
from segkit.data.custom.pairs.item import Item
from segkit.data.custom.pairs.label_sets import files_of_layout, selected_by
from segkit.data.custom.pairs.maps import describe_apart, georeferenced_photos, grid_under, map_grid, shapes_in
from segkit.data.custom.pairs.properties import with_class


def labelled_on_maps(folder: Folder, config: DataConfig, notes: list[str]) -> list[Item]:
    """Their shapes are in their images' pixels, and named by `data.class_property`. It adds remarks to `notes`."""
    is_by_name = bool(config.images) and "{" in (config.masks or "")
    items = list(_by_name(folder, config) if is_by_name else _by_place(folder, config, notes))
    for item in items:
        item.annotations = [
            replace(annotation, shapes=[with_class(shape, config.class_property) for shape in annotation.shapes])
            for annotation in item.annotations
        ]
    return items


def _by_name(folder: Folder, config: DataConfig) -> Iterator[Item]:
    for item in paired_by_patterns(folder, config, "geojson"):
        for annotation in item.annotations:
            in_map_coordinates, annotation.shapes = annotation.shapes, []
            try:
                grid = grid_under(in_map_coordinates, folder, item.image)
                annotation.shapes = MapShapes(in_map_coordinates).over(grid)
                if in_map_coordinates and not annotation.shapes:
                    annotation.error = describe_apart(folder, in_map_coordinates, item.image)
            except InputError as error:
                annotation.error = str(error)
        yield item


def _by_place(folder: Folder, config: DataConfig, notes: list[str]) -> Iterator[Item]:
    documents = {folder.path(file): file for file in files_of_layout(folder, config, "geojson")}
    shapes = []
    for file in documents.values():
        shapes += shapes_in(folder, file)
        notes += read_document(folder, "geojson", file).notes
    on_map = MapShapes(shapes)
    images = selected_by(folder, folder.photos, config.images)
    placed = {
        image: on_map.over(map_grid(folder, image))
        for image in (images if config.images else georeferenced_photos(folder, images))
    }
    if shapes and placed and not on_map.is_placed.any():
        raise InputError(describe_apart(folder, shapes, next(iter(placed))))
    if outside := len(shapes) - int(on_map.is_placed.sum()):
        notes.append(f"{outside:,} of the {len(shapes):,} shapes in {config.masks} lie on none of the images.")
    labelled_folders = {folder_of(image) for image, own in placed.items() if own}
    for image, own in placed.items():
        if files := [documents[path] for path in dict.fromkeys(shape.geometry.file for shape in own)]:
            split = folder.split_of(image) or split_of_document(folder, files[0])
            yield Item(image, split, files, [Annotation(image, own)])
        elif folder_of(image) in labelled_folders or folder.split_of(image):
            expected = f"{first_few(list(documents.values()), 1)}: shapes on {name_of(image)}"
            yield Item(image, folder.split_of(image), expected=expected)
