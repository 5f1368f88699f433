"""Resizing images and masks. Sizes are (height, width), and pixel centres line up, as they do in torch."""

import cv2
import numpy as np

Size = tuple[int, int]


def fit_inside(size: Size, box: Size | None, scale: float = 1.0) -> Size:
    """`size` scaled to fit inside `scale` times the box, long side to long side. With no box, `size` is the box."""
    if box:
        scale *= min(max(box) / max(size), min(box) / min(size))
    return max(int(size[0] * scale + 0.5), 1), max(int(size[1] * scale + 0.5), 1)


def resize_image(image: np.ndarray, size: Size) -> np.ndarray:
    """Bilinear, as models see their images in training and in testing."""
    return image if image.shape[:2] == size else cv2.resize(image, size[::-1], interpolation=cv2.INTER_LINEAR)


def shrink_image(image: np.ndarray, size: Size) -> np.ndarray:
    """By averaging, which is slower but shows no aliasing."""
    return cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA)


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
    return cv2.warpAffine(
        image[first[0] : last[0], first[1] : last[1]],
        np.array([[step[1], 0, left], [0, step[0], top]]),
        size[::-1],
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
