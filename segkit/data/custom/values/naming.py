"""A name for each raw value: from a class list, or from the values themselves."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from segkit.config import DataConfig
from segkit.core.labels import BACKGROUND, COLOR, IGNORE, is_background, pack, unpack
from segkit.data.choice import Keys
from segkit.data.custom.class_list import Entry
from segkit.data.custom.formats.annotations import FOREGROUND, IGNORED_NAME

Naming = dict[int, str]
"""The name of each raw value's class, or IGNORED_NAME."""

WIDE_STEP = 8
"""Values further apart than this were spread out on purpose."""


class Candidates(NamedTuple):
    """The namings that the masks allow."""

    options: dict[str, Naming]
    """By description, the likeliest first."""
    question: str = ""
    """Empty if there is no doubt."""
    with_strays: str = ""
    """The option, if any, that leaves some values to `data.strays`."""

    @classmethod
    def only(cls, naming: Naming) -> "Candidates":
        """One naming, with no doubt about it."""
        return cls({"": naming})

    def likeliest(self) -> Naming:
        return next(iter(self.options.values()))


def name_by_value(value: int) -> str:
    return f"#{value - COLOR:06x}" if value >= COLOR else f"class {value}"


def name_unlisted(values: Sequence[int], has_clear_background: bool = False) -> Naming:
    if len(values) == 2 and values[0] in (0, COLOR):
        return {values[0]: BACKGROUND, values[1]: FOREGROUND}
    naming = {value: name_by_value(value) for value in values}
    return naming | ({0: BACKGROUND} if has_clear_background else {})


def binary_names(entries: Sequence[Entry]) -> list[str] | None:
    """The names of black and of white, or None if the list is not of two classes."""
    classes = [entry for entry in entries if entry.name != IGNORED_NAME]
    by_level = {entry.value: entry.name for entry in classes}
    by_level |= {entry.color[0]: entry.name for entry in classes if entry.color in ((0, 0, 0), (255, 255, 255))}
    if 0 in by_level and 255 in by_level:
        return [by_level[0], by_level[255]]
    names = [entry.name for entry in sorted(classes, key=lambda entry: entry.value or 0)] or [BACKGROUND, FOREGROUND]
    if len(names) == 1 and not is_background(names[0]):
        return [BACKGROUND, *names]
    return names if len(names) == 2 else None


def name_listed(entries: Sequence[Entry], values: Sequence[int], ignored: set[int]) -> Naming:
    """By the list's values, or else its colours, or else its order. `values` are those in the masks, sorted."""
    by_color = {pack(entry.color): entry.name for entry in entries if entry.color}
    by_grey = {value & 255: name for value, name in by_color.items() if len(set(unpack(value))) == 1}
    if any(entry.value is not None for entry in entries):
        by_value = {entry.value: entry.name for entry in entries if entry.value is not None and entry.value >= 0}
    elif by_color:
        are_greys = len(values) > 1 and set(values) <= by_grey.keys()
        by_value = by_grey if are_greys else dict(enumerate(entry.name for entry in entries))
    else:
        names = [entry.name for entry in entries if entry.name != IGNORED_NAME]  # labelme numbers that one -1
        by_value = dict(zip(_values_for(len(names), values, ignored), names, strict=True))
    if not (values and values[-1] >= COLOR):
        return by_value
    return by_color | (by_value if values[0] < COLOR or not by_color else {})


def _values_for(count: int, values: Sequence[int], ignored: set[int]) -> Sequence[int]:
    """The values of `count` bare names: those in the masks if there is one for each, and otherwise 0, 1, 2 ..."""
    for left_out in ((), ignored, (IGNORE,), {*ignored, IGNORE}):
        kept = [value for value in values if value not in left_out]
        if len(kept) == count and _are_consecutive_or_far_apart(kept):
            return kept
    return range(count)


def _are_consecutive_or_far_apart(values: Sequence[int]) -> bool:
    """0, 1, 7 is neither: it is more likely 0 and 1 with a stray."""
    steps = _steps(values)
    return bool(steps) and (max(steps) == 1 or min(steps) > WIDE_STEP)


def is_evenly_spread(values: Sequence[int]) -> bool:
    """Such as 0, 85, 170, or 0, 127, 255: classes spread out so that they can be seen."""
    steps = _steps(values)
    if not steps or min(steps) <= 1:
        return False
    rounding = 1 if min(steps) > WIDE_STEP else 0
    return max(steps) - min(steps) <= rounding


def _steps(values: Sequence[int]) -> list[int]:
    return [later - earlier for earlier, later in pairwise(values)] if values and values[-1] < COLOR else []


def has_only_names(entries: Sequence[Entry]) -> bool:
    return bool(entries) and all(entry.value is None and not entry.color for entry in entries)


def ignored_values(config: DataConfig) -> set[int]:
    return {raw_value(item) for item in config.ignore or () if not isinstance(item, str)}


def raw_value(item: int | Sequence[int]) -> int:
    return item if isinstance(item, int) else pack(item)


def keys_for(naming: Naming, entries: Sequence[Entry], config: DataConfig) -> Keys:
    """The keys that state a naming. The classes come in the list's order."""
    position = {entry.name: index for index, entry in reversed(list(enumerate(entries)))}
    classes = {value: name for value, name in naming.items() if name != IGNORED_NAME}

    def place_in_list(value: int) -> int:
        """Of the classes that the list lacks, black comes first and the others last."""
        return position.get(classes[value], -1 if value in (0, COLOR) else len(entries))

    values = sorted(classes, key=place_in_list)
    keys: Keys = {"classes": [classes[value] for value in values], "values": list(map(_as_in_config, values))}
    if ignored := [value for value in naming if value not in classes and value not in ignored_values(config)]:
        keys["ignore"] = [*(config.ignore or ()), *map(_as_in_config, ignored)]
    return keys


def _as_in_config(value: int) -> int | list[int]:
    return list(unpack(value)) if value >= COLOR else value
