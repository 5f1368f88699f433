"""Resizing images and masks. Sizes are (height, width), and pixel centres line up, as they do in torch."""

from collections.abc import Callable

import cv2
import numpy as np

Size = tuple[int, int]
BANDS_AT_ONCE = 4


def fit_inside(size: Size, box: Size | None, scale: float = 1.0) -> Size:
    """`size` scaled to fit inside `scale` times the box, long side to long side. With no box, `size` is the box."""
    if box:
        scale *= min(max(box) / max(size), min(box) / min(size))
    return max(int(size[0] * scale + 0.5), 1), max(int(size[1] * scale + 0.5), 1)


def resize_image(image: np.ndarray, size: Size) -> np.ndarray:
    """Bilinear, as models see their images in training and in testing."""
    if image.shape[:2] == size:
        return image
    return _by_bands(lambda part: cv2.resize(part, size[::-1], interpolation=cv2.INTER_LINEAR), image)


def shrink_image(image: np.ndarray, size: Size) -> np.ndarray:
    """By averaging, which is slower but shows no aliasing."""
    return _by_bands(lambda part: cv2.resize(part, size[::-1], interpolation=cv2.INTER_AREA), image)


def resize_mask(mask: np.ndarray, size: Size) -> np.ndarray:
    return crop_of_scaled_mask(mask, size, (0, 0), size)


def crop_of_scaled_mask(mask: np.ndarray, scaled: Size, corner: Size, size: Size) -> np.ndarray:
    """Each pixel takes the label under its centre, which keeps the mask in line with the image."""
    rows, columns = (
        (2 * np.arange(start, start + count) + 1) * old // (2 * new)
        for start, count, old, new in zip(corner, size, mask.shape, scaled, strict=True)
    )
    return mask[:, columns[0] : columns[-1] + 1][rows].take(columns - columns[0], axis=1)


def crop_of_scaled_image(image: np.ndarray, scaled: Size, corner: Size, size: Size) -> np.ndarray:
    """What `resize_image` and then a crop would give."""
    step = np.divide(image.shape[:2], scaled)
    origin = (np.array(corner) + 0.5) * step - 0.5
    # warpAffine takes no image with a side over 32,767, so hand it only the part that it reads.
    first = np.maximum(origin, 0).astype(int)
    last = (origin + step * size).astype(int) + 2
    top, left = origin - first
    matrix = np.array([[step[1], 0, left], [0, step[0], top]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return _by_bands(
        lambda part: cv2.warpAffine(part, matrix, size[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE),
        image[first[0] : last[0], first[1] : last[1]],
    )


def _by_bands(operation: Callable[[np.ndarray], np.ndarray], image: np.ndarray) -> np.ndarray:
    """Several of OpenCV's operations take at most four bands, and all drop the axis of a single one."""
    if image.ndim == 2:
        return operation(image)
    starts = range(0, image.shape[2], BANDS_AT_ONCE)
    parts = [np.atleast_3d(operation(image[..., start : start + BANDS_AT_ONCE])) for start in starts]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
