"""One image with its mask, and how the pair is read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from segkit.core.errors import InputError
from segkit.core.labels import LabelSpace
from segkit.core.resize import resize_mask
from segkit.data.strays import encode_with_strays
from segkit.io.images import make_upright, open_image, orientation, read_image, upright_size
from segkit.io.masks import MaskFile, brightness_of, read_mask_file
from segkit.io.windows import Window


class Drawing(Protocol):
    """A mask that is not one picture: shapes, several files, or nothing but background."""

    def draw(self, image: Path) -> np.ndarray:
        """Raw values."""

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

    @property
    def key(self) -> str:
        """Tells the sample from every other, and names it in messages. The pages or windows of a file share `image`."""
        if self.page is not None:
            return f"{self.image} (page {self.page + 1})"
        return f"{self.image} ({self.window})" if self.window else str(self.image)

    def read_pixels(self) -> np.ndarray:
        """[H,W,C]: the sample's own part of its image."""
        return read_image(self.image)

    def require_files(self) -> None:
        if not self.image.is_file():
            raise InputError(f"{self.mask} has no image: expected {self.image}. Add it, or correct its name.")
        if self.mask and not self.mask.is_file():
            raise InputError(f"{self.image} has no mask: expected {self.mask}. Add it, or correct its name.")

    def read_mask_file(self) -> MaskFile:
        """What the mask stores, laid over the upright image."""
        if self.mask is None:
            raise InputError(f"{self.image} has no mask. Choose a split with labels.")
        file = MaskFile(self.drawing.draw(self.image)) if self.drawing else read_mask_file(self.mask)
        if self.decoding.mask_frame == "stored":
            return replace(file, pixels=make_upright(file.pixels, self.orientation()))
        if self.decoding.mask_frame == "scaled":
            return replace(file, pixels=_scaled(file.pixels, upright_size(self.image)))
        return file

    def read_classes(self, labels: LabelSpace) -> np.ndarray:
        self.require_files()
        decoding = self.decoding
        raw = decoding.for_table(self.read_mask_file().raw(decoding.encoding))
        labels = decoding.own_labels or labels
        return encode_with_strays(raw, labels, decoding.strays) if decoding.strays else labels.encode(raw, self.mask)

    def read(self, labels: LabelSpace) -> tuple[np.ndarray, np.ndarray]:
        """RGB, and the mask as classes."""
        classes = self.read_classes(labels)
        image = self.read_pixels()
        self.require_same_size(image.shape[:2], classes.shape)
        return image, classes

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
        with open_image(self.image) as image:
            return orientation(image)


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
