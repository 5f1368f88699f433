"""From a MODEL argument to a Predictor. torch is imported only for a model that needs it."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from segkit.config import override, parse_config
from segkit.core.errors import InputError
from segkit.core.spec import ModelSpec
from segkit.inference.folds import Folds
from segkit.inference.locate import ModelName, locate_model
from segkit.inference.networks import Network
from segkit.inference.networks.ensemble import EnsembleNetwork, Member
from segkit.inference.predictor import Predictor
from segkit.io.card import Card
from segkit.io.runs import Run

if TYPE_CHECKING:
    from torch import nn

ModelLike: TypeAlias = "ModelName | nn.Module"


@dataclass(frozen=True)
class OpenModel:
    network: Network
    card: Card
    run: Run | None
    """The run that the weights belong to, which knows where their data lies."""
    knows_its_classes: bool = True
    """False for a module that segkit did not train, whose classes are only numbered."""
    folds: tuple["OpenModel", ...] = ()
    """If it is the mean of a cross-validation's folds, those."""


def load(model: ModelLike, *, device: str = "auto", precision: str = "auto", **protocol: Any) -> Predictor:
    """Make a model ready to predict.

    Args:
        model: A run folder, which means its best weights; a `.safetensors` or `.onnx` file; a `zoo/` name; a folder of
            folds, which means their mean; or a torch module, as `train` takes it.
        device: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        precision: `auto` for the fastest, or `fp32`, `bf16` or `fp16`.
        **protocol: Replaces keys of the model's `test` section: `scales`, `flip`, `window`, `stride`, `fit`, `tile`,
            `rescale`, `threshold`, `bands`, `value_range`.

    Returns:
        A `Predictor`.
    """
    opened = open_model(model, device, precision)
    return Predictor(opened.network, with_protocol(opened.card.spec, protocol))


def open_model(model: ModelLike, device: str, precision: str) -> OpenModel:
    if isinstance(model, Predictor):
        raise InputError("This model is already loaded. Give what you gave segkit.load: a run, a file or a module.")
    if isinstance(model, str | os.PathLike):
        model = locate_model(model)
        if folds := Folds.of_file(model):
            return _open_folds(folds, device, precision)
        if model.suffix.lower() == ".onnx":
            return _open_onnx(model, device, precision)
    return _open_with_torch(model, device, precision)


def with_protocol(spec: ModelSpec, keys: dict[str, Any]) -> ModelSpec:
    if "window" in keys:  # the stored stride belongs to the stored window
        keys = {"stride": None} | keys
    stored = parse_config({"name": "segkit.load", "test": spec.protocol.model_dump()}, "The model")
    return spec.model_copy(update={"protocol": override(stored, {"test": keys}).test})


def _open_folds(folds: Folds, device: str, precision: str) -> OpenModel:
    opened = tuple(_open_with_torch(path, device, precision) for path in folds.weights())
    if len({fold.card.spec.labels.names for fold in opened}) > 1:
        raise InputError(f"The folds in {folds.folder} have different classes. Restore them, or give one of them.")
    # Each fold picked its own settings. The first sets them for all, so it is one that needs windows or much detail.
    in_order = sorted(opened, key=lambda fold: (not fold.card.spec.protocol.window, -fold.card.spec.zoom))
    first = in_order[0]
    network = EnsembleNetwork([Member(fold.network, fold.card.spec) for fold in in_order])
    spec = first.card.spec.model_copy(update={"sided": any(fold.card.spec.sided for fold in opened)})
    held_out = tuple(mark for fold in opened for mark in fold.card.held_out)
    card = replace(first.card, spec=spec, held_out=held_out, learnt_held_out=True)
    return OpenModel(network, card, first.run, folds=opened)


def _open_onnx(path: Path, device: str, precision: str) -> OpenModel:
    from segkit.inference.networks.engines import open_graph

    network = open_graph(path, device, precision)
    return OpenModel(network, network.card, None)


def _open_with_torch(source: "Path | nn.Module", device: str, precision: str) -> OpenModel:
    from segkit.inference.networks.torch import TorchNetwork
    from segkit.models.own import describe_module
    from segkit.models.weights import load_weights
    from segkit.runtime.device import Hardware

    hardware = Hardware.choose(device, precision)
    if isinstance(source, Path):
        model, card = load_weights(source)
        return OpenModel(TorchNetwork(model, hardware), card, Run.holding(source))
    model, card, run = describe_module(source)
    return OpenModel(TorchNetwork(model, hardware), card, run, knows_its_classes=run is not None)
