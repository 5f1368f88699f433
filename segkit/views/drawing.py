"""Pictures for people: overlays with a legend, and an image beside its truth, prediction and errors."""

import textwrap
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw

from segkit.core.counting import class_areas
from segkit.core.labels import IGNORE, LabelSpace
from segkit.core.resize import fit_inside, resize_mask, shrink_image
from segkit.views.fonts import can_draw, font_for

LEGEND_CLASSES = 30
MAX_JPEG_SIDE = 60_000
ROWS_AT_ONCE = 256


def blend(image: np.ndarray, mask: np.ndarray, labels: LabelSpace, out: np.ndarray | None = None) -> np.ndarray:
    out = np.empty_like(image) if out is None else out
    for top in range(0, len(image), ROWS_AT_ONCE):
        rows = slice(top, min(top + ROWS_AT_ONCE, len(image)))
        out[rows] = cv2.addWeighted(image[rows], 0.5, labels.paint(mask[rows]), 0.5, 0)
    return out


def overlay(image: np.ndarray, mask: np.ndarray, labels: LabelSpace, caption: str = "") -> np.ndarray:
    """The classes' colours over the image, and below it a legend of those present, largest first."""
    areas = class_areas(mask)[: len(labels)]
    present = [int(index) for index in np.argsort(-areas, kind="stable")[:LEGEND_CLASSES] if areas[index]]
    if max(mask.shape) > MAX_JPEG_SIDE:
        image, mask = shrink(image, mask, MAX_JPEG_SIDE)
    key = legend(labels, present, image.shape[1], caption)
    picture = np.empty((len(image) + len(key), *image.shape[1:]), np.uint8)
    picture[len(image) :] = key
    return blend(image, mask, labels, picture)


def legend(labels: LabelSpace, classes: Sequence[int], width: int, caption: str = "") -> np.ndarray:
    """`caption` goes below the classes."""
    size = min(max(width // 60, 10), 96)
    line = round(1.5 * size)
    gap = size // 2
    names = {index: _legend_name(labels, index) for index in classes}
    x, y, places = gap, gap, {}
    for index, name in names.items():
        extent = size + gap + round(font_for(name, size).getlength(name)) + size
        if x > gap and x + extent - gap > width:
            x, y = gap, y + line
        places[index] = x, y
        x += extent
    caption_lines = _wrapped(caption, size, width - 2 * gap)
    canvas = Image.new("RGB", (width, y + line * (1 + len(caption_lines))), "white")
    pen = ImageDraw.Draw(canvas)
    for number, text in enumerate(caption_lines, 1):
        pen.text((gap, y + number * line + size / 2), text, "dimgray", font_for(text, size), anchor="lm")
    for index, (x, y) in places.items():
        pen.rectangle((x, y, x + size, y + size), tuple(labels.paint(np.array(index)).tolist()), outline="gray")
        pen.text((x + size + gap, y + size / 2), names[index], "black", font_for(names[index], size), anchor="lm")
    return np.asarray(canvas)


def _wrapped(text: str, size: int, width: int) -> list[str]:
    if not text:
        return []
    letter = font_for(text, size).getlength(text) / len(text)
    return textwrap.wrap(text, max(int(0.9 * width / letter), 8))


def _legend_name(labels: LabelSpace, index: int) -> str:
    if index == IGNORE:
        return "(ignored)"
    name = " ".join(labels.names[index].split())[:60]
    return name if can_draw(name) else f"class {index}"


def shrink(image: np.ndarray, mask: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Both with no side longer than `side`."""
    size = fit_inside(mask.shape, None, min(side / max(mask.shape), 1))
    return shrink_image(image, size), resize_mask(mask, size)


def comparison(image: np.ndarray, truth: np.ndarray, predicted: np.ndarray, labels: LabelSpace) -> np.ndarray:
    """Side by side: the image, the truth, the prediction, and in red the pixels that are wrong."""
    (_, truth), (image, predicted) = shrink(image, truth, 480), shrink(image, predicted, 480)
    errors = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) // 2 + 110, cv2.COLOR_GRAY2RGB)
    errors[(truth != predicted) & (truth != IGNORE)] = (225, 30, 45)
    return np.hstack([image, labels.paint(truth), labels.paint(predicted), errors])
