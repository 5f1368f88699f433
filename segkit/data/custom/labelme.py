"""labelme: X.json beside X.jpg."""

import base64
import io
import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from segkit.config import DataConfig
from segkit.data.custom.drawings import blank, drawn_names, reading, value_of
from segkit.data.custom.folders import Found, index_by_name, place_of, plain, sample_id
from segkit.data.custom.text import read_json
from segkit.data.sample import Sample
from segkit.errors import InputError
from segkit.images import is_image, read_image

# As labelme's own export draws them.
LINE_WIDTH, POINT_RADIUS = 10, 5


def labelme_layout(root: Path, files: list[Path], config: DataConfig) -> Found | None:
    names, annotations = set(), set()
    for path in (path for path in files if path.suffix.lower() == ".json" and _may_be_labelme(path)):
        annotations.add(path)
        with suppress(InputError), reading(path, "labelme"):  # the check reports it, with the other broken files
            names |= {_label(shape) for shape in read_json(path)["shapes"]}
    if not annotations:
        return None
    found = Found("labelme annotations", drawn_names=drawn_names(sorted(names), root))
    groups: dict[tuple[str | None, tuple[str, ...]], tuple[list[Path], list[Path]]] = {}
    for path in (path for path in files if path in annotations or is_image(path)):
        split, role, rest = place_of(path, root, config)
        if path in annotations or role in (None, "image"):
            groups.setdefault((split, rest), ([], []))[path in annotations].append(path)
    for (split, _), (image_files, json_files) in groups.items():
        images, jsons = index_by_name(image_files, "data.images"), index_by_name(json_files, "data.masks")
        for name in (images | jsons) if jsons or split else ():
            image = images.get(name) or jsons[name].with_suffix(".jpg")
            path = jsons.get(plain(image.stem)) or image.with_suffix(".json")
            labels = (path, _Shapes(path, image, found.drawn_names)) if jsons or split != "test" else ()
            found.add(split, Sample(sample_id(image, root), image, *labels))
    return found


def _may_be_labelme(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(1 << 16)
    return b'"shapes"' in head or b'"imageData"' in head


def _label(shape: dict[str, Any]) -> str:
    return str(shape["label"]).strip()


@dataclass(frozen=True)
class _Shapes:
    path: Path
    image: Path
    names: tuple[str, ...]

    def __call__(self) -> np.ndarray:
        annotation = read_json(self.path)
        with reading(self.path, "labelme"):
            stated = annotation.get("imageHeight"), annotation.get("imageWidth")
            canvas = Image.fromarray(blank(*(stated if all(stated) else read_image(self.image).shape[:2]))).copy()
            for shape in annotation["shapes"]:
                _draw(canvas, shape, value_of(_label(shape), self.names))
        return np.asarray(canvas)


def _draw(canvas: Image.Image, shape: dict[str, Any], value: int) -> None:
    pen, kind = ImageDraw.Draw(canvas), shape.get("shape_type") or "polygon"
    points = [(float(x), float(y)) for x, y in shape["points"]]
    (x, y), (xs, ys) = points[0], zip(*points, strict=True)
    if kind in ("polygon", "oriented_rectangle"):
        pen.polygon(points, fill=value)
    elif kind == "rectangle":  # it may have been dragged from any corner
        pen.rectangle((min(xs), min(ys), max(xs), max(ys)), fill=value)
    elif kind in ("circle", "point"):
        radius = math.dist(*points) if kind == "circle" else POINT_RADIUS
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill=value)
    elif kind in ("line", "linestrip"):
        pen.line(points, fill=value, width=LINE_WIDTH)
    elif kind == "mask":
        patch = Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"])
        pen.bitmap((int(min(xs)), int(min(ys))), Image.fromarray(np.asarray(patch.convert("L")) > 0), fill=value)
    else:
        raise ValueError(f"segkit does not draw shapes of type '{kind}'")
