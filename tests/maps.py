"""Small georeferenced scenes with their labels, and folders read as training reads them.

Scenes are in Web Mercator, whose formula gives longitudes and latitudes without PROJ.
"""

import json

import numpy as np
import rasterio

import segkit
from segkit.core.labels import IGNORE
from segkit.data.dataset import open_dataset

WEST, NORTH, PIXEL = 1_113_000.0, 6_446_000.0, 2.0
EARTH_RADIUS = 6_378_137


def truth_of(height, width, seed=0):
    """Squares of the classes 1 and 2, all over."""
    rng, mask = np.random.default_rng(seed), np.zeros((height, width), np.uint8)
    for top in range(0, height - 23, 24):
        for left in range(0, width - 23, 24):
            y, x = rng.integers(2, 10, 2) + (top, left)
            mask[y : y + 12, x : x + 12] = rng.integers(1, 3)
    return mask


def bands_for(mask, count=3, dtype=np.uint8, seed=0):
    noise = np.random.default_rng(seed).integers(20, 60, (*mask.shape, count))
    return (noise + 60 * mask[..., None].astype(int)).astype(dtype)


def geotiff(path, pixels, left=0, top=0, scale=1, colors=None, **options):
    """`left`, `top` and `scale` are in the pixels of a scene that is written without them."""
    bands = np.moveaxis(np.atleast_3d(pixels), -1, 0)
    transform = rasterio.Affine(scale * PIXEL, 0, WEST + left * PIXEL, 0, -scale * PIXEL, NORTH - top * PIXEL)
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"crs": "EPSG:3857", "transform": transform, **options}
    with rasterio.open(path, "w", driver="GTiff", dtype=bands.dtype, **shape, **options) as file:
        file.write(bands)
        if colors:
            file.write_colormap(1, colors)
    return path


def in_metres(x, y):
    return [WEST + x * PIXEL, NORTH - y * PIXEL]


def in_degrees(x, y):
    east, north = np.divide(in_metres(x, y), EARTH_RADIUS)
    return np.degrees([east, np.arctan(np.sinh(north))]).tolist()


def ring(left, top, right, bottom, place=in_degrees):
    return [place(x, y) for x, y in [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]]


def feature(coordinates, kind="Polygon", **properties):
    return {"type": "Feature", "properties": properties, "geometry": {"type": kind, "coordinates": coordinates}}


def geojson(path, features, crs=None):
    stated = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", **stated, "features": features}))


def dataset_of(root, *keys):
    return open_dataset(segkit.load_config("custom", [f"data.root={root}", *keys]).data)


def samples_of(dataset):
    return [sample for split in ("train", "val") for sample in dataset.samples(split)]


def assembled(dataset, name, size):
    """One image's classes from its samples, with IGNORE where there is none."""
    classes = np.full(size, IGNORE, np.uint8)
    for sample in samples_of(dataset):
        if sample.image.name == name:
            classes[sample.window.slices if sample.window else ...] = sample.read_classes(dataset.labels)
    return classes
