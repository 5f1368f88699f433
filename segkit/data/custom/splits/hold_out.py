"""Choosing validation images: whole groups, in an order that depends only on the images' pixels and the seed."""

from collections.abc import Sequence

from segkit.config import DataConfig
from segkit.core.errors import InputError
from segkit.data.custom.folder import Folder
from segkit.data.custom.splits.groups import Groups, copy_keys, given_keys, scene_keys
from segkit.data.facts import ImageFacts
from segkit.data.sample import Sample
from segkit.io.files import digest

MOST_HELD_OUT = 500
MOST_MISFITS = 50
"""The search for groups ends after this many that were too large."""
LOOSE_COPY, NEAR_COPY, CLOSE_COPY, NO_COPY = 0.75, 0.9, 0.99, 2.0
"""Correlations between thumbnails. The last is never reached."""


def choose_held_out(
    samples: Sequence[Sample], images: Sequence[ImageFacts], config: DataConfig, folder: Folder
) -> tuple[list[int], str]:
    """Their indices, and a note. None are chosen if all the images are copies of one."""
    drawn = [index for index, sample in enumerate(samples) if not sample.is_predicted]
    share = config.val_share or min(0.2 if len(drawn) < 100 else 0.1, MOST_HELD_OUT / max(len(drawn), 1))
    wanted = max(round(share * len(drawn)), 1)
    shuffled = sorted(drawn, key=lambda index: digest([str(config.split_seed), images[index].content]))
    copies = copy_keys(samples, images)
    given = given_keys(samples, config.groups, folder) if config.groups else [[] for _ in samples]
    scenes = given if config.groups else scene_keys(samples, images)

    # Each try keeps less together than the one before. The end of a single video is least like the rest of it.
    tries = [(scenes, likeness, shuffled) for likeness in (LOOSE_COPY, NEAR_COPY, CLOSE_COPY)]
    tries += [(given, likeness, drawn[::-1]) for likeness in (NEAR_COPY, CLOSE_COPY, NO_COPY)]
    for keys, likeness, order in tries:
        groups = Groups([own + more for own, more in zip(copies, keys, strict=True)], images, likeness)
        chosen = _fill(groups, order, wanted, samples)
        # Where most images are loosely alike, only the odd ones would be held out.
        is_lopsided = likeness == LOOSE_COPY and (groups.is_oversized.any() or len(chosen) > 2 * wanted)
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


def _fill(groups: Groups, order: Sequence[int], wanted: int, samples: Sequence[Sample]) -> list[int]:
    """Groups are taken while they bring the count closer to `wanted`. If none does, the smallest is.

    A group with a prediction is avoided, as the prediction could then neither train nor validate.
    """
    chosen: list[int] = []
    spare: list[int] = []
    misfits = 0
    for index in order:
        group = groups.around(index, min(max(len(samples) // 2, wanted), len(samples) - 1))
        total = len(chosen) + len(group)
        comes_closer = total - wanted < wanted - len(chosen) and total < len(samples)
        if comes_closer and not any(samples[member].is_predicted for member in group):
            chosen += group
        elif group:
            spare = min(spare or group, group, key=len)
            misfits += 1
        if len(chosen) >= wanted or misfits == MOST_MISFITS:
            break
    return sorted(spare + chosen if 2 * len(chosen) < wanted and len(spare + chosen) < len(samples) else chosen)
