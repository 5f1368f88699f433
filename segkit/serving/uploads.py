"""From a request to an image, all in memory. The name that a client gives its file is never used."""

import io
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from flask import Request
from werkzeug.exceptions import RequestEntityTooLarge
from werkzeug.formparser import parse_form_data

from segkit.core.errors import InputError
from segkit.io.images import TIFF_SIGNATURES, open_image, read_pages
from segkit.io.sources import UNNAMED, ArraySource

MAX_UPLOAD_BYTES = 50_000_000
MAX_PIXELS = 64_000_000
MAX_DECODED_BYTES = 8 * MAX_PIXELS
"""A small file can hold an image that fills the memory."""
MAX_FORM_PARTS = 20

TOO_LARGE = f"The upload is over {MAX_UPLOAD_BYTES // 10**6} MB. Send a smaller file, or give it to `segkit predict`."
_GEOREFERENCED = (
    "This GeoTIFF is read as a plain image. `segkit predict` also uses its nodata and its ground resolution."
)


@dataclass(frozen=True)
class Upload:
    source: ArraySource
    note: str = ""


def content_of(request: Request) -> bytes:
    """The body, or the one file of a form."""
    if (request.content_length or 0) > MAX_UPLOAD_BYTES:  # waitress gives a chunked body its length too
        raise RequestEntityTooLarge(TOO_LARGE)
    if request.mimetype == "multipart/form-data":
        # `request.files` would put a large one in a temporary file.
        _, _, files = parse_form_data(request.environ, _in_memory, max_form_parts=MAX_FORM_PARTS)
        contents = [file.read() for _, file in files.items(multi=True)]
    else:
        contents = [request.get_data()]
    if len(contents) != 1 or not contents[0]:
        raise InputError("Send one image in each request: as its body, or as a file of a form (curl -F image=@FILE).")
    return contents[0]


def _in_memory(*_: object, **__: object) -> io.BytesIO:
    return io.BytesIO()


def decode(content: bytes) -> Upload:
    note = ""
    if content[:4] in TIFF_SIGNATURES:
        note = _check_tiff(content)
    else:
        with open_image(Path(UNNAMED), content) as image:
            _refuse_if_huge(image.height, image.width)
    pixels, *later_pages = islice(read_pages(content), 2)
    if later_pages:
        raise _is_a_stack()
    return Upload(ArraySource(pixels), note)


def _check_tiff(content: bytes) -> str:
    """Pillow cannot open most TIFFs. Returns what the user should know about this one."""
    from segkit.io import tiff  # tifffile takes a tenth of a second to import

    try:
        opened = tiff.open_tiff(io.BytesIO(content))
        layout = tiff.find_layout(opened)
        first = tiff.TiffPage(opened, layout, 0)
    except Exception as error:  # a damaged header fails in many ways
        raise InputError(f"{UNNAMED} cannot be read ({error}). Send a whole copy.") from None
    if len(layout.pages) > 1:
        raise _is_a_stack()
    _refuse_if_huge(*first.size, byte_count=first.bytes)
    return _GEOREFERENCED if opened.is_geotiff else ""


def _refuse_if_huge(height: int, width: int, byte_count: int = 0) -> None:
    if height * width > MAX_PIXELS or byte_count > MAX_DECODED_BYTES:
        raise RequestEntityTooLarge(
            f"{UNNAMED} is {width:,} x {height:,}, and the server takes up to {MAX_PIXELS // 10**6} megapixels or "
            f"{MAX_DECODED_BYTES // 10**6} MB of pixels. Send a smaller one, or give it to `segkit predict`."
        )


def _is_a_stack() -> InputError:
    return InputError(f"{UNNAMED} has several pages or frames. Send one of them, or give it to `segkit predict`.")
