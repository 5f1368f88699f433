"""Augmentation. This is the only module that touches albumentations."""

import inspect
import os
import random
import threading
from typing import Any
from unittest.mock import patch

import cv2
import numpy as np

from segkit.config import Config
from segkit.core.bands import IMAGENET_MEAN, PHOTOS, Bands
from segkit.core.errors import InputError, suggest
from segkit.core.labels import IGNORE
from segkit.data.crop import random_scaled_crop
from segkit.data.photometric import BRIGHTNESS, CONTRAST, HUE_DEGREES, SATURATION, jitter

with patch.dict(os.environ, NO_ALBUMENTATIONS_UPDATE="1"):  # or it asks PyPI for its latest version on import
    import albumentations as A


class Augmentation:
    """From a whole fitted image and its classes to one training crop, as a function of the generator alone."""

    def __init__(self, config: Config, bands: Bands = PHOTOS) -> None:
        self.config, self.bands = config, bands
        self.fill = _mean_pixel(bands)
        self.crop = config.train.crop
        steps = [A.HorizontalFlip(p=0.5)] if config.augment.flip and not config.augment.sided else []
        if config.augment.photometric and bands.is_8_bit_rgb:
            steps += [
                A.RandomBrightnessContrast(brightness_limit=BRIGHTNESS, contrast_limit=0, p=0.5),
                A.RandomBrightnessContrast(brightness_limit=0, contrast_limit=CONTRAST, p=0.5),
                _Saturation(p=0.5),
                A.HueSaturationValue(hue_shift_limit=HUE_DEGREES // 2, sat_shift_limit=0, val_shift_limit=0, p=0.5),
            ]
        fill = self.fill if bands.is_color else self.fill[0]
        steps += [_extra_transform(name, arguments or {}, fill) for name, arguments in config.augment.extra.items()]
        self.pipeline = A.Compose(steps)

    def __call__(self, image: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        image, mask = random_scaled_crop(image, mask, self.config, rng)
        if self.config.augment.photometric and not self.bands.is_8_bit_rgb:
            image = jitter(image, self.bands, rng)
        # Not `seed=`: that gives every transform the same random numbers, and every worker too.
        self.pipeline.set_random_state(rng, random.Random(int(rng.integers(2**63))))
        try:
            result = self.pipeline(image=image, mask=mask)
        except Exception as error:  # albumentations has no common type
            raise InputError(f"augment.extra failed on a crop of {mask.shape} ({error}). Change it.") from error
        if getattr(result["image"], "dtype", None) != image.dtype or result["image"].shape[2:] != image.shape[2:]:
            raise InputError(
                "augment.extra must keep the images' type and bands; the model normalises them. Remove that step."
            )
        return _pad_or_crop(result["image"], self.crop, self.fill), _pad_or_crop(result["mask"], self.crop, (IGNORE,))


class ThreadAugmentation(threading.local):
    """An augmentation holds its random state, so each thread builds its own."""

    def __init__(self, config: Config, bands: Bands) -> None:
        self.augmentation = Augmentation(config, bands)


def _mean_pixel(bands: Bands) -> tuple[float, ...]:
    """The model normalises it to about 0."""
    if bands.is_8_bit_rgb:
        return tuple(round(255 * value) for value in IMAGENET_MEAN)
    return IMAGENET_MEAN if bands.is_color else (sum(IMAGENET_MEAN) / 3,) * bands.count


def _pad_or_crop(pixels: np.ndarray, size: tuple[int, int], fill: tuple[float, ...]) -> np.ndarray:
    pixels = pixels[: size[0], : size[1]]
    if pixels.shape[:2] == size:
        return np.ascontiguousarray(pixels)
    height, width = pixels.shape[:2]
    padded = np.empty((*size, *pixels.shape[2:]), pixels.dtype)
    row = np.full(padded.shape[1:], fill, pixels.dtype)  # NumPy copies whole rows far faster than pixels
    padded[:height, :width] = pixels
    padded[:height, width:] = row[width:]
    padded[height:] = row
    return padded


class _Saturation(A.ImageOnlyTransform):
    """Multiplies the S of HSV. albumentations' transforms add to it, or blend with grey."""

    def get_params(self) -> dict[str, float]:
        return {"gain": self.py_random.uniform(1 - SATURATION, 1 + SATURATION)}

    def apply(self, img: np.ndarray, gain: float = 1.0, **params: Any) -> np.ndarray:
        hsv = cv2.transform(cv2.cvtColor(img, cv2.COLOR_RGB2HSV), np.diag([1, gain, 1]))
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


def _extra_transform(name: str, arguments: dict[str, Any], fill: float | tuple[float, ...]) -> Any:
    known = {key: kind for key, kind in vars(A).items() if inspect.isclass(kind) and issubclass(kind, A.BasicTransform)}
    if name not in known:
        raise InputError(f"augment.extra: albumentations has no '{name}'. {suggest(name, known)}")
    accepted = inspect.signature(known[name]).parameters
    for key in arguments.keys() - accepted.keys():  # albumentations would only warn
        raise InputError(f"augment.extra.{name} has no argument '{key}'. {suggest(key, accepted)}")
    # Left alone, what a transform uncovers would be labelled as class 0.
    fills = {"fill_mask": IGNORE, "fill": fill} if "fill_mask" in accepted else {}
    try:
        return known[name](**{**fills, **arguments})
    except (ValueError, TypeError) as error:
        raise InputError(f"augment.extra.{name}: {' '.join(str(error).split())[:300]}") from None
