"""Black-and-white masks whose class may be in the name of their folder, or at the end of their own."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from segkit.core.errors import first_few
from segkit.core.labels import match_names
from segkit.data.choice import Keys, Reading
from segkit.data.custom.appearance import colors_in, difference
from segkit.data.custom.folder import Folder, stem_of
from segkit.data.custom.names import could_be_classes, normalised_words, says_mask
from segkit.data.custom.pairs.generalise import as_classes
from segkit.data.custom.pairs.label_sets import LabelSet, keys_of
from segkit.data.custom.pairs.patterns import SEPARATOR, Pattern, escape
from segkit.data.custom.traits import evenly_spaced
from segkit.data.sample import Sample
from segkit.io.masks import brightness_of, read_mask_file

MAX_CLASSES_BY_NAME = 32
SAMPLED_MASKS = 12

Pairs = list[tuple[str, str]]


def several_masks_each(label_sets: list[LabelSet], folder: Folder, listed_names: Sequence[str]) -> Iterator[Reading]:
    """Several masks of one image may each be a class, or a part of one."""
    parts = [label_set for label_set in label_sets if label_set.layout == "masks" and _are_binary([label_set], folder)]
    masks = [mask for label_set in parts for mask in label_set.mask_files]
    if len(parts) < 2 or len(set(masks)) < len(masks):  # the sets differ in their images, and not their masks
        return
    keys = keys_of(parts)
    as_one = "An image's masks together mark one kind of thing."
    by_images: dict[str, list[str]] = defaultdict(list)
    for label_set in parts:
        by_images[label_set.images or ""].append(label_set.masks)
    found = [joined for patterns in by_images.values() if (joined := as_classes(patterns))]
    if len(found) < len(by_images):
        yield Reading(as_one, keys)
        yield from one_mask_each(parts, folder, listed_names)
        return
    keys |= {"images": SEPARATOR.join(by_images), "masks": SEPARATOR.join(pattern for pattern, _ in found)}
    names = sorted({name for _, class_names in found for name in class_names})
    classes = Reading(f"Each kind of mask is a class: {first_few(names, 8)}.", keys)
    merged = Reading(as_one, keys | {"masks": keys["masks"].replace("{class:", "{part:")})
    yield from (classes, merged) if could_be_classes(names) else (merged, classes)


def one_mask_each(label_sets: list[LabelSet], folder: Folder, listed_names: Sequence[str]) -> Iterator[Reading]:
    """The readings other than "all masks show one kind of thing"."""
    if label_sets[0].layout != "masks" or any(label_set.is_predicted for label_set in label_sets):
        return
    for keys, names, by_name in _candidates(label_sets, folder):
        is_listed = bool(match_names(names, listed_names))
        is_named_otherwise = len(listed_names) in (1, 2) and not is_listed
        fits_list = len(names) > 1 and len(listed_names) == len(names) + 1  # the list also has a background
        if is_named_otherwise or not (could_be_classes(names) or fits_list) or len(names) > MAX_CLASSES_BY_NAME:
            continue
        # masks/rome and masks/paris are usual too, so there the photos must show different things.
        is_below_masks = says_mask(normalised_words(keys["masks"].partition("{class}")[0])) and bool(by_name)
        needs_evidence = is_below_masks and not (is_listed or fits_list)
        if _are_binary(label_sets, folder) and (not needs_evidence or _marks_differ(by_name, folder)):
            yield Reading(f"Each name is a class: {first_few(names, 8)}.", keys)
            if len(by_name) == 2 and _repeat_each_other(*by_name.values()):
                for name in names:
                    yield Reading(f"Only {name}/ is the data.", _renamed(keys, "class", escape(name)))


def _candidates(label_sets: list[LabelSet], folder: Folder) -> Iterator[tuple[Keys, list[str], dict[str, Pairs]]]:
    """Keys with `{class}`, its names and, where those are folders of both the images and the masks, their pairs."""
    keys = keys_of(label_sets)
    images, masks = (list(dict.fromkeys(keys[key].split(SEPARATOR))) for key in ("images", "masks"))
    if len(images) == 1 and (found := as_classes(masks)):
        yield keys | {"masks": found[0]}, found[1], {}
    if len(masks) == 1 and (found := as_classes(images)):
        yield keys | {"images": found[0], "masks": masks[0]}, found[1], {}
    by_field: dict[str, dict[str, Pairs]] = defaultdict(lambda: defaultdict(list))
    for label_set in (label_set for label_set in label_sets if "{folder" in label_set.masks):
        pattern = Pattern(label_set.masks, folder)
        for image, mask in label_set.pairs:
            for field, text in (pattern.match(mask) or {}).items():
                if field.startswith("folder"):
                    by_field[field][text].append((image, mask))
    for field, by_name in sorted(by_field.items()):
        yield _renamed(keys, field, "{class}"), sorted(by_name), by_name


def _marks_differ(by_name: dict[str, Pairs], folder: Folder) -> bool:
    """Whether what is marked differs more from folder to folder than the rest of the photos does."""

    def colors_of(pairs: Pairs) -> np.ndarray:
        readable = [(image, mask) for image, mask in evenly_spaced(pairs, 4) if folder.traits(mask).is_small]
        masks = (read_mask_file(folder.path(mask)).raw("colors") for _, mask in readable)
        regions = (2 * levels > levels.max() for levels in map(brightness_of, masks))
        return colors_in(zip((Sample(image, folder.path(image)) for image, _ in readable), regions, strict=True))

    (marked, rest), *others = map(colors_of, by_name.values())
    return any(
        difference(marked, other_marked) > difference(rest, other_rest) + 0.3 for other_marked, other_rest in others
    )


def _repeat_each_other(one: Pairs, other: Pairs) -> bool:
    """Such as one dataset in two file formats."""
    return {stem_of(image) for image, _ in one} == {stem_of(image) for image, _ in other}


def _renamed(keys: Keys, field: str, text: str) -> Keys:
    return keys | {key: keys[key].replace(f"{{{field}}}", text) for key in ("images", "masks")}


def _are_binary(label_sets: Sequence[LabelSet], folder: Folder) -> bool:
    files = [file for label_set in label_sets for file in evenly_spaced(sorted(label_set.mask_files), SAMPLED_MASKS)]
    traits = [folder.traits(file) for file in files]
    # Masks of 0 and 1 in one folder, and of 0 and 2 in another, already tell their classes apart. 1 and 255 do not.
    levels = {mask.top_value for mask in traits if mask.top_value}
    return all(mask.is_binary for mask in traits) and (len(levels) <= 1 or levels == {1, 255})
