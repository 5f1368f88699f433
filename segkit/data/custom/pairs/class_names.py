"""Black-and-white masks whose class may be in the name of their folder, or at the end of their own."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from segkit.core.errors import first_few
from segkit.core.labels import match_names
from segkit.data.choice import Keys, Reading
from segkit.data.custom.appearance import colors_in, difference
from segkit.data.custom.folder import Folder, stem_of
from segkit.data.custom.looks import spread
from segkit.data.custom.names import could_be_classes, plain_words, says_mask
from segkit.data.custom.pairs.generalise import as_classes
from segkit.data.custom.pairs.patterns import SEPARATOR, Pattern, escape
from segkit.data.custom.pairs.sources import Source, keys_of
from segkit.io.masks import brightness_of, read_mask_file

MOST_CLASSES = 32
MASKS_LOOKED_AT = 12

Pairs = list[tuple[str, str]]


def several_masks_each(sources: list[Source], folder: Folder, listed_names: Sequence[str]) -> Iterator[Reading]:
    """Several masks of one image may each be a class, or a part of one."""
    parts = [source for source in sources if source.layout == "masks" and _are_binary([source], folder)]
    masks = [mask for source in parts for mask in source.mask_files]
    if len(parts) < 2 or len(set(masks)) < len(masks):  # the sources differ in their images, and not their masks
        return
    keys = keys_of(parts)
    as_one = "An image's masks together mark one kind of thing."
    by_images: dict[str, list[str]] = defaultdict(list)
    for source in parts:
        by_images[source.images or ""].append(source.masks)
    found = [own for patterns in by_images.values() if (own := as_classes(patterns))]
    if len(found) < len(by_images):
        yield Reading(as_one, keys)
        yield from one_mask_each(parts, folder, listed_names)
        return
    keys |= {"images": SEPARATOR.join(by_images), "masks": SEPARATOR.join(pattern for pattern, _ in found)}
    names = sorted({name for _, own in found for name in own})
    classes = Reading(f"Each kind of mask is a class: {first_few(names, 8)}.", keys)
    merged = Reading(as_one, keys | {"masks": keys["masks"].replace("{class:", "{part:")})
    yield from (classes, merged) if could_be_classes(names) else (merged, classes)


def one_mask_each(sources: list[Source], folder: Folder, listed_names: Sequence[str]) -> Iterator[Reading]:
    """The readings other than "all masks show one kind of thing"."""
    if sources[0].layout != "masks" or any(source.is_predicted for source in sources):
        return
    for keys, names, by_name in _candidates(sources, folder):
        is_listed = bool(match_names(names, listed_names))
        is_named_otherwise = len(listed_names) in (1, 2) and not is_listed
        fits_list = len(listed_names) == len(names) + 1 > 2
        if is_named_otherwise or not (could_be_classes(names) or fits_list) or len(names) > MOST_CLASSES:
            continue
        # masks/rome and masks/paris are usual too, so there the photos must show different things.
        is_below_masks = says_mask(plain_words(keys["masks"].partition("{class}")[0])) and bool(by_name)
        if _are_binary(sources, folder) and (is_listed or fits_list or not is_below_masks or _differ(by_name, folder)):
            yield Reading(f"Each name is a class: {first_few(names, 8)}.", keys)
            if len(by_name) == 2 and _repeat_each_other(*by_name.values()):
                for name in names:
                    yield Reading(f"Only {name}/ is the data.", _renamed(keys, "class", escape(name)))


def _candidates(sources: list[Source], folder: Folder) -> Iterator[tuple[Keys, list[str], dict[str, Pairs]]]:
    """Keys with `{class}`, its names and, where those are folders of both the images and the masks, their pairs."""
    keys = keys_of(sources)
    images, masks = (list(dict.fromkeys(keys[key].split(SEPARATOR))) for key in ("images", "masks"))
    if len(images) == 1 and (found := as_classes(masks)):
        yield keys | {"masks": found[0]}, found[1], {}
    if len(masks) == 1 and (found := as_classes(images)):
        yield keys | {"images": found[0], "masks": masks[0]}, found[1], {}
    by_field: dict[str, dict[str, Pairs]] = defaultdict(lambda: defaultdict(list))
    for source in (source for source in sources if "{folder" in source.masks):
        pattern = Pattern(source.masks, folder)
        for image, mask in source.pairs:
            for field, text in (pattern.match(mask) or {}).items():
                if field.startswith("folder"):
                    by_field[field][text].append((image, mask))
    for field, by_name in sorted(by_field.items()):
        yield _renamed(keys, field, "{class}"), sorted(by_name), by_name


def _differ(by_name: dict[str, Pairs], folder: Folder) -> bool:
    """Whether what is marked differs more from folder to folder than the rest of the photos does."""

    def colors_of(pairs: Pairs) -> np.ndarray:
        readable = [(image, mask) for image, mask in spread(pairs, 4) if folder.look(mask).size]
        masks = (read_mask_file(folder.path(mask)).raw("colors") for _, mask in readable)
        regions = (2 * brightness_of(raw) > brightness_of(raw).max() for raw in masks)
        return colors_in(zip((folder.path(image) for image, _ in readable), regions, strict=True))

    (marked, rest), *others = map(colors_of, by_name.values())
    return any(difference(marked, own) > difference(rest, around) + 0.3 for own, around in others)


def _repeat_each_other(one: Pairs, other: Pairs) -> bool:
    """Such as one dataset in two file formats."""
    return {stem_of(image) for image, _ in one} == {stem_of(image) for image, _ in other}


def _renamed(keys: Keys, field: str, text: str) -> Keys:
    return keys | {key: keys[key].replace(f"{{{field}}}", text) for key in ("images", "masks")}


def _are_binary(sources: Sequence[Source], folder: Folder) -> bool:
    looks = [folder.look(mask) for source in sources for mask in spread(sorted(source.mask_files), MASKS_LOOKED_AT)]
    # Masks of 0 and 1 in one folder, and of 0 and 2 in another, already tell their classes apart. 1 and 255 do not.
    levels = {look.top_value for look in looks if look.top_value}
    return all(look.is_binary for look in looks) and (len(levels) <= 1 or levels == {1, 255})
