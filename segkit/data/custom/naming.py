"""Which name each raw value stands for, in each kind of annotation."""

from collections.abc import Sequence

from segkit.config import DataConfig
from segkit.data.custom.class_list import Entry
from segkit.data.custom.drawings import BACKGROUND, IGNORED_NAME, is_background
from segkit.data.custom.mask_values import MaskValues
from segkit.errors import InputError, some, suggest
from segkit.labels import COLOR, IGNORE, LabelSpace, match_names, pack, unpack

Naming = dict[int, str]


def name_drawings(drawn: tuple[str, ...], entries: list[Entry]) -> Naming:
    names = list(drawn)
    if entries:
        listed = [entry.name for entry in entries]
        matches = match_names(drawn, listed)
        if lacking := [name for value, name in enumerate(drawn) if value and value not in matches]:
            raise InputError(f"The annotations use {some(lacking)}, which the class list lacks. Add or rename them.")
        names = [listed[matches[value]] if value in matches else BACKGROUND for value in range(len(drawn))]
    return {**dict(enumerate(names)), IGNORE: IGNORED_NAME}


def name_pair(entries: list[Entry], threshold: int | None) -> Naming:
    classes = [entry for entry in entries if entry.name != IGNORED_NAME]
    by_level = {e.value if e.value in (0, 255) else sum(e.color or [-3]) / 3: e.name for e in classes}
    names = [entry.name for entry in sorted(classes, key=lambda entry: entry.value or 0)] or [BACKGROUND, "foreground"]
    if 0 in by_level and 255 in by_level:
        names = [by_level[0], by_level[255]]
    elif len(names) == 1 and not is_background(names[0]):
        names = [BACKGROUND, *names]
    if len(names) != 2:
        raise InputError(
            f"The masks are black and white, but there are {len(names)} classes. Name the two with data.classes, or if "
            "white marks what is unlabelled, set data.ignore=255."
        )
    return {0: names[0], 255: names[1]} | {level: names[level >= threshold] for level in range(256) if threshold}


def name_listed(entries: list[Entry], values: MaskValues) -> Naming:
    by_color = {pack(entry.color): entry.name for entry in entries if entry.color}
    by_grey = {value & 255: name for value, name in by_color.items() if len(set(unpack(value))) == 1}
    names = [entry.name for entry in entries if entry.name != IGNORED_NAME]  # labelme numbers that one -1
    if any(entry.value is not None for entry in entries):
        by_value = {entry.value: entry.name for entry in entries if entry.value is not None and entry.value >= 0}
    elif by_color:
        are_greys = len(values.usage) > 1 and values.usage.keys() <= by_grey.keys()
        by_value = by_grey if are_greys else dict(enumerate(entry.name for entry in entries))
    else:
        spread = MaskValues({value: usage for value, usage in values.usage.items() if value != IGNORE})
        fitting = (own.sorted() for own in (values, spread) if own.is_ladder() and len(own.usage) == len(names))
        by_value = dict(zip(next(fitting, range(len(names))), names, strict=True))
    if values.colors():
        if not by_color:
            file, pixels = values.usage[color := values.colors()[-1]].examples[0]
            raise InputError(
                f"{file} holds the colour {unpack(color)} ({pixels:,} pixels), but the class "
                "list gives no colours. Write its lines as name,r,g,b, or give the colours with data.values."
            )
        by_value = by_color | by_value
    return by_value | {IGNORE: by_value.get(IGNORE, IGNORED_NAME)}


def name_unlisted(values: MaskValues, config: DataConfig) -> Naming:
    values.refuse_noise(found := values.sorted())
    if not found:  # no mask could be read, and the check will say why
        return {0: BACKGROUND}
    if 0 < len(values.colors()) < len(found):
        first, last = (values.usage[value].examples[0][0] for value in (found[0], found[-1]))
        raise InputError(
            f"Some masks hold numbers ({first}) and others colours ({last}). Save them alike, or give a class list of "
            "name,r,g,b lines in the order of the numbers with data.class_list."
        )
    *others, top = found
    ignored = {}
    may_be_unlabelled = top in (255, 65535) and len(others) > 1 and config.ignore != ()
    if may_be_unlabelled and not (values.evenly_spaced() and top > others[-1] + 1):
        is_numbering = others[-1] < 32 or any(value + 1 in values.usage for value in others)
        if not (is_numbering or config.ignore):
            raise InputError(
                f"The masks hold the values {some(found, 8)}, and {top} could be a class or mean unlabelled. "
                f"Set data.ignore={top} if it is unlabelled, or data.ignore=[] if it is a class."
            )
        if is_numbering:
            found, ignored = others, {top: IGNORED_NAME}
    if len(found) == 2 and found[0] in (0, COLOR):
        return {found[0]: BACKGROUND, found[1]: "foreground"} | ignored
    return {value: f"#{value - COLOR:06x}" if value >= COLOR else f"class {value}" for value in found} | ignored


def with_ignored(naming: Naming, config: DataConfig, strict: bool) -> Naming:
    naming, names = dict(naming), list(naming.values())
    for item in config.ignore or ():
        if not isinstance(item, str):
            naming[item if isinstance(item, int) else pack(item)] = IGNORED_NAME
        elif match := match_names([item], names):
            naming |= {value: IGNORED_NAME for value, name in naming.items() if name == names[match[0]]}
        elif strict:
            raise InputError(f"data.ignore: there is no class '{item}'. {suggest(item, names)}")
    return naming


def naming_of(labels: LabelSpace) -> Naming:
    return {value: IGNORED_NAME if index == IGNORE else labels.names[index] for value, index in labels.table}


def table_of(naming: Naming, names: Sequence[str]) -> tuple[tuple[int, int], ...]:
    index = {name: number for number, name in enumerate(names)}
    return tuple((value, index.get(name, IGNORE)) for value, name in naming.items())
