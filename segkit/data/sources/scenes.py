"""Generated scenes that cannot be segmented without context.

Every shape is the same grey. Its class is the colour of the marker on the far edge of its row or column.
"""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from segkit.core.errors import InputError
from segkit.core.labels import LabelSpace
from segkit.data.sample import Sample
from segkit.data.sources.public import camvid
from segkit.io.image_encoding import encode_png

VERSION = 1
SIDE = 128
SPLITS = {"train": 1024, "val": 64}
SHAPES = ("circle", "square", "triangle")
COLORS = {"red": (225, 50, 50), "green": (50, 200, 70), "blue": (60, 100, 245)}
LABELS = LabelSpace.of(["background", *COLORS], [(0, 0, 0), *COLORS.values()])
_MARKER = 8  # pixels deep


class Scene(NamedTuple):
    image: np.ndarray
    mask: np.ndarray
    shapes: list[str]
    """From left to right."""


def draw_scene(rng: np.random.Generator) -> Scene:
    """Two shapes in opposite quarters, so that they share no row or column, and each sees only its own marker."""
    brightness = rng.integers(30, 70)
    texture = rng.integers(0, 16, (SIDE // 4, SIDE // 4, 3)).repeat(4, 0).repeat(4, 1)
    image = (brightness + texture).astype(np.uint8)
    mask = np.zeros((SIDE, SIDE), np.uint8)
    shapes = []
    half = SIDE // 2
    tops = rng.permutation([0, half])
    labels = 1 + rng.integers(0, 3, 2)
    for left, top, label in zip((0, half), tops, labels, strict=True):
        radius = int(rng.integers(15, 22))
        x, y = (int(start + rng.integers(radius + 9, half - radius - 8)) for start in (left, top))
        shapes.append(str(rng.choice(SHAPES)))
        inside = _silhouette(shapes[-1], x, y, radius)
        image[inside] = rng.integers(170, 220)
        mask[inside] = label

        in_row = rng.random() < 0.5
        across, start = (y, left) if in_row else (x, top)
        span = slice(across - radius, across + radius + 1)
        far_edge = slice(_MARKER) if start else slice(-_MARKER, None)
        marker = (span, far_edge) if in_row else (far_edge, span)
        image[marker] = LABELS.colors[label]
        mask[marker] = label
    return Scene(image, mask, shapes)


def _silhouette(shape: str, x: int, y: int, radius: int) -> np.ndarray:
    canvas = np.zeros((SIDE, SIDE), np.uint8)
    if shape == "circle":
        cv2.circle(canvas, (x, y), radius, (1,), cv2.FILLED)
    else:
        corners = [(-1, -1), (1, -1)] if shape == "square" else [(0, -1)]
        cv2.fillPoly(canvas, [(np.array([*corners, (1, 1), (-1, 1)]) * radius + (x, y)).astype(np.int32)], (1,))
    return canvas.astype(bool)


def scenes(root: Path, split: str) -> list[Sample]:
    """The scenes under `root`, laid out like CamVid, and drawn first if the folder is missing or empty."""
    if not (root.exists() and any(root.iterdir())):
        _generate(root)
    if not (root / "train").is_dir():
        raise InputError(f"{root} holds other files than the demo's scenes. For your own, use the recipe 'custom'.")
    return camvid(root, split)


def _generate(root: Path) -> None:
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=root.parent) as scratch:
        staging = Path(scratch, "scenes")
        for seed, (split, count) in enumerate(SPLITS.items()):
            images, masks = staging / split, staging / f"{split}annot"
            images.mkdir(parents=True)
            masks.mkdir()
            for index in range(count):
                scene = draw_scene(np.random.default_rng([seed, index]))
                (images / f"{index:04}.png").write_bytes(encode_png(scene.image))
                (masks / f"{index:04}.png").write_bytes(encode_png(scene.mask, LABELS.colors))
        with suppress(OSError):  # another process was first, with the same scenes
            staging.rename(root)
