"""A model as one ONNX file, in float32 or int8. A file is kept only once it has been checked."""

import copy
import os
from pathlib import Path
from typing import Any

from segkit.core.errors import InputError
from segkit.export.graph import check_against_torch, to_onnx
from segkit.export.int8 import calibration_data, quantise_and_compare
from segkit.inference.loading import ModelLike
from segkit.inference.locate import locate_model
from segkit.io.card import Card
from segkit.io.files import refuse_existing, write_atomically
from segkit.io.runs import Run
from segkit.models.own import Model, describe_module
from segkit.models.weights import load_weights

__all__ = ["export_onnx"]


def export_onnx(
    model: ModelLike, out: str | os.PathLike[str], *, int8: bool = False, data: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """Write a model as one ONNX file, which predicts without torch and without any code of your own.

    Args:
        model: A run folder, a `.safetensors` file, a `zoo/` name or a torch module.
        out: The new `.onnx` file.
        int8: Quantise it, calibrating on training images.
        data: The dataset's folder, for `int8`. A run knows its own.

    Returns:
        What was measured: the `agreement` with torch and, for int8, the mIoU and seconds before and after.
    """
    target = refuse_existing(Path(out), ".onnx")
    if data and not int8:
        raise InputError("--data serves only to calibrate --int8. Add that, or drop --data.")
    segmenter, card, run = _open(model)
    calibration = calibration_data(card, run, data) if int8 else None
    graph = to_onnx(segmenter, card)
    measured = {"agreement": check_against_torch(graph, segmenter, card)}
    if calibration:
        graph, comparison = quantise_and_compare(graph, *calibration)
        measured |= comparison
    write_atomically(target, graph.SerializeToString())
    return measured


def _open(model: ModelLike) -> tuple[Model, Card, Run | None]:
    if isinstance(model, str | os.PathLike):
        weights = locate_model(model)
        return *load_weights(weights), Run.holding(weights)
    described, card, run = describe_module(model)
    return copy.deepcopy(described).cpu().eval(), card, run
