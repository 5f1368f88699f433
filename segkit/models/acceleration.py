"""The one place where the CPU's fast paths enter a model."""

import os
from collections.abc import Callable
from typing import TypeVar

from timm.models.resnet import Bottleneck
from torch import nn

from segkit.models.encoders.stage import Stage
from segkit.models.fast_layers import FusedStage, WinogradConv2d, is_same_size_3x3
from segkit.models.inspection import is_customised

M = TypeVar("M", bound=nn.Module)


def accelerate(model: M, enabled: bool = True) -> M:
    """Make a model faster on a CPU, in place, and return it. On other devices it runs as before.

    3x3 convolutions and the stages of timm's ResNets are replaced by faster layers. These hold the same parameters and
    buffers, under the same names and in the same order, so optimisers and stored weights still fit. Results differ only
    by rounding. Hooks still fire, and layers of your own classes are left alone. The faster layers have no second
    derivatives, and the ResNet's need channels-last input. With SEGKIT_ACCELERATE=0 in the environment, nothing is
    replaced.

    Args:
        model: Any module.
        enabled: False puts the plain layers back.
    """
    if not enabled:
        replace_layers(model, plain_layer)
    elif os.environ.get("SEGKIT_ACCELERATE") != "0":
        replace_layers(model, winograd_layer)
        replace_layers(model, fused_stage)
    return model


def replace_layers(model: nn.Module, replacement_for: Callable[[nn.Module], nn.Module]) -> None:
    """A layer that is used in several places gets one replacement for them all."""
    replacements = {layer: replacement_for(layer) for layer in model.modules()}
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        if name and replacements[layer] is not layer:
            model.set_submodule(name, replacements[layer])


def winograd_layer(layer: nn.Module) -> nn.Module:
    """Types are compared exactly: timm's subclasses of Conv2d standardise their weights, or add an activation."""
    if type(layer) is nn.Conv2d and is_same_size_3x3(layer) and not is_customised(layer):
        return _twin(layer, WinogradConv2d)
    return layer


def fused_stage(layer: nn.Module) -> nn.Module:
    if type(layer) is not nn.Sequential and type(layer) is not Stage:
        return layer
    if is_customised(layer) or not any(type(block) is Bottleneck for block in layer):
        return layer
    fused = _twin(layer, FusedStage)
    fused.plain_type = type(layer)
    return fused


def plain_layer(layer: nn.Module) -> nn.Module:
    if type(layer) is WinogradConv2d:
        return _twin(layer, nn.Conv2d)
    if type(layer) is FusedStage:
        plain = _twin(layer, layer.plain_type)
        vars(plain).pop("plain_type", None)
        return plain
    return layer


def _twin(layer: nn.Module, twin_type: type[M]) -> M:
    """A module of another type with the layer's state: its settings, parameters, children and hooks.

    This is what `copy.copy` does. Calling the constructor would draw new weights, and shift the random numbers.
    """
    twin = twin_type.__new__(twin_type)
    twin.__setstate__(layer.__getstate__())
    return twin
