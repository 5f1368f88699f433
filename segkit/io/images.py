"""Reading images, from files or from memory, as arrays."""

import io
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from segkit.core.bands import Bands
from segkit.core.conversion import fit
from segkit.core.errors import InputError
from segkit.core.scaling import picture_of
from segkit.io.deep_images import read_deep
from segkit.io.files import stamp
from segkit.io.video import is_video

if TYPE_CHECKING:
    from torch import Tensor

    from segkit.io.tiff import Layout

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
MAX_BYTES = 4_000_000_000
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Each decoder has its own ways to fail on a damaged file.
_DECODING_ERRORS = (
    *(OSError, SyntaxError, ValueError, EOFError, RuntimeError, LookupError, TypeError, ArithmeticError),
    *(struct.error, zlib.error, Image.DecompressionBombError),
)

ImageLike: TypeAlias = "str | os.PathLike[str] | BinaryIO | bytes | Image.Image | np.ndarray | Tensor"


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def starts_as_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in TIFF_SIGNATURES


def is_unsupported_image(path: Path) -> bool:
    return path.name.lower().endswith(tuple(UNSUPPORTED_SUFFIXES))


def describe_unsupported(path: Path) -> str:
    return f"{path} is in a format that segkit does not read. Save a PNG or JPEG copy of the same name, and use that."


def looks_like_image(path: Path) -> bool:
    """By its first bytes, for a file with no extension."""
    try:
        with path.open("rb") as file:
            prefix = file.read(16)
    except OSError:
        return False
    return prefix[:4] in TIFF_SIGNATURES or _reader_for(prefix) is not None


@contextmanager
def open_image(path: Path, content: bytes | None = None) -> Iterator[Image.Image]:
    """The image in Pillow, with only its header read. With `content`, that is read, and `path` is only its name."""
    with _open_file(path, content) as file:
        yield _identify(file, path)


@contextmanager
def _open_file(path: Path, content: bytes | None = None) -> Iterator[BinaryIO]:
    """Any failure while it is open becomes an error that names the file."""
    try:
        with path.open("rb") if content is None else io.BytesIO(content) as file:
            if path.suffix.lower() in _CAMERA_RAW_SUFFIXES:  # most open as TIFF, and would give their thumbnail
                raise InputError(describe_unsupported(path))
            yield file
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Give an image in it, or in Python a list of them.") from None
    except PermissionError:
        raise InputError(f"{path} cannot be read (permission denied). Get permission to read it.") from None
    except _DECODING_ERRORS as error:
        if is_unsupported_image(path):
            raise InputError(describe_unsupported(path)) from None
        if is_video(path):
            raise InputError(f"{path} is a video, not an image. Give it to `segkit predict`.") from None
        raise InputError(f"{path} cannot be read ({error}). Replace it with a whole copy, or remove it.") from None


def _identify(file: BinaryIO, path: Path) -> Image.Image:
    """`Image.open` without its size limit, which is lower than ours and can be lifted only for the whole process."""
    file.seek(0)
    prefix = file.read(16)
    file.seek(0)
    if reader := _reader_for(prefix):
        image = reader(file, "")
        _require_within_limits(path, image.size[::-1])
        return image
    if prefix[4:12] in (b"ftypavif", b"ftypavis"):
        raise InputError(f"{path} is AVIF, which this build of Pillow does not read. Run `pip install -U pillow`.")
    raise UnidentifiedImageError(f"it is none of {', '.join(_FORMATS)}")


def _reader_for(prefix: bytes) -> Any:
    Image.init()
    # Older releases of Pillow have no AVIF.
    readers = (Image.OPEN[name] for name in _FORMATS if name in Image.OPEN)
    return next((reader for reader, accepts in readers if accepts and accepts(prefix) is True), None)


def _require_within_limits(path: Path, size: tuple[int, int], byte_count: int = 0) -> None:
    height, width = size
    if height * width > MAX_PIXELS:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
    elif byte_count > MAX_BYTES:
        limit = f"{MAX_BYTES // 10**9} GB of pixels"
    else:
        return
    raise InputError(f"{path} is {width:,} x {height:,}, over the limit of {limit}. Cut it into parts.")


def orientation(image: Image.Image) -> int:
    """The EXIF orientation: 1 is upright, and 5 to 8 swap the sides."""
    return image.getexif().get(ExifTags.Base.Orientation, 1)


class _Pictures:
    """The pages of an open file that Pillow reads: one, or the frames of an animation."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self.file, self.path, self.image = file, path, _identify(file, path)

    def __len__(self) -> int:
        # A camera's JPEG holds its previews as further frames.
        return 1 if self.image.format in ("JPEG", "MPO") else getattr(self.image, "n_frames", 1)

    def header(self, page: int) -> tuple[tuple[int, int], int]:
        """The size as it is stored, and the orientation. All frames share them."""
        return self.image.size[::-1], orientation(self.image)

    def read(self, page: int) -> np.ndarray:
        self.image.seek(page)
        _require_within_limits(self.path, self.image.size[::-1])
        if (pixels := read_deep(self.image, self.file)) is not None:
            return make_upright(np.atleast_3d(pixels), orientation(self.image))
        self.image.load()  # which turns a TIFF upright, and removes its tag
        return make_upright(_pixels_of_picture(self.image), orientation(self.image))


class _TiffPages:
    """The same for a TIFF, most of whose forms Pillow refuses, cuts to 8 bits or reads in part."""

    def __init__(self, file: BinaryIO, path: Path, is_on_disk: bool) -> None:
        from segkit.io import tiff  # tifffile takes a tenth of a second to import

        self.file, self.path, self.tiff = file, path, tiff.open_tiff(file)
        layout = _tiff_layout(path, stamp(path)) if is_on_disk else tiff.find_layout(self.tiff)
        self.count = len(layout.pages)
        self.page = partial(tiff.TiffPage, self.tiff, layout)

    def __len__(self) -> int:
        return self.count

    def header(self, page: int) -> tuple[tuple[int, int], int]:
        found = self.page(page)
        return found.size, found.orientation

    def read(self, page: int) -> np.ndarray:
        found = self.page(page)
        _require_within_limits(self.path, found.size, found.bytes)
        if found.holds_plain_numbers():
            return make_upright(found.read(), found.orientation)
        return _Pictures(self.file, self.path).read(found.numbers[0])


@lru_cache(64)
def _tiff_layout(path: Path, version: str) -> "Layout":
    """Finding it takes a pass over the whole stack, which must not be repeated for each page."""
    from segkit.io import tiff

    with path.open("rb") as file:
        return tiff.find_layout(tiff.open_tiff(file))


@contextmanager
def _open_pages(path: Path, content: bytes | None = None, page: int = 0) -> Iterator[_Pictures | _TiffPages]:
    with _open_file(path, content) as file:
        is_tiff = file.read(4) in TIFF_SIGNATURES
        file.seek(0)
        pages = _TiffPages(file, path, is_on_disk=content is None) if is_tiff else _Pictures(file, path)
        if page and not 0 < page < len(pages):
            raise InputError(f"{path} has no page {page + 1}, only {len(pages)}. Give the file that had it.")
        yield pages


def page_count(path: Path) -> int:
    with _open_pages(path) as pages:
        return len(pages)


def tiff_layout(path: Path) -> "Layout":
    with _open_file(path):
        return _tiff_layout(path, stamp(path))


def upright_size(path: Path, page: int = 0) -> tuple[int, int]:
    """The height and width, from the header."""
    with _open_pages(path, page=page) as pages:
        (height, width), exif_orientation = pages.header(page)
    return (width, height) if exif_orientation >= 5 else (height, width)


def file_orientation(path: Path, page: int = 0) -> int:
    with _open_pages(path, page=page) as pages:
        return pages.header(page)[1]


def is_several_images(images: Any) -> bool:
    if hasattr(images, "ndim"):
        return images.ndim == 4
    return isinstance(images, Iterable) and not isinstance(images, str | bytes | dict) and not hasattr(images, "read")


def read_pixels(source: ImageLike, page: int = 0) -> np.ndarray:
    """Any form of an image, upright, as [H,W,C] in its own type and with all its bands. Pages count from 0."""
    if (file := _as_file(source)) is None:
        return _checked(_pixels_in_memory(source))
    with _open_pages(*file, page) as pages:
        return _checked(pages.read(page))


def read_pages(source: ImageLike) -> Iterator[np.ndarray]:
    """Each page as `read_pixels` gives it, from one opening of the file."""
    if (file := _as_file(source)) is None:
        yield read_pixels(source)
        return
    with _open_pages(*file) as pages:
        yield from (_checked(pages.read(page)) for page in range(len(pages)))


def _as_file(source: Any) -> tuple[Path, bytes | None] | None:
    """Of an encoded image, its name, and its content if that is not on disk."""
    if isinstance(source, str | os.PathLike):
        return Path(source).expanduser(), None
    if isinstance(source, bytes):
        return Path("The image"), source
    if hasattr(source, "read"):
        return Path(str(getattr(source, "name", "The image"))), _content_of(source)
    return None


def _pixels_in_memory(source: Any) -> np.ndarray:
    if isinstance(source, np.ndarray):
        return source
    if isinstance(source, Image.Image):
        return _pixels_of_picture(ImageOps.exif_transpose(source))
    if hasattr(source, "detach"):
        values = tensor_as_array(source)
        has_bands_first = values.ndim == 3 and (len(values) in (1, 3, 4) or len(values) <= values.shape[2])
        return values.transpose(1, 2, 0) if has_bands_first else values
    raise InputError(
        f"The image is a {type(source).__name__}. Give a path, an open file, a PIL image, an array or a tensor."
    )


def read_image(source: ImageLike, page: int = 0) -> np.ndarray:
    """A picture to look at, uint8 RGB [H,W,3]. Values of an unknown range are stretched, so it is no model's input."""
    return picture_of(read_pixels(source, page))


def read_as_format_1(path: Path) -> np.ndarray:
    """The 8-bit RGB that release 0.1 made of a file. Its runs know their data by hashes of that."""
    with open_image(path) as image:
        pixels = read_pixels(image)
    return fit(Bands(divides_by_256=True), pixels, path)


def tensor_as_array(tensor: Any) -> np.ndarray:
    """Without importing torch. NumPy has no bfloat16."""
    return (tensor.float() if tensor.is_floating_point() else tensor).detach().cpu().numpy()


def _content_of(file: Any) -> bytes:
    if isinstance(file, io.TextIOBase):
        raise InputError(f"{getattr(file, 'name', 'The file')} is open as text. Open it with mode 'rb'.")
    with suppress(AttributeError, OSError):  # a pipe or a download cannot go back
        file.seek(0)
    return file.read()


def _pixels_of_picture(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):  # `convert` would clip these
        values = np.asarray(image)
        # Pillow holds some 16-bit files in 32 bits.
        is_16_bits = image.mode == "I" and values.min() >= 0 and values.max() <= 65535
        return np.atleast_3d(values.astype(np.uint16) if is_16_bits else values)
    if image.mode == "P":
        image = image.convert("RGBA").convert("RGB")  # the way out of a palette that takes any transparency
    elif image.mode not in ("L", "LA", "RGB", "RGBA"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return np.atleast_3d(np.asarray(image))


def _checked(array: np.ndarray) -> np.ndarray:
    """Contiguous, and in this machine's byte order."""
    if array.ndim not in (2, 3) or not array.size:
        raise InputError(f"The image array has shape {array.shape}. Give [H,W,bands], or [H,W] for one band.")
    if array.dtype.kind not in "uif":
        raise InputError(f"The image array is {array.dtype}. Give integers or floats.")
    return np.ascontiguousarray(np.atleast_3d(array), array.dtype.newbyteorder("="))


def make_upright(pixels: np.ndarray, exif_orientation: int) -> np.ndarray:
    if exif_orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    flips = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
    return np.ascontiguousarray(np.flip(pixels, flips.get(exif_orientation, ())))
