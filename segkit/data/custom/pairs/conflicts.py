"""Where a folder has several sets of labels for the same images, setting aside those that need no question."""

import filecmp
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from segkit.config import DataConfig
from segkit.core.errors import InputError
from segkit.core.resize import resize_mask
from segkit.data.choice import with_keys
from segkit.data.custom.folder import Folder, folder_of
from segkit.data.custom.names import says_derived, says_image, says_mask
from segkit.data.custom.pairs.label_sets import LabelSet
from segkit.data.custom.pairs.listing import list_samples
from segkit.data.custom.pairs.search import distinct_words
from segkit.data.custom.traits import evenly_spaced
from segkit.io.masks import brightness_of, read_mask_file

MASKS_COMPARED = 24
_EXPORTED_WITH_MASKS = ("yolo", "cvat", "labelstudio", "runlengths", "geojson")


def conflict(one: LabelSet, other: LabelSet) -> bool:
    """Whether they cannot both be the labels: they share a file, or are of two formats, which share no raw values."""
    if one.layout != other.layout:
        return True
    if one.is_predicted != other.is_predicted:
        return False
    return not (one.image_files.isdisjoint(other.image_files) and one.mask_files.isdisjoint(other.mask_files))


def without_redundant(label_sets: list[LabelSet], folder: Folder, config: DataConfig) -> list[LabelSet]:
    """The likeliest first. Each that is left out gets a note."""
    predicted = [label_set for label_set in label_sets if label_set.is_predicted]
    drawn = [label_set for label_set in label_sets if not label_set.is_predicted]
    primary = [label_set for label_set in drawn if not label_set.is_derived]
    if len(primary) < len(drawn) and not all(_is_constant(label_set, folder) for label_set in primary):
        drawn = primary
    # A prediction counts for an image that nobody has labelled.
    labelled = {image for label_set in drawn for image in label_set.image_files}
    are_pictures = all(label_set.layout == "masks" for label_set in drawn)
    kept = drawn + [label_set for label_set in predicted if are_pictures and label_set.image_files - labelled]
    kept.sort(key=_rank)

    # Each test says whether its first argument gives way to its second. A mere subset needs no note.
    reasons: dict[str, Callable[[LabelSet, LabelSet], bool]] = {
        "": _is_part_of,
        "its images look like other pictures of the same scenes": partial(_has_worse_images, folder=folder),
        "it is a second set for the test images alone": partial(_is_for_tests, folder=folder),
        "it shows the same regions as {}": partial(_is_the_same, folder=folder, config=config),
    }
    for reason, gives_way in reasons.items():
        for label_set in reversed(kept[:]):
            conflicting = (other for other in kept if other is not label_set and conflict(label_set, other))
            if winner := next((other for other in conflicting if gives_way(label_set, other)), None):
                kept.remove(label_set)
                if reason:
                    what = label_set.images if label_set.masks == winner.masks else label_set.masks
                    folder.notes.append(f"Left out, as {reason.format(winner.masks)}: {what}")
    return kept


def _rank(label_set: LabelSet) -> tuple[int, bool, int, str]:
    """The most images first, then those named as masks, then the shortest pattern."""
    return -len(label_set.image_files), not is_named_mask(label_set), len(label_set.masks), label_set.masks


def is_named_mask(label_set: LabelSet) -> bool:
    _, mask_words = distinct_words(*label_set.pairs[0])
    return says_mask(mask_words)


def _is_constant(label_set: LabelSet, folder: Folder) -> bool:
    """Whether the masks are nearly the same for every image, as those of a camera's field of view are."""
    if label_set.layout != "masks":
        return False
    masks = [mask for _, mask in evenly_spaced(label_set.pairs, 4) if folder.traits(mask).is_small]
    marked = [brightness_of(read_mask_file(folder.path(mask)).raw()) > 0 for mask in masks]
    small = np.array([resize_mask(region, (32, 32)).astype(np.uint8) for region in marked])
    are_binary = all(folder.traits(mask).is_binary for mask in masks)
    intersection, union = small.all(0).sum(), small.any(0).sum()
    return len(masks) > 1 and are_binary and intersection > 0.8 * union


def _is_part_of(label_set: LabelSet, other: LabelSet) -> bool:
    return len(other.pairs) == len(other.image_files) and set(label_set.pairs) <= set(other.pairs)


def _is_for_tests(label_set: LabelSet, other: LabelSet, folder: Folder) -> bool:
    """Such as a second annotator's masks, or each class again in a subfolder."""

    def splits_of(candidate: LabelSet) -> set[str | None]:
        return {folder.splits.of(name.split("/")) for name in set(map(folder_of, candidate.image_files))}

    if not label_set.image_files <= other.image_files or splits_of(label_set) != {"test"}:
        return False
    return splits_of(other) != {"test"} or folder_of(label_set.masks).startswith(f"{folder_of(other.masks)}/")


def without_copies(label_sets: list[LabelSet], folder: Folder) -> list[LabelSet]:
    """An archive may hold its whole tree twice."""

    def files_of(label_set: LabelSet) -> list[Path]:
        return [folder.path(file) for pair in sorted(label_set.pairs) for file in pair]

    def is_copy(label_set: LabelSet, other: LabelSet) -> bool:
        if len(label_set.pairs) != len(other.pairs) or conflict(label_set, other):
            return False
        (image, _), (other_image, _) = label_set.pairs[0], other.pairs[0]
        if folder.split_of(image) != folder.split_of(other_image):
            return False
        both = zip(files_of(label_set), files_of(other), strict=True)
        return all(one.name == two.name and filecmp.cmp(one, two, shallow=False) for one, two in both)

    kept: list[LabelSet] = []
    for label_set in label_sets:
        if original := next((other for other in kept if is_copy(label_set, other)), None):
            folder.notes.append(f"Left out, as it is a copy of {original.masks} and its images: {label_set.masks}")
        else:
            kept.append(label_set)
    return kept


def _has_worse_images(label_set: LabelSet, other: LabelSet, folder: Folder) -> bool:
    def rank(candidate: LabelSet) -> tuple[bool, ...]:
        image, mask = candidate.pairs[0]
        words = distinct_words(image, mask)[0]
        return (
            not says_derived(words),
            candidate.layout != "masks" and folder_of(image) == folder_of(mask),
            says_image(words),
            folder.traits(image).size == folder.traits(mask).size,
        )

    return bool(label_set.images) and label_set.mask_files <= other.mask_files and rank(label_set) < rank(other)


def _is_the_same(label_set: LabelSet, other: LabelSet, folder: Folder, config: DataConfig) -> bool:
    """Such as a copy in colour, or an export in a second format."""
    if other.layout != "masks" or len(other.pairs) > len(other.image_files):
        return False
    if not label_set.image_files <= other.image_files:
        return False
    other_masks = dict(other.pairs)
    with suppress(InputError):
        if label_set.layout == "masks" and label_set.image_files == other.image_files:
            pairs = evenly_spaced(label_set.pairs, MASKS_COMPARED)
            return _map_one_to_one([(mask, other_masks[image]) for image, mask in pairs], folder)
        if label_set.layout in _EXPORTED_WITH_MASKS:
            return _cover_equal_areas(label_set, other_masks, folder, config)
    return False


def _map_one_to_one(files: list[tuple[str, str]], folder: Folder) -> bool:
    """Whether each value of one kind of mask always goes with one value of the other, and the reverse."""
    value_pairs: set[tuple[int, int]] = set()
    for both_files in files:
        first, second = (read_mask_file(folder.path(file)).raw().astype(np.int64) for file in both_files)
        if first.shape != second.shape:
            return False
        packed_pairs = np.unique(first << 32 | second)
        value_pairs.update(divmod(packed, 1 << 32) for packed in packed_pairs.tolist())
        first_values, second_values = map(set, zip(*value_pairs, strict=True))
        if not len(value_pairs) == len(first_values) == len(second_values):
            return False
    return len(value_pairs) > 1


def _cover_equal_areas(label_set: LabelSet, masks: dict[str, str], folder: Folder, config: DataConfig) -> bool:
    """By area, because tools draw a polygon's edge differently."""
    listing = list_samples(folder, with_keys(config, label_set.keys() | {"run_order": "columns", "boxes": "fill"}))
    samples = [sample for samples in listing.splits.values() for sample in samples if sample.mask]
    agreements, drawn_values, mask_values = [], set(), set()
    for sample in evenly_spaced(samples, MASKS_COMPARED):
        if mask := masks.get(sample.image.relative_to(folder.root).as_posix()):
            drawn, painted = sample.read_mask_file().pixels, read_mask_file(folder.path(mask)).raw()
            areas = np.count_nonzero(drawn), np.count_nonzero(brightness_of(painted))
            agreements.append(bool(min(areas) >= 0.7 * max(areas)))
            drawn_values.update(np.unique(drawn).tolist())
            mask_values.update(np.unique(painted).tolist())
    return sum(agreements) >= max(0.8 * len(agreements), 1) and len(mask_values) >= len(drawn_values)
