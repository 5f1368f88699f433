"""The failures that the command line reports as a message, without a traceback."""

import difflib
import errno
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class SegkitError(Exception):
    """A job cannot go on. The message says why, and what to do."""

    exit_status = 1


class InputError(SegkitError):
    """A mistake in a file, key or argument, which the message names."""

    exit_status = 2


class Interrupted(SegkitError):
    """A signal stopped training, and the run was saved."""

    exit_status = 130


@contextmanager
def out_of_resources(memory_remedy: str, disk_remedy: str = "Free some space and try again.") -> Iterator[None]:
    """Turn running out of memory or disk into a message with its remedy."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # torch has a type for this only on GPUs.
        if isinstance(error, MemoryError) or re.search("out of memory|allocate memory|not enough memory", str(error)):
            raise SegkitError(f"Out of memory. {memory_remedy}") from None
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise SegkitError(
                f"The disk is full: {error.filename or 'a file'} was not written. {disk_remedy}"
            ) from None
        raise


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or lists some when none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    return f"Choose from: {first_few(list(by_lower_case.values()), 20)}."


def first_few(items: Sequence[object], limit: int = 5) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(map(str, items[:limit]))
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"
