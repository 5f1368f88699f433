"""The comment that segkit puts in each picture it predicts: where it came from, and a hash of its pixels.

The comment is `segkit ` and a JSON object. In release 0.1 it was `segkit ` and two hashes, of the input's absolute
path and of the settings. Many editors keep a comment, so only the pixels tell whether a picture was corrected.
A TIFF holds the comment as its description. A video holds it at its end, and its hash is that of its bytes.
"""

import hashlib
import io
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from pydantic import TypeAdapter

from segkit.core.errors import InputError
from segkit.core.labels import COLOR, IGNORE, MAX_CLASSES, Color, LabelSpace, pack, runs_of
from segkit.io import mp4
from segkit.io.image_encoding import add_jpeg_comment, encode_jpeg, encode_png
from segkit.io.images import open_image, starts_as_tiff
from segkit.io.results import Page, read_result
from segkit.io.tiff import open_tiff

MASK_KINDS = ("masks", "colors", "ids")

_PREFIX = "segkit "
_RELEASE_0_1 = re.compile(r"segkit ([0-9a-f]{24}) ([0-9a-f]{24})")


@dataclass(frozen=True)
class Origin:
    kind: str
    """One of MASK_KINDS, "overlays", "confidence" or "attention". Empty for a picture of release 0.1."""
    names: tuple[str, ...] = ()
    """The classes, for the MASK_KINDS."""
    colors: tuple[Color, ...] = ()
    values: tuple[int, ...] = ()
    """Each class's raw value in this file, as `read_mask` returns it."""
    input_path: str = ""
    """The input's path from the output folder, which stays true when both are moved."""
    input_path_hash: str = ""
    """Of the input's absolute path, which stays true when only the output folder is moved."""
    input_hash: str = ""
    """Of the input's bytes."""
    settings_hash: str = ""
    """Of the model's bytes and of every option that changes a prediction."""
    pixels_hash: str = ""

    def with_classes(self, labels: LabelSpace) -> "Origin":
        """With the classes filled in, if this kind of picture is a mask."""
        if self.kind not in MASK_KINDS:
            return self
        indices = np.arange(len(labels))
        written = {"masks": indices, "colors": labels.paint(indices), "ids": labels.decode(indices)}[self.kind]
        values = map(pack, written.tolist()) if written.ndim == 2 else written.tolist()
        return replace(self, names=labels.names, colors=labels.colors, values=tuple(values))


_ORIGIN = TypeAdapter(Origin)


def parse_origin(comment: str | bytes | None) -> Origin | None:
    """What `image.info.get("comment")` says. None if the comment is not segkit's, or is damaged."""
    text = comment.decode(errors="replace") if isinstance(comment, bytes) else comment
    if not text or not text.startswith(_PREFIX):
        return None
    if match := _RELEASE_0_1.fullmatch(text):
        return Origin("", input_path_hash=match[1], settings_hash=match[2])
    try:
        origin = _ORIGIN.validate_python(json.loads(text.removeprefix(_PREFIX)))
    except (ValueError, RecursionError):
        return None
    return origin if _is_whole(origin) else None


def _is_whole(origin: Origin) -> bool:
    lists_agree = len(origin.names) == len(origin.colors) == len(origin.values) <= MAX_CLASSES
    colors_are_bytes = all(0 <= level <= 255 for color in origin.colors for level in color)
    only_masks_have_classes = bool(origin.names) == (origin.kind in MASK_KINDS)
    return bool(origin.kind and origin.pixels_hash) and lists_agree and colors_are_bytes and only_masks_have_classes


def origin_of(path: Path) -> Origin | None:
    """Reads only the header. None for a file that segkit did not write, or whose comment is damaged."""
    with suppress(InputError, OSError):
        if starts_as_tiff(path):
            return parse_origin(_description(path))
        if _is_mp4(path):
            with path.open("rb") as file:
                return parse_origin(mp4.read_comment(file)[0])
        with open_image(path) as image:
            return parse_origin(image.info.get("comment"))
    return None


def _description(path: Path) -> str | None:
    try:
        with path.open("rb") as file, open_tiff(file) as tiff:
            return tiff.pages.first.description
    except Exception:  # a damaged header fails in many ways
        return None


def _is_mp4(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(12)[4:] == mp4.SIGNATURE


def is_unchanged(path: Path, origin: Origin) -> bool | None:
    """Whether the file still has the pixels that segkit gave it, however it was saved since.

    None for release 0.1, which stored no hash of them. A file that cannot be decoded raises an InputError.
    """
    if not origin.pixels_hash:
        return None
    return _hash_file(path, origin) == origin.pixels_hash


def add_origin(path: Path, origin: Origin) -> Origin:
    """As `encode_with_origin`, for a TIFF or a video that was written piece by piece. A TIFF needs a description."""
    origin = replace(origin, pixels_hash=_hash_file(path, origin))
    if starts_as_tiff(path):
        tifffile.tiffcomment(path, _as_comment(origin))
    else:
        with path.open("ab") as file:
            file.write(mp4.comment_box(_as_comment(origin)))
    return origin


def encode_with_origin(pixels: np.ndarray, origin: Origin) -> tuple[bytes, Origin]:
    """The file for a picture of `origin.kind`, and the origin in its comment, which has the hash of its pixels."""
    if origin.kind == "overlays":
        jpeg = encode_jpeg(pixels)
        # JPEG is lossy, so the file has other pixels. `Image.open` would refuse a very large one.
        with JpegImageFile(io.BytesIO(jpeg)) as decoded:
            origin = replace(origin, pixels_hash=_hash_pixels([Page.of(decoded)], origin))
        return add_jpeg_comment(jpeg, _as_comment(origin)), origin
    origin = replace(origin, pixels_hash=_hash_pixels([Page.of(Image.fromarray(pixels))], origin))
    palette = origin.colors if origin.kind == "masks" else ()
    return encode_png(pixels, palette, _as_comment(origin)), origin


def _as_comment(origin: Origin) -> str:
    fields = {name: value for name, value in asdict(origin).items() if value}
    return _PREFIX + json.dumps(fields, separators=(",", ":"))


def _hash_file(path: Path, origin: Origin) -> str:
    if not _is_mp4(path):
        return _hash_pixels(read_result(path), origin)
    total = hashlib.sha256()
    with path.open("rb") as file:
        _, length = mp4.read_comment(file)
        file.seek(0)
        while block := file.read(min(length - file.tell(), 1 << 20)):
            total.update(block)
    return total.hexdigest()[:24]


def _hash_pixels(pages: Iterable[Page], origin: Origin) -> str:
    """The same for every way to store a picture: as grey levels, with a palette, as RGB or as opaque RGBA."""
    total = hashlib.sha256()
    for page in pages:
        total.update(f"{page.width}x{page.height}".encode())
        for strip in page.strips:
            if strip.has_transparency_data and np.asarray(strip.convert("RGBA"))[..., 3].min() < 255:
                total.update(b"partly erased")
            if origin.kind == "masks":
                total.update(class_indices(strip, origin.colors).tobytes())
            elif strip.mode.startswith("I"):  # `convert` would clip 16-bit ids
                total.update(np.asarray(strip).astype("<i4").tobytes())
            else:
                total.update(_as_rgb(strip).tobytes())
    return total.hexdigest()[:24]


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "P":
        image = image.convert("RGBA")  # the way out of a palette that takes any transparency
    return image if image.mode == "RGB" else image.convert("RGB")


def class_indices(mask: Image.Image, colors: Sequence[Color]) -> np.ndarray:
    """A picture of masks/ as uint8 classes, even if an editor has reordered its palette or saved it as RGB.

    A pixel that is of no class, or of a colour that several share, gets a value past the last class.
    """
    if mask.mode in ("L", "LA"):
        return np.asarray(mask.getchannel("L"))
    if mask.mode.startswith("I"):
        return np.asarray(mask).clip(0, IGNORE).astype(np.uint8)
    class_colors = [pack(color) for color in colors]

    def class_of(color: int) -> int:
        return class_colors.index(color) if class_colors.count(color) == 1 else IGNORE

    if mask.mode == "P":
        palette = [pack(color) for color in np.reshape(mask.getpalette() or [], (-1, 3)).tolist()]
        # While the classes' entries are in place, the indices count, for two classes may share a colour.
        if palette[: len(colors)] == class_colors:
            return np.asarray(mask)
        table = np.full(256, IGNORE, np.uint8)
        table[: len(palette)] = [class_of(color) for color in palette]
        return table[np.asarray(mask)]
    packed = np.frombuffer(_as_rgb(mask).tobytes("raw", "BGRX"), "<u4") & 0xFFFFFF | COLOR
    runs, lengths = runs_of(packed)
    present, which = np.unique(runs, return_inverse=True)
    classes = np.array([class_of(color) for color in present.tolist()], np.uint8)
    return classes[which].repeat(lengths).reshape(mask.height, mask.width)
