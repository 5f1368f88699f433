"""A photo resized by ONNX nodes to the very bytes that OpenCV gives, as in training and in `predict`.

OpenCV works in fixed point, so one value in eight is a level off the exact one. That is enough to change the class of
a few pixels in a thousand.
"""

import numpy as np

from segkit.export.builder import Value

WEIGHT_STEPS = 2048.0
"""A weight is a whole number of these parts."""
STEPS_AFTER_COLUMNS = 128.0
STEPS_AFTER_ROWS = 4.0
"""The parts of a level that each pass keeps."""


def resize_as_bytes(images: Value, height: Value, width: Value) -> Value:
    """Bilinear, for [B,bands,H,W] from 0 to 1."""
    graph = images.graph
    levels = graph.Round(images * 255.0)
    left, right = _weighted_neighbours(levels, 3, width)
    wider = graph.Floor((left + right) * STEPS_AFTER_COLUMNS) / STEPS_AFTER_COLUMNS
    above, below = (graph.Floor(part * STEPS_AFTER_ROWS) for part in _weighted_neighbours(wider, 2, height))
    return graph.Floor((above + below) / STEPS_AFTER_ROWS + 0.5) / 255.0


def _weighted_neighbours(images: Value, axis: int, size: Value) -> tuple[Value, Value]:
    """For each new row or column, the old one before it and the one after it, each times its weight."""
    graph = images.graph
    old_size = images.side(axis)
    step = old_size.cast(np.float64) / size.cast(np.float64)
    centres = graph.Range(0, size, 1).cast(np.float64) + np.float64(0.5)
    position = (centres * step - np.float64(0.5)).cast(np.float32)
    before = graph.Floor(position)
    weight = graph.Round((position - before) * WEIGHT_STEPS) / WEIGHT_STEPS
    if axis == 2:
        weight = weight.unsqueeze(1)

    index = before.cast(np.int64)
    first = graph.Gather(images, graph.Max(index, 0), axis=axis)
    second = graph.Gather(images, graph.Min(index + 1, old_size - 1), axis=axis)
    return first * graph.Sub(1.0, weight), second * weight
