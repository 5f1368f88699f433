"""Following the value keys: from a config to the classes, and the table from raw values to them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from segkit.config import DataConfig
from segkit.core.errors import InputError, first_few, suggest
from segkit.core.labels import (
    BACKGROUND,
    COLOR,
    IGNORE,
    MAX_CLASSES,
    UNKNOWN,
    LabelSpace,
    distinct_colors,
    is_background,
    match_names,
    unpack,
)
from segkit.data.choice import Choice, Reading
from segkit.data.custom.class_list import Entry
from segkit.data.custom.formats.annotations import IGNORED_NAME
from segkit.data.custom.values.naming import Naming, raw_value
from segkit.runtime.console import format_table


def naming_from(config: DataConfig) -> Naming:
    classes = config.classes or ()
    if config.threshold:
        return {0: classes[0], 255: classes[1]} | {level: classes[level >= config.threshold] for level in range(1, 255)}
    return dict(zip(map(raw_value, config.values or ()), classes, strict=True))


def name_drawings(drawn: Sequence[str], entries: Sequence[Entry], layout: str | None) -> Naming:
    """Shapes name their classes, or number them: YOLO's always, and others where the list lacks those names."""
    if not entries:
        _ask_about_spellings(drawn)
    names = list(drawn)
    listed = [entry.name for entry in entries]
    matches = match_names(drawn, listed)
    has_unlisted_names = len(matches.keys() - {0}) < len(drawn) - 1  # 0 is the background, which need not be listed
    is_by_number = layout == "yolo" or has_unlisted_names
    if is_by_number and len(drawn) > 1 and all(name.isdecimal() for name in drawn[1:]):
        by_number = _by_number(entries, [int(name) for name in drawn[1:]], counts_from=int(layout != "yolo"))
        prefix = "class " if layout in ("yolo", "runlengths") else ""
        names[1:] = [by_number.get(int(name), prefix + name) for name in drawn[1:]]
        matches = match_names(names, listed)
    if lacking := [name for value, name in enumerate(names) if entries and value and value not in matches]:
        reading = Reading("They are classes too.", {"classes": [*listed, *lacking]})
        raise Choice(f"The annotations use {first_few(lacking)}, which the class list lacks.", [reading])
    names = [listed[matches[value]] if value in matches else name for value, name in enumerate(names)]
    names = [names[0] if is_background(name) else name for name in names]
    return dict(enumerate(names)) | {IGNORE: IGNORED_NAME}


def _ask_about_spellings(drawn: Sequence[str]) -> None:
    """Names are often typed anew for each shape."""
    distinct: list[str] = []
    variants = []
    for name in drawn:
        if match := match_names([name], distinct):
            variants.append(f"'{distinct[match[0]]}' and '{name}'")
        else:
            distinct.append(name)
    if variants:
        readings = [
            Reading("They are one class.", {"classes": distinct}),
            Reading("They differ.", {"classes": list(drawn)}),
        ]
        raise Choice(
            f"The annotations use names that differ only in case or spacing: {first_few(variants, 3)}.", readings
        )


def _by_number(entries: Sequence[Entry], used: list[int], counts_from: int) -> dict[int, str]:
    if any(entry.value is not None for entry in entries):
        return {entry.value: entry.name for entry in entries if entry.value is not None}
    names = [entry.name for entry in entries]
    first = 0 if 0 in used else counts_from
    # A background at the top of the list has no number if shapes use 0, and the list is long enough without it.
    if names and is_background(names[0]) and 0 in used and len(names) - 1 > max(used):
        return dict(enumerate(names[1:], first))
    return dict(enumerate(names, 0 if names and is_background(names[0]) else first))


def with_ignored(naming: Naming, config: DataConfig, strict: bool) -> Naming:
    naming, names = dict(naming), list(naming.values())
    for item in config.ignore or ():
        if not isinstance(item, str):
            naming[raw_value(item)] = IGNORED_NAME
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


def label_space(naming: Naming, order: Sequence[str], entries: Sequence[Entry]) -> LabelSpace:
    """Values of one name are one class. The classes come in `order`, and take their colours from `entries`."""
    used = [name for name in dict.fromkeys(naming.values()) if name != IGNORED_NAME]
    position = {name: index for index, name in reversed(list(enumerate(order)))}
    names = sorted(used, key=lambda name: position.get(name, -1))
    if not 0 < len(names) <= MAX_CLASSES:
        raise InputError(
            f"The data has {len(names):,} classes, and segkit takes 1 to {MAX_CLASSES}. Merge some by giving them one "
            "name in the class list, or change data.ignore."
        )
    in_list = {entry.name: entry.color for entry in entries if entry.color}
    in_masks = {name: unpack(value) for value, name in reversed(naming.items()) if value >= COLOR}
    given = in_list | in_masks
    colors = [given.get(name, default) for name, default in zip(names, distinct_colors(len(names)), strict=True)]
    if BACKGROUND in names and BACKGROUND not in given and (0, 0, 0) in given.values():
        colors[names.index(BACKGROUND)] = (160, 160, 160)  # a class was painted in black, on a clear layer
    return LabelSpace(tuple(names), tuple(colors), table_of(naming, names))


def in_terms_of(known: LabelSpace, labels: LabelSpace, values: Sequence[int], config: DataConfig) -> LabelSpace:
    """A trained model's classes, with the table of a folder that names them its own way."""
    matches = match_names(labels.names, known.names) | {IGNORE: IGNORE}
    present = {labels.class_of(value) for value in values} - {UNKNOWN}
    if lacking := [labels.names[index] for index in sorted(present - matches.keys())]:
        question = (
            f"The model has no class named {first_few(lacking)}; it has {first_few(known.names, 20)}. "
            "Rename them in the class list or with data.classes."
        )
        raise Choice(
            question, [Reading("They are left out of the score.", {"ignore": [*(config.ignore or ()), *lacking]})]
        )
    return replace(known, table=tuple((value, matches[index]) for value, index in labels.table if index in matches))


def format_values(labels: LabelSpace, values: Sequence[int]) -> str:
    raw = defaultdict(list)
    for value in values:
        raw[labels.class_of(value)].append(unpack(value) if value >= COLOR else value)
    rows = [[str(index), name, first_few(raw[index], 4) or "(in no mask)"] for index, name in enumerate(labels.names)]
    rows += [
        ["", name, first_few(raw[key], 4)] for key, name in ((IGNORE, "(ignored)"), (UNKNOWN, "(stray)")) if raw[key]
    ]
    return format_table(["Class", "Name", "Raw values"], rows, text_columns=3)
