"""Small images go through a network together. One alone would not use the weights that are fetched for it."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import TYPE_CHECKING, TypeVar

from segkit.core.resize import fit_inside
from segkit.inference.rescaling import Rescale
from segkit.inference.tiling import PIXELS_A_BATCH
from segkit.io.sources import Source

if TYPE_CHECKING:
    from segkit.inference.predictor import Predictor

MOST_IMAGES = 64

Note = TypeVar("Note")
Image = TypeVar("Image", bound=Source)


def in_batches(
    predictor: "Predictor", images: Iterable[tuple[Image, Rescale, Note]]
) -> Iterator[tuple[list[Image], Rescale, list[Note]]]:
    """Neighbours of one size and scale, in order. Each image has a note, such as where its result goes."""
    for (shape, rescale), alike in groupby(images, lambda image: (image[0].shape, image[1])):
        seen = predictor.test_size(fit_inside(shape, None, rescale.factor), max(predictor.protocol.scales))
        # An image that is shrunk for the network still takes its own size in memory.
        pixels = max(math.prod(seen), math.prod(shape))
        count = min(max(PIXELS_A_BATCH // pixels, 1), MOST_IMAGES)
        while batch := list(islice(alike, count)):
            yield [source for source, _, _ in batch], rescale, [note for _, _, note in batch]
