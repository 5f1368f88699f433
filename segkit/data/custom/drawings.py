"""What labelme's and COCO's annotations have in common: named shapes, drawn in order over a background."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from segkit.errors import InputError
from segkit.images import MAX_PIXELS
from segkit.labels import IGNORE, MAX_CLASSES, match_names

IGNORED_NAME = "__ignore__"
BACKGROUND = "background"


def is_background(name: str) -> bool:
    return bool(match_names([name], [BACKGROUND]))


def drawn_names(names: Iterable[str], source: Path) -> tuple[str, ...]:
    """The name of each raw value: the background, then the other names in their order."""
    others = dict.fromkeys(name for name in names if name != IGNORED_NAME and not is_background(name))
    if len(others) >= MAX_CLASSES:
        raise InputError(f"{source} names {len(others) + 1} classes; segkit takes up to {MAX_CLASSES}. Merge some.")
    return (BACKGROUND, *others)


def value_of(name: str, names: tuple[str, ...]) -> int:
    return IGNORE if name == IGNORED_NAME else 0 if is_background(name) else names.index(name)


def blank(height: int, width: int) -> np.ndarray:
    if not 0 < int(height) * int(width) <= MAX_PIXELS:
        raise ValueError(f"it states a size of {width}x{height}")
    return np.zeros((int(height), int(width)), np.uint8)


@contextmanager
def reading(source: object, tool: str) -> Iterator[None]:
    """Turn a missing field or a malformed shape into an error that names the file."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OSError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{source} is not a valid {tool} annotation ({cause}). Correct it, or export it again."
        ) from None
