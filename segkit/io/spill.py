"""Windows of pictures that can only be decoded whole, as PNG and JPEG must be.

Such a picture is decoded once, into a temporary file with no name. So memory holds one at a time, and only briefly.
"""

import tempfile
import threading
from collections.abc import Callable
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


def window_of_whole(version: str, decode: Callable[[], tuple[np.ndarray, T]], window: Window) -> tuple[np.ndarray, T]:
    """`decode` gives the pixels, and any details to keep with them. `version` is text that changes when those do."""
    with _decoding:
        spilled = _spilled.pop(version, None) or _spill(*decode())
        _spilled[version] = spilled  # the most recently used comes last
        if len(_spilled) > MAX_FILES:
            _spilled.pop(next(iter(_spilled))).file.close()
        pixels = np.memmap(spilled.file, spilled.dtype, "r", shape=spilled.shape)
    return np.array(pixels[window.slices]), spilled.details


def _spill(pixels: np.ndarray, details: Any) -> _Spilled:
    file = tempfile.TemporaryFile(prefix="segkit-")  # noqa: SIM115
    file.write(np.ascontiguousarray(pixels).data)
    file.flush()
    return _Spilled(file, pixels.shape, pixels.dtype, details)
