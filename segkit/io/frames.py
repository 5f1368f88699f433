"""A video by its name, which is that of a file or of a camera."""

import os
from collections.abc import Iterator
from pathlib import Path

from segkit.io.camera import Camera, camera_number
from segkit.io.video import Frame, VideoFile
from segkit.runtime.threads import read_ahead


def open_video(name: Path) -> Camera | VideoFile:
    number = camera_number(name)
    return VideoFile(name) if number is None else Camera(number)


def read_video(video: "str | os.PathLike[str]") -> Iterator[Frame]:
    """Go through the frames of a video, holding only one or two.

    Args:
        video: A file, or `camera:N`. A camera always gives its newest frame, and goes on until you leave the loop.

    Returns:
        An iterator of pairs: the frame as upright uint8 RGB [H,W,3], and its time in seconds from the first.
    """
    with open_video(Path(video).expanduser()) as frames:
        yield from frames if isinstance(frames, Camera) else read_ahead(frames)
