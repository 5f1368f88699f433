"""Image files, to and from arrays."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from segkit.core.errors import InputError
from segkit.core.labels import Color

if TYPE_CHECKING:
    from torch import Tensor

# Pillow runs Ghostscript on some of its other formats, and a file must never be executed.
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "AVIF", "JPEG2000")
IMAGE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".j2k", ".j2c", ".jpf", ".jpx"),
}
_CAMERA_RAW_SUFFIXES = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".iiq", ".nef"),
    *(".nrw", ".orf", ".pef", ".raf", ".rw2", ".srw", ".x3f"),
}
# Images that segkit recognises but does not read. They are named, so that none is passed over in silence.
UNSUPPORTED_SUFFIXES = {
    *(".heic", ".heif", ".hif", ".jxl", ".jxr", ".psd", ".psb", ".exr", ".hdr", ".tga", ".pcx", ".qoi"),
    *(".dcm", ".dicom", ".nii", ".nii.gz", ".nrrd", ".mha", ".mhd", ".svs", ".ndpi", ".czi", ".nd2", ".lif", ".fits"),
    *_CAMERA_RAW_SUFFIXES,
}
MAX_PIXELS = 500_000_000

ImageLike: TypeAlias = "str | os.PathLike[str] | BinaryIO | bytes | Image.Image | np.ndarray | Tensor"


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_unsupported_image(path: Path) -> bool:
    return path.name.lower().endswith(tuple(UNSUPPORTED_SUFFIXES))


def describe_unsupported(path: Path) -> str:
    return f"{path} is in a format that segkit does not read. Save a PNG or JPEG copy of the same name, and use that."


@contextmanager
def open_image(path: Path, content: bytes | None = None) -> Iterator[Image.Image]:
    """The image with only its header read. Any failure while it is open becomes an error that names the file.

    With `content`, that is read, and `path` is only its name.
    """
    try:
        with path.open("rb") if content is None else io.BytesIO(content) as file:
            image = _identify(file, path)
            if image.width * image.height > MAX_PIXELS:
                raise InputError(
                    f"{path} is {image.width:,} x {image.height:,}, over the limit of {MAX_PIXELS // 10**6} "
                    "megapixels. Cut it into parts."
                )
            yield image
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Give an image in it, or in Python a list of them.") from None
    except PermissionError:
        raise InputError(f"{path} cannot be read (permission denied). Get permission to read it.") from None
    # The AVIF decoder raises RuntimeError.
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, Image.DecompressionBombError) as error:
        if is_unsupported_image(path):
            raise InputError(describe_unsupported(path)) from None
        raise InputError(f"{path} cannot be read ({error}). Replace it with a whole copy, or remove it.") from None


def _identify(file: BinaryIO, path: Path) -> Image.Image:
    """`Image.open` without its size limit, which is lower than ours and can be lifted only for the whole process."""
    if path.suffix.lower() in _CAMERA_RAW_SUFFIXES:  # most open as TIFF, and would give their thumbnail
        raise InputError(describe_unsupported(path))
    Image.init()
    prefix = file.read(16)
    file.seek(0)
    for name in _FORMATS:
        if name not in Image.OPEN:  # older releases of Pillow have no AVIF
            continue
        reader, accepts = Image.OPEN[name]
        if accepts and accepts(prefix) is True:
            return reader(file, "")
    if prefix[4:12] in (b"ftypavif", b"ftypavis"):
        raise InputError(f"{path} is AVIF, which this build of Pillow does not read. Run `pip install -U pillow`.")
    raise UnidentifiedImageError(f"it is none of {', '.join(_FORMATS)}")


def orientation(image: Image.Image) -> int:
    """The EXIF orientation: 1 is upright, and 5 to 8 swap the sides."""
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def upright_size(path: Path) -> tuple[int, int]:
    """The height and width, from the header."""
    with open_image(path) as image:
        return image.size if orientation(image) >= 5 else image.size[::-1]


def is_several_images(images: Any) -> bool:
    if hasattr(images, "ndim"):
        return images.ndim == 4
    return isinstance(images, Iterable) and not isinstance(images, str | bytes | dict) and not hasattr(images, "read")


def read_image(source: ImageLike) -> np.ndarray:
    """Any form of an image as upright RGB, uint8 [H,W,3]."""
    if isinstance(source, np.ndarray):
        return _array_as_rgb(source)
    if isinstance(source, Image.Image):
        return _as_rgb(ImageOps.exif_transpose(source), "The image")
    if isinstance(source, str | os.PathLike):
        return _decode(Path(source).expanduser())
    if isinstance(source, bytes):
        return _decode(Path("The image"), source)
    if hasattr(source, "read"):
        return _decode(Path(str(getattr(source, "name", "The image"))), _content_of(source))
    if hasattr(source, "detach"):
        values = tensor_as_array(source)
        has_channels_first = values.ndim == 3 and len(values) in (1, 3, 4)
        return _array_as_rgb(values.transpose(1, 2, 0) if has_channels_first else values)
    raise InputError(
        f"The image is a {type(source).__name__}. Give a path, an open file, a PIL image, an array or a tensor."
    )


def tensor_as_array(tensor: Any) -> np.ndarray:
    """Without importing torch. NumPy has no bfloat16."""
    return (tensor.float() if tensor.is_floating_point() else tensor).detach().cpu().numpy()


def _content_of(file: Any) -> bytes:
    if isinstance(file, io.TextIOBase):
        raise InputError(f"{getattr(file, 'name', 'The file')} is open as text. Open it with mode 'rb'.")
    with suppress(AttributeError, OSError):  # a pipe or a download cannot go back
        file.seek(0)
    return file.read()


def _decode(path: Path, content: bytes | None = None) -> np.ndarray:
    with open_image(path, content) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return _as_rgb(image, path)


def _as_rgb(image: Image.Image, name: object) -> np.ndarray:
    if image.mode.startswith(("I", "F")):  # `convert` would clip these
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise InputError(f"{name} holds 32-bit values, whose range is unknown. Save it with 8 or 16 bits.")
        return _array_as_rgb(values.astype(np.uint16))
    if image.mode == "P":
        image = image.convert("RGBA")  # the way out of a palette that takes any transparency
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _array_as_rgb(array: np.ndarray) -> np.ndarray:
    array = array[..., None] if array.ndim == 2 else array
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4) or not array.size:
        raise InputError(f"The image array has shape {array.shape}. Give [H,W,3] RGB, [H,W,4] RGBA or [H,W] grey.")
    if array.dtype == np.uint16:
        array = (array >> 8).astype(np.uint8)
    elif array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1:
        array = np.rint(array * 255).astype(np.uint8)
    elif array.dtype.kind == "f":
        raise InputError(
            f"The image's values run from {array.min():.3g} to {array.max():.3g}. Give uint8, or floats from 0 to 1. "
            + ("Divide it by 255." if array.min() >= 0 and array.max() > 10 else "Do not normalise it: models do that.")
        )
    elif array.dtype != np.uint8:
        raise InputError(f"The image array is {array.dtype}. Give uint8, uint16, or floats from 0 to 1.")
    return array.repeat(3, axis=2) if array.shape[2] == 1 else np.ascontiguousarray(array[..., :3])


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


def make_upright(pixels: np.ndarray, exif_orientation: int) -> np.ndarray:
    if exif_orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    flips = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
    return np.ascontiguousarray(np.flip(pixels, flips.get(exif_orientation, ())))
