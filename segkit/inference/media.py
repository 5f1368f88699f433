"""The forms that an input of `predict` may have, and the files that each gives."""

import math
from enum import Enum
from pathlib import Path

from segkit.io.geotiff import GeoTiff, is_georeferenced
from segkit.io.images import is_image, page_count
from segkit.io.video import VideoFile, is_video

KINDS = ("masks", "overlays", "colors", "ids", "confidence")
"""The folders that `predict` writes: one for each kind of picture."""


class Medium(Enum):
    IMAGE = "image"
    STACK = "stack"
    SCENE = "scene"
    """A georeferenced image."""
    VIDEO = "video"

    @staticmethod
    def of(path: Path) -> "Medium":
        if not is_image(path) and is_video(path):
            return Medium.VIDEO
        if is_georeferenced(path):
            return Medium.SCENE
        return Medium.STACK if page_count(path) > 1 else Medium.IMAGE

    def suffix(self, kind: str) -> str:
        if kind == "overlays":
            return {Medium.STACK: ".tif", Medium.VIDEO: ".mp4"}.get(self, ".jpg")
        return ".png" if self is Medium.IMAGE else ".tif"


def extent_of(path: Path, medium: Medium) -> int | None:
    """The pages of a stack, the pixels of a scene, or about the frames of a video, if it states them."""
    if medium is Medium.SCENE:
        with GeoTiff(path) as scene:
            return math.prod(scene.shape)
    if medium is Medium.VIDEO:
        with VideoFile(path) as video:
            return video.count
    return page_count(path) if medium is Medium.STACK else 1
