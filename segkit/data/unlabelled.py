"""The images without masks that training and `review` may use.

A model that has seen an image, even without its mask, scores better on it. So whatever resembles an image that may be
scored is left out.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segkit.config import Config, DataConfig
from segkit.core.bands import Bands
from segkit.core.conversion import conversion_for
from segkit.core.errors import InputError, first_few
from segkit.data.check import Findings
from segkit.data.custom.folder import Folder
from segkit.data.custom.missing import UNLABELLED_SPLIT, samples_without_masks
from segkit.data.custom.parts import parts_of_unlabelled
from segkit.data.custom.splits.groups import SEARCH_BATCH, Thumbnails, copy_keys, given_keys
from segkit.data.custom.splits.hold_out import CLOSE_COPY, LOOSE_COPY, NEAR_COPY
from segkit.data.dataset import Dataset, data_root
from segkit.data.facts import ImageFacts
from segkit.data.inspector import Inspector, inspector_for
from segkit.data.sample import Sample
from segkit.runtime.console import say


class Inspected(NamedTuple):
    sample: Sample
    image: ImageFacts


def unlabelled_samples(config: Config, findings: Findings) -> list[Sample]:
    """The usable images of `data.unlabelled`, sorted by path. Their `mask` is None. It says what it leaves out."""
    return [found.sample for found in usable_unlabelled(config.data, findings.dataset, findings.bands)]


def usable_unlabelled(config: DataConfig, dataset: Dataset, bands: Bands | None) -> list[Inspected]:
    """The same, each with its facts. An image that a model of these `bands` cannot take is an error."""
    if config.unlabelled is False or (config.format == "python" and not config.unlabelled):
        return []
    root = config.unlabelled if config.format == "python" and config.unlabelled else data_root(config)
    inspector = inspector_for(root)
    whole = _in_folder(config.unlabelled, config) if config.unlabelled else _in_root(root, dataset)
    listed = [*parts_of_unlabelled(whole, dataset.config, inspector), *dataset.samples_or_none(UNLABELLED_SPLIT)]
    if listed and config.format == "custom":  # corrections may have labelled some
        labelled_keys = {sample.key for split in dataset.splits() for sample in dataset.samples_or_none(split)}
        listed = [sample for sample in listed if sample.key not in labelled_keys]
    listed.sort(key=lambda sample: (sample.image.parts, sample.id))
    pool = _readable(listed, config, bands, inspector)
    if not pool:
        return []

    scored = _inspected(dataset, {*dataset.splits()[1:], config.val_split, "test"})
    labelled = _inspected(dataset, {config.train_split})
    like_scored, like_labelled = _copies(pool, scored, labelled)
    if config.groups:
        like_scored |= _in_same_groups(pool, scored, config.groups, Folder(root, config))
    rest = [index for index in range(len(pool)) if index not in like_scored and index not in like_labelled]
    first_with = {pool[index].image.content: index for index in reversed(rest)}
    kept = set(first_with.values())

    say(f"Unlabelled images: {len(kept):,}.")
    reasons = {
        "copies or near copies of images that are scored": like_scored,
        "copies of labelled images": like_labelled - like_scored,
        "copies of other unlabelled images": set(rest) - kept,
    }
    for reason, indices in reasons.items():
        if keys := [pool[index].sample.key for index in sorted(indices)]:
            say(f"Left out, as {reason}: {len(keys):,} ({first_few(keys, 3)})")
    return [pool[index] for index in sorted(kept)]


def _in_folder(path: Path, config: DataConfig) -> list[Sample]:
    remedy = "Give a folder of images, or set data.unlabelled=false."
    if not path.is_dir():
        raise InputError(f"data.unlabelled={path} is not a folder. {remedy}")
    folder = Folder(path, config, sets_aside=False)
    if folder.unreadable:
        raise folder.unreadable[0]
    if not (samples := samples_without_masks(folder, folder.photos)):
        raise InputError(f"data.unlabelled={path} holds no images that segkit can read. {remedy}")
    return samples


def _in_root(root: Path, dataset: Dataset) -> list[Sample]:
    if dataset.config.format == "custom":
        return dataset.unlabelled
    samples = []
    for path in root.iterdir():
        if path.name.lower() in ("unlabelled", "unlabeled") and path.is_dir():
            folder = Folder(path, dataset.config, sets_aside=False)
            samples += samples_without_masks(folder, folder.photos)
    return samples


def _readable(
    samples: Sequence[Sample], config: DataConfig, bands: Bands | None, inspector: Inspector
) -> list[Inspected]:
    readable, errors = [], []
    for sample, image in zip(samples, inspector.images(samples), strict=True):
        try:
            if isinstance(image, InputError):
                raise image
            if bands:
                conversion_for(bands, image.values, sample.key)
        except InputError as error:
            errors.append(error)
            continue
        is_blank_window = sample.window and not np.ptp(image.thumbnail)
        if not is_blank_window:
            readable.append(Inspected(sample, image))
    if errors and not config.bad_pairs:
        remedy = "Move them away, or set data.unlabelled=false"
        remedy += ", or data.bad_pairs=skip." if config.format == "custom" else "."
        raise InputError(f"Unlabelled images that cannot be used: {len(errors):,}. {remedy}\n{errors[0]}")
    if errors:
        say(f"Unlabelled images left out by data.bad_pairs: {len(errors):,}. The first: {errors[0]}")
    return readable


def _inspected(dataset: Dataset, splits: set[str]) -> list[Inspected]:
    found = []
    for split in sorted(splits):
        if samples := dataset.samples_or_none(split):
            images = dataset.survey(split).images
            found += [Inspected(sample, images[sample.key]) for sample in samples if sample.key in images]
    return found


def _copies(pool: list[Inspected], scored: list[Inspected], labelled: list[Inspected]) -> tuple[set[int], set[int]]:
    """The indices in `pool` of what is like a scored image, and of what is a labelled image again."""
    everything = [*pool, *scored, *labelled]
    images = [found.image for found in everything]
    thumbnails = Thumbnails(images)
    of_pool = range(len(pool))
    of_scored = range(len(pool), len(pool) + len(scored))
    of_labelled = range(of_scored.stop, len(everything))

    keys = copy_keys([found.sample for found in everything], images)
    scored_keys = {key for index in of_scored for key in keys[index]}
    like_scored = {index for index in of_pool if not scored_keys.isdisjoint(keys[index])}
    alike = set(_near_duplicates(thumbnails, of_scored, LOOSE_COPY))
    if 2 * len(alike.intersection(of_labelled)) > len(labelled):  # all images of this kind are loosely alike
        alike = set(_near_duplicates(thumbnails, of_scored, NEAR_COPY))
    like_scored |= alike

    contents = {found.image.content for found in labelled}
    like_labelled = {index for index in of_pool if images[index].content in contents}
    like_labelled.update(_near_duplicates(thumbnails, of_labelled, CLOSE_COPY))
    return like_scored.intersection(of_pool), like_labelled.intersection(of_pool)


def _near_duplicates(thumbnails: Thumbnails, indices: range, min_correlation: float) -> Iterator[int]:
    for start in range(0, len(indices), SEARCH_BATCH):
        yield from thumbnails.near_duplicates(list(indices[start : start + SEARCH_BATCH]), min_correlation)


def _in_same_groups(pool: list[Inspected], scored: list[Inspected], groups: str, folder: Folder) -> set[int]:
    """By `data.groups`: other images of a scored patient or site. One whose name does not fit is in no group."""

    def group_of(found: Inspected) -> str | None:
        with suppress(InputError):
            return given_keys([found.sample], groups, folder)[0][0]
        return None

    scored_groups = set(map(group_of, scored)) - {None}
    return {index for index, found in enumerate(pool) if group_of(found) in scored_groups}
