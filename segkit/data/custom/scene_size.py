"""Proposing `data.window`: whether a folder's images are scenes, to be cut into windows at their own resolution.

A large photograph shows the same things in more pixels, and is better shrunk. A scene shows more ground.
"""

import math
from collections.abc import Sequence
from contextlib import suppress

import cv2
import numpy as np

from segkit.config import DataConfig
from segkit.core.errors import InputError
from segkit.data.custom.names import split_name
from segkit.data.custom.splits.listed import Splits
from segkit.data.custom.traits import evenly_spaced
from segkit.data.sample import Sample
from segkit.data.trained import Trained
from segkit.io.images import MAX_PIXELS

WINDOW = 1024
LARGE_SIDE = 2048
"""An image with a longer side is a scene if it is georeferenced, and otherwise may be one."""
BEYOND_A_CAMERA = 120_000_000
"""An image of more pixels is one."""
FEW_FILES = 16
MANY_REGIONS, SMALLEST_REGION = 100, 16
"""So are a few large images whose labels each mark that many regions, of at least that many pixels."""
SMALLEST_TO_DIVIDE = 256
"""A lone image is cut, so that it can be split by area, if it has the pixels of a square with this side."""


def propose_window(splits: Splits, config: DataConfig, trained: Trained | None) -> int | None:
    samples = [sample for members in splits.values() for sample in members]
    pictures = [sample for sample in samples if sample.header and sample.header.pages == 1]
    to_train = splits.get("", []) + splits.get(split_name(config.train_split), [])
    needs_a_split = not trained and split_name(config.val_split) not in splits
    if needs_a_split and len(to_train) == 1 and to_train[0] in pictures:
        side = math.isqrt(_area(to_train[0]))
        return min(math.ceil(side / 3), WINDOW) if side >= SMALLEST_TO_DIVIDE else None

    large = [sample for sample in pictures if max(sample.image_size()) > LARGE_SIDE]
    plain = [sample for sample in large if not sample.is_georeferenced]
    largest_photo = _largest_photo(plain, len(samples), trained)
    in_scenes = sum(_area(sample) for sample in large if sample.is_georeferenced or _area(sample) > largest_photo)
    # The images whose headers were not read are taken to be of a usual size.
    in_all = sum(map(_area, pictures)) + (len(samples) - len(pictures)) * WINDOW**2
    return WINDOW if 2 * in_scenes > in_all else None


def _area(sample: Sample) -> int:
    return math.prod(sample.image_size())


def _largest_photo(plain: Sequence[Sample], files: int, trained: Trained | None) -> int:
    """In pixels. It is 0 where all of these large images are scenes."""
    if trained:  # a model that learnt from whole images chooses the scale of a large one, for which it needs all of it
        return 0 if trained.data and trained.data.window else MAX_PIXELS
    if files > FEW_FILES:
        return BEYOND_A_CAMERA
    counts = []
    for sample in evenly_spaced([sample for sample in plain if _area(sample) <= BEYOND_A_CAMERA], 3):
        with suppress(InputError):  # the check reports it
            counts.append(_count_regions(sample.read_mask_file().pixels))
    return 0 if counts and np.median(counts) >= MANY_REGIONS else BEYOND_A_CAMERA


def _count_regions(mask: np.ndarray) -> int:
    """The outlines between the commonest value and all others."""
    values, areas = np.unique(mask[::16, ::16], return_counts=True)
    is_marked = mask != values[areas.argmax()]
    outlines, _ = cv2.findContours(is_marked.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return sum(cv2.contourArea(outline) >= SMALLEST_REGION for outline in outlines)
