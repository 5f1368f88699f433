"""One image with its mask, and how the pair is read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from segkit.errors import InputError
from segkit.images import make_upright, open_image, orientation, read_image, read_mask
from segkit.labels import LabelSpace


@dataclass(frozen=True, slots=True)
class Sample:
    id: str
    image: Path
    mask: Path | None = None
    """Where the mask is or should be. None in a split without labels."""
    draw: Callable[[], np.ndarray] | None = None
    """For annotations that are shapes and not a picture: renders what `mask` describes."""
    mask_as_stored: bool = False
    """The mask was drawn on the pixels as stored, without regard to the image's EXIF orientation."""

    def require_files(self) -> None:
        if not self.image.is_file():
            raise InputError(f"{self.mask} has no image: expected {self.image}. Add it, or remove the mask.")
        if self.mask and not self.mask.is_file():
            raise InputError(f"{self.image} has no mask: expected {self.mask}. Add it, or remove the image.")

    def read_mask(self) -> np.ndarray:
        """The mask's raw values, upright."""
        if self.mask is None:
            raise InputError(f"{self.image} has no mask. Choose a split with labels.")
        self.require_files()
        raw = self.draw() if self.draw else read_mask(self.mask)
        return make_upright(raw, self._orientation()) if self.mask_as_stored else raw

    def read(self, labels: LabelSpace) -> tuple[np.ndarray, np.ndarray]:
        """RGB, and the mask as classes."""
        raw, image = self.read_mask(), read_image(self.image)
        self.require_same_size(image, raw)
        return image, labels.encode(raw, self.mask)

    def require_same_size(self, image: np.ndarray, raw: np.ndarray) -> None:
        if raw.shape != image.shape[:2]:
            remedy = "Export the mask at the image's size."
            if raw.shape[::-1] == image.shape[:2] and self._orientation() >= 5:
                other = "upright" if self.mask_as_stored else "stored"
                remedy = (
                    f"The image is turned by its EXIF tag; if all masks are like this, set data.mask_frame={other}."
                )
            raise InputError(
                f"{self.mask} is {raw.shape[1]}x{raw.shape[0]} but its image {self.image} is "
                f"{image.shape[1]}x{image.shape[0]}. {remedy}"
            )

    def _orientation(self) -> int:
        with open_image(self.image) as image:
            return orientation(image)


def pair_up(
    images: Mapping[str, Path], masks: Mapping[str, Path], expected: Callable[[str], tuple[Path, Path]]
) -> list[Sample]:
    """Sorted samples. Where an id lacks its image or mask, the sample names the `expected` file, for the error."""
    return [
        Sample(id, images.get(id) or expected(id)[0], masks.get(id) or expected(id)[1])
        for id in sorted(images.keys() | masks.keys())
    ]
