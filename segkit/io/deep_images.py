"""Files of more than 8 bits that Pillow opens, but would cut to 8.

A format that states its depth, such as 12 bits, has its values brought up to fill 16, as Pillow does with grey ones.
"""

from typing import Any, BinaryIO

import cv2
import numpy as np

_JPEG_2000_SIZES = b"\xff\x4f\xff\x51"
_HEADER_BYTES = 1 << 16


def read_deep(image: Any, file: BinaryIO) -> np.ndarray | None:
    """The pixels of the Pillow `image`, which is open on `file`. None if Pillow loses nothing."""
    if image.mode.startswith(("I", "F")) or not (bits := _depth(image, file)) > 8:
        return None
    file.seek(0)
    content = file.read()
    if image.format == "PPM":
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        if pixels is None:
            raise ValueError("its pixels are damaged")
        return np.rint(pixels[..., ::-1] * (65535 / _largest_of_ppm(image))).astype(np.uint16)
    import imagecodecs

    if image.format == "PNG":
        return imagecodecs.png_decode(content)
    if image.format == "AVIF":
        pixels = imagecodecs.avif_decode(content, index=image.tell())
    else:
        pixels = imagecodecs.jpeg2k_decode(content, planar=False)
    return np.left_shift(pixels, 16 - bits) if pixels.dtype == np.uint16 else pixels


def _depth(image: Any, file: BinaryIO) -> int:
    if image.format == "PNG":
        return 16 if image.tile and str(image.tile[0][3]).endswith(";16B") else 8
    if image.format == "PPM":
        return _largest_of_ppm(image).bit_length()
    if image.format not in ("AVIF", "JPEG2000"):
        return 8
    position = file.tell()
    file.seek(0)
    header = file.read(_HEADER_BYTES)
    file.seek(position)
    if image.format == "AVIF":
        # The third byte of the av1C box has the flags high_bitdepth and twelve_bit.
        flags = header.partition(b"av1C")[2][2:3] or b"\0"
        return {0x40: 10, 0x60: 12}.get(flags[0] & 0x60, 8)
    # After the SIZ marker come 38 bytes, and then the first component's depth minus 1.
    depth = header.partition(_JPEG_2000_SIZES)[2][38:39] or b"\7"
    return (depth[0] & 0x7F) + 1


def _largest_of_ppm(image: Any) -> int:
    arguments = image.tile[0][3]
    return arguments[-1] if image.mode == "RGB" and isinstance(arguments, tuple) and arguments[-1] > 255 else 255
