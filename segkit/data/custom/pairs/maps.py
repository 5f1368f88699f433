"""Which of a folder's images the shapes of a GeoJSON file lie on."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from segkit.core.errors import InputError
from segkit.data.custom.folder import Folder, folder_of
from segkit.data.custom.formats.map_drawing import MapShapes
from segkit.data.custom.formats.shapes import Shape
from segkit.data.custom.names import normalised_words, says_image, says_mask
from segkit.data.custom.pairs.documents import read_document
from segkit.data.custom.traits import evenly_spaced
from segkit.io.geotiff import Grid, import_rasterio, is_georeferenced
from segkit.io.ground import bounds_of, grid_of
from segkit.io.images import upright_size

SAMPLED_FILES = 32


def georeferenced_photos(folder: Folder, pictures: Sequence[str]) -> list[str]:
    """A drawn map can look like a mask, so those count if there is nothing else."""
    placed = [file for file in pictures if is_georeferenced(folder.path(file))]
    named = [file for file in placed if not says_mask(normalised_words(file)) or says_image(normalised_words(file))]
    masks = _look_like_masks(folder, named or placed)
    return [file for file in named or placed if file not in masks] or named


def _look_like_masks(folder: Folder, files: Sequence[str]) -> set[str]:
    """Of many files in one folder, a few speak for all."""
    by_folder = defaultdict(list)
    for file in files:
        by_folder[folder_of(file)].append(file)
    masks = set()
    for own in by_folder.values():
        verdicts = {file: folder.traits(file).is_mask for file in evenly_spaced(own, SAMPLED_FILES)}
        masks |= {file for file in own if verdicts.get(file, all(verdicts.values()))}
    return masks


def shapes_in(folder: Folder, file: str) -> list[Shape]:
    return read_document(folder, "geojson", file).annotations[0].shapes


def images_under(folder: Folder, file: str, images: Sequence[str]) -> list[str]:
    on_map = MapShapes(shapes_in(folder, file))
    return [image for image in images if on_map.over(map_grid(folder, image))]


def are_in_pixels(shapes: Sequence[Shape], folder: Folder, image: str) -> bool:
    """An image spans far less than one degree, and projected coordinates lie far outside its pixels."""
    on_image = MapShapes(shapes).over(_pixel_grid(folder, image))
    return any(np.ptp(shape.geometry.rings[0], axis=0).min() >= 1 for shape in on_image)


def grid_under(shapes: Sequence[Shape], folder: Folder, image: str) -> Grid:
    """For shapes that are paired with the image by name. On a plain image they may be in pixels."""
    if not is_georeferenced(folder.path(image)) and (not shapes or are_in_pixels(shapes, folder, image)):
        return _pixel_grid(folder, image)
    return map_grid(folder, image)


def _pixel_grid(folder: Folder, image: str) -> Grid:
    return Grid(upright_size(folder.path(image)), transform=import_rasterio().Affine.identity())


def map_grid(folder: Folder, image: str) -> Grid:
    path = folder.path(image)
    if not is_georeferenced(path):
        raise InputError(f"{path} is not georeferenced, so GeoJSON cannot be laid over it. Save it as a GeoTIFF.")
    grid = grid_of(path)
    if grid.transform is None:
        raise InputError(f"{path} is placed only by control points or a sensor model. Rectify it with gdalwarp.")
    return grid


def describe_apart(folder: Folder, shapes: Sequence[Shape], image: str) -> str:
    figure, grid = shapes[0].geometry, map_grid(folder, image)
    if figure.crs and not grid.crs:
        return f"No shape of {figure.file} lies on {image}, which states no CRS. Set it: `gdal_edit -a_srs EPSG:CODE`."
    x, y = figure.rings[0][0]
    left, bottom, right, top = bounds_of(grid, figure.crs)
    return (
        f"No shape of {figure.file} lies on an image. In {figure.crs or grid.crs}, its first is at x={x:.8g}, "
        f"y={y:.8g}, and {image} spans x={left:.8g} to {right:.8g}, y={bottom:.8g} to {top:.8g}. Check that they are "
        'of one place, that the longitude comes first, and that the file states its "crs" if that is not WGS 84.'
    )
