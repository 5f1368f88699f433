"""A mask that a notebook shows as a picture."""

import sys
from typing import Any, Self

import numpy as np

from segkit.core.bands import PHOTOS, Bands
from segkit.core.labels import LabelSpace
from segkit.core.resize import fit_inside, resize_mask
from segkit.io.image_encoding import encode_png
from segkit.io.sources import WHOLE, Source, resized
from segkit.views.drawing import overlay

SHOWN_SIDE = 640


class Mask(np.ndarray):
    """Class indices, uint8 [H,W]: a NumPy array that a notebook shows as an overlay with a legend."""

    _labels: LabelSpace | None = None
    _image: np.ndarray | None = None
    _caption = ""

    @classmethod
    def of(cls, classes: np.ndarray, source: Source, labels: LabelSpace, bands: Bands = PHOTOS) -> Self:
        """`source` gives fitted pixels."""
        mask = classes.view(cls)
        mask._labels = labels
        if "IPython" in sys.modules:  # elsewhere a small copy of each image would only take memory
            mask._image = bands.picture(resized(source, mask._shown_size()).read_window(WHOLE, WHOLE)).copy()
            mask._caption = bands.stretch()
        return mask

    def _shown_size(self) -> tuple[int, int]:
        height, width = self.shape
        return fit_inside((height, width), (SHOWN_SIDE, SHOWN_SIDE))

    def _repr_png_(self) -> bytes | None:
        if self._labels is None:  # a part or a copy, which need not hold classes
            return None
        classes = resize_mask(np.asarray(self), self._shown_size())
        image = self._labels.paint(classes) if self._image is None else self._image
        return encode_png(overlay(image, classes, self._labels, self._caption))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """What is computed from a mask is a plain array, or a plain number."""
        plain = np.asarray(array)
        return plain if plain.ndim else plain[()]

    def __reduce__(self) -> Any:
        """Pickled as a plain array, which opens without segkit."""
        return np.asarray(self).__reduce__()
