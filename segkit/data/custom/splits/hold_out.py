"""Choosing validation images: whole groups, in an order that depends only on the images' pixels and the seed."""

from collections.abc import Sequence

import numpy as np

from segkit.config import DataConfig
from segkit.core.errors import InputError
from segkit.data.custom.folder import Folder
from segkit.data.custom.splits.groups import Groups, Thumbnails, copy_keys, given_keys, scene_keys
from segkit.data.facts import ImageFacts
from segkit.data.sample import Sample
from segkit.io.files import digest

MAX_HELD_OUT = 500
MAX_REJECTED = 50
"""The search for groups ends after this many that were too large."""
LOOSE_COPY, NEAR_COPY, CLOSE_COPY, NO_COPY = 0.75, 0.9, 0.99, 2.0
"""Correlations between thumbnails. The last is never reached."""


def share_for(count: int, config: DataConfig) -> float:
    return config.val_share or min(0.2 if count < 100 else 0.1, MAX_HELD_OUT / max(count, 1))


def place_in_order(image: ImageFacts, config: DataConfig) -> str:
    return digest([str(config.split_seed), image.content])


def choose_held_out(
    samples: Sequence[Sample], images: Sequence[ImageFacts], config: DataConfig, folder: Folder
) -> tuple[list[int], str]:
    """Their indices, and a note. None are chosen if all the images are copies of one."""
    images = without_blank_parts(samples, images)
    labelled = [index for index, sample in enumerate(samples) if not sample.is_predicted]
    share = share_for(len(labelled), config)
    wanted = max(round(share * len(labelled)), 1)
    shuffled = sorted(labelled, key=lambda index: place_in_order(images[index], config))
    thumbnails = Thumbnails(images)
    copies = copy_keys(samples, images)
    given = given_keys(samples, config.groups, folder) if config.groups else [[] for _ in samples]
    scenes = given if config.groups else scene_keys(samples, thumbnails)

    # Each try keeps less together than the one before. The end of a single video is least like the rest of it.
    tries = [(scenes, min_correlation, shuffled) for min_correlation in (LOOSE_COPY, NEAR_COPY, CLOSE_COPY)]
    tries += [(given, min_correlation, labelled[::-1]) for min_correlation in (NEAR_COPY, CLOSE_COPY, NO_COPY)]
    for keys, min_correlation, order in tries:
        all_keys = [as_copy + as_scene for as_copy, as_scene in zip(copies, keys, strict=True)]
        groups = Groups(all_keys, thumbnails, min_correlation)
        chosen = _fill(groups, order, wanted, samples)
        # Where most images are loosely alike, only the odd ones would be held out.
        is_lopsided = min_correlation == LOOSE_COPY and (groups.is_oversized.any() or len(chosen) > 2 * wanted)
        if chosen and not is_lopsided:
            count = sum(not samples[index].is_predicted for index in chosen)
            note = f"There is no validation split, so {count:,} images are held out (data.val_share={share:.2g})."
            if order is not shuffled:
                note += " All images look like one scene, so these are the last, and their score may flatter the model."
            return chosen, note
    if config.groups and len(samples) > 1:
        raise InputError(
            f"data.groups={config.groups} makes one group of all images, so none can be held out. Change it."
        )
    return [], "With a single image, or copies of one, validation uses the training images, and its score means little."


def without_blank_parts(samples: Sequence[Sample], images: Sequence[ImageFacts]) -> list[ImageFacts]:
    """An empty page or window would make its file a copy of every other that has one, so another stands in for it."""
    parts = {index: sample.image for index, sample in enumerate(samples) if sample.is_part}
    blank = {index for index in parts if not np.ptp(images[index].thumbnail)}
    stand_ins = {file: images[index] for index, file in parts.items() if index not in blank}
    return [stand_ins.get(parts[index], image) if index in blank else image for index, image in enumerate(images)]


def _fill(groups: Groups, order: Sequence[int], wanted: int, samples: Sequence[Sample]) -> list[int]:
    """Groups are taken while they bring the count closer to `wanted`. If none does, the smallest is.

    A group with a prediction is avoided, as the prediction could then neither train nor validate.
    """
    chosen: list[int] = []
    smallest_rejected: list[int] = []
    rejected = 0
    max_size = min(max(len(samples) // 2, wanted), len(samples) - 1)
    for index in order:
        group = groups.around(index, max_size)
        total = len(chosen) + len(group)
        comes_closer = total - wanted < wanted - len(chosen) and total < len(samples)
        if comes_closer and not any(samples[member].is_predicted for member in group):
            chosen += group
        elif group:
            smallest_rejected = min(smallest_rejected or group, group, key=len)
            rejected += 1
        if len(chosen) >= wanted or rejected == MAX_REJECTED:
            break
    leaves_some_to_train = len(chosen) + len(smallest_rejected) < len(samples)
    if 2 * len(chosen) < wanted and leaves_some_to_train:
        chosen += smallest_rejected
    return sorted(set(chosen))  # two searches can reach the same image
