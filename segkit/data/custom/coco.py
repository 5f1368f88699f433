"""COCO: polygons and run-length masks, in one JSON file for each split."""

import mmap
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from pycocotools import mask as rle

from segkit.config import DataConfig
from segkit.data.custom.drawings import blank, drawn_names, reading, value_of
from segkit.data.custom.folders import Found, place_of, plain, sample_id, split_in
from segkit.data.custom.text import read_json
from segkit.data.sample import Sample
from segkit.errors import InputError, some
from segkit.images import is_image


def coco_layout(root: Path, files: list[Path], config: DataConfig) -> Found | None:
    paths = [path for path in files if path.suffix.lower() == ".json" and _is_coco(path)]
    paths = [path for path in paths if "instances" in path.name] or paths  # and not COCO's keypoints
    if not paths:
        return None
    documents = {path: read_json(path) for path in paths}
    categories = {}
    for path, document in documents.items():
        with reading(path, "COCO"):
            categories[path] = dict(sorted((item["id"], str(item["name"]).strip()) for item in document["categories"]))
    names = drawn_names((name for own in categories.values() for name in own.values()), paths[0])
    found = Found(f"COCO annotations in {some([path.relative_to(root) for path in paths], 3)}", drawn_names=names)
    images = defaultdict(list)
    for path in filter(is_image, files):
        if place_of(path, root, config).role in (None, "image"):
            images[plain(path.name)].append(path)

    described: dict[Path, Path] = {}
    for path, document in documents.items():
        split = split_in(path.stem) or place_of(path, root, config).split
        with reading(path, "COCO"):
            shapes = defaultdict(list)
            for item in document["annotations"]:
                if item["category_id"] not in categories[path]:
                    raise ValueError(f"category {item['category_id']} is used but not listed")
                value = value_of(categories[path][item["category_id"]], names)
                shapes[item["image_id"]].append((value, item.get("segmentation")))
            for item in document["images"]:
                image = _locate(item["file_name"], images, path, split, root, config)
                if image in described:
                    raise InputError(f"{image} is described twice, in {described[image]} and {path}. Remove one.")
                described[image] = path
                drawing = _Shapes(f"{path} ({image.name})", (item["height"], item["width"]), shapes[item["id"]], names)
                found.add(
                    split or place_of(image, root, config).split, Sample(sample_id(image, root), image, path, drawing)
                )
    if unlisted := [path for same_name in images.values() for path in same_name if path not in described]:
        found.notes.append(f"Left out, as no annotation file lists them: {some(unlisted, 3)}")
    return found


def _is_coco(path: Path) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b'"category_id"') >= 0 and content.find(b'"image_id"') >= 0


def _locate(
    name: str, images: dict[str, list[Path]], source: Path, split: str | None, root: Path, config: DataConfig
) -> Path:
    """The file that `file_name` means. Exporters write it relative to the JSON, to an images folder, or to nothing."""
    stated = PurePosixPath(name.replace("\\", "/"))

    def closeness(path: Path) -> tuple[bool, bool, bool]:
        ends_so = plain(path.as_posix()).endswith(f"/{plain(stated.as_posix())}")
        return ends_so, path.is_relative_to(source.parent), place_of(path, root, config).split == split

    ranked = sorted(images.get(plain(stated.name), []), key=closeness, reverse=True)
    if len(ranked) > 1 and closeness(ranked[0]) == closeness(ranked[1]):
        raise InputError(f"'{name}' in {source} could be {ranked[0]} or {ranked[1]}. Name the folder with data.images.")
    return ranked[0] if ranked else source.parent / stated.name


@dataclass(frozen=True)
class _Shapes:
    source: str
    size: tuple[int, int]
    shapes: list[tuple[int, Any]]
    names: tuple[str, ...]

    def __call__(self) -> np.ndarray:
        with reading(self.source, "COCO"):
            canvas = blank(*self.size)
            for value, segmentation in self.shapes:
                canvas[rle.decode(_as_rle(segmentation, *canvas.shape)).astype(bool)] = value
        return canvas


def _as_rle(segmentation: Any, height: int, width: int) -> Any:
    if isinstance(segmentation, dict):
        if list(segmentation["size"]) != [height, width]:
            raise ValueError(f"a mask is {segmentation['size']} in an image of {[height, width]}")
        if isinstance(segmentation["counts"], str):
            return segmentation
        if sum(segmentation["counts"]) != height * width:
            raise ValueError("a mask's run lengths do not add up to its size")
        return rle.frPyObjects(segmentation, height, width)
    polygons = [points for points in segmentation or [] if len(points) >= 6]  # pycocotools takes 4 numbers for a box
    if not polygons:
        raise ValueError("an object has no outline, as in a file for detection")
    if max(max(map(abs, points)) for points in polygons) > 10 * (height + width):
        raise ValueError("a polygon lies far outside its image")
    return rle.merge(rle.frPyObjects(polygons, height, width))
