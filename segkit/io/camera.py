"""The frames of a camera, as they happen."""

import re
import threading
import time
from collections.abc import Iterator
from typing import Self

import cv2
import numpy as np

from segkit.core.errors import InputError
from segkit.io.video import USUAL_RATE, Frame


def camera_number(name: object) -> int | None:
    """The N of `camera:N`, or of Linux's `/dev/videoN`. None for any other name."""
    match = re.fullmatch(r"(?:camera:|/dev/video)([0-9]{1,2})", str(name))
    return int(match[1]) if match else None


class Camera:
    """Iterate over it in a `with`. Each frame is the newest, so a slow consumer skips some and never falls behind."""

    rate = USUAL_RATE
    count = None
    pixel_aspect = 1.0

    def __init__(self, number: int) -> None:
        self._number = number
        self._capture = cv2.VideoCapture(number)
        if not self._capture.isOpened():
            raise self._unavailable()
        self._changed = threading.Condition()
        self._newest: tuple[np.ndarray, float] | None = None
        self._is_running = True
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_running = False
        self._watcher.join()
        self._capture.release()

    def __iter__(self) -> Iterator[Frame]:
        """Ends when the camera does, as when it is unplugged."""
        start = None
        while newest := self._take_newest():
            pixels, taken = newest
            start = taken if start is None else start
            yield Frame(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), taken - start)
        if start is None:
            raise self._unavailable()

    def _take_newest(self) -> tuple[np.ndarray, float] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._newest or not self._is_running)
            newest, self._newest = self._newest, None
        return newest

    def _watch(self) -> None:
        """Frames that nobody reads would wait in the driver, and grow old."""
        try:
            while self._is_running and (pixels := self._capture.read()[1]) is not None:
                with self._changed:
                    self._newest = pixels, time.perf_counter()
                    self._changed.notify()
        finally:
            with self._changed:
                self._is_running = False
                self._changed.notify()

    def _unavailable(self) -> InputError:
        return InputError(
            f"camera:{self._number} gives no picture. Check that it is plugged in, that this program may use it and "
            "that no other one does, or give another number."
        )
