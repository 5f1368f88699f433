"""Masks that say which classes their own values are: segkit's predictions, and those with a list of their own."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from segkit.config import DataConfig
from segkit.core.errors import first_few
from segkit.core.labels import IGNORE, LabelSpace, is_background, match_names, pack
from segkit.data.choice import Choice, Reading
from segkit.data.custom.class_list import read_class_list
from segkit.data.custom.folder import Folder
from segkit.data.custom.formats.annotations import FOREGROUND, IGNORED_NAME
from segkit.data.custom.values.census import Masks
from segkit.data.custom.values.naming import Naming, has_only_names, keys_for
from segkit.data.custom.values.table import naming_of
from segkit.data.facts import VALUE, MaskFacts
from segkit.data.sample import Decoding, Sample
from segkit.io.files import stamp
from segkit.io.masks import decode
from segkit.io.provenance import MASK_KINDS, Origin, is_unchanged, parse_origin


class MaskTable(NamedTuple):
    names: tuple[str, ...]
    """Empty for a prediction of release 0.1, which is taken to have the dataset's classes."""
    encoding: str
    classes: dict[int, int]
    """For each raw value in the file, the index of its name."""
    origin: Origin | None = None
    """Of a prediction."""


def table_of_prediction(facts: MaskFacts) -> MaskTable | None:
    """None for anyone else's mask, and for one that was repainted in other values than the model's."""
    origin = parse_origin(facts.comment)
    if origin is None or origin.kind not in (*MASK_KINDS, ""):
        return None
    numbers, colors = (decode(facts.table[:, VALUE], encoding).tolist() for encoding in ("indices", "colors"))
    if not origin.kind:  # of what release 0.1 wrote, only its masks/ have a palette
        has_palette = numbers != facts.table[:, VALUE].tolist()
        return MaskTable((), "indices", {index: index for index in numbers}, origin) if has_palette else None
    by_value = {value: index for index, value in enumerate(origin.values)}
    by_color = {pack(color): index for index, color in enumerate(origin.colors)}
    is_by_value = by_value.keys() >= set(numbers)
    is_in_place = is_by_value and [pack(origin.colors[by_value[number]]) for number in numbers] == colors
    # An editor may reorder the palette, or save the colours without one.
    if origin.kind == "masks" and not is_in_place and by_color.keys() >= set(colors):
        return MaskTable(origin.names, "colors", {color: by_color[color] for color in colors}, origin)
    return (
        MaskTable(origin.names, "indices", {number: by_value[number] for number in numbers}, origin)
        if is_by_value
        else None
    )


def lists_beside_masks(masks: Masks, folder: Folder) -> dict[str, MaskTable]:
    """By `Sample.key`, if each mask's folder has its own list of names, as labelme's converter writes."""
    paths = {path.parent: path for path in map(folder.path, folder.class_lists)}
    if len(paths) < 2 or not all(sample.mask and sample.mask.parent in paths for sample, _ in masks):
        return {}
    lists = {parent: read_class_list(path) for parent, path in paths.items()}
    if not all(map(has_only_names, lists.values())) or len(set(map(tuple, lists.values()))) == 1:
        return {}
    tables = {}
    for sample, facts in masks:
        names = tuple(entry.name for entry in lists[(sample.mask or sample.image).parent])
        numbers = decode(facts.table[:, VALUE], "indices").tolist()
        if max(numbers, default=0) >= len(names):
            return {}
        tables[sample.key] = MaskTable(names, "indices", {number: number for number in numbers})
    return tables


def with_mask_table(sample: Sample, mask_table: MaskTable, labels: LabelSpace, config: DataConfig) -> Sample:
    names = mask_table.names or labels.names
    matches = _matching_classes(names, labels, config)
    if lacking := sorted(set(mask_table.classes.values()) - matches.keys()):
        raise _ask_about_names(sample, names, lacking, labels, config)
    table = tuple((value, matches[index]) for value, index in mask_table.classes.items())
    decoding = Decoding(encoding=mask_table.encoding, own_labels=replace(labels, table=table))
    is_predicted = bool(
        mask_table.origin and sample.mask and _is_unchanged(sample.mask, mask_table.origin, stamp(sample.mask))
    )
    return replace(sample, decoding=decoding, is_predicted=is_predicted)


@lru_cache(64)
def _is_unchanged(mask: Path, origin: Origin, version: str) -> bool:
    """Once for all the pages or windows of a file."""
    return is_unchanged(mask, origin) is not False


def _matching_classes(names: Sequence[str], labels: LabelSpace, config: DataConfig) -> dict[int, int]:
    ignored = [item for item in config.ignore or () if isinstance(item, str)]
    matches = match_names(names, labels.names) | dict.fromkeys(match_names(names, ignored), IGNORE)
    is_binary = len(names) == len(labels) == 2 and FOREGROUND in (*names, *labels.names)
    if is_binary and is_background(names[0]) and is_background(labels.names[0]):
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
    question = f"{sample.mask} shows {first_few(unknown)}, and the dataset's classes are {first_few(labels.names)}."
    return Choice(question, readings)
