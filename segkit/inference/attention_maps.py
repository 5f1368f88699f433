"""Where a model looks from one pixel."""

from typing import TYPE_CHECKING

from segkit.core.errors import InputError
from segkit.core.resize import fit_inside
from segkit.io.sources import WHOLE, ArraySource, Source, rescaled, resized
from segkit.views.attention import Attention

if TYPE_CHECKING:
    from segkit.inference.predictor import Predictor


def attention_at(predictor: "Predictor", source: Source, factor: float, x: int, y: int) -> Attention:
    height, width = source.shape
    if not hasattr(predictor.network, "attends"):
        raise InputError("An ONNX file does not show its attention. Give the run folder or its .safetensors file.")
    if not (0 <= x < width and 0 <= y < height):
        raise InputError(f"--at {x} {y} is outside the image. Give X from 0 to {width - 1} and Y to {height - 1}.")
    test_size = predictor.test_size(fit_inside(source.shape, None, factor))
    rows, columns = slice(0, height), slice(0, width)
    if predictor.is_too_large(test_size):  # show the tile around the pixel
        rows = _span_around(y, round(predictor.protocol.tile[0] * height / test_size[0]), height)
        columns = _span_around(x, round(predictor.protocol.tile[1] * width / test_size[1]), width)
    image = source.read_window(rows, columns)
    y, x = y - rows.start, x - columns.start
    seen_size = round(image.shape[0] * test_size[0] / height), round(image.shape[1] * test_size[1] / width)
    seen = resized(rescaled(ArraySource(image), factor), seen_size).read_window(WHOLE, WHOLE)

    maps = predictor.network.attends(seen, y, x, image.shape[:2])
    if not maps:
        raise InputError(
            f"{predictor.spec.architecture} has no attention to show. Give a model with another head, or give your "
            "own block a method attends(x, row, column)."
        )
    bands = predictor.spec.bands
    return Attention(maps, bands.picture(image), (x, y), bands.stretch())


def _span_around(centre: int, size: int, length: int) -> slice:
    start = max(min(centre - size // 2, length - size), 0)
    return slice(start, start + size)
