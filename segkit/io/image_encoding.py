"""Arrays as the bytes of PNG and JPEG files."""

import io

import numpy as np
from PIL import Image, PngImagePlugin

from segkit.core.labels import Color


def encode_png(pixels: np.ndarray, palette: tuple[Color, ...] = (), comment: str = "") -> bytes:
    image = Image.fromarray(pixels)
    if palette:
        # A full palette keeps the file at 8 bits a pixel, which every reader takes.
        image.putpalette(np.array(palette, np.uint8).tobytes().ljust(768, b"\0"))
    text = PngImagePlugin.PngInfo()
    if comment:
        text.add_text("comment", comment)
    buffer = io.BytesIO()
    image.save(buffer, "PNG", pnginfo=text, compress_level=2)
    return buffer.getvalue()


def encode_jpeg(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def add_jpeg_comment(jpeg: bytes, comment: str) -> bytes:
    """A file of `encode_jpeg` with a comment added, which can so describe what the file decodes to."""
    text = comment.encode()
    segment = b"\xff\xfe" + (len(text) + 2).to_bytes(2, "big") + text
    after_header = 4 + int.from_bytes(jpeg[4:6], "big")  # the JFIF segment must stay first
    return jpeg[:after_header] + segment + jpeg[after_header:]
