"""The boxes of MP4, MOV and AVIF files (ISO/IEC 14496-12), and an MP4 file of one video track.

A box is its length, a name of four letters, and its content, which may be more boxes.
"""

import io
import struct
from array import array
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import BinaryIO, NamedTuple

TICKS_A_SECOND = 360_000
"""A frame lasts a whole number of these at every usual rate, 24000/1001 and 30000/1001 among them."""

SIGNATURE = b"ftypisom"
"""Bytes 4 to 12 of the files that `Mp4Writer` makes."""

_ONE = 1 << 16  # in fixed point
_IDENTITY = struct.pack(">9i", _ONE, 0, 0, 0, _ONE, 0, 0, 0, 1 << 30)
_UNKNOWN_LANGUAGE = 0x55C4
_LONGEST_COMMENT = 1 << 20


class Box(NamedTuple):
    name: bytes
    start: int
    content: int
    """Where its content starts."""
    end: int


def boxes(file: BinaryIO, parent: Box | None = None) -> Iterator[Box]:
    """Those directly in `parent`, or in the file. The last may claim to end past the file."""
    start, end = (parent.content, parent.end) if parent else (0, file.seek(0, io.SEEK_END))
    while start + 8 <= end:
        file.seek(start)
        header = file.read(16)
        length, content = int.from_bytes(header[:4]), start + 8
        if length == 1:
            length, content = int.from_bytes(header[8:]), start + 16
        elif length == 0:
            length = end - start
        if len(header) < 8 or start + length < content:
            return
        yield Box(header[4:8], start, content, start + length)
        start += length


def contents(file: BinaryIO, path: bytes, parent: Box | None = None) -> Iterator[bytes]:
    """The content of each box at a path such as `moov/trak/tkhd`."""
    name, _, rest = path.partition(b"/")
    for box in boxes(file, parent):
        if box.name == name and rest:
            yield from contents(file, rest, box)
        elif box.name == name:
            file.seek(box.content)
            yield file.read(box.end - box.content)


def is_mirrored(file: BinaryIO) -> bool:
    """Whether a track is to be shown in a mirror, as some front cameras ask."""
    for header in contents(file, b"moov/trak/tkhd"):
        a, b, _, c, d = struct.unpack(">5i", header[-44:-24].ljust(20, b"\0"))
        if a * d < b * c:
            return True
    return False


def read_comment(file: BinaryIO) -> tuple[bytes, int]:
    """What `comment_box` holds at the end of a file, and the length of the file without it."""
    last = max(boxes(file), key=lambda box: box.start, default=None)
    if last is None or last.name != b"free":
        return b"", file.seek(0, io.SEEK_END)
    file.seek(last.content)
    return file.read(_LONGEST_COMMENT), last.start


def comment_box(comment: str) -> bytes:
    """To append to a file. Players skip it."""
    return _box(b"free", comment.encode())


class Mp4Writer:
    """Encoded frames go to the file as they come, and their index follows at the end. That takes 12 bytes a frame."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._lengths, self._ticks, self._keyframes = array("I"), array("q"), array("I")
        file.write(_box(b"ftyp", b"isom", bytes(4), b"isom", b"iso6", b"av01", b"mp41"))
        self._frames_box = file.tell()
        file.write(bytes(16))  # for its header

    def add(self, frame: bytes, time: float, is_keyframe: bool) -> None:
        """`time` is in seconds."""
        self._file.write(frame)
        self._lengths.append(len(frame))
        self._ticks.append(round(time * TICKS_A_SECOND))
        if is_keyframe:
            self._keyframes.append(len(self._lengths))  # counting from 1

    def finish(self, codec_description: bytes, shown_size: tuple[float, float], end_time: float) -> None:
        """`codec_description` is the content of an `stsd` box, and `shown_size` a height and width."""
        end = self._file.tell()
        self._file.seek(self._frames_box)
        self._file.write(struct.pack(">I4sQ", 1, b"mdat", end - self._frames_box))
        self._file.seek(end)
        self._ticks.append(round(end_time * TICKS_A_SECOND))
        duration = self._ticks[-1] - self._ticks[0]
        self._file.write(_movie(self._index(codec_description), shown_size, duration))

    def _index(self, codec_description: bytes) -> bytes:
        count = len(self._lengths)
        durations = (min(max(after - before, 1), 2**31 - 1) for before, after in pairwise(self._ticks))
        runs = array("I")
        for duration, run in groupby(durations):
            runs.extend((sum(1 for _ in run), duration))
        return _box(
            b"stbl",
            _box(b"stsd", codec_description),
            _box(b"stts", struct.pack(f">4xI{len(runs)}I", len(runs) // 2, *runs)),
            _box(b"stss", struct.pack(f">4xI{len(self._keyframes)}I", len(self._keyframes), *self._keyframes)),
            _box(b"stsz", struct.pack(f">8xI{count}I", count, *self._lengths)),
            # All frames are one chunk, which starts after the header of their box.
            _box(b"stsc", struct.pack(">4x4I", 1, 1, count, 1)),
            _box(b"stco", struct.pack(">4x2I", 1, self._frames_box + 16)),
        )


def _movie(index: bytes, shown_size: tuple[float, float], duration: int) -> bytes:
    """The headers are of version 1, with 64-bit times. In 32 bits a video would end after three hours."""
    height, width = (min(round(side * _ONE), 2**32 - 1) for side in shown_size)
    timing = struct.pack(">B19xIQ", 1, TICKS_A_SECOND, duration)
    full_speed_and_volume = struct.pack(">IH10x", _ONE, 256)
    track, is_enabled_and_shown = 1, 3
    in_this_file = _box(b"dref", struct.pack(">4xI", 1), _box(b"url ", struct.pack(">I", 1)))
    media = _box(
        b"mdia",
        _box(b"mdhd", timing, struct.pack(">H2x", _UNKNOWN_LANGUAGE)),
        _box(b"hdlr", struct.pack(">8x4s13x", b"vide")),
        _box(b"minf", _box(b"vmhd", struct.pack(">I8x", 1)), _box(b"dinf", in_this_file), index),
    )
    track_header = struct.pack(">B2xB16xI4xQ16x", 1, is_enabled_and_shown, track, duration)
    return _box(
        b"moov",
        _box(b"mvhd", timing, full_speed_and_volume, _IDENTITY, struct.pack(">24xI", track + 1)),
        _box(b"trak", _box(b"tkhd", track_header, _IDENTITY, struct.pack(">2I", width, height)), media),
    )


def _box(name: bytes, *parts: bytes) -> bytes:
    content = b"".join(parts)
    return struct.pack(">I4s", 8 + len(content), name) + content
