"""Mask files, from what they store to raw values.

A stored value keeps all that a file says about a pixel, in one integer: a level, or a colour with its transparency and
its place in the palette. Which part is the label can be told only from a whole dataset. That is its *encoding*.
"""

import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngImageFile

from segkit.core.errors import InputError
from segkit.core.labels import COLOR, runs_of
from segkit.io.images import (
    MAX_PIXELS,
    make_upright,
    open_image,
    page_count,
    read_pixels,
    starts_as_tiff,
    tiff_layout,
    upright_size,
)

# The fields of a stored value, above the 25 bits of a raw one.
RAW_BITS = 2 * COLOR - 1
TRANSPARENCY_SHIFT = 25  # 255 minus alpha, so that an opaque colour is its own raw value
IN_PALETTE = 1 << 33
INDEX_SHIFT = 34
FRACTION = 1 << 42  # a float between 0 and 1, in 255ths

UNLABELLED = 65535
"""The raw value of negative numbers and NaN."""

ARRAY_SUFFIXES = (".npy", ".mat")
_LOSSY_FORMATS = ("JPEG", "MPO", "AVIF")


@dataclass(frozen=True)
class MaskFile:
    pixels: np.ndarray
    """[H,W]: stored values, or indices into `palette`."""
    palette: np.ndarray | None = None
    """The stored value of each index."""
    is_lossy: bool = False
    comment: str = ""
    valid: np.ndarray | None = None
    """[H,W]: false where there is no data. The pixels there are a filler, and no labels."""

    def only_where(self, valid: np.ndarray | None) -> "MaskFile":
        """The filler is the commonest value elsewhere, so that it adds no value, and seldom an edge."""
        if valid is None or valid.all():
            return self
        valid = valid if self.valid is None else valid & self.valid
        labels = self.pixels[valid]
        values, counts = np.unique(labels[:: len(labels) // 4096 + 1], return_counts=True)
        filler = values[counts.argmax()] if len(values) else self.pixels.flat[0]
        return replace(self, pixels=np.where(valid, self.pixels, filler), valid=valid)

    def stored(self, values: np.ndarray) -> np.ndarray:
        """The stored values that these values of `pixels` stand for."""
        return values.astype(np.int64) if self.palette is None else self.palette[values]

    def raw(self, encoding: str = "indices") -> np.ndarray:
        if encoding == "indices" and self.pixels.dtype != np.int64:
            return self.pixels
        runs, lengths = runs_of(self.pixels)
        return decode(self.stored(runs), encoding).repeat(lengths).reshape(self.pixels.shape)


def read_mask(path: Path) -> np.ndarray:
    """A mask's raw values, [H,W]: grey levels, palette indices or packed colours."""
    if is_tiff(path) and (pages := page_count(path)) > 1:
        raise InputError(f"{path} is a stack of {pages} pages. Give one page, or a folder of stacks with --data.")
    return read_mask_file(path).raw()


def decode(stored: np.ndarray, encoding: str) -> np.ndarray:
    """The stored values of one file as raw values."""
    if encoding == "indices" and stored.max(initial=0) <= RAW_BITS:
        return stored
    raw = stored & RAW_BITS
    if encoding == "indices":
        return np.where(stored & IN_PALETTE, stored >> INDEX_SHIFT, raw)
    if encoding == "fractions":
        return np.where(stored == 1, 255, raw) if stored[stored < FRACTION].max(initial=0) <= 1 else raw
    alpha = alpha_of(stored)
    if encoding == "alpha":
        return np.where(raw >= COLOR, alpha, raw)
    colors = np.where(raw <= 255, COLOR | raw * 0x010101, raw)
    if encoding == "colors":
        return colors
    if (stored == COLOR | 0xFFFFFF).all():  # an empty layer that was saved without its transparency
        return np.zeros_like(stored)
    # A brush's soft edge counts up to half of that colour's opacity.
    distinct, which = np.unique(colors, return_inverse=True)
    opacity = np.zeros(len(distinct), np.int64)
    np.maximum.at(opacity, which, alpha)
    return np.where(alpha > np.maximum(opacity[which] // 2, alpha.max() // 8), colors, 0)


def alpha_of(stored: np.ndarray) -> np.ndarray:
    return 255 - (stored >> TRANSPARENCY_SHIFT & 255)


def channels_of(raw: np.ndarray) -> np.ndarray:
    """[...,3]: red, green and blue, or three times the level."""
    raw = raw.astype(np.int64)[..., None]
    return np.where(raw >= COLOR, raw >> np.array([16, 8, 0]) & 255, raw)


def brightness_of(raw: np.ndarray) -> np.ndarray:
    """A level itself, and of a colour its brightest channel."""
    if raw.dtype.itemsize <= 2:
        return raw
    brightest = np.maximum(np.maximum(raw >> 16 & 255, raw >> 8 & 255), raw & 255)
    return np.where(raw >= COLOR, brightest, raw)


def read_mask_file(path: Path, page: int = 0) -> MaskFile:
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return MaskFile(_from_numbers(_read_array(path), path))
    if is_tiff(path):
        return _read_tiff(path, page)
    return _read_picture(path, page)


def is_tiff(path: Path) -> bool:
    if path.suffix[1:].isalpha() and path.suffix.lower() not in (".tif", ".tiff"):
        return False
    try:
        return starts_as_tiff(path)
    except OSError:
        return False


def mask_from_bands(bands: np.ndarray, colors: np.ndarray | None, description: str, path: Path) -> MaskFile:
    """From a TIFF's numbers, [H,W,C], with its colour table as [values,3] if it has one."""
    comment = _as_comment(description)
    if colors is not None and bands.dtype == np.uint8:
        indices = np.arange(256)
        packed = np.resize(colors.astype(np.int64) @ (1 << 16, 1 << 8, 1) | COLOR, 256)  # a table of 1 bit has two
        return MaskFile(bands[..., 0], packed | IN_PALETTE | indices << INDEX_SHIFT, comment=comment)
    if bands.dtype == np.uint8 and bands.shape[2] in (2, 3, 4):
        return MaskFile(*_from_picture(Image.fromarray(np.ascontiguousarray(bands)), path), comment=comment)
    return MaskFile(_from_numbers(bands[..., 0] if bands.shape[2] == 1 else bands, path), comment=comment)


def _as_comment(description: str) -> str:
    """Other programs' descriptions can run to megabytes."""
    return description if description.startswith("segkit ") else ""


def _read_tiff(path: Path, page: int) -> MaskFile:
    """Pillow would refuse wide numbers or cut them to 8 bits, and is slow to find a late page."""
    from segkit.io import tiff

    height, width = upright_size(path, page)  # which also names the file if it is damaged, or lacks the page
    try:
        with path.open("rb") as file:
            opened = tiff.open_tiff(file)
            description = opened.pages.first.description
            found = tiff.TiffPage(opened, tiff_layout(path), page)
            if found.first.colormap is not None and found.first.bitspersample == 8 and height * width <= MAX_PIXELS:
                indices = make_upright(found.read(), found.orientation)
                return mask_from_bands(indices, found.first.colormap.T >> 8, description, path)
    except (OSError, ValueError, LookupError, RuntimeError, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({error}). Save it again as a PNG, or as a plain TIFF.") from None
    if found.holds_plain_numbers():
        return mask_from_bands(read_pixels(path, page), None, description, path)
    return replace(_read_picture(path, found.numbers[0]), comment=_as_comment(description))


def _read_picture(path: Path, frame: int) -> MaskFile:
    with open_image(path) as image:
        image.seek(frame)
        if isinstance(image, PngImageFile) and str(image.tile[0][3]).startswith(("RGB;16", "RGBA;16")):
            return MaskFile(_from_numbers(_read_wide_png(path), path))
        is_lossy = image.format in _LOSSY_FORMATS or (image.format == "WEBP" and not _is_lossless_webp(path))
        comment = image.info.get("comment", "")
        ImageOps.exif_transpose(image, in_place=True)
        pixels, palette = _from_picture(image, path)
    return MaskFile(pixels, palette, is_lossy, comment if isinstance(comment, str) else "")


def _is_lossless_webp(path: Path) -> bool:
    """Pillow does not say. The chunk of pixels is called VP8L, and follows at most a colour profile."""
    with path.open("rb") as file:
        return b"VP8L" in file.read(1 << 16)


def _from_picture(image: Image.Image, path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    if image.mode == "P":
        indices = np.arange(256)
        swatches = image.crop((0, 0, 256, 1))  # a crop keeps the palette and its transparency
        swatches.frombytes(bytes(range(256)))
        colors = _packed(swatches.convert("RGBA"))[0].astype(np.int64)
        return np.asarray(image), colors | IN_PALETTE | indices << INDEX_SHIFT
    if image.mode in ("1", "L") or (image.mode == "LA" and np.asarray(image)[..., 1].min() == 255):
        return np.asarray(image if image.mode == "L" else image.convert("L")), None
    if image.mode.startswith(("I", "F")):
        return _from_numbers(np.asarray(image), path), None
    return _packed(image if image.mode == "RGB" else image.convert("RGBA")), None


def _packed(image: Image.Image) -> np.ndarray:
    """An RGB or RGBA picture as stored values."""
    order = "BGRX" if image.mode == "RGB" else "BGRA"
    words = np.frombuffer(image.tobytes("raw", order), "<u4").reshape(image.height, image.width)
    colors = words & 0xFFFFFF | COLOR
    if image.mode == "RGB" or words.min() >> 24 == 255:
        return colors
    transparency = 255 - (words >> 24).astype(np.int64)
    return colors | transparency << TRANSPARENCY_SHIFT


def _from_numbers(numbers: np.ndarray, path: Path) -> np.ndarray:
    if numbers.ndim == 3 and numbers.shape[0] == 1:
        numbers = numbers[0]
    if numbers.ndim == 3 and numbers.shape[2] in (1, 3, 4):
        if (numbers[..., :3] != numbers[..., :1]).any():
            return _from_wide_colors(numbers[..., :3], path)
        numbers = numbers[..., 0]
    if numbers.ndim != 2 or not numbers.size or numbers.dtype.kind not in "buif":
        raise InputError(f"{path} holds {numbers.dtype} of shape {numbers.shape}. Save one number for each pixel.")
    if numbers.dtype.kind in "bu" and numbers.itemsize <= 2:
        return numbers.astype(np.uint8 if numbers.itemsize == 1 else np.uint16)
    numbers = np.where(numbers >= 0, numbers.astype(np.float64), UNLABELLED)
    is_whole = numbers == np.floor(numbers)
    if numbers.max() >= COLOR or (numbers[~is_whole] > 1).any():
        raise InputError(f"{path} holds values that are neither whole numbers nor shares of 1. Save class numbers.")
    if is_whole.all() and numbers.max() <= 65535:
        return numbers.astype(np.uint16)
    return np.where(is_whole, numbers, FRACTION + np.rint(255 * numbers)).astype(np.int64)


def _from_wide_colors(channels: np.ndarray, path: Path) -> np.ndarray:
    if channels.dtype == np.uint16 and channels.max() > 255:
        high, low = np.divmod(channels, 256)
        if ((low == high) | (low == 0) | (low == 255)).all():  # 8-bit colours that were scaled up
            channels = high
    if not (np.isfinite(channels).all() and np.array_equal(channels, channels.clip(0, 255).astype(np.uint8))):
        raise InputError(f"{path} holds colours of more than 8 bits. Save it with 8-bit colours, or class numbers.")
    return _packed(Image.fromarray(channels.astype(np.uint8)))


def _read_wide_png(path: Path) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour, in which small class numbers are all 0."""
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("its pixels are damaged")
    return pixels[..., 2::-1]


def _read_array(path: Path) -> np.ndarray:
    try:
        return _read_matlab(path) if path.suffix.lower() == ".mat" else np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError, TypeError, NotImplementedError, zlib.error) as error:
        raise InputError(f"{path} cannot be read as a mask ({error}). Save it as a PNG of class numbers.") from None


def _read_matlab(path: Path) -> np.ndarray:
    """Its one matrix, which may be a field of a structure. Berkeley's files also have one of boundaries."""
    from scipy.io import loadmat, matlab

    try:
        variables = loadmat(path, simplify_cells=True)
    except matlab.MatReadError as error:
        raise ValueError(error) from None
    for fields in [value for value in variables.values() if isinstance(value, dict)]:
        variables |= fields
    variables.pop("Boundaries", None)
    matrices = [value for value in variables.values() if isinstance(value, np.ndarray) and value.ndim == 2]
    if len(matrices) != 1:
        raise ValueError(f"it holds {len(matrices)} matrices, and not one")
    return matrices[0]
