"""The readings to offer for values that may be no classes: ids of objects, noise, and what the list lacks."""

from collections.abc import Iterator, Sequence

import numpy as np

from segkit.config import DataConfig
from segkit.core.errors import first_few
from segkit.core.labels import BACKGROUND, COLOR, MAX_CLASSES, is_background, pack, show_value, unpack
from segkit.data.choice import Choice, Reading
from segkit.data.custom.class_list import Entry
from segkit.data.custom.formats.annotations import FOREGROUND, IGNORED_NAME
from segkit.data.custom.values.candidates import candidate_namings
from segkit.data.custom.values.census import Census
from segkit.data.custom.values.naming import (
    Naming,
    binary_names,
    has_only_names,
    keys_for,
    name_by_value,
    name_unlisted,
)
from segkit.io.masks import channels_of

MAX_STRAYS_AS_CLASSES = 24


def ask_about_objects(census: Census, entries: Sequence[Entry], config: DataConfig) -> Choice:
    background = max(census.values, key=census.share)
    names = binary_names(entries) or [BACKGROUND, FOREGROUND]
    objects = {value: names[value != background] for value in census.values}
    as_one = {"threshold": 1} if census.values[0] in (0, COLOR) else keys_for(objects, (), config)
    readings = [Reading("A value is one object's id, and all objects are one class.", as_one)]
    if len(census.values) <= MAX_CLASSES:
        for text, naming in candidate_namings(census, (), config).options.items():
            readings.append(Reading(f"A value is a class. {text}".strip(), keys_for(naming, (), config)))
    question = (
        f"The masks hold {len(census.values):,} values, which look like the ids of objects and not like classes; see "
        f"{census.samples_with(census.values[-1])[0].mask}."
    )
    return Choice(question, readings)


def ask_about_noise(census: Census, noise: set[int], entries: Sequence[Entry], config: DataConfig) -> Choice:
    commonest = sorted(noise, key=lambda value: -census.usage[value].pixels)
    pixels = sum(census.usage[value].pixels for value in noise)
    readings = stray_readings(by_value_first=census.is_lossy or pixels > 200 * len(census.masks))
    clean = [value for value in census.values if value not in noise]
    brightest = int(channels_of(np.array(census.values)).max())
    if len(noise) > MAX_STRAYS_AS_CLASSES or len(clean) < 2:
        as_binary = Reading(
            "The masks show one kind of thing on black.", {"threshold": min((brightest + 1) // 2, 65535)}
        )
        readings = [*readings, as_binary] if len(clean) > 1 or len(entries) > 2 else [as_binary]
    else:
        naming = candidate_namings(census.without(noise), entries, config).likeliest()
        with_noise = candidate_namings(census, entries, config).likeliest()
        if not set(census.values) <= with_noise.keys() or IGNORED_NAME in map(with_noise.get, census.values):
            with_noise = _with_own_classes(naming, noise)
        readings.append(Reading("They are classes.", keys_for(with_noise, entries, config)))
    cause = "JPEG noise" if census.is_lossy else "specks or anti-aliased edges"
    question = (
        f"Besides {first_few(list(map(show_value, clean)))}, the masks hold {len(noise):,} values in {pixels:,} "
        f"pixels that look like {cause}, such as the {show_value(commonest[0])} "
        f"in {census.samples_with(commonest[0])[0].mask}. "
        "Masks are exact if they are saved as PNG without smoothing, and resized by nearest neighbour."
    )
    return Choice(question, readings)


def stray_readings(by_value_first: bool = False) -> list[Reading]:
    surrounding = Reading("Stray pixels take the class around them.", {"strays": "surrounding"})
    nearest = Reading("Stray pixels take the class of the nearest value.", {"strays": "nearest"})
    ignored = Reading("Stray pixels are unlabelled.", {"strays": "ignore"})
    return [nearest, surrounding, ignored] if by_value_first else [surrounding, nearest, ignored]


def _with_own_classes(naming: Naming, values: set[int]) -> Naming:
    return naming | {value: name_by_value(value) for value in sorted(values)}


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
    if len(strays) <= MAX_STRAYS_AS_CLASSES:
        shown = first_few(list(map(show_value, sorted(strays))), 3)
        options[f"Each is a class that the list lacks: {shown}."] = _with_own_classes(naming, strays)
        options[f"They mean unlabelled: {shown}."] = naming | dict.fromkeys(strays, IGNORED_NAME)
    if 2 * len(strays) >= len(values) and len(values) <= MAX_CLASSES:
        options["The list is not these masks': each value is a class."] = name_unlisted(values)
    for text, option in options.items():
        yield Reading(text, keys_for(ignored | option, entries, config))
    yield stray_readings()[0]
