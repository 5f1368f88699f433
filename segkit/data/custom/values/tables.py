"""The tables that clean masks allow. One is taken, and several are a question."""

from collections.abc import Sequence
from typing import NamedTuple

from segkit.config import DataConfig
from segkit.data.custom.class_list import Entry
from segkit.data.custom.formats.annotations import BACKGROUND, FOREGROUND, IGNORED_NAME, is_background
from segkit.data.custom.values.census import Census
from segkit.data.custom.values.evidence import placement_of, two_encodings
from segkit.data.custom.values.naming import (
    Naming,
    has_only_names,
    ignored_values,
    is_evenly_spread,
    name_listed,
    name_pair,
    name_unlisted,
)
from segkit.errors import some
from segkit.labels import COLOR, IGNORE, match_names, pack, show_value
from segkit.masks import UNLABELLED

FEW_CLASSES = 4
"""A longer list may well end in a class that no mask has."""


class Tables(NamedTuple):
    options: dict[str, Naming]
    """By description, the likeliest first."""
    question: str = ""
    """Empty if there is no doubt."""


def possible_tables(census: Census, entries: Sequence[Entry], config: DataConfig) -> Tables:
    as_they_are = _for_one_encoding(census, entries, config)
    groups = two_encodings(census, len(entries))
    if not groups or set(groups[1]) <= ignored_values(config):
        return as_they_are
    numbers, others = groups
    stated = {} if has_only_names(entries) else name_listed(entries, census.values, set())
    if {*numbers, *others} <= stated.keys():
        return as_they_are

    # The group that the list explains, or else the numbers, gives the names.
    kept, renamed = (others, numbers) if set(others) <= stated.keys() else (numbers, others)
    by_area = [
        sorted(group, key=lambda value: -census.usage[value].pixels / census.usage[value].files)
        for group in (renamed, kept)
    ]
    options = {}
    for order in ((renamed, kept), by_area):
        targets = dict(zip(*order, strict=False))
        if {0, COLOR} <= census.usage.keys():
            targets |= {COLOR: 0} if kept is numbers else {0: COLOR}
        naming = next(iter(_for_one_encoding(census.merged(targets), entries, config).options.values()))
        same = ", ".join(f"{show_value(own)} is {show_value(target)}" for own, target in sorted(targets.items()))
        merges = {own: naming[target] for own, target in targets.items() if target in naming}
        options[f"Both groups show the same classes: {same}."] = naming | merges
    options |= {f"The values mean different things. {text}".strip(): own for text, own in as_they_are.options.items()}
    if not entries:
        options["Every value is a class of its own."] = name_unlisted(census.values)
    first, second = (_describe_group(census, group) for group in groups)
    return Tables(options, f"The masks are of two kinds, which never share a file: {first}, and {second}.")


def _describe_group(census: Census, values: list[int]) -> str:
    files = [
        sample.mask for (sample, _), own in zip(census.masks, census.values_by_file, strict=True) if own & set(values)
    ]
    return f"{some(list(map(show_value, values)), 4)} in {len(files):,} masks, such as {files[0]}"


def _for_one_encoding(census: Census, entries: Sequence[Entry], config: DataConfig) -> Tables:
    values, ignored = census.values, ignored_values(config)
    is_layer = census.encoding == "layer"
    if not entries:
        return with_top_value(census, name_unlisted(values, is_layer), config)

    has_one_name = len(entries) == 1 and has_only_names(entries) and len(values) == 2 and values[0] in (0, COLOR)
    if (values == [0, 255] and 255 not in ignored) or has_one_name:
        if names := name_pair(entries):
            return with_background_checked(census, dict(zip(values, names, strict=True)), entries)
        options = {"The masks show one kind of thing, and the list is not theirs.": name_unlisted(values)}
        options["White marks what is unlabelled."] = name_listed(entries, values, ignored) | {255: IGNORED_NAME}
        return Tables(options, f"The masks are black and white, but there are {len(entries)} classes.")

    if census.colors and not any(entry.color for entry in entries):
        return _colors_without_names(census, entries)
    naming = name_listed(entries, values, ignored)
    if is_layer:
        naming = {value: name for value, name in naming.items() if value >= COLOR}
        naming[0] = next(filter(is_background, naming.values()), BACKGROUND)
    tables = with_top_value(census, naming, config, entries)
    return tables if tables.question else with_background_checked(census, tables.options[""], entries)


def _colors_without_names(census: Census, entries: Sequence[Entry]) -> Tables:
    values, names = census.values, [entry.name for entry in entries]
    if len(values) == 2 and values[0] in (0, COLOR) and (pair := name_pair(entries)):
        return with_background_checked(census, dict(zip(values, pair, strict=True)), entries)
    options = {"Each colour is a class, named by its colour.": name_unlisted(values, census.encoding == "layer")}
    question = (
        f"{census.holders(values[-1])[0].mask} holds the {show_value(values[-1])}, but the class list gives no "
        f"colours. To keep the names {some(names, 3)}, write its lines as name,r,g,b."
    )
    return Tables(options, question)


def with_top_value(census: Census, naming: Naming, config: DataConfig, entries: Sequence[Entry] = ()) -> Tables:
    """255, or 65535, often means unlabelled. It is also the white in which a class is drawn."""
    top = UNLABELLED if UNLABELLED in census.usage else IGNORE
    others = [value for value in census.values if value != top]
    is_settled = config.ignore == () or top in ignored_values(config) or bool(entries and top in naming)
    if top not in census.usage:
        return Tables({"": naming | ({top: IGNORED_NAME} if entries and not is_settled else {})})
    if is_settled or (not entries and (len(others) < 2 or census.values[-1] != top or is_evenly_spread(census.values))):
        return Tables({"": naming})

    if entries:
        unused = [name for value, name in naming.items() if value not in census.usage and name != IGNORED_NAME]
        is_last_name = len(unused) == 1 and unused[0] == entries[-1].name and len(others) < len(naming)
        as_class = {value: name for value, name in naming.items() if not (is_last_name and name == unused[0])}
        as_class[top] = unused[0] if is_last_name else f"class {top}"
        as_ignored = naming | {top: IGNORED_NAME}
        # Beside a list that names all else, it is doubted only if it dwarfs the classes.
        is_unlabelled = not is_last_name and census.share(top) <= 10 * census.share(*others[1:])
        could_be_unlabelled = not is_last_name or len(entries) > FEW_CLASSES
    else:
        as_class, as_ignored = naming, name_unlisted(others) | {top: IGNORED_NAME}
        is_numbering = others[-1] < 32 or any(value + 1 in census.usage for value in others)
        if not is_numbering and config.ignore:
            return Tables({"": as_class})
        is_unlabelled, could_be_unlabelled = False, is_numbering and census.share(top) <= 0.5
    if is_unlabelled or (could_be_unlabelled and _lies_as_unlabelled(census, top)):
        return Tables({"": as_ignored})

    options = {f"{top} is a class.": as_class, f"{top} marks what is unlabelled.": as_ignored}
    if len(others) == 2 and others[0] == 0 and others[1] in as_ignored:
        options[f"{top} and {others[1]} are one class."] = as_ignored | {top: as_ignored[others[1]]}
    if others[:1] == [0] and census.share(top) > 5 * census.share(*others[1:]) > 0:
        pair = name_pair(entries) or [BACKGROUND, FOREGROUND]
        options[f"{top} is the one class, and the other values are strays."] = {0: pair[0], top: pair[1]}
    question = (
        f"The masks hold the values {some(census.values, 8)}, and {top} ({census.share(top):.1%} of the pixels) "
        f"could be a class or mean unlabelled; see {census.holders(top)[0].mask}."
    )
    return Tables(options, question)


def _lies_as_unlabelled(census: Census, top: int) -> bool:
    """Outlines do. So does a frame round the image, or a lesser region that looks like the rest of the photo."""
    placement, usage, classes = placement_of(census, top), census.usage[top], census.values[1:-1]
    if placement.is_outline or placement.border_share > 0.6:
        return True
    is_lesser_region = (
        len(classes) > 1 and census.share(top) <= 2 * census.share(*classes) and 2 * usage.solid > usage.pixels
    )
    return not placement.stands_out and (is_lesser_region or placement.border_share > 0.25)


def with_background_checked(census: Census, naming: Naming, entries: Sequence[Entry]) -> Tables:
    """A list that gives no values may be in another order than they are, or may start at another."""
    classes = {value: name for value, name in sorted(naming.items()) if name != IGNORED_NAME}
    commonest = max(classes, key=census.share, default=0)
    stated = {(entry.value, entry.name) for entry in entries}
    stated |= {(pack(entry.color), entry.name) for entry in entries if entry.color}
    if not classes or stated & {(value, classes[commonest]) for value in (commonest, COLOR | commonest * 0x010101)}:
        return Tables({"": naming})
    (lowest, *_), names = classes, list(classes.values())
    background = next((value for value, name in classes.items() if is_background(name)), None)
    # The second is a dark object on white.
    is_dominant = (
        census.share(commonest) > 0.5 if commonest == lowest else len(classes) == 2 and census.share(commonest) > 0.8
    )
    starts_with_void = bool(match_names(names[:1], ["void", "unlabelled", "unlabeled", "ignore", "unknown", "nodata"]))
    ignored = {value: name for value, name in naming.items() if name == IGNORED_NAME}

    options = {}
    lacks_first = lowest == 0 and census.values[:1] == [1] and not starts_with_void
    if lacks_first and (background != 0 or census.share(1) > 0.5):
        options["The list starts at 1."] = ignored | dict(enumerate(names, 1))
    elif background not in (None, commonest) and is_dominant:
        others = iter(name for name in names if not is_background(name))
        reordered = {value: classes[background] if value == commonest else next(others, "") for value in classes}
        options[f"The {show_value(commonest)} is the background."] = ignored | reordered
    elif background is None and commonest == 0 and is_dominant and 0 < max(census.values) < max(classes):
        options["The list starts at 1, and 0 is the background."] = ignored | dict(enumerate([BACKGROUND, *names]))
    if not options:
        return Tables({"": naming})
    question = (
        f"The class list gives no values. By its order, the {show_value(commonest)} would be '{classes[commonest]}', "
        f"and it fills {census.share(commonest):.0%} of the masks."
    )
    return Tables(options | {"The list is in the order of the values.": naming}, question)
