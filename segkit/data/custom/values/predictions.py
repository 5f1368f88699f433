"""Masks that segkit wrote, in a dataset. Each says which classes its values are, and is read by those."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from segkit.config import DataConfig
from segkit.data.choice import Choice, Reading
from segkit.data.custom.formats.annotations import FOREGROUND, IGNORED_NAME, is_background
from segkit.data.custom.values.naming import Naming, keys_for
from segkit.data.custom.values.table import naming_of
from segkit.data.facts import VALUE, MaskFacts
from segkit.data.sample import Decoding, Sample
from segkit.errors import some
from segkit.labels import IGNORE, LabelSpace, match_names, pack
from segkit.masks import decode
from segkit.provenance import MASK_KINDS, Origin, is_unchanged, parse_origin


class Prediction(NamedTuple):
    origin: Origin
    encoding: str
    classes: dict[int, int]
    """For each raw value in the file, the model's class."""


def as_prediction(facts: MaskFacts) -> Prediction | None:
    """None for anyone else's mask, and for one that was repainted in other values than the model's."""
    origin = parse_origin(facts.comment)
    if origin is None or origin.kind not in (*MASK_KINDS, ""):
        return None
    numbers, colors = (decode(facts.table[:, VALUE], encoding).tolist() for encoding in ("indices", "colors"))
    if not origin.kind:  # release 0.1 stored no classes, but only its masks/ have a palette
        has_palette = numbers != facts.table[:, VALUE].tolist()
        return Prediction(origin, "indices", {index: index for index in numbers}) if has_palette else None
    by_value = {value: index for index, value in enumerate(origin.values)}
    by_color = {pack(color): index for index, color in enumerate(origin.colors)}
    is_by_value = by_value.keys() >= set(numbers)
    is_in_place = is_by_value and [pack(origin.colors[by_value[number]]) for number in numbers] == colors
    # An editor may reorder the palette, or save the colours without one.
    if origin.kind == "masks" and not is_in_place and by_color.keys() >= set(colors):
        return Prediction(origin, "colors", {color: by_color[color] for color in colors})
    return Prediction(origin, "indices", {number: by_value[number] for number in numbers}) if is_by_value else None


def with_own_table(sample: Sample, prediction: Prediction, labels: LabelSpace, config: DataConfig) -> Sample:
    names = prediction.origin.names or labels.names
    matches = _matches(names, labels, config)
    if lacking := sorted(set(prediction.classes.values()) - matches.keys()):
        raise _ask_about_names(sample, names, lacking, labels, config)
    table = tuple((value, matches[index]) for value, index in prediction.classes.items())
    decoding = Decoding(encoding=prediction.encoding, own_labels=replace(labels, table=table))
    is_corrected = sample.mask and is_unchanged(sample.mask, prediction.origin) is False
    return replace(sample, decoding=decoding, is_predicted=not is_corrected)


def _matches(names: Sequence[str], labels: LabelSpace, config: DataConfig) -> dict[int, int]:
    ignored = [item for item in config.ignore or () if isinstance(item, str)]
    matches = match_names(names, labels.names) | dict.fromkeys(match_names(names, ignored), IGNORE)
    is_pair = len(names) == len(labels) == 2 and FOREGROUND in (*names, *labels.names)
    if is_pair and is_background(names[0]) and is_background(labels.names[0]):
        return {0: 0, 1: 1}
    return matches


def _ask_about_names(
    sample: Sample, names: Sequence[str], lacking: list[int], labels: LabelSpace, config: DataConfig
) -> Choice:
    unknown = [names[index] if index < len(names) else f"class {index}" for index in lacking]
    naming: Naming = naming_of(labels)
    readings = []
    if len(names) == len(labels):
        renamed = dict(zip(labels.names, names, strict=True))
        same = keys_for({value: renamed.get(name, IGNORED_NAME) for value, name in naming.items()}, (), config)
        readings.append(Reading("They are the dataset's classes, in the same order.", same | {"threshold": None}))
    free_values = (value for value in range(1, 1 << 16) if value not in naming)
    more = naming | dict(zip(free_values, unknown, strict=False))
    readings.append(Reading("They are further classes.", keys_for(more, (), config) | {"threshold": None}))
    question = f"{sample.mask} is a prediction of {some(unknown)}, and the dataset's classes are {some(labels.names)}."
    return Choice(question, readings)
