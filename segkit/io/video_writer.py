"""Frames to an MP4 file that browsers play: AV1, from the libaom in Pillow. docs/video.md says why.

Pillow encodes a list of frames as an animated AVIF file, which holds the very track that MP4 needs. So a video is
encoded in short clips, each of which starts with a keyframe, and their frames are copied into one file.
"""

import io
import struct
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from segkit.io import mp4
from segkit.runtime.threads import cores

FRAMES_A_CLIP = 30
PIXELS_A_CLIP = 1 << 25
"""Large frames make shorter clips, as two clips are in memory at a time."""
QUALITY = 60

# The fastest mode of libaom, without the tools that cost more time than a real-time coder has.
_UNUSED_TOOLS = (
    *("angle-delta", "cfl-intra", "filter-intra", "global-motion", "intrabc", "obmc"),
    *("order-hint", "palette", "ref-frame-mvs", "smooth-intra", "tpl-model", "warped-motion"),
)
_REAL_TIME = {
    "cpu-used": "11",
    "tune": "psnr",
    "use-intra-default-tx-only": "1",
    **{f"enable-{tool}": "0" for tool in _UNUSED_TOOLS},
    **{f"{table}-cost-upd-freq": "3" for table in ("coeff", "mode", "mv")},
}


class VideoWriter:
    """Use it in a `with`, whose end finishes the file. Clips are encoded on a thread while further frames come."""

    def __init__(self, path: Path, rate: float, pixel_aspect: float = 1.0) -> None:
        """Frames carry their own times. `rate` only tells how long a lone frame lasts."""
        self._file = path.open("wb")
        self._mp4 = mp4.Mp4Writer(self._file)
        self._pixel_aspect = pixel_aspect
        self._encoder = ThreadPoolExecutor(1)
        self._encoding: Future[bytes] | None = None
        self._clip: list[tuple[Image.Image, float]] = []
        self._size: tuple[int, int] | None = None
        self._time, self._step = 0.0, 1 / rate

    def write(self, pixels: np.ndarray, time: float) -> None:
        """Add 8-bit RGB pixels, to be shown from this many seconds on."""
        frame = Image.fromarray(pixels)
        if self._size is None:
            self._size = frame.size
        else:
            self._step = time - self._time
        self._time = time
        # A recording of a call or a broadcast may change its size.
        self._clip.append((frame if frame.size == self._size else frame.resize(self._size), time))
        if len(self._clip) >= min(FRAMES_A_CLIP, PIXELS_A_CLIP / (frame.width * frame.height)):
            self._start_encoding()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._file, self._encoder:
            if failure is None and self._clip:
                self._start_encoding()
            if failure is None and self._encoding and self._size:
                width, height = self._size
                self._mp4.finish(self._encoding.result(), (height, width * self._pixel_aspect), self._time + self._step)

    def _start_encoding(self) -> None:
        if self._encoding:
            self._encoding.result()
        self._encoding = self._encoder.submit(self._encode, self._clip)
        self._clip = []

    def _encode(self, clip: list[tuple[Image.Image, float]]) -> bytes:
        """Add a clip to the file, and return the description of its codec."""
        first, *others = (frame for frame, _ in clip)
        avif = io.BytesIO()
        first.save(
            avif,
            "AVIF",
            save_all=True,
            append_images=others or [first],  # a lone frame would be a still image, with no track
            duration=1,
            quality=QUALITY,
            range="limited",
            speed=10,
            advanced=_REAL_TIME,
            max_threads=max(cores() // 2, 1),
        )
        description, lengths, chunks = (
            next(mp4.contents(avif, b"moov/trak/mdia/minf/stbl/" + name)) for name in (b"stsd", b"stsz", b"stco")
        )
        avif.seek(int.from_bytes(chunks[8:12]))  # libavif writes the frames as one chunk
        for number, ((_, time), [length]) in enumerate(zip(clip, struct.iter_unpack(">I", lengths[12:]), strict=False)):
            self._mp4.add(avif.read(length), time, is_keyframe=number == 0)
        return description
