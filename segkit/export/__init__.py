"""A model as one ONNX file, in float32 or int8. A file is kept only once it has been checked."""

import copy
import os
from pathlib import Path
from typing import Any

from segkit.core.errors import InputError
from segkit.export.check import check_network, check_whole_path, generated_images
from segkit.export.graph import to_onnx
from segkit.export.int8 import calibration_data, quantise_and_compare
from segkit.export.own_images import images_to_check
from segkit.export.whole_path import with_whole_path
from segkit.inference.folds import require_one_model
from segkit.inference.loading import ModelLike
from segkit.inference.locate import locate_model
from segkit.inference.networks.torch import TorchNetwork
from segkit.inference.predictor import Predictor
from segkit.io.card import Card
from segkit.io.files import refuse_existing, write_atomically
from segkit.io.runs import Run
from segkit.models.own import Model, describe_module
from segkit.models.weights import load_weights
from segkit.runtime.device import Hardware

__all__ = ["export_onnx"]


def export_onnx(
    model: ModelLike,
    out: str | os.PathLike[str],
    *,
    int8: bool = False,
    data: str | os.PathLike[str] | None = None,
    time_limit: float = 45,
) -> dict[str, Any]:
    """Write a model as one ONNX file, which goes from pixels to mask without torch, segkit or any code of your own.

    Args:
        model: A run folder, a `.safetensors` file, a `zoo/` name or a torch module.
        out: The new `.onnx` file.
        int8: Quantise it, calibrating on training images.
        data: The dataset's folder, whose images check the file and calibrate `int8`. A run knows its own.
        time_limit: The seconds of CPU time after which torch's exporter is given up on.

    Returns:
        What was measured: the `agreement` of the file's masks with `predict`'s, and on how many of the model's
        `own_images`, or 0 for a generated one. For int8, also the mIoU and seconds before and after.
    """
    target = refuse_existing(Path(out), ".onnx")
    if not time_limit > 0:
        raise InputError(f"--time-limit is {time_limit}. Give a number of seconds above 0.")
    segmenter, card, run = _open(model)
    calibration = calibration_data(card, run, data) if int8 else None
    own_images = images_to_check(card, run, data)

    network = to_onnx(segmenter, card, time_limit)
    check_network(network, segmenter, card.spec)
    whole = with_whole_path(network, card)
    predictor = Predictor(TorchNetwork(segmenter, Hardware.choose("cpu", "fp32")), card.spec)
    agreement = check_whole_path(whole, predictor, own_images or generated_images(card.spec))
    measured = {"agreement": agreement, "own_images": len(own_images)}
    if calibration:
        whole, comparison = quantise_and_compare(network, card, *calibration)
        measured |= comparison
    write_atomically(target, whole.SerializeToString())
    return measured


def _open(model: ModelLike) -> tuple[Model, Card, Run | None]:
    if isinstance(model, str | os.PathLike):
        weights = require_one_model(locate_model(model))
        return *load_weights(weights), Run.holding(weights)
    described, card, run = describe_module(model)
    return copy.deepcopy(described).cpu().eval(), card, run
