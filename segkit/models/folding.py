"""A copy of a model that does less work at inference."""

import copy
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, TypeGuard, TypeVar

import torch
from timm.models import FeatureListNet
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from segkit.models.encoders.resnet import RESIDUAL_BLOCKS
from segkit.models.fast_layers import WinogradConv2d
from segkit.models.inspection import every_child, is_customised
from segkit.models.segmenter import Segmenter

M = TypeVar("M", bound=nn.Module)

# Types are compared exactly: timm's subclasses standardise their weights, or add an activation.
CONVOLUTIONS = (nn.Conv2d, WinogradConv2d)
NORMS = (nn.BatchNorm2d, nn.SyncBatchNorm)
KNOWN_LIBRARIES = ("segkit", "torch", "torchvision", "timm", "segmentation_models_pytorch")


def for_inference(model: M, dtype: torch.dtype = torch.float32) -> M:
    """A frozen copy, in which BatchNorms are folded into the convolution before them, and convolutions are in `dtype`.

    Nothing changes inside a module of the user's own class, whose `forward` may use its layers in any way.
    """
    model = copy.deepcopy(model).eval().requires_grad_(False)
    for segmenter in [module for module in model.modules() if type(module) is Segmenter]:
        segmenter.aux = None  # only training reads it
    changeable = _changeable_layers(model)
    for parent in changeable:
        for convolution, norm_name in _convolution_norm_pairs(parent):
            norm = getattr(parent, norm_name)
            if convolution in changeable and norm in changeable and norm.running_mean is not None:
                _fold(norm, convolution)
                setattr(parent, norm_name, nn.Identity())
    classifiers = model.classifiers().values() if isinstance(model, Segmenter) else ()
    for layer in changeable:  # or autocast would convert these weights for every image
        if type(layer) in CONVOLUTIONS and layer not in classifiers:
            layer.to(dtype)
    return model


def _fold(norm: Any, convolution: nn.Conv2d) -> None:
    convolution.weight, convolution.bias = fuse_conv_bn_weights(
        convolution.weight, convolution.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    )


def _changeable_layers(model: nn.Module) -> dict[nn.Module, None]:
    """An ordered set of the modules that are used in one place, have no hooks, and lie in no class of the user's."""
    uses = Counter(module for _, module in model.named_modules(remove_duplicate=False))

    def walk(module: nn.Module) -> Iterator[nn.Module]:
        library = type(module).__module__.partition(".")[0]
        if library in KNOWN_LIBRARIES and uses[module] == 1 and not is_customised(module):
            yield module
            for child in module.children():
                yield from walk(child)

    return dict.fromkeys(walk(model))


def _convolution_norm_pairs(parent: nn.Module) -> list[tuple[Any, str]]:
    """Each convolution whose result goes to a BatchNorm among the children and nowhere else, and that child's name."""
    if not (_is_sequential(parent) or type(parent) in (FeatureListNet, *RESIDUAL_BLOCKS)):
        return []
    returned = getattr(parent, "return_layers", ())  # the children whose results a FeatureListNet hands out
    pairs = []
    for (first_name, first), (second_name, second) in pairwise(every_child(parent)):
        while _is_sequential(first) and len(first):  # a deep stem ends in a bare convolution
            first = first[-1]
        if type(first) in CONVOLUTIONS and type(second) in NORMS and first_name not in returned:
            pairs.append((first, second_name))
    return pairs


def _is_sequential(module: nn.Module) -> TypeGuard[nn.Sequential]:
    return type(module).forward is nn.Sequential.forward
