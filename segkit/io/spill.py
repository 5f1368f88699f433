"""Windows of pictures that are not stored in tiles, such as PNG, JPEG, or a TIFF of wide strips.

Such a picture is decoded once, into a temporary file with no name, and its windows are read from there.
"""

import tempfile
import threading
from collections.abc import Callable, Iterable
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np

from segkit.io.windows import Window

T = TypeVar("T")

MAX_FILES = 64


class _Spilled(NamedTuple):
    file: IO[bytes]
    shape: tuple[int, ...]
    dtype: np.dtype
    details: Any


_spilled: dict[str, _Spilled] = {}
_decoding = threading.Lock()
"""So that memory holds one picture at a time, and no two threads decode the same."""


def window_of_whole(
    version: str, decode: Callable[[], tuple[Iterable[np.ndarray], T]], window: Window
) -> tuple[np.ndarray, T]:
    """`decode` gives the rows, in one array or several, and details to keep. `version` changes when those do."""
    with _decoding:
        spilled = _spilled.pop(version, None) or _spill(*decode())
        _spilled[version] = spilled  # the most recently used comes last
        if len(_spilled) > MAX_FILES:
            _spilled.pop(next(iter(_spilled))).file.close()
        pixels = np.memmap(spilled.file, spilled.dtype, "r", shape=spilled.shape)
    return np.array(pixels[window.slices]), spilled.details


def _spill(pieces: Iterable[np.ndarray], details: Any) -> _Spilled:
    file = tempfile.TemporaryFile(prefix="segkit-")  # noqa: SIM115
    height = 0
    for piece in pieces:
        file.write(np.ascontiguousarray(piece).data)
        height += len(piece)
    file.flush()
    return _Spilled(file, (height, *piece.shape[1:]), piece.dtype, details)
