"""255, or 65535, often means unlabelled. It is also the white in which a class is drawn."""

from collections.abc import Sequence

from segkit.config import DataConfig
from segkit.core.errors import first_few
from segkit.core.labels import BACKGROUND, IGNORE
from segkit.data.custom.class_list import Entry
from segkit.data.custom.formats.annotations import FOREGROUND, IGNORED_NAME
from segkit.data.custom.values.census import Census
from segkit.data.custom.values.evidence import placement_of
from segkit.data.custom.values.naming import (
    Candidates,
    Naming,
    binary_names,
    ignored_values,
    is_evenly_spread,
    name_unlisted,
)
from segkit.io.masks import UNLABELLED

FEW_CLASSES = 4
"""A longer list may well end in a class that no mask has."""


def with_ignore_value(census: Census, naming: Naming, config: DataConfig, entries: Sequence[Entry] = ()) -> Candidates:
    """Decide whether `top`, which is 255 or 65535, is ignored or a class.

    `naming` comes from the class list, which may lack that value. With no list, it takes every value for a class.
    """
    top = UNLABELLED if UNLABELLED in census.usage else IGNORE
    is_settled = config.ignore == () or top in ignored_values(config) or bool(entries and top in naming)
    if is_settled:
        return Candidates.only(naming)
    return _beside_a_list(census, naming, top, entries) if entries else _without_a_list(census, naming, top, config)


def _beside_a_list(census: Census, naming: Naming, top: int, entries: Sequence[Entry]) -> Candidates:
    as_ignored = naming | {top: IGNORED_NAME}
    if top not in census.usage:
        return Candidates.only(as_ignored)
    others = [value for value in census.values if value != top]
    unused = [name for value, name in naming.items() if value not in census.usage and name != IGNORED_NAME]
    if unused == [entries[-1].name]:  # the last name may be its name
        as_class = {value: name for value, name in naming.items() if name not in unused} | {top: unused[0]}
        is_unlabelled = len(entries) > FEW_CLASSES and _is_placed_like_void(census, top)
    else:
        as_class = naming | {top: f"class {top}"}
        dwarfs_the_classes = census.share(top) > 10 * census.share(*others[1:])
        is_unlabelled = not dwarfs_the_classes or _is_placed_like_void(census, top)
    return Candidates.only(as_ignored) if is_unlabelled else _ask(census, top, as_class, as_ignored, entries)


def _without_a_list(census: Census, naming: Naming, top: int, config: DataConfig) -> Candidates:
    *others, highest = census.values
    if highest != top or len(others) < 2 or is_evenly_spread(census.values):
        return Candidates.only(naming)
    as_ignored = name_unlisted(others) | {top: IGNORED_NAME}
    are_class_numbers = others[-1] < 32 or any(value + 1 in census.usage for value in others)
    if config.ignore and not are_class_numbers:  # the user has said what is unlabelled
        return Candidates.only(naming)
    if are_class_numbers and census.share(top) <= 0.5 and _is_placed_like_void(census, top):
        return Candidates.only(as_ignored)
    return _ask(census, top, naming, as_ignored, ())


def _is_placed_like_void(census: Census, top: int) -> bool:
    """Whether it outlines the objects, frames the image, or is a smaller region that looks like the rest of it."""
    placement = placement_of(census, top)
    if placement.is_outline or placement.border_share > 0.6:
        return True
    classes = census.values[1:-1]
    is_lesser = len(classes) > 1 and census.share(top) <= 2 * census.share(*classes)
    is_region = 2 * census.usage[top].interior > census.usage[top].pixels
    return not placement.stands_out and ((is_lesser and is_region) or placement.border_share > 0.25)


def _ask(census: Census, top: int, as_class: Naming, as_ignored: Naming, entries: Sequence[Entry]) -> Candidates:
    others = [value for value in census.values if value != top]
    options = {f"{top} is a class.": as_class, f"{top} marks what is unlabelled.": as_ignored}
    if len(others) == 2 and others[0] == 0 and others[1] in as_ignored:
        options[f"{top} and {others[1]} are one class."] = as_ignored | {top: as_ignored[others[1]]}
    alone = f"{top} is the one class, and the other values are strays."
    rest = census.share(*others[1:])
    if others[:1] == [0] and rest > 0 and census.share(top) > 5 * rest:
        background, foreground = binary_names(entries) or [BACKGROUND, FOREGROUND]
        options[alone] = {0: background, top: foreground}
    question = (
        f"The masks hold the values {first_few(census.values, 8)}, and {top} ({census.share(top):.1%} of the pixels) "
        f"could be a class or mean unlabelled; see {census.samples_with(top)[0].mask}."
    )
    return Candidates(options, question, with_strays=alone)
