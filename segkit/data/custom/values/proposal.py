"""Proposing `data.classes`, `data.values` and `data.ignore`, or `data.threshold`."""

from collections.abc import Iterator, Sequence

import numpy as np

from segkit.config import DataConfig
from segkit.data.choice import Choice, Keys, Reading
from segkit.data.custom.class_list import Entry
from segkit.data.custom.formats.annotations import BACKGROUND, FOREGROUND, IGNORED_NAME, is_background
from segkit.data.custom.values.census import Census
from segkit.data.custom.values.evidence import are_object_ids
from segkit.data.custom.values.naming import (
    Naming,
    has_only_names,
    ignored_values,
    keys_for,
    name_listed,
    name_pair,
    name_unlisted,
    raw_value,
)
from segkit.data.custom.values.noise import RIPPLE, find_noise
from segkit.data.custom.values.soft_pair import soft_pair_threshold
from segkit.data.custom.values.tables import Tables, possible_tables, with_background_checked, with_top_value
from segkit.errors import InputError, some
from segkit.labels import COLOR, COLOR_TOLERANCE, MAX_CLASSES, pack, show_value, unpack
from segkit.masks import channels_of

MOST_STRAYS_AS_CLASSES = 24


def comparable(census: Census, entries: Sequence[Entry], config: DataConfig) -> Census:
    """With greys as levels, and with colours that are nearly a listed one as that one."""
    listed = {value for value in _listed_values(entries, config) if value >= COLOR}
    if not set(census.colors) <= listed:
        census = census.as_levels()
    return census.merged(_nearest(census.colors, listed, COLOR_TOLERANCE)) if listed and census.colors else census


def propose_values(census: Census, entries: Sequence[Entry], config: DataConfig) -> Keys:
    if config.values and not config.threshold:
        return _complete_given_values(census, entries, config)
    if not census.values:  # no mask could be read, and the check will say why
        return keys_for(name_listed(entries, [], set()) if entries else {0: BACKGROUND}, entries, config)
    if threshold := config.threshold or (not config.strays and soft_pair_threshold(census)):
        _ask_about_ones(census, threshold)
        return _two_classes(census, entries, config, threshold)
    if census.is_lossy and 0 < channels_of(np.array(census.values)).max() <= RIPPLE:
        raise InputError(
            f"{census.holders(census.values[-1])[0].mask} and the like hold class numbers in a lossy format, "
            "whose noise is as large as the numbers. Export the masks as PNG."
        )

    listed = _listed_values(entries, config)
    noise = find_noise(census, listed, len(entries))
    if noise:  # a listed colour's ripple can be commoner than the colour itself
        noise |= _nearest([value for value in census.colors if value not in listed], listed, RIPPLE).keys()
    clean = census.without(noise)
    has_too_few_names = len(entries) <= 2 and len(clean.values) > len(entries) + 1
    if has_too_few_names and not config.ignore and are_object_ids(clean):
        raise _ask_about_objects(census, entries, config)
    if noise and not config.strays:
        raise _ask_about_noise(census, noise, entries, config)
    return _decide(possible_tables(clean, entries, config), entries, config)


def _decide(tables: Tables, entries: Sequence[Entry], config: DataConfig) -> Keys:
    readings = [Reading(text, keys_for(naming, entries, config)) for text, naming in tables.options.items()]
    if tables.question:
        for reading in readings:
            if reading.description.endswith("strays."):
                reading.keys["strays"] = "surrounding"
        raise Choice(tables.question, readings)
    return readings[0].keys


def _ask_about_ones(census: Census, threshold: int) -> None:
    """Masks of 0 and 1 would be all black."""
    masks = zip(census.masks, census.values_by_file, strict=True)
    ones = [sample.mask for (sample, facts), own in masks if own in ({0, 1}, {1}) and not facts.is_lossy]
    if ones and threshold > 1 and census.encoding == "indices":
        reading = Reading("In those masks, 1 is white.", {"encoding": "fractions"})
        raise Choice(f"The masks are black and white, but {some(ones, 2)} hold only 0 and 1.", [reading])


def _listed_values(entries: Sequence[Entry], config: DataConfig) -> set[int]:
    values = {entry.value for entry in entries if entry.value is not None}
    colors = {pack(entry.color) for entry in entries if entry.color}
    return values | colors | ignored_values(config) | set(map(raw_value, config.values or ()))


def _nearest(colors: Sequence[int], listed: set[int], tolerance: int) -> dict[int, int]:
    """For each of the colours that is near a listed one, that one."""
    own = np.array(colors, np.int64)
    nearest: dict[int, int] = {}
    for target in (value for value in listed if value >= COLOR):
        is_near = np.abs(channels_of(own) - unpack(target)).max(1, initial=0) <= tolerance
        nearest |= {value: target for value in own[is_near].tolist() if value not in listed}
    return nearest


def _complete_given_values(census: Census, entries: Sequence[Entry], config: DataConfig) -> Keys:
    given = config.values or ()
    names = [entry.name for entry in entries] or [f"class {value}" for value in given]
    if len(names) != len(given):
        raise InputError(f"data.values has {len(given)} values for {len(names)} classes. Give one each.")
    naming = dict(zip(map(raw_value, given), names, strict=True))
    if config.strays:
        return {"classes": names}
    entries = [Entry(name, value) for value, name in naming.items()]
    return _decide(with_top_value(census, naming, config, entries), entries, config)


def _two_classes(census: Census, entries: Sequence[Entry], config: DataConfig, threshold: int) -> Keys:
    def keys(names: Sequence[str]) -> Keys:
        return {"threshold": threshold, "classes": list(names)}

    names = name_pair(entries)
    if not names:
        reading = Reading(
            "The masks show one kind of thing, and the list is not theirs.", keys([BACKGROUND, FOREGROUND])
        )
        raise Choice(f"The masks are black and white, but there are {len(entries)} classes.", [reading])
    if config.threshold and config.classes:
        return keys(names)
    levels = channels_of(np.array(census.values)).max(1, initial=0)
    sides = census.merged(
        {value: 255 * (level >= threshold) for value, level in zip(census.values, levels, strict=True)}
    )
    tables = with_background_checked(sides, {0: names[0], 255: names[1]}, entries)
    if tables.question:
        raise Choice(tables.question, [Reading(text, keys([own[0], own[255]])) for text, own in tables.options.items()])
    return keys(names)


def _ask_about_objects(census: Census, entries: Sequence[Entry], config: DataConfig) -> Choice:
    background = max(census.values, key=census.share)
    names = name_pair(entries) or [BACKGROUND, FOREGROUND]
    objects = {value: names[value != background] for value in census.values}
    as_one = {"threshold": 1} if census.values[0] in (0, COLOR) else keys_for(objects, (), config)
    readings = [Reading("A value is one object's id, and all objects are one class.", as_one)]
    if len(census.values) <= MAX_CLASSES:
        tables = possible_tables(census, (), config).options.items()
        readings += [Reading(f"A value is a class. {text}".strip(), keys_for(own, (), config)) for text, own in tables]
    question = (
        f"The masks hold {len(census.values):,} values, which look like the ids of objects and not like classes; see "
        f"{census.holders(census.values[-1])[0].mask}."
    )
    return Choice(question, readings)


def _ask_about_noise(census: Census, noise: set[int], entries: Sequence[Entry], config: DataConfig) -> Choice:
    commonest = sorted(noise, key=lambda value: -census.usage[value].pixels)
    pixels = sum(census.usage[value].pixels for value in noise)
    readings = stray_readings(by_value_first=census.is_lossy or pixels > 200 * len(census.masks))
    clean = [value for value in census.values if value not in noise]
    brightest = int(channels_of(np.array(census.values)).max())
    if len(noise) > MOST_STRAYS_AS_CLASSES or len(clean) < 2:
        as_pair = Reading("The masks show one kind of thing on black.", {"threshold": min((brightest + 1) // 2, 65535)})
        readings = [*readings, as_pair] if len(clean) > 1 or len(entries) > 2 else [as_pair]
    else:
        naming = next(iter(possible_tables(census.without(noise), entries, config).options.values()))
        with_noise = next(iter(possible_tables(census, entries, config).options.values()))
        if not set(census.values) <= with_noise.keys() or IGNORED_NAME in map(with_noise.get, census.values):
            with_noise = _with_own_classes(naming, noise)
        readings.append(Reading("They are classes.", keys_for(with_noise, entries, config)))
    cause = "JPEG noise" if census.is_lossy else "specks or anti-aliased edges"
    question = (
        f"Besides {some(list(map(show_value, clean)))}, the masks hold {len(noise):,} values in {pixels:,} pixels that "
        f"look like {cause}, such as the {show_value(commonest[0])} in {census.holders(commonest[0])[0].mask}. "
        "Masks are exact if they are saved as PNG without smoothing, and resized by nearest neighbour."
    )
    return Choice(question, readings)


def stray_readings(by_value_first: bool = False) -> list[Reading]:
    surrounding = Reading("Stray pixels take the class around them.", {"strays": "surrounding"})
    nearest = Reading("Stray pixels take the class of the nearest value.", {"strays": "nearest"})
    ignored = Reading("Stray pixels are unlabelled.", {"strays": "ignore"})
    return [nearest, surrounding, ignored] if by_value_first else [surrounding, nearest, ignored]


def _with_own_classes(naming: Naming, values: set[int]) -> Naming:
    names = name_unlisted([-1, -2, *sorted(values)])
    return naming | {value: names[value] for value in sorted(values)}


def remedies_for_strays(
    census: Census, naming: Naming, strays: set[int], entries: Sequence[Entry], config: DataConfig
) -> Iterator[Reading]:
    """For values that the class list, or the keys, leave without a class."""
    values = [value for value in census.values if naming.get(value) != IGNORED_NAME]
    names = [name for name in dict.fromkeys(naming.values()) if name != IGNORED_NAME]
    ignored = {value: name for value, name in naming.items() if name == IGNORED_NAME}
    options: dict[str, Naming] = {}
    if has_only_names(entries) and not census.colors:
        if not any(map(is_background, names)) and values[-1] == len(names):
            from_one = dict(enumerate(names, 1))
            options["The list starts at 1, and 0 is the background."] = {0: BACKGROUND} | from_one
            options["The list starts at 1, and 0 is unlabelled."] = {0: IGNORED_NAME} | from_one
        elif len(values) == len(names):
            options["The names are in the order of the values."] = dict(zip(values, names, strict=True))
    swapped = {pack(unpack(value)[::-1]): name for value, name in naming.items() if value >= COLOR}
    if swapped and set(values) <= swapped.keys():
        options["The list's colours are in blue, green, red order."] = swapped
    if strays in ({0}, {COLOR}) and not any(map(is_background, names)):
        options[f"The {show_value(min(strays))} is the background."] = {min(strays): BACKGROUND} | naming
    if len(strays) <= MOST_STRAYS_AS_CLASSES:
        shown = some(list(map(show_value, sorted(strays))), 3)
        options[f"Each is a class that the list lacks: {shown}."] = _with_own_classes(naming, strays)
        options[f"They mean unlabelled: {shown}."] = naming | dict.fromkeys(strays, IGNORED_NAME)
    if 2 * len(strays) >= len(values) <= MAX_CLASSES:
        options["The list is not these masks': each value is a class."] = name_unlisted(values)
    for text, own in options.items():
        yield Reading(text, keys_for(ignored | own, entries, config))
    yield stray_readings()[0]
