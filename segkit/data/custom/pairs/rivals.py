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
from segkit.data.custom.looks import spread
from segkit.data.custom.names import says_by_product, says_image, says_mask
from segkit.data.custom.pairs.listing import list_samples
from segkit.data.custom.pairs.search import own_words
from segkit.data.custom.pairs.sources import Source
from segkit.io.masks import brightness_of, read_mask

MASKS_COMPARED = 24
_EXPORTED_WITH_MASKS = ("yolo", "cvat", "labelstudio", "runlengths")


def are_rivals(one: Source, other: Source) -> bool:
    """Whether they cannot both be followed. Shapes and pictures have no table in common."""
    if one.layout != other.layout:
        return True
    if one.is_predicted != other.is_predicted:
        return False
    return not (one.image_files.isdisjoint(other.image_files) and one.mask_files.isdisjoint(other.mask_files))


def without_needless(sources: list[Source], folder: Folder, config: DataConfig) -> list[Source]:
    """The likeliest first. Each that is left out gets a note."""
    predicted = [source for source in sources if source.is_predicted]
    drawn = [source for source in sources if not source.is_predicted]
    main = [source for source in drawn if not source.is_by_product]
    if len(main) < len(drawn) and not all(_is_always_alike(source, folder) for source in main):
        drawn = main
    # A prediction counts for an image that nobody has labelled.
    labelled = {image for source in drawn for image in source.image_files}
    are_pictures = all(source.layout == "masks" for source in drawn)
    sources = drawn + [source for source in predicted if are_pictures and source.image_files - labelled]
    sources.sort(
        key=lambda source: (-len(source.image_files), not is_named_mask(source), len(source.masks), source.masks)
    )

    reasons: dict[str, Callable[[Source, Source], bool]] = {
        "": _is_part_of,
        "its images look like other pictures of the same scenes": partial(_has_worse_images, folder=folder),
        "it is a second set for the test images alone": partial(_is_for_tests, folder=folder),
        "it shows the same regions as {}": partial(_is_the_same, folder=folder, config=config),
    }
    for reason, yields_to in reasons.items():
        for source in reversed(sources[:]):
            rivals = (other for other in sources if other is not source and are_rivals(source, other))
            if other := next((other for other in rivals if yields_to(source, other)), None):
                sources.remove(source)
                if reason:
                    what = source.images if source.masks == other.masks else source.masks
                    folder.notes.append(f"Left out, as {reason.format(other.masks)}: {what}")
    return sources


def is_named_mask(source: Source) -> bool:
    return says_mask(own_words(*source.pairs[0])[1])


def _is_always_alike(source: Source, folder: Folder) -> bool:
    """Such as a camera's field of view."""
    if source.layout != "masks":
        return False
    masks = [mask for _, mask in spread(source.pairs, 4) if folder.look(mask).size]
    marked = [brightness_of(read_mask(folder.path(mask))) > 0 for mask in masks]
    small = np.array([resize_mask(own, (32, 32)).astype(np.uint8) for own in marked])
    are_binary = all(folder.look(mask).is_binary for mask in masks)
    return len(masks) > 1 and are_binary and small.all(0).sum() > 0.8 * small.any(0).sum()


def _is_part_of(source: Source, other: Source) -> bool:
    return len(other.pairs) == len(other.image_files) and set(source.pairs) <= set(other.pairs)


def _is_for_tests(source: Source, other: Source, folder: Folder) -> bool:
    """Such as a second annotator's masks, or each class again in a subfolder."""

    def splits_of(own: Source) -> set[str | None]:
        return {folder.splits.of(name.split("/")) for name in set(map(folder_of, own.image_files))}

    if not source.image_files <= other.image_files or splits_of(source) != {"test"}:
        return False
    return splits_of(other) != {"test"} or folder_of(source.masks).startswith(f"{folder_of(other.masks)}/")


def without_copies(sources: list[Source], folder: Folder) -> list[Source]:
    """An archive may hold its whole tree twice."""

    def files_of(source: Source) -> list[Path]:
        return [folder.path(file) for pair in sorted(source.pairs) for file in pair]

    def is_copy(source: Source, other: Source) -> bool:
        if len(source.pairs) != len(other.pairs) or are_rivals(source, other):
            return False
        splits = {folder.splits.of(folder_of(own.pairs[0][0]).split("/")) for own in (source, other)}
        both = zip(files_of(source), files_of(other), strict=True)
        return len(splits) == 1 and all(one.name == two.name and filecmp.cmp(one, two, False) for one, two in both)

    kept: list[Source] = []
    for source in sources:
        if original := next((other for other in kept if is_copy(source, other)), None):
            folder.notes.append(f"Left out, as it is a copy of {original.masks} and its images: {source.masks}")
        else:
            kept.append(source)
    return kept


def _has_worse_images(source: Source, other: Source, folder: Folder) -> bool:
    def rank(own: Source) -> tuple[bool, ...]:
        image, mask = own.pairs[0]
        words = own_words(image, mask)[0]
        return (
            not says_by_product(words),
            own.layout != "masks" and folder_of(image) == folder_of(mask),
            says_image(words),
            folder.look(image).size == folder.look(mask).size,
        )

    return bool(source.images) and source.mask_files <= other.mask_files and rank(source) < rank(other)


def _is_the_same(source: Source, other: Source, folder: Folder, config: DataConfig) -> bool:
    """Such as a copy in colour, or an export in a second format."""
    if other.layout != "masks" or len(other.pairs) > len(other.image_files):
        return False
    if not source.image_files <= other.image_files:
        return False
    theirs = dict(other.pairs)
    with suppress(InputError):
        if source.layout == "masks" and source.image_files == other.image_files:
            pairs = spread(source.pairs, MASKS_COMPARED)
            return _have_one_table([(mask, theirs[image]) for image, mask in pairs], folder)
        if source.layout in _EXPORTED_WITH_MASKS:
            return _cover_as_much(source, theirs, folder, config)
    return False


def _have_one_table(files: list[tuple[str, str]], folder: Folder) -> bool:
    """Whether each value of one kind of mask always goes with one value of the other."""
    together: set[tuple[int, int]] = set()
    for own, theirs in files:
        first, second = (read_mask(folder.path(file)).astype(np.int64) for file in (own, theirs))
        if first.shape != second.shape:
            return False
        together.update(divmod(both, 1 << 32) for both in np.unique(first << 32 | second).tolist())
        if not len(together) == len(dict(together)) == len({value for _, value in together}):
            return False
    return len(together) > 1


def _cover_as_much(source: Source, masks: dict[str, str], folder: Folder, config: DataConfig) -> bool:
    """By area, because tools draw a polygon's edge differently."""
    listing = list_samples(folder, with_keys(config, source.keys() | {"run_order": "columns", "boxes": "fill"}))
    samples = [sample for samples in listing.splits.values() for sample in samples if sample.mask]
    agreements, drawn_values, mask_values = [], set(), set()
    for sample in spread(samples, MASKS_COMPARED):
        if mask := masks.get(sample.image.relative_to(folder.root).as_posix()):
            drawn, painted = sample.read_mask_file().pixels, read_mask(folder.path(mask))
            areas = np.count_nonzero(drawn), np.count_nonzero(brightness_of(painted))
            agreements.append(bool(min(areas) >= 0.7 * max(areas)))
            drawn_values.update(np.unique(drawn).tolist())
            mask_values.update(np.unique(painted).tolist())
    return sum(agreements) >= max(0.8 * len(agreements), 1) and len(mask_values) >= len(drawn_values)
