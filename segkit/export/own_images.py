"""A few of the images that a model learnt from, to check and calibrate its export on."""

from contextlib import suppress

import numpy as np

from segkit.core.errors import InputError
from segkit.core.spec import ModelSpec
from segkit.data.dataset import open_dataset
from segkit.data.sample import Sample
from segkit.evaluation.split import Folder, config_for_data
from segkit.export.whole_path import own_conversion
from segkit.io.card import Card
from segkit.io.runs import Run
from segkit.io.sources import ArraySource

CHECKED_IMAGES = 3
LONGEST_SIDE = 640
"""A larger image is cropped, so that the check takes seconds."""


def images_to_check(card: Card, run: Run | None, data: Folder | None) -> list[ArraySource]:
    """None at all if the data was not given and is not where the run had it."""
    if data:
        return _read(card, run, data)
    if run:
        with suppress(InputError):
            return _read(card, run, None)
    return []


def spread(samples: list[Sample], count: int) -> list[Sample]:
    return [samples[index] for index in np.linspace(0, len(samples) - 1, min(count, len(samples))).astype(int)]


def _read(card: Card, run: Run | None, data: Folder | None) -> list[ArraySource]:
    config, trained = config_for_data(card, run, (), data)
    samples = spread(open_dataset(config.data, trained).samples(config.data.train_split), CHECKED_IMAGES)
    images = [ArraySource(_middle(sample.read_pixels()), name=sample.key) for sample in samples]
    return [image for image in images if _has_usual_depth(image, card.spec)]


def _middle(pixels: np.ndarray) -> np.ndarray:
    top, left = (max(side - LONGEST_SIDE, 0) // 2 for side in pixels.shape[:2])
    return pixels[top : top + LONGEST_SIDE, left : left + LONGEST_SIDE]


def _has_usual_depth(image: ArraySource, spec: ModelSpec) -> bool:
    """segkit converts a 16-bit photo among 8-bit ones. The file is given only numbers, and cannot."""
    conversion = spec.conversion_for(image.pixels, image.name)
    return conversion.high == own_conversion(spec).high and not conversion.takes_high_byte
