"""From what a caller gives as an image to the Source that a network reads."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast

import numpy as np

from segkit.core.conversion import Conversion
from segkit.core.resize import Size
from segkit.core.spec import ModelSpec
from segkit.io.geotiff import GeoTiff, is_georeferenced
from segkit.io.images import ImageLike, read_pages
from segkit.io.sources import UNNAMED, ArraySource, Scene, Source, spread_windows

PATCHES_A_SIDE = 8
PATCH = (64, 64)


def open_pages(image: "ImageLike | Source") -> list[Source]:
    """One Source, or one for each page of a stack."""
    if isinstance(image, Source):
        return [image]
    path = Path(image).expanduser() if isinstance(image, str | os.PathLike) else None
    if path and is_georeferenced(path):
        return [GeoTiff(path)]
    return [ArraySource(pixels, name=str(path or UNNAMED)) for pixels in read_pages(image)]


@dataclass(frozen=True)
class FittedSource:
    """A source in a model's bands and scaling. Nodata is 0, as it is in training."""

    stored: Source
    conversion: Conversion

    @classmethod
    def of(cls, stored: Source, spec: ModelSpec) -> Self:
        """Or a refusal, if the model does not take such an image."""
        pixels, valid = _sample(stored)
        return cls(stored, spec.conversion_for(pixels, name_of(stored), valid))

    @property
    def shape(self) -> Size:
        return self.stored.shape

    @property
    def ground_resolution(self) -> float | None:
        return getattr(self.stored, "ground_resolution", None)

    def read_window(self, rows: slice, columns: slice) -> np.ndarray:
        pixels, valid = read_with_valid(self.stored, rows, columns)
        fitted = self.conversion(pixels)
        return fitted if valid is None or valid.all() else fitted * valid[..., None]

    def read_valid(self, rows: slice, columns: slice) -> np.ndarray | None:
        """None if all of the source is."""
        return read_with_valid(self.stored, rows, columns)[1] if _may_have_nodata(self.stored) else None


def name_of(source: Source) -> str:
    return getattr(source, "name", UNNAMED)


def read_with_valid(source: Source, rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray | None]:
    if _may_have_nodata(source):
        return cast(Scene, source).read_with_valid(rows, columns)
    return source.read_window(rows, columns), None


def _may_have_nodata(source: Source) -> bool:
    return getattr(source, "may_have_nodata", False)


def _sample(source: Source) -> tuple[np.ndarray, np.ndarray | None]:
    """Pixels from all over the source, and which of them are valid."""
    if isinstance(source, ArraySource):
        return source.pixels, source.valid
    windows = spread_windows(source.shape, PATCH, PATCHES_A_SIDE)
    pixels, valid = zip(*(read_with_valid(source, *window) for window in windows), strict=True)
    return np.concatenate(pixels), None if valid[0] is None else np.concatenate(valid)
