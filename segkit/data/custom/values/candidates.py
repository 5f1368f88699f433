"""The namings that masks without noise allow. If there is one it is taken; several make a question."""

from collections.abc import Sequence

from segkit.config import DataConfig
from segkit.core.errors import first_few
from segkit.core.labels import BACKGROUND, COLOR, is_background, show_value
from segkit.data.custom.class_list import Entry
from segkit.data.custom.formats.annotations import IGNORED_NAME
from segkit.data.custom.values.census import Census
from segkit.data.custom.values.evidence import two_encodings
from segkit.data.custom.values.ignore_value import with_ignore_value
from segkit.data.custom.values.list_order import with_order_checked
from segkit.data.custom.values.naming import (
    Candidates,
    binary_names,
    has_only_names,
    ignored_values,
    name_listed,
    name_unlisted,
)


def candidate_namings(census: Census, entries: Sequence[Entry], config: DataConfig) -> Candidates:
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
    # The two groups may match in the order of their values, or in that of their areas.
    for order in ((renamed, kept), by_area):
        targets = dict(zip(*order, strict=False))
        if {0, COLOR} <= census.usage.keys():
            targets |= {COLOR: 0} if kept is numbers else {0: COLOR}
        naming = _for_one_encoding(census.merged(targets), entries, config).likeliest()
        same = ", ".join(f"{show_value(value)} is {show_value(target)}" for value, target in sorted(targets.items()))
        merges = {value: naming[target] for value, target in targets.items() if target in naming}
        options[f"Both groups show the same classes: {same}."] = naming | merges
    for text, naming in as_they_are.options.items():
        options[f"The values mean different things. {text}".strip()] = naming
    if not entries:
        options["Every value is a class of its own."] = name_unlisted(census.values)
    first, second = (_describe_group(census, group) for group in groups)
    return Candidates(options, f"The masks are of two kinds, which never share a file: {first}, and {second}.")


def _describe_group(census: Census, values: list[int]) -> str:
    files = [
        sample.mask
        for (sample, _), in_file in zip(census.masks, census.values_by_file, strict=True)
        if in_file & set(values)
    ]
    return f"{first_few(list(map(show_value, values)), 4)} in {len(files):,} masks, such as {files[0]}"


def _for_one_encoding(census: Census, entries: Sequence[Entry], config: DataConfig) -> Candidates:
    values, ignored = census.values, ignored_values(config)
    is_layer = census.encoding == "layer"
    if not entries:
        return with_ignore_value(census, name_unlisted(values, is_layer), config)

    has_one_name = len(entries) == 1 and has_only_names(entries) and len(values) == 2 and values[0] in (0, COLOR)
    if (values == [0, 255] and 255 not in ignored) or has_one_name:
        if names := binary_names(entries):
            return with_order_checked(census, dict(zip(values, names, strict=True)), entries)
        options = {"The masks show one kind of thing, and the list is not theirs.": name_unlisted(values)}
        options["White marks what is unlabelled."] = name_listed(entries, values, ignored) | {255: IGNORED_NAME}
        return Candidates(options, f"The masks are black and white, but there are {len(entries)} classes.")

    if census.colors and not any(entry.color for entry in entries):
        return _colors_without_names(census, entries)
    naming = name_listed(entries, values, ignored)
    if is_layer:
        naming = {value: name for value, name in naming.items() if value >= COLOR}
        naming[0] = next(filter(is_background, naming.values()), BACKGROUND)
    candidates = with_ignore_value(census, naming, config, entries)
    return candidates if candidates.question else with_order_checked(census, candidates.likeliest(), entries)


def _colors_without_names(census: Census, entries: Sequence[Entry]) -> Candidates:
    values, names = census.values, [entry.name for entry in entries]
    if len(values) == 2 and values[0] in (0, COLOR) and (pair := binary_names(entries)):
        return with_order_checked(census, dict(zip(values, pair, strict=True)), entries)
    options = {"Each colour is a class, named by its colour.": name_unlisted(values, census.encoding == "layer")}
    question = (
        f"{census.samples_with(values[-1])[0].mask} holds the {show_value(values[-1])}, but the class list gives no "
        f"colours. To keep the names {first_few(names, 3)}, write its lines as name,r,g,b."
    )
    return Candidates(options, question)
