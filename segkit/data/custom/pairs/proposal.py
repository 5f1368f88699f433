"""Proposing `data.layout`, `data.images` and `data.masks`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import combinations

from segkit.config import DataConfig
from segkit.data.choice import Choice, Keys, Reading
from segkit.data.custom.folder import Folder, folder_of, name_of, stem_of
from segkit.data.custom.formats.known import FORMATS, describe_unread
from segkit.data.custom.looks import spread
from segkit.data.custom.names import could_be_classes
from segkit.data.custom.pairs.generalise import as_classes
from segkit.data.custom.pairs.patterns import SEPARATOR, Pattern, escape, is_pattern
from segkit.data.custom.pairs.rivals import are_rivals, is_named_mask, without_copies, without_needless
from segkit.data.custom.pairs.sources import Source, find_sources, narrowed
from segkit.data.custom.values.lists import find_class_list
from segkit.data.trained import Trained
from segkit.errors import InputError, some
from segkit.labels import match_names

MOST_OFFERED_ALONE = 6
MOST_CLASS_FOLDERS = 32
MASKS_LOOKED_AT = 12


def propose_pairs(folder: Folder, config: DataConfig, trained: Trained | None) -> Keys:
    if is_pattern(config.images) and is_pattern(config.masks):
        return {"layout": config.layout or _layout_of(folder, config)}
    sources = without_needless(find_sources(folder, config), folder, config)
    if not sources:
        raise _no_labels(folder, config)
    if trained and trained.is_own_folder and not config.layout:
        # A run that recorded no layout is of release 0.1, which chose among pictures by their names.
        sources = [source for source in sources if source.layout != "masks" or is_named_mask(source)] or sources
    else:
        sources = without_copies(sources, folder)
    listed_names = trained.labels.names if trained else config.classes or _listed_names(folder, config)
    if config.masks and "{class" in config.masks:
        return _keys_of(sources[:1]) | {"masks": config.masks}

    if not any(are_rivals(*both) for both in combinations(sources, 2)):
        keys = _keys_of(sources)
        if not config.masks and (others := list(_by_folder(sources, folder, listed_names))):
            question = f"The masks in {folder.root} are black and white, and their folders or names differ."
            raise Choice(question, [Reading("All masks show one kind of thing.", keys), *others])
        return keys

    names = some([f"{source.masks} (data.layout={source.layout})" for source in sources], MOST_OFFERED_ALONE)
    groups = _compatible_groups(sources)
    alone = [Reading(f"The labels are only {describe(_keys_of(group))}.", _keys_of(group)) for group in groups]
    together = list(_together(sources, folder, listed_names))
    readings = [*alone, *together] if len(alone) <= 2 else [*together, *alone]
    raise Choice(f"{folder.root} holds several sets of labels, or of images: {names}.", readings)


def _listed_names(folder: Folder, config: DataConfig) -> list[str]:
    with suppress(InputError):  # a faulty list is reported when the values are read
        return [entry.name for entry in find_class_list(folder, config)[1]]
    return []


def describe(keys: Keys) -> str:
    title = FORMATS[keys["layout"]].title + " annotations" if keys["layout"] in FORMATS else "masks"
    masks, images = (some((keys.get(key) or "").split(SEPARATOR), 3) for key in ("masks", "images"))
    return f"the {title} {masks}" + (f", for the images {images}" if images else "")


def _layout_of(folder: Folder, config: DataConfig) -> str:
    if narrowed(folder, folder.pictures, config.masks):
        return "masks"
    files = [folder.path(file) for file in narrowed(folder, folder.others, config.masks)]
    for layout, format in FORMATS.items():
        if any(path.suffix.lower() == format.suffix and format.recognises(path) for path in files):
            return layout
    raise _no_labels(folder, config)


def _keys_of(sources: Sequence[Source]) -> Keys:
    keys = sources[0].keys() | {"masks": SEPARATOR.join(source.masks for source in sources)}
    if sources[0].images:
        images = [source.images or "" for source in sources]
        keys["images"] = images[0] if len(set(images)) == 1 else SEPARATOR.join(images)
    return keys


def _compatible_groups(sources: list[Source]) -> list[list[Source]]:
    """For each source, the largest set that can be followed with it. Those named most like it join first."""
    groups: list[list[Source]] = []
    for first in sources:
        if len(groups) < MOST_OFFERED_ALONE and not any(first in group for group in groups):
            group = [first]
            for other in sorted(sources, key=lambda own: -SequenceMatcher(None, first.masks, own.masks).ratio()):
                is_another_kind = other.images == first.images and name_of(other.masks) != name_of(first.masks)
                if not (is_another_kind and first.images) and not any(are_rivals(other, member) for member in group):
                    group.append(other)
            groups.append(group)
    return groups


def _together(sources: list[Source], folder: Folder, listed_names: Sequence[str]) -> Iterator[Reading]:
    """Several masks of one image may each be a class, or a part of one."""
    parts = [source for source in sources if source.layout == "masks" and _are_binary([source], folder)]
    masks = [mask for source in parts for mask in source.mask_files]
    if len(parts) < 2 or len(set(masks)) < len(masks):  # the sources differ in their images, and not their masks
        return
    keys = _keys_of(parts)
    merged = Reading("An image's masks together mark one kind of thing.", keys)
    by_images: dict[str, list[str]] = defaultdict(list)
    for source in parts:
        by_images[source.images or ""].append(source.masks)
    found = [own for patterns in by_images.values() if (own := as_classes(patterns))]
    if len(found) < len(by_images):
        yield merged
        yield from _by_folder(parts, folder, listed_names)
        return
    keys |= {"images": SEPARATOR.join(by_images), "masks": SEPARATOR.join(pattern for pattern, _ in found)}
    names = sorted({name for _, own in found for name in own})
    classes = Reading(f"Each kind of mask is a class: {some(names, 8)}.", dict(keys))
    merged = Reading(merged.description, keys | {"masks": keys["masks"].replace("{class:", "{part:")})
    yield from (classes, merged) if could_be_classes(names) else (merged, classes)


def _by_folder(sources: list[Source], folder: Folder, listed_names: Sequence[str]) -> Iterator[Reading]:
    """Each image has one mask, and the name of its folder, or the end of its own, may be its class."""
    if sources[0].layout != "masks":
        return
    keys, candidates = _keys_of(sources), []
    if SEPARATOR not in keys["images"] and (found := as_classes([source.masks for source in sources])):
        candidates.append((keys | {"masks": found[0]}, found[1]))
    matches = [Pattern(own.masks, folder).select(own.mask_files) for own in sources if "{folder" in own.masks]
    fields = [own for matched in matches for own in matched.values()]
    for name in sorted({name for own in fields for name in own if name.startswith("folder")}):
        texts = sorted({own[name] for own in fields if name in own})
        candidates.append((_renamed(keys, name, "{class}"), texts))
    for class_keys, names in candidates:
        is_named_otherwise = len(listed_names) in (1, 2) and not match_names(names, listed_names)
        are_names = could_be_classes(names) and len(names) <= MOST_CLASS_FOLDERS and not is_named_otherwise
        are_names = are_names and _are_binary(sources, folder)
        if are_names:
            yield Reading(f"Each name is a class: {some(names, 8)}.", class_keys)
        if are_names and len(names) == 2 and "{class}" in class_keys["masks"] and _repeat_each_other(sources):
            for name in names:
                yield Reading(f"Only {name}/ is the data.", _renamed(class_keys, "class", escape(name)))


def _repeat_each_other(sources: list[Source]) -> bool:
    """Such as one dataset in two file formats."""
    stems = [stem_of(mask) for source in sources for mask in source.mask_files]
    return len(stems) == 2 * len(set(stems))


def _renamed(keys: Keys, name: str, text: str) -> Keys:
    return keys | {key: keys[key].replace(f"{{{name}}}", text) for key in ("images", "masks")}


def _are_binary(sources: Sequence[Source], folder: Folder) -> bool:
    looks = [folder.look(mask) for source in sources for mask in spread(sorted(source.mask_files), MASKS_LOOKED_AT)]
    # Masks of 0 and 1 in one folder, and of 0 and 2 in another, already tell their classes apart.
    levels = {look.top_value for look in looks if look.top_value}
    return all(look.is_binary for look in looks) and len(levels) <= 1


def _no_labels(folder: Folder, config: DataConfig) -> InputError:
    for key, files in (("images", folder.pictures), ("masks", folder.pictures + folder.others)):
        if (given := getattr(config, key)) and not narrowed(folder, files, given):
            examples = some(spread(files, 3)) or "none"
            return InputError(f"data.{key}={given} fits no file in {folder.root}, whose files are such as {examples}.")
    folders = sorted({folder_of(file) or "." for file in folder.pictures})
    contents = (
        f"pictures in {some(folders)}, but no labels that segkit can pair with images" if folders else "no images"
    )
    advice = (
        "A mask's name must share a word or number with its image's. If it does, give both as patterns, such as "
        "'data.images=photos/{id}.jpg' 'data.masks=outlines/{id}_*.png'."
    )
    unread = describe_unread(folder)
    return InputError(
        "\n".join([f"{folder.root} has {contents}.", *folder.notes, *(unread or [advice] * bool(folders))])
    )
