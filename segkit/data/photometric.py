"""Changes of brightness and colour for fitted floats, which albumentations would clip to 0..1."""

import cv2
import numpy as np

from segkit.core.bands import Bands

BRIGHTNESS = 32 / 255
CONTRAST = 0.5
SATURATION = 0.5
HUE_DEGREES = 36
BAND_GAIN = 0.1
MEASUREMENT_SHARE = 0.4
"""Where bands are not colours, their levels often tell the classes apart, so those change only by this share."""


def jitter(image: np.ndarray, bands: Bands, rng: np.random.Generator) -> np.ndarray:
    """Each change is made to half of the images. Pictures, in colour or grey, get those that 8-bit photos get."""

    def change(limit: float, size: int = 1) -> np.ndarray:
        return (rng.uniform(-limit, limit, size) * (rng.random() < 0.5)).astype(np.float32)

    is_picture = bands.is_color or len(set(bands.numbers)) == 1
    strength = 1.0 if is_picture else MEASUREMENT_SHARE
    offset = change(strength * BRIGHTNESS)
    gain = 1 + change(strength * CONTRAST)
    if not is_picture:
        gain = gain * (1 + change(BAND_GAIN, bands.count))
    image = (image + offset) * gain
    if bands.is_color:
        image = _recolored(image, float(change(HUE_DEGREES)[0]), 1 + float(change(SATURATION)[0]))
    return image


def _recolored(image: np.ndarray, degrees: float, saturation: float) -> np.ndarray:
    if not degrees and saturation == 1:
        return image
    hue, saturations, value = cv2.split(cv2.cvtColor(np.maximum(image, 0), cv2.COLOR_RGB2HSV))
    hsv = cv2.merge([(hue + degrees) % 360, np.minimum(saturations * saturation, 1), value])
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
