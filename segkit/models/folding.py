"""A copy of a model that does less work at inference."""

import copy
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from timm.models import FeatureListNet
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from segkit.models.chains import FusedChain
from segkit.models.resnet import RESIDUAL_BLOCKS
from segkit.models.segmenter import Segmenter
from segkit.ops.convolution import PLAIN_CONVOLUTIONS

# Modules that are known to feed a convolution's result to the next child, and to nothing else.
_CHAINS = (nn.Sequential, FeatureListNet, *RESIDUAL_BLOCKS)


def for_inference(model: Segmenter, dtype: torch.dtype = torch.float32) -> Segmenter:
    """A frozen copy with no auxiliary head, and each BatchNorm folded into the convolution before it."""
    model = copy.deepcopy(model).eval().requires_grad_(False)
    model.aux = None
    for parent, convolution, name in list(_foldable(model)):
        norm = getattr(parent, name)
        convolution.weight, convolution.bias = fuse_conv_bn_weights(
            convolution.weight, convolution.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        setattr(parent, name, nn.Identity())
    classifiers = model.classifiers().values()
    for layer in model.modules():  # or autocast would convert these weights for every image
        if type(layer) in PLAIN_CONVOLUTIONS and layer not in classifiers:
            layer.to(dtype)
    return model


def _foldable(model: nn.Module) -> Iterator[tuple[nn.Module, nn.Conv2d, str]]:
    for parent in model.modules():
        if isinstance(parent, _CHAINS):
            for (_, before), (name, after) in pairwise(parent.named_children()):
                last = _last_layer(before)
                if type(last) in PLAIN_CONVOLUTIONS and type(after) in (nn.BatchNorm2d, nn.SyncBatchNorm):
                    yield parent, last, name


def _last_layer(module: Any) -> Any:
    """A deep stem is a chain that ends in a bare convolution."""
    return _last_layer(module[-1]) if type(module) in (nn.Sequential, FusedChain) and len(module) else module
