"""The pixels of each kind of result."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from segkit.core.counting import class_areas
from segkit.core.labels import IGNORE, LabelSpace
from segkit.core.spec import ModelSpec
from segkit.inference.opening import FittedSource
from segkit.inference.predictor import Predictor
from segkit.inference.rescaling import Rescale
from segkit.io.sources import ArraySink, ArraySource
from segkit.views.drawing import LEGEND_CLASSES, blend, legend

LEGEND_SHARE = 1 / 6
"""The most of a frame's height that its legend may cover."""
LEGEND_OPACITY = 0.7
FRAMES_A_LEGEND = 30
"""How long a legend stays, if it cannot list all classes."""


@dataclass(frozen=True)
class Segmented:
    """An image, a page or a frame, with what the model made of it."""

    source: ArraySource
    spec: ModelSpec
    mask: np.ndarray
    confidence: np.ndarray

    def picture(self, kind: str, draw_overlay: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        if kind == "overlays":
            conversion = FittedSource.of(self.source, self.spec).conversion
            return draw_overlay(conversion.picture(self.source.pixels), self.mask)
        return self.confidence if kind == "confidence" else mask_as(kind, self.mask, self.spec.labels)


def segment(
    predictor: Predictor, sources: list[ArraySource], rescale: Rescale, kinds: Collection[str]
) -> list[Segmented]:
    """A batch of images, with no more work than these kinds of picture need."""
    has_confidence = "confidence" in kinds
    confidences = [np.empty(source.shape if has_confidence else 0, np.uint8) for source in sources]
    masks = predictor.classes_of_batch(sources, rescale, list(map(ArraySink, confidences)) if has_confidence else None)
    results = zip(sources, masks, confidences, strict=True)
    return [Segmented(source, predictor.spec, mask, confidence) for source, mask, confidence in results]


def mask_as(kind: str, mask: np.ndarray, labels: LabelSpace) -> np.ndarray:
    """For one of MASK_KINDS."""
    if kind == "masks":
        return mask
    return labels.paint(mask) if kind == "colors" else _raw_values(labels).take(mask, axis=0)


@lru_cache(4)
def _raw_values(labels: LabelSpace) -> np.ndarray:
    """For each byte of a mask. Nodata is white among colours, and otherwise the highest value that no class has."""
    values = labels.decode(np.arange(len(labels)))
    highest = np.iinfo(values.dtype).max
    nodata = highest if values.ndim == 2 else next(v for v in range(highest, -1, -1) if v not in values)
    table = np.full((IGNORE + 1, *values.shape[1:]), nodata, values.dtype)
    table[: len(labels)] = values
    return table


class FrameOverlays:
    """Overlays that keep their frames' size, so the legend lies over the bottom edge, and not below it."""

    def __init__(self, labels: LabelSpace, caption: str) -> None:
        self._labels, self._caption = labels, caption
        self._lists_all = False
        self._legend: np.ndarray | None = None
        self._size: tuple[int, ...] = ()
        self._age = 0

    def draw(self, picture: np.ndarray, mask: np.ndarray) -> np.ndarray:
        self._age += 1
        if mask.shape != self._size or (self._age >= FRAMES_A_LEGEND and not self._lists_all):
            self._renew_legend(mask)
        result = blend(picture, mask, self._labels)
        if self._legend is not None:
            under = result[-len(self._legend) :]
            cv2.addWeighted(self._legend, LEGEND_OPACITY, under, 1 - LEGEND_OPACITY, 0, dst=under)
        return result

    def _renew_legend(self, mask: np.ndarray) -> None:
        """With as many of the largest classes as fit, in their own order, so that they stay in place."""
        self._size, self._age = mask.shape, 0
        height, width = mask.shape
        areas = class_areas(mask)[: len(self._labels)]
        classes = np.argsort(-areas, kind="stable")[:LEGEND_CLASSES].tolist()
        while classes:
            self._legend = legend(self._labels, sorted(classes), width, self._caption)
            if len(self._legend) <= LEGEND_SHARE * height:
                break
            classes = classes[: len(classes) * 3 // 4]
        else:
            self._legend = None
        self._lists_all = len(classes) == len(self._labels)
