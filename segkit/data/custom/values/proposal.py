"""Proposing `data.classes`, `data.values` and `data.ignore`, or `data.threshold`."""

from collections.abc import Sequence

import numpy as np

from segkit.config import DataConfig
from segkit.core.errors import InputError, first_few
from segkit.core.labels import BACKGROUND, COLOR, COLOR_TOLERANCE, pack, unpack
from segkit.data.choice import Choice, Keys, Reading
from segkit.data.custom.class_list import Entry
from segkit.data.custom.formats.annotations import FOREGROUND
from segkit.data.custom.values.binary import binary_threshold
from segkit.data.custom.values.candidates import candidate_namings
from segkit.data.custom.values.census import Census
from segkit.data.custom.values.evidence import are_object_ids
from segkit.data.custom.values.ignore_value import with_ignore_value
from segkit.data.custom.values.list_order import with_order_checked
from segkit.data.custom.values.naming import (
    Candidates,
    binary_names,
    ignored_values,
    keys_for,
    name_listed,
    raw_value,
)
from segkit.data.custom.values.noise import JPEG_NOISE, find_noise
from segkit.data.custom.values.questions import ask_about_noise, ask_about_objects
from segkit.io.masks import channels_of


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
    threshold = config.threshold
    if not (threshold or config.strays):
        threshold = binary_threshold(census)
    if threshold:
        _ask_about_ones(census, threshold)
        return _two_classes(census, entries, config, threshold)
    if census.is_lossy and 0 < channels_of(np.array(census.values)).max() <= JPEG_NOISE:
        raise InputError(
            f"{census.samples_with(census.values[-1])[0].mask} and the like hold class numbers in a lossy format, "
            "whose noise is as large as the numbers. Export the masks as PNG."
        )

    listed = _listed_values(entries, config)
    noise = find_noise(census, listed, len(entries))
    if noise:  # a noisy version of a listed colour can be commoner than the colour itself
        noise |= _nearest([value for value in census.colors if value not in listed], listed, JPEG_NOISE).keys()
    clean = census.without(noise)
    has_too_few_names = len(entries) <= 2 and len(clean.values) > len(entries) + 1
    if has_too_few_names and not config.ignore and are_object_ids(clean):
        raise ask_about_objects(census, entries, config)
    if noise and not config.strays:
        raise ask_about_noise(census, noise, entries, config)
    return _decide(candidate_namings(clean, entries, config), entries, config)


def _decide(candidates: Candidates, entries: Sequence[Entry], config: DataConfig) -> Keys:
    if not candidates.question:
        return keys_for(candidates.likeliest(), entries, config)
    readings = []
    for description, naming in candidates.options.items():
        strays = {"strays": "surrounding"} if description == candidates.with_strays else {}
        readings.append(Reading(description, keys_for(naming, entries, config) | strays))
    raise Choice(candidates.question, readings)


def _ask_about_ones(census: Census, threshold: int) -> None:
    """Masks of 0 and 1 would be all black."""
    masks = zip(census.masks, census.values_by_file, strict=True)
    ones = [sample.mask for (sample, facts), values in masks if values in ({0, 1}, {1}) and not facts.is_lossy]
    if ones and threshold > 1 and census.encoding == "indices":
        reading = Reading("In those masks, 1 is white.", {"encoding": "fractions"})
        raise Choice(f"The masks are black and white, but {first_few(ones, 2)} hold only 0 and 1.", [reading])


def _listed_values(entries: Sequence[Entry], config: DataConfig) -> set[int]:
    values = {entry.value for entry in entries if entry.value is not None}
    colors = {pack(entry.color) for entry in entries if entry.color}
    return values | colors | ignored_values(config) | set(map(raw_value, config.values or ()))


def _nearest(colors: Sequence[int], listed: set[int], tolerance: int) -> dict[int, int]:
    """For each of the colours that is near a listed one, that one."""
    packed = np.array(colors, np.int64)
    nearest: dict[int, int] = {}
    for target in (value for value in listed if value >= COLOR):
        is_near = np.abs(channels_of(packed) - unpack(target)).max(1, initial=0) <= tolerance
        nearest |= {value: target for value in packed[is_near].tolist() if value not in listed}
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
    return _decide(with_ignore_value(census, naming, config, entries), entries, config)


def _two_classes(census: Census, entries: Sequence[Entry], config: DataConfig, threshold: int) -> Keys:
    def keys(names: Sequence[str]) -> Keys:
        return {"threshold": threshold, "classes": list(names)}

    names = binary_names(entries)
    if not names:
        reading = Reading(
            "The masks show one kind of thing, and the list is not theirs.", keys([BACKGROUND, FOREGROUND])
        )
        raise Choice(f"The masks are black and white, but there are {len(entries)} classes.", [reading])
    if config.threshold and config.classes:
        return keys(names)
    levels = channels_of(np.array(census.values)).max(1, initial=0)
    thresholded = census.merged(
        {value: 255 * (level >= threshold) for value, level in zip(census.values, levels, strict=True)}
    )
    candidates = with_order_checked(thresholded, {0: names[0], 255: names[1]}, entries)
    if candidates.question:
        readings = [Reading(text, keys([naming[0], naming[255]])) for text, naming in candidates.options.items()]
        raise Choice(candidates.question, readings)
    return keys(names)
