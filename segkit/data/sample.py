"""One image with its mask, and how the pair is read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from segkit.core.errors import InputError
from segkit.core.labels import IGNORE, LabelSpace
from segkit.core.resize import resize_mask
from segkit.core.scaling import picture_of
from segkit.data.strays import encode_with_strays
from segkit.io.files import stamp
from segkit.io.geotiff import is_georeferenced
from segkit.io.ground import grid_of
from segkit.io.headers import Header, read_header
from segkit.io.image_parts import read_part
from segkit.io.images import file_orientation, make_upright, upright_size
from segkit.io.label_rasters import read_mask_under, read_mask_window
from segkit.io.masks import MaskFile, brightness_of, read_mask_file
from segkit.io.sources import ArraySource
from segkit.io.spill import window_of_whole
from segkit.io.windows import Window

PART_MARK = "#"
"""In an id, it comes before the page or window."""


class Drawing(Protocol):
    """A mask that is not one picture: shapes, several files, or nothing but background."""

    def draw(self, sample: "Sample") -> MaskFile:
        """Raw values, for the sample's own page or window."""

    def version(self) -> str:
        """Text that changes when the result does, other than through the sample's image or `mask` file."""


@dataclass(frozen=True, slots=True)
class Decoding:
    """How a mask's pixels become classes. These are the `data` keys of the same names."""

    mask_frame: str = "upright"
    encoding: str = "indices"
    threshold: int | None = None
    strays: str | None = None
    own_labels: LabelSpace | None = None
    """The dataset's classes with another table, for a mask whose raw values are not the dataset's."""

    def for_table(self, raw: np.ndarray) -> np.ndarray:
        """A threshold's table lists the levels 0 to 255, so colours and larger numbers are brought among those."""
        if not self.threshold:
            return raw
        levels = brightness_of(raw)
        is_unlisted = (levels > 255) | (self.threshold > 255)
        return np.where(is_unlisted, 255 * (levels.astype(np.int64) >= self.threshold), levels)


@dataclass(frozen=True, slots=True)
class Sample:
    id: str
    image: Path
    mask: Path | None = None
    """Where the mask is or should be. None in a split without labels."""
    drawing: Drawing | None = None
    decoding: Decoding = Decoding()
    is_predicted: bool = False
    """segkit wrote the mask, and nobody has corrected it."""
    page: int | None = None
    """Of a stack, counting from 0."""
    window: Window | None = None
    """Of a scene."""
    header: Header | None = None
    """Of the image's file, where that may be a stack or a scene."""
    mask_header: Header | None = None
    """Then also of its labels. Shapes have one page, and the image's size."""

    @property
    def key(self) -> str:
        """Tells the sample from every other, and names it in messages. The pages or windows of a file share `image`."""
        if self.page is not None:
            return f"{self.image} (page {self.page + 1})"
        return f"{self.image} ({self.window})" if self.window else str(self.image)

    @property
    def is_part(self) -> bool:
        return self.page is not None or self.window is not None

    @property
    def file_id(self) -> str:
        """The id that the whole file would have."""
        return self.id.rpartition(PART_MARK)[0] if self.is_part else self.id

    @property
    def is_georeferenced(self) -> bool:
        return bool(self.header and self.header.is_georeferenced)

    @property
    def ground_resolution(self) -> float | None:
        return self.header and self.header.ground_resolution

    @property
    def is_regridded(self) -> bool:
        """The mask has a grid of its own, and is laid over the image by its coordinates."""
        image, mask = self.header, self.mask_header
        return bool(image and mask and image.grid and mask.grid and image.grid != mask.grid)

    @property
    def has_unequal_pages(self) -> bool:
        return bool(self.header and self.mask_header and self.header.pages != self.mask_header.pages)

    @property
    def may_have_nodata(self) -> bool:
        return bool(self.header and self.header.may_have_nodata)

    def image_size(self) -> tuple[int, int]:
        """Of the whole image or page."""
        return self.header.size if self.header and not self.page else upright_size(self.image, self.page or 0)

    def size(self) -> tuple[int, int]:
        return self.window.size if self.window else self.image_size()

    def require_files(self) -> None:
        if not self.image.is_file():
            raise InputError(f"{self.mask} has no image: expected {self.image}. Add it, or correct its name.")
        if self.mask and not self.mask.is_file():
            raise InputError(f"{self.image} has no mask: expected {self.mask}. Add it, or correct its name.")

    def require_same_pages(self) -> None:
        if self.header and self.mask_header and self.has_unequal_pages:
            raise InputError(
                f"{self.image} has {self.header.pages:,} page{'s' * (self.header.pages > 1)} but its labels "
                f"{self.mask} have {self.mask_header.pages:,}. Save one page of labels for each page of the image."
            )

    def read_pixels(self) -> np.ndarray:
        """[H,W,C]: the sample's own part of its image, as it is stored."""
        return self.read_with_valid()[0]

    def read_picture(self) -> np.ndarray:
        """The same as 8-bit RGB, to look at."""
        return picture_of(self.read_pixels())

    def read_with_valid(self) -> tuple[np.ndarray, np.ndarray | None]:
        """With the pixels that hold data, as bool [H,W], or None if the file cannot lack any."""
        return read_part(self.image, self.header, self.page or 0, self.window)

    def read_mask_file(self) -> MaskFile:
        """What the mask stores, laid over the upright image."""
        return self._mask_where(self.read_with_valid()[1] if self.may_have_nodata else None)

    def read_picture_of_labels(self, path: Path) -> MaskFile:
        """The sample's own part of one of its mask files."""
        if self.is_regridded and is_georeferenced(path):
            return read_mask_under(path, grid_of(self.image), self.window or Window.whole(self.image_size()))
        if self.window and self.decoding.mask_frame == "upright" and read_header(path).has_windows:
            return read_mask_window(path, self.window)
        return self.part_of_whole(lambda: f"mask {stamp(path)}", lambda: read_mask_file(path, self.page or 0))

    def part_of_whole(self, version: Callable[[], str], read_whole: Callable[[], MaskFile]) -> MaskFile:
        """The sample's window of a mask that can only be made whole. `version` changes when that does."""
        if not self.window:
            return self._in_frame(read_whole())

        def decode() -> tuple[list[np.ndarray], MaskFile]:
            whole = self._in_frame(read_whole())
            self.require_same_size(self.image_size(), whole.pixels.shape)
            return [whole.pixels], replace(whole, pixels=np.empty(0))

        pixels, file = window_of_whole(f"{version()} {self.decoding.mask_frame} {self.image}", decode, self.window)
        return replace(file, pixels=pixels)

    def read_classes(self, labels: LabelSpace) -> np.ndarray:
        self.require_files()
        return self._as_classes(self.read_mask_file(), labels)

    def read(self, labels: LabelSpace) -> tuple[np.ndarray, np.ndarray]:
        """The stored pixels, and the mask as classes, in which nodata is IGNORE."""
        classes = self.read_classes(labels)
        image = self.read_pixels()
        self.require_same_size(image.shape[:2], classes.shape)
        return image, classes

    def read_source(self, labels: LabelSpace) -> tuple[ArraySource, np.ndarray]:
        """The same, with all that a model is told of the pixels. With no mask, every class is IGNORE."""
        if self.mask and not self.may_have_nodata:
            pixels, classes = self.read(labels)
            return ArraySource(pixels, None, self.ground_resolution, self.key), classes
        self.require_files()
        pixels, valid = self.read_with_valid()
        size = pixels.shape[:2]
        classes = self._as_classes(self._mask_where(valid), labels) if self.mask else np.full(size, IGNORE, np.uint8)
        self.require_same_size(size, classes.shape)
        return ArraySource(pixels, valid, self.ground_resolution, self.key), classes

    def _mask_where(self, valid: np.ndarray | None) -> MaskFile:
        if self.mask is None:
            raise InputError(f"{self.image} has no mask. Choose a split with labels.")
        self.require_same_pages()
        file = self.drawing.draw(self) if self.drawing else self.read_picture_of_labels(self.mask)
        fits = valid is not None and valid.shape == file.pixels.shape  # if not, the check says so
        return file.only_where(valid) if fits else file

    def _in_frame(self, file: MaskFile) -> MaskFile:
        if self.decoding.mask_frame == "stored":
            return replace(file, pixels=make_upright(file.pixels, self.orientation()))
        if self.decoding.mask_frame == "scaled":
            return replace(file, pixels=_scaled(file.pixels, self.image_size()))
        return file

    def _as_classes(self, file: MaskFile, labels: LabelSpace) -> np.ndarray:
        if file.valid is not None and not file.valid.any():
            return np.full(file.valid.shape, IGNORE, np.uint8)
        decoding = self.decoding
        raw = decoding.for_table(file.raw(decoding.encoding))
        labels = decoding.own_labels or labels
        classes = encode_with_strays(raw, labels, decoding.strays) if decoding.strays else labels.encode(raw, self.mask)
        if file.valid is not None:
            classes[~file.valid] = IGNORE
        return classes

    def require_same_size(self, image: tuple[int, ...], mask: tuple[int, ...]) -> None:
        if mask == image:
            return
        remedy = "Export the mask at the image's size."
        if mask[::-1] == image and self.orientation() >= 5:
            other = "upright" if self.decoding.mask_frame == "stored" else "stored"
            remedy = f"The image is turned by its EXIF tag; if all masks are like this, set data.mask_frame={other}."
        raise InputError(
            f"{self.mask} is {mask[1]}x{mask[0]} but its image {self.image} is {image[1]}x{image[0]}. {remedy}"
        )

    def orientation(self) -> int:
        return file_orientation(self.image, self.page or 0)


def has_same_shape(one: Sequence[int], other: Sequence[int]) -> bool:
    """Whether one size is the other, scaled."""
    return abs(one[0] * other[1] / (one[1] * other[0]) - 1) < 0.02


def _scaled(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A mask of another shape is left for the check to name."""
    return resize_mask(mask, size) if has_same_shape(mask.shape, size) else mask


def pair_up(
    images: Mapping[str, Path], masks: Mapping[str, Path], expected: Callable[[str], tuple[Path, Path]]
) -> list[Sample]:
    """Sorted samples. Where an id lacks its image or mask, the sample names the `expected` file, for the error."""
    return [
        Sample(id, images.get(id) or expected(id)[0], masks.get(id) or expected(id)[1])
        for id in sorted(images.keys() | masks.keys())
    ]
