"""The frames of a video file, through the FFmpeg in OpenCV."""

import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import cv2
import numpy as np

from segkit.core.errors import InputError
from segkit.io import mp4

VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv"),
    *(".mpg", ".mpeg", ".vob", ".mts", ".m2ts", ".ts", ".ogv", ".mxf", ".y4m", ".h264", ".h265", ".hevc"),
}
USUAL_RATE = 30.0
"""For a video that states none."""
TRIES_PAST_A_FAILURE = 1000

# FFmpeg is given nothing else. It would also take a playlist, whatever its name, and open what that lists.
_SIGNATURES = {
    "mp4": rb".{4}(ftyp(?!avi[fs]|hei[cxms]|hev[cx]|m[is]f1|crx )|moov|mdat|wide|free|skip)",
    "matroska": rb"\x1a\x45\xdf\xa3",
    "avi": rb"RIFF.{4}AVI ",
    "transport stream": rb"(G.{187}){3}|(.{4}G.{187}){3}",
    "raw H.264 or H.265": rb"\0\0\0\x01[\x06\x09\x27\x40\x46\x67]",
    "other": rb"\0\0\x01[\xba\xb3]|FLV\x01|OggS|\x30\x26\xb2\x75|\x06\x0e\x2b\x34|YUV4MPEG2",
}


class Frame(NamedTuple):
    pixels: np.ndarray
    """[H,W,bands], upright. Those of a video are 8-bit RGB."""
    time: float
    """In seconds, from the first frame."""


def is_video(path: Path) -> bool:
    """By its extension, or else by its first bytes."""
    suffix = path.suffix.lower()
    if suffix in VIDEO_SUFFIXES and suffix != ".ts":  # which is also TypeScript's
        return True
    try:
        with path.open("rb") as file:
            return _container(file) is not None
    except OSError:
        return False


def _container(file: BinaryIO) -> str | None:
    start = file.read(600)
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, start, re.DOTALL)), None)


class VideoFile:
    """Iterate over it once, in a `with`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._is_mirrored = self._check_container()
        # FFmpeg would take the start of a relative path such as `tcp:1.mp4` for a protocol.
        self._capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
        if not self._capture.isOpened():
            raise self._undecodable()
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        stated = self._capture.get
        self._is_on_its_side = stated(cv2.CAP_PROP_ORIENTATION_META) % 180 == 90
        self.rate = rate if 0 < (rate := stated(cv2.CAP_PROP_FPS)) < math.inf else USUAL_RATE
        """Frames a second, on average."""
        self.count = count if (count := int(stated(cv2.CAP_PROP_FRAME_COUNT))) > 0 else None
        """Only an estimate, which some formats make from the length of their sound."""
        aspect = (stated(cv2.CAP_PROP_SAR_NUM) or 1) / (stated(cv2.CAP_PROP_SAR_DEN) or 1)
        self.pixel_aspect = 1 / aspect if self._is_on_its_side else aspect
        """A pixel's width over its height."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._capture.release()

    def __iter__(self) -> Iterator[Frame]:
        clock = _Clock(self.rate)
        while (pixels := self._next_pixels()) is not None:
            yield Frame(pixels, clock.tick(self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000))
        # OpenCV reports a frame that it cannot decode as it reports the end.
        if any(self._capture.grab() for _ in range(TRIES_PAST_A_FAILURE)):
            raise self._damaged(f"is damaged after {clock.frames:,} frames")
        if not clock.frames:
            raise self._undecodable()

    def middle_frame(self) -> np.ndarray | None:
        """In place of iterating. None if the file cannot be searched."""
        self._capture.set(cv2.CAP_PROP_POS_FRAMES, (self.count or 0) // 2)
        return self._next_pixels()

    def _next_pixels(self) -> np.ndarray | None:
        has_frame, pixels = self._capture.read()
        if not has_frame:
            return None
        if self._is_mirrored:  # OpenCV applies only the rotation
            pixels = cv2.flip(pixels, int(self._is_on_its_side))
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)

    def _check_container(self) -> bool:
        """Returns whether the frames are to be mirrored."""
        try:
            with self.path.open("rb") as file:
                container = _container(file)
                if container is None:
                    raise InputError(f"{self.path} is in no video format that segkit reads. Save it as an MP4 file.")
                if _stated_length(file, container) > file.seek(0, io.SEEK_END):
                    raise self._damaged("is cut short")
                if container == "mp4" and not any(box.name == b"moov" for box in mp4.boxes(file)):
                    raise InputError(f"{self.path} ends before its index of frames. Replace it with a whole copy.")
                return container == "mp4" and mp4.is_mirrored(file)
        except OSError as error:
            raise InputError(f"{self.path} cannot be read ({error.strerror}). Check the path.") from None

    def _damaged(self, how: str) -> InputError:
        remedy = "Replace it with a whole copy, or save what is left with `ffmpeg -i IN OUT.mp4`."
        return InputError(f"{self.path} {how}. {remedy}")

    def _undecodable(self) -> InputError:
        return InputError(f"{self.path} has no frames that OpenCV can decode. If it plays, save it as H.264 in MP4.")


class _Clock:
    """Times that start at 0 and always rise, from those that a file states."""

    def __init__(self, rate: float) -> None:
        self.frames = 0
        self._rate, self._step = rate, 1 / rate
        self._time = self._offset = 0.0

    def tick(self, stated: float) -> float:
        """`stated` is 0 where the file gives no time."""
        if self.frames and stated and stated + self._offset > self._time:
            time = stated + self._offset
        else:
            time = self._time + self._step if self.frames else 0.0
        if stated:  # the times of files that were joined start again
            self._offset = time - stated
        regular = self.frames / self._rate
        if abs(time - regular) < min(0.001, 0.1 / self._rate):  # Matroska rounds to milliseconds
            time = regular
        if self.frames:
            self._step = time - self._time
        self._time = time
        self.frames += 1
        return time


def _stated_length(file: BinaryIO, container: str) -> int:
    """How long the file says that it is, or 0. A count of frames would not do: a trimmed video hides some."""
    if container == "mp4":
        return max((box.end for box in mp4.boxes(file) if box.name in (b"moov", b"moof", b"mdat")), default=0)
    file.seek(0)
    start = file.read(256)
    if container == "avi":
        length = int.from_bytes(start[4:8], "little")
        return 0 if length == 2**32 - 1 else length + 8
    if container == "matroska" and (segment := re.search(rb"\x18\x53\x80\x67(.)", start, re.DOTALL)):
        # The leading zeros of its length tell how many bytes that takes. All ones mean that it is unknown.
        size = 9 - segment[1][0].bit_length()
        unknown = 2 ** (7 * size) - 1
        end = segment.start(1) + size
        length = int.from_bytes(start[end - size : end]) & unknown
        return 0 if length == unknown else end + length
    return 0
