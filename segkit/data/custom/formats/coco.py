"""COCO: polygons and run-length masks, in one JSON file for each split."""

import mmap
from pathlib import Path
from typing import Any

import numpy as np

from segkit.core.errors import InputError, first_few
from segkit.data.custom.formats.annotations import Annotation, Document, Format, reading, stated_size
from segkit.data.custom.formats.shapes import (
    Patch,
    Shape,
    Size,
    box,
    cover_counts,
    cover_normalised,
    cover_polygons,
    unpack_counts,
)
from segkit.data.custom.text import read_json


def _recognises(path: Path) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        has_fields = all(content.find(field) >= 0 for field in (b'"images"', b'"annotations"', b'"categories"'))
        return has_fields and content.find(b'"file_name"') >= 0 and content.find(b'"segments_info"') < 0


def _read(path: Path) -> Document:
    content = read_json(path)
    with reading(path, "COCO"):
        categories = _by_id(content["categories"], "name", path)
        images = {
            id: Annotation(str(item["file_name"]), size=stated_size(item.get("height"), item.get("width")))
            for id, item in _by_id(content["images"], "file_name", path).items()
        }
        used, empty = set(), 0
        for item in content["annotations"]:
            category, image = _id(item["category_id"]), _id(item["image_id"])
            for what, id, listed in (("category", category, categories), ("image", image, images)):
                if id not in listed:
                    raise ValueError(f"{what} {id} is used but not listed")
            if shape := _shape(item, str(categories[category]["name"]).strip()):
                images[image].shapes.append(shape)
                used.add(category)
            else:
                empty += 1
        ids = sorted(categories, key=lambda id: (len(id), id))
        # Roboflow lists the project itself first, as the parent of the real categories.
        parents = {item.get("supercategory") for item in categories.values()}
        headings = {id for id in ids if id not in used and (id == ids[0] or categories[id]["name"] in parents)}
        ids = [id for id in ids if id not in headings]
        notes = [f"{path} has {empty:,} objects with neither outline nor box, which cover nothing."] if empty else []
        return Document(list(images.values()), [str(categories[id]["name"]).strip() for id in ids], notes)


def _id(value: Any) -> str:
    """7, 7.0, "7" and "007" are one id."""
    text = str(value).strip().removesuffix(".0")
    return (text.lstrip("0") or "0") if text.isdigit() else text


def _by_id(items: list[dict[str, Any]], name: str, path: Path) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for item in items:
        other = found.setdefault(_id(item["id"]), item)
        if other[name] != item[name]:
            raise InputError(
                f"{path} gives the id {item['id']} to both {first_few([other[name], item[name]])}, so it is unclear "
                "whose objects are whose. Give each an id of its own, or export it again."
            )
    return found


def _shape(item: dict[str, Any], name: str) -> Shape | None:
    outline = item.get("segmentation") or []
    if isinstance(outline, list) and outline and isinstance(outline[0], dict):
        (outline,) = outline
    if isinstance(outline, dict):
        return Shape(name, _cover_run_lengths, outline)
    polygons = [outline] if outline and not isinstance(outline[0], list) else outline
    if any(points and isinstance(points[0], list) for points in polygons):  # points written as pairs
        polygons = [np.ravel(points).tolist() for points in polygons]
    elif len(polygons) > 2 and all(len(points) == 2 for points in polygons):
        polygons = [np.ravel(polygons).tolist()]
    if any(len(points) >= 6 for points in polygons):
        return Shape(name, _cover_outline, polygons)
    left, top, width, height = item.get("bbox") or (0, 0, 0, 0)
    if any(polygons) or not (width and height):  # an outline of one or two points has no inside
        return None
    return Shape(name, cover_polygons, [box(left, top, left + width, top + height).ravel().tolist()], is_outline=False)


def _cover_outline(polygons: list[list[float]], size: Size) -> Patch:
    """Some converters leave the coordinates normalised. Taken as pixels, those would cover nothing."""
    numbers = [number for points in polygons for number in points]
    are_whole = all(isinstance(number, int) for number in numbers)  # as in the outline of the first pixel
    if all(0 <= float(number) <= 1 for number in numbers) and not are_whole:
        return cover_normalised(polygons, size)
    return cover_polygons(polygons, size)


def _cover_run_lengths(outline: dict[str, Any], size: Size) -> Patch:
    if tuple(outline["size"]) != size:
        raise ValueError(f"a mask is {outline['size']} in an image of {list(size)}")
    counts = outline["counts"]
    if isinstance(counts, str) and counts.startswith("b'"):  # Python's text for bytes. No count has a quote in it
        counts = counts[2:-1].replace("\\\\", "\\")
    return cover_counts(unpack_counts(counts.encode()) if isinstance(counts, str) else np.array(counts, np.int64), size)


COCO = Format("COCO", ".json", _recognises, _read)
