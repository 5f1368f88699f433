"""Proposing `data.layout`, `data.images` and `data.masks`."""

from contextlib import suppress
from difflib import SequenceMatcher
from itertools import combinations

from segkit.config import DataConfig
from segkit.core.errors import InputError, first_few
from segkit.data.choice import Choice, Keys, Reading
from segkit.data.custom.folder import Folder, folder_of, name_of
from segkit.data.custom.formats.known import FORMATS, describe_unread
from segkit.data.custom.pairs.class_names import one_mask_each, several_masks_each
from segkit.data.custom.pairs.conflicts import conflict, is_named_mask, without_copies, without_redundant
from segkit.data.custom.pairs.label_sets import LabelSet, find_label_sets, keys_of, selected_by
from segkit.data.custom.pairs.patterns import SEPARATOR, is_pattern
from segkit.data.custom.traits import evenly_spaced
from segkit.data.custom.values.lists import find_class_list
from segkit.data.trained import Trained

MAX_OFFERED_ALONE = 6


def propose_pairs(folder: Folder, config: DataConfig, trained: Trained | None) -> Keys:
    if is_pattern(config.images) and is_pattern(config.masks):
        return {"layout": config.layout or _layout_of(folder, config)}
    label_sets = without_redundant(find_label_sets(folder, config), folder, config)
    if not label_sets:
        raise _no_labels(folder, config)
    if trained and trained.is_own_folder and not config.layout:
        # A run that recorded no layout is of release 0.1, which chose among pictures by their names.
        label_sets = [
            label_set for label_set in label_sets if label_set.layout != "masks" or is_named_mask(label_set)
        ] or label_sets
    else:
        label_sets = without_copies(label_sets, folder)
    listed_names = trained.labels.names if trained else config.classes or _listed_names(folder, config)
    if is_pattern(config.masks) and not label_sets[0].images:  # the user named the annotation files
        return {"layout": label_sets[0].layout}
    if config.masks and "{class" in config.masks:
        return keys_of(label_sets[:1]) | {"masks": config.masks}

    if not any(conflict(*both) for both in combinations(label_sets, 2)):
        keys = keys_of(label_sets)
        if not config.masks and (others := list(one_mask_each(label_sets, folder, listed_names))):
            question = f"The masks in {folder.root} are black and white, and their folders or names differ."
            raise Choice(question, [Reading("All masks show one kind of thing.", keys), *others])
        return keys

    have_one_pattern = len({label_set.masks for label_set in label_sets}) == 1
    patterns = [label_set.images if have_one_pattern else label_set.masks for label_set in label_sets]
    names = first_few(patterns, MAX_OFFERED_ALONE)
    groups = _compatible_groups(label_sets)
    alone = [Reading(f"The labels are only {describe(keys_of(group))}.", keys_of(group)) for group in groups]
    together = list(several_masks_each(label_sets, folder, listed_names))
    first = label_sets[0]
    documents = [label_set for label_set in label_sets if label_set.layout == first.layout and not label_set.images]
    if len(documents) > 1:
        together.append(Reading("The shapes of all the files count.", keys_of([first, *documents[1:]])))
    readings = [*alone, *together] if len(alone) <= 2 else [*together, *alone]
    raise Choice(f"{folder.root} holds several sets of labels, or of images: {names}.", readings)


def _listed_names(folder: Folder, config: DataConfig) -> list[str]:
    with suppress(InputError):  # a faulty list is reported when the values are read
        return [entry.name for entry in find_class_list(folder, config)[1]]
    return []


def describe(keys: Keys) -> str:
    title = FORMATS[keys["layout"]].title + " annotations" if keys["layout"] in FORMATS else "masks"
    masks, images = (first_few((keys.get(key) or "").split(SEPARATOR), 3) for key in ("masks", "images"))
    return f"the {title} {masks}" + (f", for the images {images}" if images else "")


def _layout_of(folder: Folder, config: DataConfig) -> str:
    if selected_by(folder, folder.pictures, config.masks):
        return "masks"
    files = [folder.path(file) for file in selected_by(folder, folder.others, config.masks)]
    for layout, format in FORMATS.items():
        if any(path.name.lower().endswith(format.suffix) and format.recognises(path) for path in files):
            return layout
    raise _no_labels(folder, config)


def _compatible_groups(label_sets: list[LabelSet]) -> list[list[LabelSet]]:
    """For each label set, the largest set that can be followed with it. Those named most like it join first."""
    groups: list[list[LabelSet]] = []
    for first in label_sets:
        if len(groups) < MAX_OFFERED_ALONE and not any(first in group for group in groups):
            group = [first]
            for other in sorted(label_sets, key=lambda other: -SequenceMatcher(None, first.masks, other.masks).ratio()):
                is_another_kind = other.images == first.images and name_of(other.masks) != name_of(first.masks)
                if not (is_another_kind and first.images) and not any(conflict(other, member) for member in group):
                    group.append(other)
            groups.append(group)
    return groups


def _no_labels(folder: Folder, config: DataConfig) -> InputError:
    for key, files in (("images", folder.pictures), ("masks", folder.pictures + folder.others)):
        if (given := getattr(config, key)) and not selected_by(folder, files, given):
            examples = first_few(evenly_spaced(files, 3)) or "none"
            return InputError(f"data.{key}={given} fits no file in {folder.root}, whose files are such as {examples}.")
    folders = sorted({folder_of(file) or "." for file in folder.pictures})
    contents = (
        f"pictures in {first_few(folders)}, but no labels that segkit can pair with images" if folders else "no images"
    )
    advice = (
        "A mask must have few values, and its path must share a word or number with its image's. Name the files with "
        "patterns such as "
        "'data.images=photos/{id}.jpg' 'data.masks=outlines/{id}_*.png'."
    )
    unread = [*describe_unread(folder), *map(str, folder.unreadable)]
    lines = [f"{folder.root} has {contents}.", *folder.notes, *unread]
    if folders and not unread:
        lines.append(advice)
    return InputError("\n".join(lines))
