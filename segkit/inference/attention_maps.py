"""Where a model looks from one pixel."""

from typing import TYPE_CHECKING

import numpy as np

from segkit.core.errors import InputError
from segkit.core.resize import resize_image
from segkit.views.attention import Attention

if TYPE_CHECKING:
    from segkit.inference.predictor import Predictor


def attention_at(predictor: "Predictor", image: np.ndarray, x: int, y: int) -> Attention:
    height, width = image.shape[:2]
    if not hasattr(predictor.network, "attends"):
        raise InputError("An ONNX file does not show its attention. Give the run folder or its .safetensors file.")
    if not (0 <= x < width and 0 <= y < height):
        raise InputError(f"--at {x} {y} is outside the image. Give X from 0 to {width - 1} and Y to {height - 1}.")
    test_size = predictor.test_size((height, width))
    if predictor.is_too_large(test_size):  # show the tile around the pixel
        scale_down, scale_across = test_size[0] / height, test_size[1] / width
        rows = _span_around(y, round(predictor.protocol.tile[0] / scale_down), height)
        columns = _span_around(x, round(predictor.protocol.tile[1] / scale_across), width)
        image = image[rows, columns]
        y, x = y - rows.start, x - columns.start
        test_size = round(image.shape[0] * scale_down), round(image.shape[1] * scale_across)

    maps = predictor.network.attends(resize_image(image, test_size), y, x, image.shape[:2])
    if not maps:
        raise InputError(
            f"{predictor.spec.architecture} has no attention to show. Give a model with another head, or give your "
            "own block a method attends(x, row, column)."
        )
    return Attention(maps, image, (x, y))


def _span_around(centre: int, size: int, length: int) -> slice:
    start = max(min(centre - size // 2, length - size), 0)
    return slice(start, start + size)
