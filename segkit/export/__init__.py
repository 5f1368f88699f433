"""A model as one ONNX file, in float32 or int8. A file is kept only once it has been checked."""

import os
from pathlib import Path
from typing import Any

from segkit.core.errors import InputError
from segkit.export.graph import check_against_torch, to_onnx
from segkit.export.int8 import calibration_data, quantise_and_compare
from segkit.inference.locate import ModelName, locate_model
from segkit.io.files import refuse_existing, write_atomically
from segkit.models.weights import load_weights

__all__ = ["export_onnx"]


def export_onnx(
    model: ModelName, out: str | os.PathLike[str], *, int8: bool = False, data: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """Returns what was measured: the agreement with torch and, for int8, the change in mIoU and speed."""
    target = refuse_existing(Path(out), ".onnx")
    if data and not int8:
        raise InputError("--data serves only to calibrate --int8. Add that, or drop --data.")
    segmenter, card = load_weights(locate_model(model))
    calibration = calibration_data(model, card, data) if int8 else None
    graph = to_onnx(segmenter, card)
    measured = {"agreement": check_against_torch(graph, segmenter)}
    if calibration:
        graph, comparison = quantise_and_compare(graph, *calibration)
        measured |= comparison
    write_atomically(target, graph.SerializeToString())
    return measured
