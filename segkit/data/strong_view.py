"""What a student is shown in place of the plain crop that its teacher sees. No pixel moves, so the labels still fit."""

import cv2
import numpy as np

from segkit.core.bands import Bands
from segkit.core.resize import Size
from segkit.data.photometric import jitter

GREY_SHARE = 0.2
BLURRED_SHARE = 0.5
BLUR_SIGMAS = (0.1, 1.0)
PATCHED_SHARE = 0.5
PATCH_SIDES = (0.25, 0.75)
"""As shares of the crop's height and width."""


def strong_view(image: np.ndarray, bands: Bands, rng: np.random.Generator) -> np.ndarray:
    """Fitted pixels with other brightness and colours, and perhaps grey or blurred."""
    is_8_bit = image.dtype == np.uint8
    changed = jitter(image / np.float32(255) if is_8_bit else image, bands, rng)
    if bands.is_color and rng.random() < GREY_SHARE:
        changed = cv2.cvtColor(cv2.cvtColor(changed, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    if rng.random() < BLURRED_SHARE:
        changed = cv2.GaussianBlur(changed, (0, 0), rng.uniform(*BLUR_SIGMAS)).reshape(image.shape)
    return np.rint(255 * changed.clip(0, 1)).astype(np.uint8) if is_8_bit else changed


def random_patch(size: Size, rng: np.random.Generator) -> np.ndarray:
    """For CutMix: bool [H,W], true in a rectangle that is to show another crop. It may be empty."""
    patch = np.zeros(size, bool)
    if rng.random() < PATCHED_SHARE:
        height, width = (int(side * rng.uniform(*PATCH_SIDES)) for side in size)
        top = rng.integers(size[0] - height + 1)
        left = rng.integers(size[1] - width + 1)
        patch[top : top + height, left : left + width] = True
    return patch
