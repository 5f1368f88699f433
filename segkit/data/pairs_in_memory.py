"""One item of a user's own dataset object, in the forms that such datasets give, as an image and a raw mask."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from segkit.core.errors import InputError
from segkit.core.labels import COLOR
from segkit.core.value_stats import finite_pixels
from segkit.io.images import read_pixels, tensor_as_array
from segkit.io.masks import channels_of, read_mask

IMAGE_KEYS = ("image", "img", "pixel_values")
MASK_KEYS = ("mask", "label", "labels", "annotation", "target")
NEGATIVE = 65535
"""Stands for every value below 0, and for nodata. It cannot be 255, which in black-and-white masks is a class."""


def read_pair(item: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Stored pixels [H,W,C], and the mask's values [H,W]."""
    try:
        image, mask = _unpack(item)
        image, mask = read_pixels(image), _as_values(mask)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if image.shape[:2] != mask.shape and image.shape[1:] == mask.shape:  # bands first, as rasterio reads them
        image = read_pixels(image.transpose(1, 2, 0))
    if image.shape[:2] != mask.shape:
        (height, width), (tall, wide) = image.shape[:2], mask.shape
        raise InputError(f"{name}: the image is {width}x{height} but its mask is {wide}x{tall}. Give both one size.")
    if (valid := finite_pixels(image)) is not None:
        mask = np.where(valid, mask.astype(np.int32), NEGATIVE)
    return image, mask


def _unpack(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        images = [item[key] for key in IMAGE_KEYS if key in item]
        masks = [item[key] for key in MASK_KEYS if key in item]
        if images and masks:
            return images[0], masks[0]
    elif isinstance(item, tuple | list) and len(item) >= 2:
        return item[0], item[1]
    raise InputError(f"it is a {type(item).__name__}. Give (image, mask), or a dict with 'image' and 'mask'.")


def _as_values(mask: Any) -> np.ndarray:
    if isinstance(mask, str | os.PathLike):
        raw = read_mask(Path(mask).expanduser())
        mask = raw if raw.max() < COLOR else channels_of(raw)
    values = tensor_as_array(mask) if hasattr(mask, "detach") else np.asarray(mask)
    if values.ndim == 3 and 1 in (values.shape[0], values.shape[2]):
        values = values[0] if values.shape[0] == 1 else values[..., 0]
    if values.ndim == 3 and values.shape[2] == 3 and (values == values[..., :1]).all():  # grey, saved as RGB
        values = values[..., 0]
    if values.ndim != 2 or values.dtype.kind not in "biuf":
        raise InputError(
            f"the mask is {values.dtype} of shape {values.shape}. Give class indices [H,W]: of a one-hot mask, its "
            "argmax. Colour masks are read from a folder, with data.root."
        )
    if values.dtype.kind == "f" and not np.array_equal(values, np.rint(values)):
        raise InputError(
            "the mask holds fractions. Give class indices. ToTensor divides them by 255, and a resize other than "
            "nearest-neighbour blends them."
        )
    # torch's losses ignore -100, and many datasets write -1.
    values = np.where(values < 0, NEGATIVE, values.astype(np.int64))
    return values.astype(np.uint8 if values.max() <= 255 else np.int32)
