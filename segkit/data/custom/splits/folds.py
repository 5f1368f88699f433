"""Dealing a dataset's groups of images into the folds of a cross-validation."""

from collections.abc import Sequence

from segkit.config import DataConfig
from segkit.core.errors import InputError
from segkit.data.custom.folder import Folder
from segkit.data.custom.splits.groups import Groups, Thumbnails, copy_keys, given_keys, scene_keys
from segkit.data.custom.splits.hold_out import (
    CLOSE_COPY,
    LOOSE_COPY,
    NEAR_COPY,
    NO_COPY,
    place_in_order,
    without_blank_parts,
)
from segkit.data.facts import ImageFacts
from segkit.data.sample import Sample

LONGEST_CHAIN = {LOOSE_COPY: 1 / 4, NEAR_COPY: 1 / 2}
"""For each correlation, the share of the images that it may join in one group. More means that they only look alike."""


def choose_fold(
    samples: Sequence[Sample], images: Sequence[ImageFacts], config: DataConfig, folder: Folder
) -> list[int]:
    """The indices of the samples in `config.fold`. Each sample with a person's label is in exactly one fold."""
    count, number = config.folds, config.fold
    if not (count and number and number <= count):
        raise InputError(
            f"data.fold={number} does not go with data.folds={count}. To train all folds, leave both out and give "
            "--folds K. To train one, set both, with data.fold from 1 to data.folds."
        )
    images = without_blank_parts(samples, images)

    def size(group: list[int]) -> int:
        return sum(not samples[index].is_predicted for index in group)

    groups = [group for group in _groups(samples, images, config, folder) if size(group)]
    if len(groups) < count:
        raise _too_few(len(groups), len(samples), count)
    groups.sort(key=lambda group: min(place_in_order(images[index], config) for index in group))
    groups.sort(key=size, reverse=True)  # the small ones come last, and even the folds out
    folds: list[list[int]] = [[] for _ in range(count)]
    sizes = [0] * count
    for group in groups:
        smallest = sizes.index(min(sizes))
        folds[smallest] += group
        sizes[smallest] += size(group)
    return sorted(folds[number - 1])


def _groups(
    samples: Sequence[Sample], images: Sequence[ImageFacts], config: DataConfig, folder: Folder
) -> list[list[int]]:
    thumbnails = Thumbnails(images)
    scenes = given_keys(samples, config.groups, folder) if config.groups else scene_keys(samples, thumbnails)
    keys = [as_copy + as_scene for as_copy, as_scene in zip(copy_keys(samples, images), scenes, strict=True)]
    largest_by_keys = max(map(len, Groups(keys, thumbnails, NO_COPY).all()))
    for min_correlation, share in LONGEST_CHAIN.items():
        groups = Groups(keys, thumbnails, min_correlation).all()
        if max(map(len, groups)) <= max(share * len(samples), largest_by_keys, 2):
            return groups
    return Groups(keys, thumbnails, CLOSE_COPY).all()


def _too_few(groups: int, images: int, folds: int) -> InputError:
    found = f"{groups} groups" if groups > 1 else "one group"
    fewer = f"Give --folds {groups} or fewer" if groups > 1 else "Train without --folds"
    return InputError(
        f"The {images:,} images are too few for {folds} folds, or too closely related: they form {found}, such as the "
        f"copies of an image, the frames of a video or the parts of a file. {fewer}. If the groups are not the true "
        "ones, give those with data.groups."
    )
