"""The small pictures on the page."""

from typing import NamedTuple

import cv2
import numpy as np
import torch.nn.functional as F

from segkit.core.counting import class_areas
from segkit.core.labels import IGNORE, LabelSpace
from segkit.core.resize import fit_inside, resize_image, resize_mask, shrink_image
from segkit.data.sample import Sample
from segkit.io.image_encoding import encode_jpeg
from segkit.review.evidence import Examiner
from segkit.review.viewer import Seen, Viewer
from segkit.views.drawing import blend

SIDE = 400
HIGHLIGHT = np.array([225, 30, 45], np.float32)
LEGEND_CLASSES = 12


class Pictures(NamedTuple):
    panels: dict[str, bytes]
    """JPEG files, by their titles."""
    classes: list[int]
    """Those that they show, the largest first."""


def pictures_of_suspect(sample: Sample, examiner: Examiner, by_probe: bool) -> Pictures:
    """`by_probe` shows the probe's opinion, for a mask that the model may have learnt by heart."""
    viewer = examiner.viewer
    seen = viewer.see(sample)
    image = _small_picture(seen)
    size = image.shape[:2]
    if by_probe:
        opinion = F.interpolate(examiner.second_opinion(seen)[None], size, mode="bilinear")[0].numpy()
    else:
        opinion = _small_probabilities(viewer, seen, size)
    mask, expected = resize_mask(sample.read_classes(viewer.labels), size), opinion.argmax(0).astype(np.uint8)
    is_labelled = mask != IGNORE
    of_mask = np.take_along_axis(opinion, (mask * is_labelled)[None], 0)[0]
    panels = {
        "Image": image,
        "Its mask": _painted(image, mask, viewer.labels),
        "Second opinion" if by_probe else "The model": _painted(image, expected, viewer.labels),
        "Where they differ": _highlighted(image, (opinion.max(0) - of_mask) * is_labelled),
    }
    return _encoded(panels, np.stack([mask, expected]))


def pictures_of_pick(sample: Sample, viewer: Viewer) -> Pictures:
    seen = viewer.see(sample)
    image = _small_picture(seen)
    probabilities = _small_probabilities(viewer, seen, image.shape[:2])
    predicted = probabilities.argmax(0).astype(np.uint8)
    doubt = probabilities.sum(0) - probabilities.max(0)
    panels = {
        "Image": image,
        "The model": _painted(image, predicted, viewer.labels),
        "Its doubts": _highlighted(image, 1.5 * doubt),
    }
    return _encoded(panels, predicted)


def _small_picture(seen: Seen) -> np.ndarray:
    """From the image itself, which may have more detail than the model sees."""
    picture = seen.sample.read_picture()
    return shrink_image(picture, fit_inside(picture.shape[:2], (SIDE, SIDE)))


def _small_probabilities(viewer: Viewer, seen: Seen, size: tuple[int, int]) -> np.ndarray:
    maps = viewer.probabilities(seen)
    shrinks = maps.shape[1] > size[0]
    return np.stack([shrink_image(one, size) if shrinks else resize_image(one, size) for one in maps])


def _painted(image: np.ndarray, classes: np.ndarray, labels: LabelSpace) -> np.ndarray:
    return blend(_grey(image), classes, labels)


def _highlighted(image: np.ndarray, strength: np.ndarray) -> np.ndarray:
    share = strength.clip(0, 1)[..., None]
    return np.rint((1 - share) * (_grey(image) // 2 + 120) + share * HIGHLIGHT).astype(np.uint8)


def _grey(image: np.ndarray) -> np.ndarray:
    """So that the only colours are those of the classes."""
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _encoded(panels: dict[str, np.ndarray], classes: np.ndarray) -> Pictures:
    areas = class_areas(classes)
    largest = np.argsort(-areas, kind="stable")[:LEGEND_CLASSES]
    shown = [index for index in largest.tolist() if areas[index] > classes.size / 2000]
    return Pictures({title: encode_jpeg(panel) for title, panel in panels.items()}, shown)
