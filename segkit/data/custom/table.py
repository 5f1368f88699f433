"""The table from a user's raw mask values to classes: from keys, a class list, or the values themselves."""

from collections import defaultdict
from dataclasses import replace

from segkit.config import DataConfig
from segkit.console import format_table
from segkit.data.custom.class_list import Entry, read_class_list
from segkit.data.custom.drawings import IGNORED_NAME
from segkit.data.custom.folders import Found
from segkit.data.custom.mask_values import MaskValues
from segkit.data.custom.naming import (
    Naming,
    name_drawings,
    name_listed,
    name_pair,
    name_unlisted,
    naming_of,
    table_of,
    with_ignored,
)
from segkit.data.survey import FILES_NAMED, Survey
from segkit.errors import InputError, some
from segkit.labels import COLOR, IGNORE, MAX_CLASSES, UNKNOWN, LabelSpace, distinct_colors, match_names, pack, unpack


def infer_labels(
    found: Found, survey: Survey, config: DataConfig, known: LabelSpace | None
) -> tuple[LabelSpace, list[str]]:
    """The label space, and notes that end in its table. With `known`, the classes are that model's."""
    entries, notes = _class_list(found, config)
    values = MaskValues(survey.values)
    listed_colors = {pack(entry.color) for entry in entries if entry.color}
    if not set(values.colors()) <= listed_colors:
        values = values.as_levels()
    threshold = config.threshold or (128 if values.is_blurred_pair() and not found.drawn_names else None)
    is_pair = bool(threshold) or (values.sorted() == [0, 255] and not found.drawn_names)

    if found.drawn_names:
        naming = name_drawings(found.drawn_names, entries)
    elif known and (not entries or entries == [Entry(name) for name in known.names]) and _fits(known, values, is_pair):
        naming = naming_of(known)
    elif is_pair and not (config.ignore and 255 in config.ignore):
        naming = name_pair(entries or ([Entry(name) for name in known.names] if known else []), threshold)
    elif entries:
        naming = name_listed(entries, values)
    else:
        naming = name_unlisted(values, config)
        notes += _rare_values(naming, values, len(survey.sizes))

    labels = _label_space(with_ignored(naming, config, strict=not known), entries)
    if known:
        labels = _in_terms_of(known, labels, values)
    strays = [value for value in values.sorted() if labels.class_of(value) == UNKNOWN]
    if strays:
        values.refuse_noise(strays)
    if near := [value for value in values.colors() if value not in naming and value not in strays]:
        notes.append(f"Read as the nearest listed colour, 1 or 2 away: {some([unpack(value) for value in near], 3)}")
    return labels, [*notes, _format(labels, values)]


def _class_list(found: Found, config: DataConfig) -> tuple[list[Entry], list[str]]:
    entries, notes = [Entry(name) for name in config.classes or ()], []
    if not entries and (paths := [config.class_list] if config.class_list else found.class_lists):
        entries, notes = read_class_list(paths[0]), [f"Classes from {paths[0]}."]
        for path in paths[1:]:
            if read_class_list(path) != entries:
                raise InputError(f"{paths[0]} and {path} list different classes. Choose one with data.class_list.")
    if config.values:
        names = [entry.name for entry in entries] or [f"class {value}" for value in config.values]
        if len(names) != len(config.values):
            raise InputError(f"data.values has {len(config.values)} values for {len(names)} classes. Give one each.")
        pairs = zip(names, config.values, strict=True)
        entries = [Entry(name, v) if isinstance(v, int) else Entry(name, color=v) for name, v in pairs]
    return entries, notes


def _fits(known: LabelSpace, values: MaskValues, is_pair: bool) -> bool:
    """A model's own table is used as it is, unless it would make one class of two-class masks."""
    return len(known) != 2 or not (is_pair or len(values.usage) == 2) or {*map(known.class_of, values.usage)} == {0, 1}


def _rare_values(naming: Naming, values: MaskValues, images: int) -> list[str]:
    return [
        f"'{naming[value]}' is taken for a class, but is only in {some([file for file, _ in usage.examples])}. "
        "If it is a slip, correct it or add it to data.ignore."
        for value, usage in values.usage.items()
        if usage.files <= min(FILES_NAMED, images / 4) and naming[value] != IGNORED_NAME
    ]


def _label_space(naming: Naming, entries: list[Entry]) -> LabelSpace:
    """Classes come in the list's order. Values of one name are one class."""
    used = [name for name in dict.fromkeys(naming.values()) if name != IGNORED_NAME]
    position = {entry.name: index for index, entry in reversed(list(enumerate(entries)))}
    names = sorted(used, key=lambda name: position.get(name, -1))
    if not 0 < len(names) <= MAX_CLASSES:
        raise InputError(
            f"The data has {len(names):,} classes, and segkit takes 1 to {MAX_CLASSES}. Merge some by giving them one "
            "name in the class list, or change data.ignore."
        )
    own = {name: unpack(value) for value, name in reversed(naming.items()) if value >= COLOR}
    own = {entry.name: entry.color for entry in entries if entry.color} | own
    colors = [own.get(name, default) for name, default in zip(names, distinct_colors(len(names)), strict=True)]
    return LabelSpace(tuple(names), tuple(colors), table_of(naming, names))


def _in_terms_of(known: LabelSpace, labels: LabelSpace, values: MaskValues) -> LabelSpace:
    matches = match_names(labels.names, known.names) | {IGNORE: IGNORE}
    present = {labels.class_of(value) for value in values.usage} - {UNKNOWN}
    if lacking := [labels.names[index] for index in sorted(present - matches.keys())]:
        raise InputError(
            f"The model has no class named {some(lacking)}; it has {some(known.names, 20)}. Rename them in the class "
            f'list or with data.classes, or leave them out with "data.ignore={",".join(lacking[:5])}".'
        )
    return replace(known, table=tuple((value, matches[index]) for value, index in labels.table if index in matches))


def _format(labels: LabelSpace, values: MaskValues) -> str:
    raw = defaultdict(list)
    for value in values.sorted():
        raw[labels.class_of(value)].append(unpack(value) if value >= COLOR else value)
    rows = [[str(index), name, some(raw[index], 4) or "(in no mask)"] for index, name in enumerate(labels.names)]
    rows += [["", name, some(raw[key], 4)] for key, name in ((IGNORE, "(ignored)"), (UNKNOWN, "(stray)")) if raw[key]]
    return format_table(["Class", "Name", "Raw values"], rows, text_columns=3)
