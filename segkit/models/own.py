"""Models whose code is the user's. A stored file only names one: the code comes from the caller, never from a file."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

from segkit.config import Config, ModelConfig
from segkit.core.bands import Bands
from segkit.core.errors import InputError
from segkit.core.labels import LabelSpace
from segkit.io.card import Card
from segkit.io.runs import Run
from segkit.models.acceleration import accelerate
from segkit.models.blank import without_random_weights
from segkit.models.blocks import HEADS
from segkit.models.segmenter import Segmenter, check_architecture
from segkit.models.wrapper import OwnModel

Model = Segmenter | OwnModel

_factories: dict[str, Callable[[int], nn.Module]] = {}
_skeletons: dict[Path, OwnModel] = {}
"""By run folder: the modules that this process was given to train, without their weights."""
_trained: WeakKeyDictionary[nn.Module, tuple[Card, Run]] = WeakKeyDictionary()


def register_model(name: str, factory: Callable[[int], nn.Module]) -> None:
    """Make a whole model of your own known by name, so that its runs open and `model.module=NAME` trains it.

    Args:
        name: For a run of `train(config, model=module)`, the name of the module's class.
        factory: Takes the number of classes, and returns a new module. Its weights do not matter.
    """
    if isinstance(factory, nn.Module) or not callable(factory):
        raise InputError(
            f"register_model takes a function that builds the model, such as `lambda classes: {name}(classes)`."
        )
    _factories[name] = factory


def check_model(architecture: ModelConfig) -> None:
    """Refuse, before any slow work, a model that cannot be built."""
    name = architecture.module
    if not name:
        check_architecture(architecture)
    elif name not in _factories:
        raise InputError(
            f"The model is a module of its author's own, '{name}', and segkit never takes code from a stored file. "
            f'Call `segkit.register_model("{name}", lambda classes: ...)` with what builds it: in your script, or in '
            "a file that you give with --plugin FILE.py. To go on training it, you can also give `train` model= again."
        )


def is_all_segkits(architecture: ModelConfig) -> bool:
    return not architecture.module and architecture.head in HEADS


def build(architecture: ModelConfig, classes: int, bands: int = 3) -> Model:
    """A module of the user's own takes the bands that its code says."""
    if not architecture.module:
        return Segmenter(architecture, classes, bands)
    check_model(architecture)
    return require_classes(_wrap(_factories[architecture.module](classes)), classes)


def skeleton_for(run: Run | None, architecture: ModelConfig) -> OwnModel | None:
    """A copy of the module that this process trained in `run`. Load its weights with `assign=True`."""
    skeleton = _skeletons.get(run.folder.resolve()) if run else None
    return copy.deepcopy(skeleton) if skeleton and type(skeleton.module).__name__ == architecture.module else None


def adopt(module: nn.Module) -> tuple[Model, ModelConfig]:
    """A caller's module as a Model, and the `model` keys that describe it."""
    if type(module) is Segmenter and _is_as_built(module):
        return module, module.config
    return _wrap(module), ModelConfig(module=type(module).__name__)


def require_classes(model: Model, classes: int) -> Model:
    if model.classes != classes:
        raise InputError(
            f"The model has outputs for {model.classes} classes, and the data has {classes}. "
            f"Build it with {classes} outputs."
        )
    return model


def remember(model: Model, card: Card, run: Run) -> None:
    """Let this process open the run, and use the module with the run's classes and data."""
    run = Run(run.folder.resolve())
    if isinstance(model, OwnModel):
        _skeletons[run.folder] = _without_weights(model)
    _trained[model.module if isinstance(model, OwnModel) else model] = card, run


def describe_module(module: nn.Module) -> tuple[Model, Card, Run | None]:
    """With the card and run of its training, if this process trained it. Otherwise its classes are numbered."""
    model, architecture = adopt(module)
    if module in _trained:
        return model, *_trained[module]
    card = Card.of(
        Config(model=architecture), LabelSpace.numbered(model.classes), bands=Bands.of_fractions(model.bands)
    )
    return model, card, None


def _wrap(module: Any) -> OwnModel:
    if not isinstance(module, nn.Module):
        raise InputError(f"The model is {module!r:.80}. Give an instance of a torch.nn.Module.")
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("The model is TorchScript. Give the module as it was before torch.jit.script or trace.")
    model = OwnModel(module)
    try:
        _without_weights(model)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"{type(module).__name__} cannot be copied ({str(error)[:200]}), as validation and prediction need. "
            "Remove what copy.deepcopy refuses, such as an open file, a result that is kept on the module, or "
            "the old weight_norm, which torch.nn.utils.parametrizations replaces."
        ) from None
    return model


def _without_weights(model: OwnModel) -> OwnModel:
    """A deep copy whose parameters take no memory."""
    stand_ins = {
        id(parameter): nn.Parameter(torch.empty_like(parameter, device="meta"), parameter.requires_grad)
        for parameter in model.parameters()
    }
    return copy.deepcopy(model, stand_ins)


def _is_as_built(model: Segmenter) -> bool:
    """Whether its config alone would rebuild it, as it would not after `model.head.block = MyBlock()`."""
    with without_random_weights():
        rebuilt = Segmenter(model.config.model_copy(update={"pretrained": False}), model.classes, model.bands)
    given = _settings(model)
    return given == _settings(rebuilt) or given == _settings(accelerate(rebuilt))


def _settings(model: nn.Module) -> list[object]:
    """Each layer's name, type, and plain attributes such as its stride."""
    plain = int | float | str | tuple
    return [
        (name, type(layer), {k: v for k, v in vars(layer).items() if isinstance(v, plain) and k != "training"})
        for name, layer in model.named_modules()
    ]
