"""Static int8 quantisation, calibrated on the user's images, with its cost and its gain measured."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from segkit.config import Config
from segkit.core.bands import Bands
from segkit.core.resize import resize_image
from segkit.core.spec import ModelSpec
from segkit.data.dataset import Dataset
from segkit.data.sample import Sample
from segkit.evaluation.from_model import tally_predictions
from segkit.evaluation.scores import summarise
from segkit.evaluation.split import Folder, config_for_data, open_split
from segkit.export.graph import quietly
from segkit.export.own_images import spread
from segkit.export.whole_path import with_whole_path
from segkit.inference import Predictor, load
from segkit.inference.networks.onnx import import_onnxruntime
from segkit.inference.networks.onnx_file import INPUT, as_graph_input
from segkit.inference.opening import FittedSource
from segkit.io.card import Card
from segkit.io.runs import Run
from segkit.io.sources import WHOLE, ArraySource
from segkit.models.encoders.vit import is_plain_vit
from segkit.runtime.console import say

CALIBRATION_IMAGES = 32
CALIBRATION_SIDE = 512
SCORED_IMAGES = 200
TIMINGS = 5


def calibration_data(card: Card, run: Run | None, data: Folder | None) -> tuple[Config, Dataset, list[Sample]]:
    """The model's config as it applies to this data, the dataset, and its validation samples."""
    config, trained = config_for_data(card, run, (), data)
    dataset, validation = open_split(config, trained, None)
    dataset.samples(config.data.train_split)  # a missing split is refused before the slow export
    if card.has_learnt_from(dataset.held_out):
        say("The model has also learnt from its validation images, so the scores below show only what int8 costs.")
    return config, dataset, validation


def quantise_and_compare(
    network: onnx.ModelProto, card: Card, config: Config, dataset: Dataset, validation: list[Sample]
) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """The whole file in int8, and how it compares with float32."""
    predictors = {"fp32": _predictor_for(with_whole_path(network, card))}
    training = spread(dataset.samples(config.data.train_split), CALIBRATION_IMAGES)
    say(f"Calibrating on {len(training)} training images.")
    quantised = with_whole_path(quantise(network, card.spec, _crops(training, predictors["fp32"])), card)
    predictors["int8"] = _predictor_for(quantised)

    scored = spread(validation, SCORED_IMAGES)
    measured: dict[str, Any] = {"images": len(scored)}
    for name, predictor in predictors.items():
        tally = tally_predictions(predictor, scored, dataset.labels, full=False)
        measured[f"miou_{name}"] = summarise(tally, config, predictor.labels)["miou"]
    image = _source_of(scored[0])
    in_turns = [[_seconds(predictor, image) for predictor in predictors.values()] for _ in range(TIMINGS)]
    measured["seconds_fp32"], measured["seconds_int8"] = map(statistics.median, zip(*in_turns, strict=True))
    return quantised, measured


def _predictor_for(whole: onnx.ModelProto) -> Predictor:
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(whole, path := Path(scratch, "model.onnx"))
        return load(path, device="cpu", precision="fp32")


def quantise(network: onnx.ModelProto, spec: ModelSpec, crops: Iterator[np.ndarray]) -> onnx.ModelProto:
    quantization = import_onnxruntime("onnxruntime.quantization")
    with tempfile.TemporaryDirectory() as scratch, quietly():
        onnx.save(network, path := Path(scratch, "network.onnx"))
        quantization.quantize_static(
            path,
            path,
            _Reader(crops),
            quant_format=quantization.QuantFormat.QDQ,
            nodes_to_quantize=_convolutional_nodes(network.graph, spec.bands),
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            per_channel=True,
            reduce_range=True,  # 7-bit weights: with 8, sums saturate on processors without VNNI
            extra_options={"CalibMovingAverage": True},
        )
        if is_plain_vit(spec.architecture.encoder):
            # A transformer's activations have rare, large values, so their range is taken anew from each image.
            quantization.quantize_dynamic(
                path,
                path,
                op_types_to_quantize=["MatMul"],
                nodes_to_exclude=_narrowing_layers(network.graph),
                per_channel=True,
                reduce_range=True,
            )
        return onnx.load(path)


def _narrowing_layers(graph: onnx.GraphProto) -> list[str]:
    """The second layer of each MLP. A few of its inputs are so large that 8 bits would leave nothing of the rest."""
    narrowing = {
        tensor.name for tensor in graph.initializer if len(tensor.dims) == 2 and tensor.dims[0] > tensor.dims[1]
    }
    return [node.name for node in graph.node if node.op_type == "MatMul" and node.input[1] in narrowing]


def _convolutional_nodes(graph: onnx.GraphProto, bands: Bands) -> list[str]:
    """The encoder, and the head's 3x3 convolutions. Attention and the classifier are small, and lose most in 8 bits."""
    weights = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    chosen: list[str] = []
    results: set[str] = set()
    for node in graph.node:
        if node.op_type == "Conv":
            is_chosen = node.input[1].startswith("model.encoder") or weights.get(node.input[1], ())[2:] == (3, 3)
        else:  # what joins two convolutions must be 8-bit too, or the values would be converted back and forth
            is_chosen = node.op_type in ("Relu", "Add", "MaxPool", "Concat") and results.issuperset(node.input)
        if is_chosen:
            chosen.append(node.name)
            results.update(node.output)
    # A stem in int8 would round the image itself to 8 bits.
    kept_in_float = set() if bands.dtype == "uint8" else set(_stems(graph))
    return [name for name in chosen if name not in kept_in_float]


def _stems(graph: onnx.GraphProto) -> Iterator[str]:
    """The convolutions that the image reaches first."""
    from_image = {INPUT}
    for node in graph.node:
        if node.op_type == "Conv" and node.input[0] in from_image:
            yield node.name
        elif node.op_type != "Shape" and from_image.intersection(node.input):
            from_image.update(node.output)


class _Reader:
    """What the quantiser takes for its calibration data."""

    def __init__(self, crops: Iterator[np.ndarray]) -> None:
        self.crops = crops

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({INPUT: crop} for crop in self.crops), None)


def _crops(samples: list[Sample], predictor: Predictor) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    for sample in samples:
        image = FittedSource.of(_source_of(sample), predictor.spec).read_window(WHOLE, WHOLE)
        image = resize_image(image, predictor.test_size(image.shape[:2]))
        top, left = (rng.integers(max(side - CALIBRATION_SIDE, 0) + 1) for side in image.shape[:2])
        crop = image[None, top : top + CALIBRATION_SIDE, left : left + CALIBRATION_SIDE]
        yield as_graph_input(crop)


def _source_of(sample: Sample) -> ArraySource:
    return ArraySource(*sample.read_with_valid(), sample.ground_resolution, sample.key)


def _seconds(predictor: Predictor, image: ArraySource) -> float:
    started = time.perf_counter()
    predictor.classes(image)
    return time.perf_counter() - started
