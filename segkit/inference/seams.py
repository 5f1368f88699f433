"""Whether an image is a grid of joined pictures, such as a contact sheet, a stage scan or several cameras' views."""

import numpy as np

from segkit.core.resize import Size
from segkit.io.sources import Source

SIZE_TOLERANCE = 1.25
SEAMS_TESTED = 4
LONGEST_TESTED = 4096
REACH = 9
"""A seam is compared with the lines this near, which include the next border between JPEG's blocks."""
SEAM_CONTRAST = 1.5


def find_grid(source: Source, picture_size: Size) -> Size | None:
    """The rows and columns of pictures of about this size, if straight seams show between them."""
    rows = _count_along(source, 0, picture_size[0])
    columns = rows and _count_along(source, 1, picture_size[1])  # which is slow in a file compressed by rows
    return (rows, columns) if rows and columns and rows * columns > 1 else None


def _count_along(source: Source, axis: int, side: int) -> int | None:
    length = source.shape[axis]
    for count in range(max(int(length / side / SIZE_TOLERANCE), 1), int(length / side * SIZE_TOLERANCE) + 1):
        pitch, rest = divmod(length, count)
        if rest or not REACH < pitch <= side * SIZE_TOLERANCE:
            continue
        seams = range(pitch, length, pitch)[:: max(count // SEAMS_TESTED, 1)]
        if not seams or _stands_out(np.sum([_steps_around(source, axis, seam) for seam in seams], axis=0)):
            return count
    return None


def _steps_around(source: Source, axis: int, seam: int) -> np.ndarray:
    """The mean difference from each line of pixels to the next. That across the seam is in the middle."""
    window = [slice(0, min(side, LONGEST_TESTED)) for side in source.shape]
    window[axis] = slice(seam - REACH, seam + REACH)
    lines = source.read_window(*window).astype(np.float32).swapaxes(0, axis)
    return np.abs(np.diff(lines, axis=0)).mean((1, 2))


def _stands_out(steps: np.ndarray) -> bool:
    middle = len(steps) // 2
    return steps[middle] > SEAM_CONTRAST * np.delete(steps, middle).max()
