"""Outlines as GeoJSON, COCO, labelme and YOLO. Each is placed so that its format's readers draw the same pixels."""

import base64
import io
import json
from collections.abc import Iterable, Iterator
from typing import Any

import cv2
import numpy as np
from PIL import Image

from segkit.core.labels import LabelSpace
from segkit.inference.objects.measures import measures
from segkit.inference.objects.regions import Region, closed, signed_area
from segkit.inference.objects.tracing import ResultMask, TracedPage
from segkit.io.ground import LONGITUDE_AND_LATITUDE, reproject, transformed
from segkit.io.tables import as_json_list

GAP = 0.01
"""In pixels. A GIS calls a ring that touches itself invalid, so such corners are moved apart."""
LABELME_VERSION = "5.4.0"
"""The first whose shapes may be masks."""


def as_geojson(mask: ResultMask, pages: Iterable[TracedPage]) -> Iterator[bytes]:
    features = (
        {"type": "Feature", "properties": properties, "geometry": _geojson_polygon(region, mask)}
        for page in pages
        for region, properties in zip(page.regions, measures(mask, page), strict=True)
    )
    yield b'{"type": "FeatureCollection", "features": '
    yield from as_json_list(features)
    yield b"}"


def _geojson_polygon(region: Region, mask: ResultMask) -> dict[str, Any]:
    rings = _without_touching(region.rings)
    if mask.grid and mask.grid.transform:
        on_map = transformed(np.concatenate(rings), mask.grid.transform)
        rings = _split_like(reproject(on_map, mask.grid.crs, LONGITUDE_AND_LATITUDE, mask.path), rings)
    # RFC 7946 wants an outline to run anticlockwise, and a hole clockwise.
    turned = [ring if (signed_area(ring) > 0) == (number == 0) else ring[::-1] for number, ring in enumerate(rings)]
    return {"type": "Polygon", "coordinates": [closed(ring) for ring in turned]}


def _without_touching(rings: list[np.ndarray]) -> list[np.ndarray]:
    """Where two pixels meet at a corner, the outline passes twice. Each pass moves into the bend that it makes."""
    corners = np.concatenate(rings)
    _, which, visits = np.unique(corners, axis=0, return_inverse=True, return_counts=True)
    if visits.max() == 1:
        return rings
    bends = [np.sign(np.roll(ring, 1, 0) - ring) + np.sign(np.roll(ring, -1, 0) - ring) for ring in rings]
    is_shared = visits[which.ravel()] > 1
    return _split_like(corners + GAP * is_shared[:, None] * np.concatenate(bends), rings)


def _split_like(points: np.ndarray, rings: list[np.ndarray]) -> list[np.ndarray]:
    return np.split(points, np.cumsum([len(ring) for ring in rings[:-1]], dtype=int))


def _as_one_ring(region: Region) -> np.ndarray:
    """For formats without holes. From the nearest corner of the outline, a cut of no width leads to each and back."""
    from scipy.spatial import KDTree  # slow to import

    outline, *holes = region.rings
    if not holes:
        return outline
    tree = KDTree(outline)
    detours = []
    for hole in holes:
        distances, nearest = tree.query(hole)
        entry = distances.argmin()
        # Most renderers leave a hole empty only if it turns against the outline.
        loop = np.array(closed(np.roll(hole, -entry, axis=0)))
        detours.append((nearest[entry], loop[::-1] if signed_area(hole) * signed_area(outline) > 0 else loop))
    detours.sort(key=lambda detour: detour[0])
    parts = [outline[: detours[0][0] + 1]]
    ends = [*(start for start, _ in detours[1:]), len(outline)]
    for (start, loop), end in zip(detours, ends, strict=True):
        parts += [loop, outline[start : end + 1]]
    return np.concatenate(parts)


def object_names(labels: LabelSpace) -> list[str]:
    return [name for index, name in enumerate(labels.names) if index != labels.background]


def as_yolo(mask: ResultMask, page: TracedPage, names: list[str]) -> bytes:
    lines = []
    for region in page.regions:
        fractions = _as_one_ring(region) / page.size[::-1]
        number = names.index(mask.labels.names[region.class_index])
        lines.append(f"{number} {' '.join(f'{fraction:.7f}' for fraction in fractions.ravel())}\n")
    return "".join(lines).encode()


def as_coco(images: Iterable[tuple[str, ResultMask, TracedPage]], names: list[str]) -> Iterator[bytes]:
    """`images` come with their `file_name`. They are listed last, so that only one image's outlines are held."""
    listed: list[dict[str, Any]] = []

    def annotations() -> Iterator[dict[str, Any]]:
        for file_name, mask, page in images:
            listed.append(
                {"id": len(listed) + 1, "file_name": file_name, "height": page.size[0], "width": page.size[1]}
            )
            for region, confidence in zip(page.regions, page.confidences, strict=True):
                yield {
                    "image_id": len(listed),
                    "category_id": 1 + names.index(mask.labels.names[region.class_index]),
                    "segmentation": [_as_one_ring(region).ravel().tolist()],
                    "area": region.area,
                    "bbox": region.box,
                    "iscrowd": 0,
                    **({} if confidence is None else {"score": confidence}),
                }

    yield b'{"info": {}, "categories": '
    yield from as_json_list({"id": number, "name": name} for number, name in enumerate(names, 1))
    yield b',\n"annotations": '
    yield from as_json_list({"id": number, **annotation} for number, annotation in enumerate(annotations(), 1))
    yield b',\n"images": '
    yield from as_json_list(listed)
    yield b"}"


def as_labelme(mask: ResultMask, page: TracedPage, image_path: str) -> bytes:
    shapes = [
        {"label": mask.labels.names[region.class_index], **_labelme_shape(region), "group_id": None, "flags": {}}
        for region in page.regions
    ]
    image = {"imagePath": image_path, "imageData": None, "imageHeight": page.size[0], "imageWidth": page.size[1]}
    return json.dumps({"version": LABELME_VERSION, "flags": {}, "shapes": shapes, **image}).encode()


def _labelme_shape(region: Region) -> dict[str, Any]:
    """labelme fills a polygon's outline too, so that runs through the outermost pixels. It has no holes."""
    left, top, width, height = region.box
    bitmap = region.bitmap()
    outlines, _ = cv2.findContours(bitmap.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(left, top))
    if len(outlines) == 1 and len(outlines[0]) >= 3:
        return {"shape_type": "polygon", "points": outlines[0].reshape(-1, 2).tolist()}
    png = io.BytesIO()
    Image.fromarray(255 * bitmap.view(np.uint8)).save(png, "PNG")
    corners = [[left, top], [left + width - 1, top + height - 1]]
    return {"shape_type": "mask", "points": corners, "mask": base64.b64encode(png.getvalue()).decode()}
