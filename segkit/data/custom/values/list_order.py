"""A class list that gives no values may be in another order than they are, or may start at another."""

from collections.abc import Sequence

from segkit.core.labels import BACKGROUND, COLOR, is_background, match_names, pack, show_value
from segkit.data.custom.class_list import Entry
from segkit.data.custom.formats.annotations import IGNORED_NAME
from segkit.data.custom.values.census import Census
from segkit.data.custom.values.naming import (
    Candidates,
    Naming,
)

_VOID = ["void", "unlabelled", "unlabeled", "ignore", "unknown", "nodata"]


def with_order_checked(census: Census, naming: Naming, entries: Sequence[Entry]) -> Candidates:
    """`naming` gives the list's names to the values in rising order."""
    classes = {value: name for value, name in sorted(naming.items()) if name != IGNORED_NAME}
    commonest = max(classes, key=census.share, default=0)
    if not classes or _is_stated(commonest, classes[commonest], entries):
        return Candidates.only(naming)
    other = _shifted(census, classes) or _with_background_moved(census, classes, commonest)
    if not other:
        return Candidates.only(naming)
    description, other_classes = other
    ignored = {value: name for value, name in naming.items() if name == IGNORED_NAME}
    question = (
        f"The class list gives no values. By its order, the {show_value(commonest)} would be '{classes[commonest]}', "
        f"and it fills {census.share(commonest):.0%} of the masks."
    )
    return Candidates(
        {description: ignored | other_classes, "The list is in the order of the values.": naming}, question
    )


def _is_stated(value: int, name: str, entries: Sequence[Entry]) -> bool:
    """Whether the list itself gives this value, or this colour, to the name."""
    as_color = COLOR | value * 0x010101 if value <= 255 else value
    with_name = [entry for entry in entries if entry.name == name]
    return any(entry.value == value or (entry.color and pack(entry.color) == as_color) for entry in with_name)


def _shifted(census: Census, classes: Naming) -> tuple[str, Naming] | None:
    """A class at one end of the list that no mask has may show that the list starts at 1."""
    names = list(classes.values())
    if 0 not in classes:
        return None
    lacks_first = census.values[0] == 1 and not match_names(names[:1], _VOID)
    if lacks_first and (not is_background(names[0]) or census.share(1) > 0.5):
        return "The list starts at 1.", dict(enumerate(names, 1))
    lacks_last = 0 < max(census.values) < max(classes)
    if lacks_last and census.share(0) > 0.5 and not any(map(is_background, names)):
        return "The list starts at 1, and 0 is the background.", dict(enumerate([BACKGROUND, *names]))
    return None


def _with_background_moved(census: Census, classes: Naming, commonest: int) -> tuple[str, Naming] | None:
    """The list may be sorted by the alphabet, or the masks may be dark on white."""
    background = next(filter(is_background, classes.values()), None)
    if background is None or classes[commonest] == background:
        return None
    is_lowest_dominant = commonest == min(classes) and census.share(commonest) > 0.5
    is_dark_on_white = len(classes) == 2 and census.share(commonest) > 0.8
    if not (is_lowest_dominant or is_dark_on_white):
        return None
    others = iter(name for name in classes.values() if name != background)
    moved = {value: background if value == commonest else next(others, background) for value in classes}
    return f"The {show_value(commonest)} is the background.", moved
